// The body of gather_pixels and flip_direct: copies pixels of any size, where the source's row
// depends only on the result's row, and its column only on the result's column.
//
// A thread takes one aligned word of the result, whatever pixels it belongs to, in several rows
// that have the same alignment. It loads the word's units one by one, and the cache merges those of
// a warp.
#pragma once

#include "device/pixels.cuh"
#include "ops/gather/plans.h"

namespace jaxgpu {

// `picker_for` takes a plane's index. Its result has the source `image`, the `row` and the `column`
// that a result's reads, and the `fill` of each part of a pixel, for where those are outside.
template <class Unit, class PickerFor>
__device__ __forceinline__ void pick_pixels(const Target& target, const PickPlan& plan,
                                            PickerFor picker_for) {
  constexpr int kUnits = ceil_div<int>(PickPolicy::kMinWordBytes, sizeof(Unit)), kBatch = 4;
  using Word = Elements<Unit, kUnits>;
  uint64_t plane = uint64_t{blockIdx.x} * PickPolicy::kThreads + threadIdx.x;
  if (plane >= plan.threads) return;
  const int64_t word = plan.words.peel(plane);
  const int walk = plan.walks.peel(plane), phase = walk & plan.phases - 1;
  const int top = (walk - phase) * PickPolicy::kRows + phase;
  const int bottom = min(top + PickPolicy::kRows * plan.phases, target.size.height);
  const auto picker = picker_for(plane);
  const Image image = picker.image;

  Unit* to =
      reinterpret_cast<Unit*>(target.data) + (plane * target.size.height + top) * plan.row_units;
  const int64_t first = word * kUnits - misalignment(to) % sizeof(Word) / sizeof(Unit);
  to += first;
  // For each unit: whether the row has it, and its place in the source's first row, or null.
  Values<bool, kUnits> exists;
  Values<const Unit*, kUnits> from;
  Word fill;
#pragma unroll
  for (int u = 0; u < kUnits; ++u) {
    exists[u] = first + u >= 0 && first + u < plan.row_units;
    uint64_t x = exists[u] ? first + u : 0;
    const int part = plan.per_pixel.peel(x);
    const uint32_t column = picker.column(x);
    const uint8_t* const pixel = image.data + int64_t{column} * target.format.bytes();
    from[u] = column < static_cast<uint32_t>(image.width)
                  ? reinterpret_cast<const Unit*>(pixel) + part
                  : nullptr;
    fill.values[u] = column == kPaddingIndex ? Unit{} : picker.fill(part);
  }

#pragma unroll 1
  for (int y = top; y < bottom; y += kBatch * plan.phases) {
    // All of a batch's loads come before its stores, to have several in flight.
    Unit units[kBatch][kUnits];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const uint32_t row = picker.row(min(y + i * plan.phases, bottom - 1));
#pragma unroll
      for (int u = 0; u < kUnits; ++u) {
        units[i][u] = row == kPaddingIndex ? Unit{} : fill.values[u];
        if (from[u] && row < static_cast<uint32_t>(image.height))
          units[i][u] = __ldg(from[u] + row * (image.pitch / int{sizeof(Unit)}));
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i, to += plan.phases * plan.row_units) {
      if (y + i * plan.phases >= bottom) return;
      if (exists[0] && exists[kUnits - 1]) {
        Word whole;
#pragma unroll
        for (int u = 0; u < kUnits; ++u) whole.values[u] = units[i][u];
        *reinterpret_cast<Word*>(to) = whole;
        continue;
      }
#pragma unroll
      for (int u = 0; u < kUnits; ++u) {
        if (exists[u]) to[u] = units[i][u];
      }
    }
  }
}

}  // namespace jaxgpu
