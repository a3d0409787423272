// Page-locks host memory. Ranges are counted, so that overlapping uses share them.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "exchange/release_queue.h"

namespace jaxgpu {

// The ranges to pin for a view of any rank and strides: one span, or a few hunks if it is sparse.
std::vector<Range> hunks_of(uintptr_t address, int64_t item_bytes,
                            const std::vector<int64_t>& shape, const std::vector<int64_t>& strides);

// Thread-safe, and harmless in any capture mode.
class Pins {
 public:
  Pins(Driver& driver, ReleaseQueue& queue) : driver_(driver), queue_(queue) {}

  // Pins all of `hunks` for every device, or none and throws. `owner` is released, in either case,
  // once nothing that this call pinned or shared is held for it. Dropping the lease unpins.
  Lease* pin(int device, const std::vector<Range>& hunks, Owner owner);

 private:
  struct Pin {
    uintptr_t end;
    int holds;
  };
  // The beginnings of the pins that one call holds.
  using Held = std::vector<uintptr_t>;

  void hold(int device, Range hunk, Held& held);
  void pin_gap(int device, Range gap, Held& held);
  // After a failure, `held` has what is left to do.
  void let_go(int device, Held& held);

  Driver& driver_;
  ReleaseQueue& queue_;
  std::mutex mutex_;
  std::map<uintptr_t, Pin> pins_;
};

}  // namespace jaxgpu
