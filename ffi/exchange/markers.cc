#include "exchange/markers.h"

namespace jaxgpu {

Stream Markers::private_stream(int device, const std::string& purpose, bool blocking) {
  const std::lock_guard lock(mutex_);
  const std::pair key(device, purpose);
  if (!private_streams_.contains(key))
    private_streams_[key] = driver_.create_stream(device, blocking);
  return private_streams_[key];
}

void Markers::recycle(Event event) {
  const std::lock_guard lock(mutex_);
  spare_events_[event.device].push_back(event);
}

void Markers::declare_uncaptured(Stream stream) {
  const std::lock_guard lock(mutex_);
  uncaptured_.insert(stream);
}

bool Markers::is_known_idle(Stream stream) {
  {
    const std::lock_guard lock(mutex_);
    if (!uncaptured_.contains(stream)) return false;
  }
  return !driver_.is_capturing(stream) && driver_.is_idle(stream);
}

// Recording on the legacy stream would destroy the capture of any blocking stream. A blocking
// stream of our own waits for the legacy one's earlier work just the same, and harms nothing.
Stream Markers::safe_to_record_on(Stream stream) {
  return stream.handle == Stream::kLegacy ? private_stream(stream.device, "legacy", true) : stream;
}

// The legacy stream itself is the better place, as it is ordered with every blocking stream.
Stream Markers::safe_to_work_on(Stream stream) {
  const bool is_unsafe = stream.handle == Stream::kLegacy && driver_.is_capturing(stream);
  return is_unsafe ? safe_to_record_on(stream) : stream;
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

template <class Wait>
bool Markers::wait_for(Stream stream, Wait wait) {
  const std::optional<Event> event = record_outside_capture(safe_to_record_on(stream));
  if (!event) return false;
  try {
    wait(*event);
  } catch (const DriverError&) {
    recycle(*event);
    throw;
  }
  // A wait takes the event's present state, so it can be recorded again at once.
  recycle(*event);
  return true;
}

bool Markers::order(Stream producer, Stream consumer) {
  if (driver_.is_captured(consumer)) return false;
  return wait_for(producer, [&](Event event) { driver_.wait(safe_to_work_on(consumer), event); });
}

void Markers::synchronize(Stream stream) {
  const RelaxedMode relaxed(driver_);
  wait_for(stream, [&](Event event) { driver_.synchronize(event); });
}

}  // namespace jaxgpu
