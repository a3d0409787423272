// How an antialiased warp widens its filter at a point, and which of its taps it reads.
// jaxgpu/_ops/antialiasing.py defines this, and gives the reasons for its numbers.
#pragma once

#include "ops/sample/mapping.cuh"

namespace jaxgpu {

// A filter up to this wide reads every tap.
constexpr float kSparseWidth = 16;

// The filter of one point, along each axis. The default is the filter without antialiasing.
template <int kDims>
struct Widening {
  Point<kDims> widths = splat<kDims>(1.0f);      // The factor by which it is stretched.
  Values<int, kDims> strides = splat<kDims>(1);  // The distance between the taps that are read.

  __device__ __forceinline__ float widest() const {
    float widest = widths[0];
#pragma unroll
    for (int a = 1; a < kDims; ++a) widest = fmaxf(widest, widths[a]);
    return widest;
  }
};

// Returns the filter of the target's pixel at `row` and `x`, whose source is `point`.
template <int kDims>
__device__ __forceinline__ Widening<kDims> widening_at(const SamplingParams& p,
                                                       const Mapping<kDims>& mapping,
                                                       Values<int, kDims> extent, int row, int x,
                                                       Point<kDims> point) {
  constexpr float kMaxOverlap = 16;
  constexpr int kMinDenseWidth = 64, kMaxDenseWidth = kDims == 2 ? 1 << 13 : 1 << 8;
  if (!p.antialias) return {};
  const Point<kDims> centre = pixel_centre<kDims>(p, row, x);
  Widening<kDims> widening = {mapping.shrink_factors(centre, point)};
  if (widening.widest() <= kSparseWidth) return widening;

  bool tiles = mapping.filter_is_within(kMaxOverlap, centre, point);
#pragma unroll
  for (int a = 0; a < kDims; ++a) tiles &= point[a] >= -extent[a] && point[a] <= 2 * extent[a];
#pragma unroll
  for (int a = 0; a < kDims; ++a) {
    const float width = widening.widths[a];
    const float spanned = p.border == Border::kTrim ? fminf(width, extent[a]) : width;
    const float limit = tiles ? clamp(extent[a], kMinDenseWidth, kMaxDenseWidth) : kSparseWidth;
    widening.strides[a] =
        1 << (32 - __clz(static_cast<int>(0.98f * __fdividef(spanned, limit)))) | 1;
  }
  return widening;
}

}  // namespace jaxgpu
