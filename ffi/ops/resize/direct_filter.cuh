// The fallback of resize_columns and resize_enlarge, which reads every tap from global memory. It
// serves the rare sample whose box is far from what the launcher planned for.
#pragma once

#include "ops/resize/vertical_filter.cuh"

namespace jaxgpu {

// Returns kChannels adjacent channels of one filtered pixel. `image` begins at the first of them.
template <class T, int kChannels>
__device__ __forceinline__ Values<float, kChannels> filter_directly(
    const Image& image, int channels, const ResizeFilter& horizontal, const TapRange& tap_range,
    const FilterShape& vertical, const ResultRow& row) {
  Values<float, kChannels> sums = {};
#pragma unroll 1
  for (int y = row.first; tap_range.has_source && y <= row.last; ++y) {
    Values<float, kChannels> line = {};
    float total = 0;
    horizontal.with_weight_function([&](auto weight_at) {
#pragma unroll 1
      for (int x = tap_range.first; x <= tap_range.last; ++x) {
        const float weight = weight_at(x - tap_range.whole - tap_range.fraction);
        const auto pixel =
            load_as_floats<T, kChannels>(image.data + y * image.pitch + x * channels * sizeof(T));
        total += weight;
#pragma unroll
        for (int c = 0; c < kChannels; ++c) add_tap<T>(line[c], weight, pixel[c]);
      }
    });
    const float weight = row.weigh(vertical, y) / total;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) add_tap<T>(sums[c], weight, line[c]);
  }
  return sums;
}

// Resizes one tile of the result, taken as rows of elements. The whole block calls it.
template <class T>
__device__ __noinline__ void filter_tile_directly(const ResizeParams& p, Tile tile) {
  const int channels = p.source.format.channels;
  const Image image = p.source[tile.plane];
  const ResizeFilter horizontal(p, tile.plane, 0, image.width),
      vertical(p, tile.plane, 1, image.height);
#pragma unroll 1
  for (int element = tile.x + threadIdx.x; element < tile.x + tile.width; element += blockDim.x) {
    const int x = element / channels, channel = element % channels;
    const Image plane = {image.data + channel * sizeof(T), image.pitch, image.height, image.width};
    const TapRange tap_range = horizontal.tap_range(x);
    const OutputTransform transform = output_transform_for_sums(p, tile.plane, channel, 1);
#pragma unroll 1
    for (int y = tile.y; y < tile.y + tile.height; ++y) {
      const ResultRow row = ResultRow::of(vertical, y);
      float value = transform.fill;
      if (tap_range.has_source && row.gain != 0) {
        const float sum =
            filter_directly<T, 1>(plane, channels, horizontal, tap_range, vertical.shape(), row)[0];
        value = fmaf(sum, transform.gain, transform.bias);
      }
      with_pixel_type(p.target.format.type, [&]<class Result>(Result) {
        reinterpret_cast<Result*>(p.target.at(tile.plane, y, 0))[element] = downcast<Result>(value);
      });
    }
  }
}

}  // namespace jaxgpu
