// Finds out when every stream of a dropped lease has passed the drop. One thread at a time may
// use it.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <string>

#include "exchange/lease.h"
#include "exchange/markers.h"

namespace jaxgpu {

using Clock = std::chrono::steady_clock;

class Fences {
 public:
  // What one call of `poll` found. A lease counts once for each stream that holds it up.
  struct Progress {
    std::vector<Lease*> passed;
    int64_t parked = 0;
    int64_t failing = 0;
    std::vector<std::string> errors;
    // Since when some stream has been held up by a capture or by errors without a break.
    Clock::time_point stalled_since = Clock::time_point::max();
    Clock::time_point next_poll = Clock::time_point::max();
  };

  Fences(Driver& driver, Markers& markers) : driver_(driver), markers_(markers) {}

  Progress poll(const std::vector<Lease*>& dropped);

 private:
  // One event serves all the leases that were dropped since the last.
  struct Fence {
    Event event;
    std::vector<Lease*> leases;
  };

  // Each stream has its own lane, so that a slow or failing one delays no other.
  struct Lane {
    std::vector<Lease*> unfenced;
    std::deque<Fence> fences;
    int failures = 0;
    Clock::time_point retry_at;
    Clock::time_point stalled_since = Clock::time_point::max();
  };

  void advance(Stream stream, Lane& lane, std::vector<Lease*>& passed);

  Driver& driver_;
  Markers& markers_;
  std::map<Stream, Lane> lanes_;
  int idle_polls_ = 0;
};

// How long to wait before trying again, after `attempts` in vain.
inline Clock::duration back_off(int attempts, Clock::duration limit) {
  return std::min<Clock::duration>(std::chrono::microseconds(100) * (1 << std::min(attempts, 20)),
                                   limit);
}

constexpr auto kLongestRetry = std::chrono::milliseconds(100);

}  // namespace jaxgpu
