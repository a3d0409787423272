// Marks how far a stream has been filled, without disturbing a graph capture.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "exchange/driver.h"

namespace jaxgpu {

// Thread-safe. Its calls are harmless in any capture mode.
class Markers {
 public:
  explicit Markers(Driver& driver) : driver_(driver) {}

  // An event behind all work on `stream` so far, or nothing while a capture is in the way.
  // The per-thread stream stands for that of every thread.
  std::optional<Event> mark(Stream stream);
  void recycle(Event event);

  // An event takes a trip through the GPU even on an idle stream: milliseconds, if the GPU is
  // shared with other processes. A stream that nobody begins to capture can be asked directly.
  void declare_uncaptured(Stream stream);
  // Always false for a stream that was not declared so. The caller is in the relaxed mode.
  bool is_known_idle(Stream stream);

  // Makes later work on `consumer` wait for the work on `producer` so far. Returns false, and does
  // nothing, while either is being captured.
  bool order(Stream producer, Stream consumer);
  // Blocks the calling thread until the work on `stream` so far is done, unless it is being
  // captured.
  void synchronize(Stream stream);

  // Where to queue an event or work that is meant for `stream`, so that the capture of another
  // stream survives it.
  Stream safe_to_record_on(Stream stream);
  Stream safe_to_work_on(Stream stream);
  // A stream that nobody else launches on or captures. Each purpose has its own.
  Stream private_stream(int device, const std::string& purpose, bool blocking = false);

 private:
  std::optional<Event> record_outside_capture(Stream stream);
  template <class Wait>
  bool wait_for(Stream stream, Wait wait);

  Driver& driver_;
  std::mutex mutex_;
  std::map<int, std::vector<Event>> spare_events_;
  std::map<std::pair<int, std::string>, Stream> private_streams_;
  std::set<Stream> uncaptured_;
};

}  // namespace jaxgpu
