// The antialiased linear filter of warp_tiles, with a short loop for points that need no border.
#pragma once

#include "ops/sample/samplers.cuh"

namespace jaxgpu {

// Applies a triangle filter of `widths` at `point`. The result is in the scale of a plain
// Interpolator's Value. Points whose taps meet a border other than Border::kTrim take the general
// sampler, and so do those with strided taps or too many for one sum.
template <class T, int kChannels>
__device__ __forceinline__ Values<float, kChannels> sample_antialiased_linear(
    const SamplingParams& p, const SourceView<2>& view, Point<2> point, const Widening<2>& widening,
    Values<float, kChannels> fill) {
  using General = Interpolator<T, WideTaps, kChannels>;
  const Point<2> widths = widening.widths;
  bool interior = view.may_have_source(point, 0, Border::kTrim) &
                  (4 * widths[0] * widths[1] <= kTapsPerSum) &
                  ((widening.strides[0] | widening.strides[1]) == 1);
  Values<int, 2> first, last;
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    const float centre = interior ? point[a] - 0.5f : 0;
    first[a] = floorf(centre - widths[a]) + 1, last[a] = ceilf(centre + widths[a]) - 1;
    interior &= p.border == Border::kTrim || (first[a] >= 0 && last[a] < view.extent[a]);
    first[a] = max(first[a], 0), last[a] = min(last[a], view.extent[a] - 1);
  }
  if (!interior) return General::sample_with_border(p, view, point, widening, fill);

  const Point<2> slope = {__fdividef(1.0f, widths[0]), __fdividef(1.0f, widths[1])};
  const auto* row = view.data + first[1] * view.stride[1] + first[0] * General::kBytes;
  Values<float, kChannels> sum = {};
  float total = 0, dy = first[1] + 0.5f - point[1];
#pragma unroll 1
  for (int y = first[1]; y <= last[1]; ++y, dy += 1, row += view.stride[1]) {
    const float row_weight = fmaf(-fabsf(dy), slope[1], 1) * kWeightGain<T>;
    const float row_slope = row_weight * slope[0];
    const auto* pixel = reinterpret_cast<const Elements<T, kChannels>*>(row);
    float dx = first[0] + 0.5f - point[0];
#pragma unroll 2
    for (int taps = last[0] - first[0] + 1; taps > 0; --taps, dx += 1, ++pixel) {
      const float weight = fmaf(-fabsf(dx), row_slope, row_weight);
      const Elements<T, kChannels> stored = *pixel;
      total += weight;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum[c] = fmaf(weight, unpack(stored.values[c]), sum[c]);
    }
  }
#pragma unroll
  for (int c = 0; c < kChannels; ++c) sum[c] *= __fdividef(kWeightGain<T>, total);
  return sum;
}

}  // namespace jaxgpu
