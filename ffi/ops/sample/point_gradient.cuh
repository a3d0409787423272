// The part of sample_gradient_bilinear that gives the gradients of the points and of the matrix.
#pragma once

#include "ops/gradient/scatter_add.cuh"
#include "ops/sample/bilinear_footprint.cuh"
#include "ops/sample/plans.h"

namespace jaxgpu {

constexpr int kWarpColumns = SampleGradientBilinearPolicy::kWarpColumns;
constexpr int kLayers = SampleGradientBilinearPolicy::kLayers, kRows = kStripRows / kLayers;
constexpr int kThreads = SampleGradientBilinearPolicy::kThreads;

template <int kChannels>
using ChannelValues = Values<float, kChannels>;

// Returns the gradient of a tap's weight: the dot product of the cotangent with the tap's pixel.
template <class T, int kChannels>
__device__ __forceinline__ float weight_gradient(const ChannelValues<kChannels>& cotangent,
                                                 const ChannelValues<kChannels>& pixel) {
  float sum = 0;
#pragma unroll
  for (int c = 0; c < kChannels; ++c) sum = fmaf(cotangent[c], pixel[c], sum);
  return sum * (1 / full_scale(kPixelType<T>));
}

// Returns the gradient of a point, given the gradients of its four taps' weights.
__device__ __forceinline__ Point<2> point_gradient(const float (&taps)[4], Point<2> fraction) {
  const auto [right, down] = fraction.value;
  return {(taps[1] - taps[0]) * (1 - down) + (taps[3] - taps[2]) * down,
          (taps[2] - taps[0]) * (1 - right) + (taps[3] - taps[1]) * right};
}

// Returns the gradient of a point whose footprint is inside. For any other point it reads the
// image's first pixels, so that it needs no branch, and the caller discards the result.
template <class T, int kChannels>
__device__ __forceinline__ Point<2> interior_point_gradient(
    const Image& image, const BilinearFootprint& footprint,
    const ChannelValues<kChannels>& cotangent) {
  constexpr int kBytes = kChannels * sizeof(T);
  const uint32_t origin = misalignment(image.data), pitch = image.pitch;
  uint32_t row =
      origin + (footprint.inside ? footprint.first[1] * pitch + footprint.first[0] * kBytes : 0);
  float taps[4];
#pragma unroll
  for (int tap = 0; tap < 4; tap += 2, row += pitch) {
    Values<ChannelValues<kChannels>, 2> pixels;
    if constexpr (kChannels == 4) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        pixels[i] = load_as_floats<T, 4>(image.data - origin + row + i * kBytes);
    } else {
      const auto words = load_global_bytes<2 * kBytes, sizeof(T)>(image.data - origin, row);
#pragma unroll
      for (int i = 0; i < 2 * kChannels; ++i) {
        pixels[i / kChannels][i % kChannels] = unpack<T>(words, i) * kWeightGain<T> * kSumGain<T>;
      }
    }
    taps[tap] = weight_gradient<T>(cotangent, pixels[0]),
    taps[tap + 1] = weight_gradient<T>(cotangent, pixels[1]);
  }
  return point_gradient(taps, footprint.fraction);
}

// Returns the gradient of a point whose taps may meet the border, and calls `visit` with each tap.
template <class T, int kChannels, class Visit>
__device__ __forceinline__ Point<2> border_point_gradient(const SamplingParams& p, uint32_t sample,
                                                          const Image& image, Point<2> point,
                                                          const ChannelValues<kChannels>& cotangent,
                                                          Visit visit) {
  const SourceView<2> view(p.source, image);
  const auto fill = load_as_floats<float, kChannels>(p.fill[sample]);
  Point<2> grad_point = {};
  visit_taps<Taps<2>>(p, view, point, {}, [&](const SourceTap<2>& tap) {
    const float grad_weight = weight_gradient<T>(
        cotangent, tap.outside ? fill : load_as_floats<T, kChannels>(view.data + tap.offset));
#pragma unroll
    for (int a = 0; a < 2; ++a) grad_point[a] = fmaf(grad_weight, tap.d_point[a], grad_point[a]);
    visit(tap);
  });
  return grad_point;
}

// Writes one column's partial sum for the matrix, after adding up the parts that the kLayers lanes
// of that column hold. The whole warp calls it.
__device__ __forceinline__ void write_matrix_gradient(float* to, const Mapping<2>::Matrix& part,
                                                      int rows, bool writes) {
#pragma unroll
  for (int r = 0; r < 3; ++r) {
    if (r == rows) return;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      float sum = part[r][k];
#pragma unroll
      for (int mask = kWarpColumns; mask < kWarpSize; mask *= 2)
        sum += __shfl_xor_sync(kFullWarpMask, sum, mask);
      if (writes) to[3 * r + k] = sum;
    }
  }
}

}  // namespace jaxgpu
