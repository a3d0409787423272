// The horizontal pass of the general separable kernels, from shared memory into registers.
#pragma once

#include "ops/separable/columns.cuh"
#include "ops/separable/jobs.cuh"

namespace jaxgpu {

constexpr int kGroupPixels = StripsPolicy::kGroupPixels;

// A thread's sums: one Column of each of its adjacent pixels.
using Group = Values<Column, kGroupPixels>;

// One thread's part in filtering one chunk.
template <class Filter, Product kProduct>
struct HorizontalPass {
  static constexpr bool kTransposed = kProduct == Product::kTransposed;

  const Job<Filter, kProduct>& job;
  const TapTable<kProduct>& table;
  // The input pixels of the chunk, and this thread's outputs.
  Interval inputs, outputs;
  int lane;
  // The index of this thread's Column of the first input, and the step to that of the next.
  int first_column, column_step;

  __device__ __forceinline__ Column column_of(int pixel) const {
    return load_column(first_column + (pixel - inputs.begin) * column_step);
  }

  // Calls `body` with each of this lane's `taps` that is in the chunk, and its Column.
  template <class Body>
  __device__ __forceinline__ void for_each_tap(Interval taps, Body body) const {
    const Filter filter = job.horizontal.filter;
    const int lanes = job.partition.lanes;
    // A tap beyond the image may fold into any chunk.
    if (kTransposed || Interval{0, filter.extent}.contains(taps)) taps = taps & inputs;
    // A tap's lane does not depend on the tile, and so neither does the rounding of the sum.
#pragma unroll 1
    for (int tap = taps.begin + (lane - taps.begin & lanes - 1); tap < taps.end; tap += lanes) {
      const int pixel = kTransposed ? tap : filter.pixel_of(tap);
      if (kTransposed || inputs.contains(pixel)) body(tap, column_of(pixel));
    }
  }

  // Adds the chunk's taps to the sums. T is the type of the input's elements.
  template <class T>
  __device__ __forceinline__ void add_to(Group& sums) const {
    Values<OutputWeights, kGroupPixels> own;
    Interval taps;
    if constexpr (kTransposed) {
      taps = job.horizontal.stored_inputs(outputs);
    } else {
#pragma unroll
      for (int i = 0; i < kGroupPixels; ++i) {
        own[i] = table[min(outputs.begin + i, outputs.end - 1)];
        taps = i == 0 ? own[0].taps : taps | own[i].taps;
      }
    }
    const Filter filter = job.horizontal.filter;
    if constexpr (Filter::kIsUniform) {
      filter.with_weight_function([&](auto weight_at) { slide<T>(sums, filter, taps, weight_at); });
    } else {
      for_each_tap(taps, [&](int tap, const Column& column) {
        Values<float, kGroupPixels> weights;
        // With the choice of method inside the loop, the kernel takes a sixth less time to compile.
        filter.with_weight_function([&](auto weight_at) {
#pragma unroll
          for (int i = 0; i < kGroupPixels; ++i) {
            weights[i] = kTransposed ? table[tap].weight(outputs.begin + i, weight_at)
                                     : own[i].weight(tap, weight_at);
          }
        });
        add_taps<T>(sums, weights, column);
      });
    }
  }

  // For a uniform filter, an output's weight is the one that the output before had for the tap
  // before, so each tap needs only one new weight. The filter is symmetric: its own transpose.
  template <class T, class WeightAt>
  __device__ __forceinline__ void slide(Group& sums, const Filter& filter, Interval taps,
                                        WeightAt weight_at) const {
    if (inputs.size() == 0) return;
    const float normalizer = table.first().normalizer, radius = filter.max_taps() / 2;
    const auto weight = [&](float d) { return fabsf(d) <= radius ? weight_at(d) * normalizer : 0; };
    Values<float, kGroupPixels> weights;
    float distance;
    const auto begin_at = [&](int tap) {
      distance = tap - outputs.begin;
#pragma unroll
      for (int i = 0; i < kGroupPixels; ++i) weights[i] = weight(distance - i);
    };
    const auto step = [&] { weights = {{weight(++distance), weights[0], weights[1], weights[2]}}; };

    const Interval inside = taps & inputs;
    begin_at(inside.begin);
#pragma unroll 4
    for (int tap = inside.begin; tap < inside.end; ++tap, step())
      add_taps<T>(sums, weights, column_of(tap));
    if (kTransposed) return;

    // The taps beyond each end of the image fold no further into it than they reach, unless they
    // wrap around.
#pragma unroll 1
    for (int end = 0; end < 2; ++end) {
      const Interval beyond = end ? Interval{filter.extent, taps.end} : Interval{taps.begin, 0};
      const int depth = end ? filter.extent - inputs.end : inputs.begin;
      if (beyond.size() <= 0 || (depth > beyond.size() && filter.border != Border::kWrap)) continue;
      begin_at(beyond.begin);
#pragma unroll 1
      for (int tap = beyond.begin; tap < beyond.end; ++tap, step()) {
        const int pixel = filter.pixel_of(tap);
        if (inputs.contains(pixel)) add_taps<T>(sums, weights, column_of(pixel));
      }
    }
  }
};

}  // namespace jaxgpu
