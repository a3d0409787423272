// The gradients of linear sampling by its points and by a matrix, for the fast paths.
#pragma once

#include "ops/gradient/scatter_add.cuh"
#include "ops/sample/cell.cuh"
#include "ops/sample/plans.h"

namespace jaxgpu {

constexpr int kWarpColumns = SampleGradientBilinearPolicy::kWarpColumns;
constexpr int kLayers = SampleGradientBilinearPolicy::kLayers, kRows = kStripRows / kLayers;
constexpr int kThreads = SampleGradientBilinearPolicy::kThreads;

template <int kChannels>
using Color = Values<float, kChannels>;

// The cotangent of a tap's weight.
template <class T, int kChannels>
__device__ __forceinline__ float weigh(const Color<kChannels>& cotangent,
                                       const Color<kChannels>& pixel) {
  float sum = 0;
#pragma unroll
  for (int c = 0; c < kChannels; ++c) sum = fmaf(cotangent[c], pixel[c], sum);
  return sum * (1 / full_scale(kPixelType<T>));
}

// The gradient of a point, from the cotangents of its taps' weights.
__device__ __forceinline__ Point<2> by_fraction(const float (&taps)[4], Point<2> fraction) {
  const auto [right, down] = fraction.value;
  return {(taps[1] - taps[0]) * (1 - down) + (taps[3] - taps[2]) * down,
          (taps[2] - taps[0]) * (1 - right) + (taps[3] - taps[1]) * right};
}

// The gradient of a point that is inside. For any other it reads the image's first pixels instead.
template <class T, int kChannels>
__device__ __forceinline__ Point<2> by_inner_point(const Image& image, const Cell& cell,
                                                   const Color<kChannels>& cotangent) {
  constexpr int kBytes = kChannels * sizeof(T);
  const uint32_t origin = misalignment(image.data), pitch = image.pitch;
  uint32_t row = origin + (cell.inside ? cell.first[1] * pitch + cell.first[0] * kBytes : 0);
  float taps[4];
#pragma unroll
  for (int tap = 0; tap < 4; tap += 2, row += pitch) {
    Values<Color<kChannels>, 2> pixels;
    if constexpr (kChannels == 4) {
#pragma unroll
      for (int i = 0; i < 2; ++i) pixels[i] = load<T, 4>(image.data - origin + row + i * kBytes);
    } else {
      const auto words = load_bytes<2 * kBytes, sizeof(T)>(image.data - origin, row);
#pragma unroll
      for (int i = 0; i < 2 * kChannels; ++i) {
        pixels[i / kChannels][i % kChannels] = unpack<T>(words, i) * kWeightGain<T> * kSumGain<T>;
      }
    }
    taps[tap] = weigh<T>(cotangent, pixels[0]), taps[tap + 1] = weigh<T>(cotangent, pixels[1]);
  }
  return by_fraction(taps, cell.fraction);
}

// The gradient of a point that may meet the border. It shows each tap to `visit`.
template <class T, int kChannels, class Visit>
__device__ __forceinline__ Point<2> by_any_point(const SamplingParams& p, uint32_t sample,
                                                 const Image& image, Point<2> point,
                                                 const Color<kChannels>& cotangent, Visit visit) {
  const Field<2> field(p.source, image);
  const auto fill = load<float, kChannels>(p.fill[sample]);
  Point<2> by_point = {};
  visit_taps<Taps<2>>(p, field, point, {}, [&](const FieldTap<2>& tap) {
    const float by_weight =
        weigh<T>(cotangent, tap.outside ? fill : load<T, kChannels>(field.data + tap.offset));
#pragma unroll
    for (int a = 0; a < 2; ++a) by_point[a] = fmaf(by_weight, tap.by_point[a], by_point[a]);
    visit(tap);
  });
  return by_point;
}

// Writes the partial sum of a column, whose layers each have a part of it.
__device__ __forceinline__ void write_by_matrix(float* to, const Mapping<2>::Matrix& part, int rows,
                                                bool writes) {
#pragma unroll
  for (int r = 0; r < 3; ++r) {
    if (r == rows) return;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      float sum = part[r][k];
#pragma unroll
      for (int mask = kWarpColumns; mask < kWarpSize; mask *= 2)
        sum += __shfl_xor_sync(kWholeWarp, sum, mask);
      if (writes) to[3 * r + k] = sum;
    }
  }
}

}  // namespace jaxgpu
