#include "exchange/pins.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace jaxgpu {
namespace {

// A driver call costs as much as pinning about this many more bytes.
constexpr int64_t kNegligibleGap = 64 << 10;
constexpr int64_t kMostHunks = 1024;

struct Axis {
  int64_t stride, size;

  auto operator<=>(const Axis&) const = default;
};

}  // namespace

std::vector<Range> hunks_of(uintptr_t address, int64_t item_bytes,
                            const std::vector<int64_t>& shape,
                            const std::vector<int64_t>& strides) {
  if (item_bytes == 0 || std::count(shape.begin(), shape.end(), 0)) return {};
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (strides[i] < 0) address += strides[i] * (shape[i] - 1);
    if (shape[i] > 1 && strides[i] != 0) axes.push_back({std::abs(strides[i]), shape[i]});
  }
  std::sort(axes.begin(), axes.end());

  // Inner axes go into the hunk while they leave small gaps, or there would be too many hunks.
  int64_t span = item_bytes;
  const auto too_many = [&] {
    double count = 1;
    for (const Axis& axis : axes) count *= axis.size;
    return count > kMostHunks;
  };
  while (!axes.empty() && (axes[0].stride <= 2 * span + kNegligibleGap || too_many())) {
    span += axes[0].stride * (axes[0].size - 1);
    axes.erase(axes.begin());
  }

  std::vector<uintptr_t> begins = {address};
  for (const Axis& axis : axes) {
    const size_t inner = begins.size();
    for (size_t i = 0; i < inner * (axis.size - 1); ++i) begins.push_back(begins[i] + axis.stride);
  }
  std::sort(begins.begin(), begins.end());
  std::vector<Range> hunks;
  for (const uintptr_t begin : begins) {
    if (hunks.empty() || begin > hunks.back().end + kNegligibleGap) hunks.push_back({begin, 0});
    hunks.back().end = begin + span;
  }
  return hunks;
}

Lease* Pins::pin(int device, const std::vector<Range>& hunks, Owner owner) {
  const auto held = std::make_shared<Held>();
  Lease* const lease = queue_.lend({.owners = {owner}, .streams = {}, .undo = [=, this] {
                                      const std::lock_guard lock(mutex_);
                                      let_go(device, *held);
                                    }});
  try {
    const RelaxedMode relaxed(driver_);
    const std::lock_guard lock(mutex_);
    try {
      for (const Range hunk : hunks) hold(device, hunk, *held);
    } catch (const DriverError&) {
      // No copy uses them yet, so they can go at once. If that fails too, the queue keeps trying.
      try {
        let_go(device, *held);
      } catch (const DriverError&) {
      }
      throw;
    }
  } catch (...) {
    ReleaseQueue::drop(lease);
    throw;
  }
  return lease;
}

void Pins::hold(int device, Range hunk, Held& held) {
  auto next = pins_.upper_bound(hunk.begin);
  if (next != pins_.begin() && std::prev(next)->second.end > hunk.begin) --next;
  for (; next != pins_.end() && next->first < hunk.end; ++next) {
    pin_gap(device, {hunk.begin, next->first}, held);
    held.push_back(next->first);
    ++next->second.holds;
    hunk.begin = next->second.end;
  }
  pin_gap(device, hunk, held);
}

void Pins::pin_gap(int device, Range gap, Held& held) {
  // What others have pinned, at either end, stays theirs.
  while (gap.begin < gap.end) {
    if (const std::optional<Range> theirs = driver_.pinned_range(device, gap.begin)) {
      gap.begin = theirs->end;
    } else if (const std::optional<Range> theirs = driver_.pinned_range(device, gap.end - 1)) {
      gap.end = theirs->begin;
    } else {
      driver_.pin(device, gap);
      pins_[gap.begin] = {gap.end, 1};
      return held.push_back(gap.begin);
    }
  }
}

void Pins::let_go(int device, Held& held) {
  for (; !held.empty(); held.pop_back()) {
    const auto pin = pins_.find(held.back());
    if (pin->second.holds == 1) driver_.unpin(device, pin->first);
    if (--pin->second.holds == 0) pins_.erase(pin);
  }
}

}  // namespace jaxgpu
