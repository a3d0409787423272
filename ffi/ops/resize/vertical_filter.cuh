// Filters one column of a resize down, taking each source row once.
//
// In shrinking, a source row counts towards kSlots results at most, whose sums a thread carries. In
// enlarging, a result needs the last kSlots source rows, which it carries instead.
#pragma once

#include "ops/resize/box_filter.cuh"
#include "ops/resize/plans.h"

namespace jaxgpu {

constexpr int kMaxDescentRows = ResizeColumnsPolicy::kMaxTileRows;

// They are listed from the top of the source down, even if the box is upside down.
struct ResultRow {
  int first, last, whole;
  float fraction;
  float gain;  // Normalises the weights. 0 marks a row of `fill`.
  int due;     // The source row after which it is written.

  __device__ __forceinline__ static ResultRow of(const BoxFilter& down, int y) {
    float total;
    const Reach reach = find_taps(down, y, total);
    return {
        reach.first, reach.last, reach.whole, reach.fraction, reach.live ? quotient(1, total) : 0,
        reach.last};
  }

  __device__ __forceinline__ float weigh(const Shape& shape, int y) const {
    float weight;
    shape.with_function([&](auto function) { weight = function(y - whole - fraction); });
    return y < first || y > last ? 0 : weight * gain;
  }
};

// The whole block calls it, to set when `rows` are due, and the slots' weights: an entry of `table`
// for each source row in shrinking, and for each result in enlarging. One more row must have room.
template <int kSlots>
__device__ __forceinline__ void plan_descent(const Shape& shape, bool enlarges, ResultRow* rows,
                                             int count, Elements<float, kSlots>* table,
                                             int entries) {
  if (threadIdx.x == 0) rows[count].due = INT32_MAX;
  // Counted from the last thread, as the first ones start the loads.
#pragma unroll 1
  for (uint32_t item = blockDim.x - 1 - threadIdx.x; item < static_cast<uint32_t>(entries) * kSlots;
       item += blockDim.x) {
    const int i = item / kSlots, slot = item % kSlots;
    int y, row = 0;
    if (enlarges) {
      // Rounding may set a row's taps back from those of an earlier row that all but coincides.
      int due = rows[row = i].last;
#pragma unroll 4
      for (int earlier = 0; earlier < i; ++earlier) due = max(due, rows[earlier].last);
      if (slot == 0) rows[i].due = due;
      y = due - slot;
    } else {
      y = rows[0].first + i;
#pragma unroll
      for (int step = kMaxDescentRows / 2; step; step /= 2) {
        if (row + step <= count && rows[row + step - 1].last < y) row += step;
      }
      row += slot;
    }
    table[i].values[slot] = row < count ? rows[row].weigh(shape, y) : 0;
  }
}

template <class T, int kChannels, int kSlots, bool kEnlarges>
class Descent {
 public:
  using Pixel = Values<float, kChannels>;

  __device__ __forceinline__ Descent(const ResultRow* rows, const Elements<float, kSlots>* table)
      : row_(rows), table_(table), y_(rows->first), due_(rows->due) {}

  // The source row that it takes next.
  __device__ int y() const { return y_; }

  // Calls `write` with each result that this row completes.
  template <class Write>
  __device__ __forceinline__ void take(const Pixel& pixel, Write write) {
    if constexpr (kEnlarges) {
#pragma unroll
      for (int s = kSlots - 1; s > 0; --s) slots_[s] = slots_[s - 1];
      slots_[0] = pixel;
    } else {
      const auto weights = *table_++;
#pragma unroll
      for (int s = 0; s < kSlots; ++s) add(slots_[s], weights.values[s], pixel);
    }
#pragma unroll 1
    for (; in_step(due_ <= y_); due_ = (++row_)->due) write(finish());
    ++y_;
  }

 private:
  static __device__ __forceinline__ void add(Pixel& sums, float weight, const Pixel& pixel) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) add_tap<T>(sums[c], weight, pixel[c]);
  }

  __device__ __forceinline__ Pixel finish() {
    Pixel sums = {};
    if constexpr (kEnlarges) {
      const auto weights = *table_++;
#pragma unroll
      for (int s = 0; s < kSlots; ++s) add(sums, weights.values[s], slots_[s]);
    } else {
      sums = slots_[0];
#pragma unroll
      for (int s = 1; s < kSlots; ++s) slots_[s - 1] = slots_[s];
      slots_[kSlots - 1] = {};
    }
    return sums;
  }

  const ResultRow* row_;
  const Elements<float, kSlots>* table_;
  int y_, due_;
  Values<Pixel, kSlots> slots_ = {};
};

}  // namespace jaxgpu
