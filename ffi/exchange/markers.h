// Marks how far a stream has been filled, without disturbing a graph capture.
#pragma once

#include <map>
#include <mutex>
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

  // Makes later work on `consumer` wait for the work on `producer` so far. Returns false, and does
  // nothing, while `producer` is being captured.
  bool order(Stream producer, Stream consumer);

  // A stream that nobody else launches on or captures.
  Stream private_stream(int device, bool blocking);

 private:
  std::optional<Event> record_outside_capture(Stream stream);
  Stream safe_to_record_on(Stream stream);

  Driver& driver_;
  std::mutex mutex_;
  std::map<int, std::vector<Event>> spare_events_;
  std::map<std::pair<int, bool>, Stream> private_streams_;
};

}  // namespace jaxgpu
