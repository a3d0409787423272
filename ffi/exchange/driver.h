// What streams, leases and pins ask of CUDA. Tests put a fake behind it.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>

#include "runtime/cuda_api.h"

namespace jaxgpu {

struct Stream {
  // As in DLPack and in the driver.
  static constexpr uintptr_t kLegacy = 1, kPerThread = 2;

  int device;
  uintptr_t handle;

  auto operator<=>(const Stream&) const = default;
};

struct Event {
  int device;
  void* handle;
};

struct Range {
  uintptr_t begin, end;

  auto operator<=>(const Range&) const = default;
};

// Something to call, exactly once, when memory is no longer needed.
struct Owner {
  void (*release)(void*);
  void* context;
};

// A call that fails throws DriverError and has changed nothing.
class Driver {
 public:
  virtual ~Driver() = default;

  // Sets the calling thread's capture mode, and returns the one before. In the relaxed mode, calls
  // such as event queries and frees leave captures in progress intact.
  static constexpr int kRelaxed = 2;
  virtual int exchange_capture_mode(int mode) = 0;
  // For the legacy stream: whether any blocking stream is.
  virtual bool is_capturing(Stream stream) = 0;
  // Whether work on `stream` goes into a graph, which that on the legacy stream never does.
  bool is_captured(Stream stream) {
    return stream.handle != Stream::kLegacy && is_capturing(stream);
  }

  // It destroys a capture of `stream`, in any mode.
  virtual bool is_idle(Stream stream) = 0;

  virtual Stream create_stream(int device, bool blocking) = 0;
  virtual Event create_event(int device) = 0;
  virtual void record(Event event, Stream stream) = 0;
  virtual bool is_done(Event event) = 0;
  virtual void wait(Stream stream, Event event) = 0;

  // A user object calls its owner when its last reference is gone. The caller gets the first.
  virtual void* create_user_object(int device, Owner owner) = 0;
  virtual void move_to_captured_graph(void* user_object, Stream stream) = 0;
  virtual void release_user_object(int device, void* user_object) = 0;

  // Page-locks host memory for every device, through one. No part of it may be locked already.
  virtual void pin(int device, Range range) = 0;
  virtual void unpin(int device, uintptr_t begin) = 0;
  // The locked range that `address` is in, whoever locked it.
  virtual std::optional<Range> pinned_range(int device, uintptr_t address) = 0;

  // For a default stream, that of the calling thread, or else the first.
  virtual int device_of(uintptr_t stream) = 0;
  // The device that `address` is on, or nothing for page-locked host memory. Throws for any other.
  virtual std::optional<int> locate(uintptr_t address) = 0;
  // Whether a GPU may write to `address`. It starts no CUDA in a process that has none.
  virtual bool is_mapped(uintptr_t address) = 0;
  // Blocks the calling thread, so only an exchange that has no other way may call it.
  virtual void synchronize(Event event) = 0;
};

// Puts the calling thread in the relaxed capture mode for a while.
class RelaxedMode {
 public:
  explicit RelaxedMode(Driver& driver)
      : driver_(driver), before_(driver.exchange_capture_mode(Driver::kRelaxed)) {}
  RelaxedMode(const RelaxedMode&) = delete;
  ~RelaxedMode() {
    try {
      driver_.exchange_capture_mode(before_);
    } catch (const DriverError&) {
      // Staying relaxed costs only CUDA's warnings of unsafe calls.
    }
  }

 private:
  Driver& driver_;
  int before_;
};

// The real one. It loads no library until a GPU tensor needs it.
Driver& cuda_driver();

}  // namespace jaxgpu
