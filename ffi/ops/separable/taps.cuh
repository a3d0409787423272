// What resizing and blur share: the tap range of one output, and how a sum becomes a result.
//
// A filter is BoxFilter or GaussianFilter. Each op also has an overload of `levels_of`.
#pragma once

#include "device/borders.cuh"
#include "device/filter_shapes.cuh"
#include "device/pixels.cuh"

namespace jaxgpu {

// The source pixels that one output reads. They may lie outside the image for the border to fold.
struct Reach {
  int first, last;
  // The output's centre is pixel `whole`'s, plus `fraction`.
  int whole;
  float fraction;
  bool live;  // False for an output that is `fill`.
};

// How a filtered value, in the source's scale, becomes a result.
struct Levels {
  float fill, gain, bias;
};

// With `fill` as a result, and a gain for a bare sum, which `to_value` would make a value of.
template <class Params>
__device__ __forceinline__ Levels levels_of_sums(const Params& p, uint32_t sample, int channel,
                                                 float to_value) {
  const float gain = full_scale(p.target.format.type) / full_scale(p.source.format.type);
  const Levels levels = levels_of(p, sample, channel, gain);
  return {fmaf(levels.fill, levels.gain, levels.bias), levels.gain * to_value, levels.bias};
}

// Writes one element of each of up to kRows `rows`. Those that are not live get the fill.
template <int kRows>
__device__ __forceinline__ void write_column(uint8_t* to, uint32_t pitch, PixelType type, int rows,
                                             uint32_t live_rows, float (&sums)[kRows],
                                             const Levels& levels) {
#pragma unroll
  for (float& sum : sums) sum = fmaf(sum, levels.gain, levels.bias);
  if (live_rows != UINT32_MAX >> (32 - kRows)) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] = live_rows >> r & 1 ? sums[r] : levels.fill;
  }
  with_pixel_type(type, [&]<class Result>(Result) {
    const auto write = [&](int r) {
      *reinterpret_cast<Result*>(to + uint64_t{pitch} * r) = narrow<Result>(sums[r]);
    };
    if (rows >= kRows) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) write(r);
    } else {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (r < rows) write(r);
      }
    }
  });
}

// Finds one output's taps and the sum of their weights, and then drops those that read zeros.
template <class Filter>
__device__ __forceinline__ Reach find_taps(const Filter& filter, int output, float& total) {
  Reach reach = filter.reach(output);
  total = 0;
  if (!reach.live) return reach;
  filter.with_shape([&](auto shape) {
#pragma unroll 1
    for (int tap = reach.first; tap <= reach.last; ++tap)
      total += shape(tap - reach.whole - reach.fraction);
  });
  if (filter.border == Border::kConstant) {
    reach.first = max(reach.first, 0), reach.last = min(reach.last, filter.extent - 1);
  }
  return reach;
}

}  // namespace jaxgpu
