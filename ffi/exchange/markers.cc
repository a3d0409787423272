#include "exchange/markers.h"

namespace jaxgpu {

Stream Markers::private_stream(int device, bool blocking) {
  const std::lock_guard lock(mutex_);
  const std::pair key(device, blocking);
  if (!private_streams_.contains(key))
    private_streams_[key] = driver_.create_stream(device, blocking);
  return private_streams_[key];
}

void Markers::recycle(Event event) {
  const std::lock_guard lock(mutex_);
  spare_events_[event.device].push_back(event);
}

// Recording on the legacy stream would destroy the capture of any blocking stream. A blocking
// stream of our own waits for the legacy one's earlier work just the same, and harms nothing.
Stream Markers::safe_to_record_on(Stream stream) {
  return stream.handle == Stream::kLegacy ? private_stream(stream.device, true) : stream;
}

std::optional<Event> Markers::record_outside_capture(Stream stream) {
  if (driver_.is_capturing(stream)) return std::nullopt;
  std::optional<Event> event;
  {
    const std::lock_guard lock(mutex_);
    std::vector<Event>& spare = spare_events_[stream.device];
    if (!spare.empty()) event = spare.back(), spare.pop_back();
  }
  if (!event) event = driver_.create_event(stream.device);
  try {
    driver_.record(*event, stream);
    // A capture that began since the check has swallowed the event, and a query would destroy it.
    if (!driver_.is_capturing(stream)) return event;
  } catch (const DriverError&) {
    recycle(*event);
    throw;
  }
  recycle(*event);
  return std::nullopt;
}

std::optional<Event> Markers::mark(Stream stream) {
  // Only the legacy stream waits for the per-thread streams of other threads.
  const bool per_thread = stream.handle == Stream::kPerThread;
  return record_outside_capture(per_thread ? Stream{stream.device, Stream::kLegacy}
                                           : safe_to_record_on(stream));
}

bool Markers::order(Stream producer, Stream consumer) {
  const std::optional<Event> event = record_outside_capture(safe_to_record_on(producer));
  if (!event) return false;
  try {
    driver_.wait(consumer, *event);
  } catch (const DriverError&) {
    recycle(*event);
    throw;
  }
  // The wait has taken the event's present state, so it can be recorded again at once.
  recycle(*event);
  return true;
}

}  // namespace jaxgpu
