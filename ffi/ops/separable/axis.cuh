// One axis of a separable filter, or of its transpose.
//
// A kernel makes outputs from inputs. For the op, those are its result and its source. For the
// transpose they change places, and its outputs then include the taps beyond the image's border.
#pragma once

#include "ops/separable/tap_range.cuh"

namespace jaxgpu {

template <class Filter, bool kTransposed>
struct Axis {
  Filter filter;
  Interval live;  // The op's results that have a source.
  Interval outputs, inputs;
  // The inputs from one output to the next, and those that one output reads.
  float scale, taps;

  Axis() = default;
  __device__ __forceinline__ explicit Axis(const Filter& filter)
      : filter(filter), live(filter.live()) {
    constexpr float kSmallestScale = 0x1p-24f;
    const Interval read = taps_of(live);
    outputs = kTransposed ? read : live, inputs = kTransposed ? live : read;
    scale = fmaxf(filter.scale(), kSmallestScale), taps = filter.max_taps();
    if (kTransposed) scale = __fdividef(1, scale), taps = fmaf(taps, scale, 1);
    taps = fminf(taps, inputs.size());
  }

  // About how many inputs lie under `count` adjacent outputs.
  __device__ float span(float count) const {
    return fminf((count - 1) * scale + taps, inputs.size());
  }

  // The inputs that `some` outputs read, and perhaps a few more, with the border folded in.
  __device__ __forceinline__ Interval stored_inputs(Interval some) const {
    if (kTransposed) return filter.outputs_reading(some) & live;
    const Interval read = taps_of(some), image = {0, filter.extent};
    // The other borders fold a filter's taps onto pixels that it reads anyway.
    return filter.border == Border::kWrap && !image.contains(read) ? image : read & image;
  }

 private:
  // It has a pixel to spare at each end, because rounding can put a result's taps before those of
  // an earlier result at almost the same position.
  __device__ __forceinline__ Interval taps_of(Interval results) const {
    if (results.size() <= 0) return {0, 0};
    const TapRange one = filter.template tap_range<true>(results.begin),
                   other = filter.template tap_range<true>(results.end - 1);
    const Interval read = {min(one.first, other.first) - 1, max(one.last, other.last) + 2};
    return filter.border == Border::kConstant ? read & Interval{0, filter.extent} : read;
  }
};

}  // namespace jaxgpu
