#include "exchange/fences.h"

#include <utility>

namespace jaxgpu {
namespace {

// Bounds how late a release can be.
constexpr auto kLongestPoll = std::chrono::milliseconds(1);

}  // namespace

void Fences::advance(Stream stream, Lane& lane, std::vector<Lease*>& passed) {
  driver_.exchange_capture_mode(Driver::kRelaxed);
  const auto pass = [&](const std::vector<Lease*>& leases) {
    for (Lease* lease : leases) {
      if (--lease->streams_to_pass == 0) passed.push_back(lease);
    }
  };
  if (!lane.unfenced.empty()) {
    if (markers_.is_known_idle(stream)) {
      pass(std::exchange(lane.unfenced, {}));
    } else if (const std::optional<Event> event = markers_.mark(stream)) {
      lane.fences.push_back({*event, std::exchange(lane.unfenced, {})});
    }
  }
  while (!lane.fences.empty()) {
    const Fence& fence = lane.fences.front();
    const auto retire = [&] { markers_.recycle(fence.event), lane.fences.pop_front(); };
    try {
      if (!driver_.is_done(fence.event)) return;
    } catch (const DriverError&) {
      // A capture that began and ended around the recording leaves an event that never answers.
      lane.unfenced.insert(lane.unfenced.end(), fence.leases.begin(), fence.leases.end());
      retire();
      throw;
    }
    pass(fence.leases);
    retire();
  }
}

Fences::Progress Fences::poll(const std::vector<Lease*>& dropped) {
  Progress progress;
  for (Lease* lease : dropped) {
    lease->streams_to_pass = lease->streams.size();
    if (lease->streams.empty()) progress.passed.push_back(lease);
    for (const Stream stream : lease->streams) lanes_[stream].unfenced.push_back(lease);
  }
  idle_polls_ = dropped.empty() ? std::min(idle_polls_ + 1, 20) : 0;

  const Clock::time_point now = Clock::now();
  for (auto& [stream, lane] : lanes_) {
    if (now >= lane.retry_at) {
      try {
        advance(stream, lane, progress.passed);
        lane.failures = 0;
      } catch (const DriverError& error) {
        progress.errors.push_back(error.what());
        lane.failures = std::min(lane.failures + 1, 20);
        lane.retry_at = now + back_off(lane.failures, kLongestRetry);
      }
    }
    const bool stalled = lane.failures || !lane.unfenced.empty();
    lane.stalled_since = stalled ? std::min(lane.stalled_since, now) : Clock::time_point::max();
    progress.stalled_since = std::min(progress.stalled_since, lane.stalled_since);
    (lane.failures ? progress.failing : progress.parked) += lane.unfenced.size();
  }

  std::erase_if(lanes_, [](const auto& entry) {
    return entry.second.unfenced.empty() && entry.second.fences.empty();
  });
  for (const auto& [stream, lane] : lanes_) {
    const Clock::time_point due =
        std::max(lane.retry_at, now + back_off(idle_polls_, kLongestPoll));
    progress.next_poll = std::min(progress.next_poll, due);
  }
  return progress;
}

}  // namespace jaxgpu
