// Resizes with no staging, for the odd sample whose box is far from what a fast path was sized for.
#pragma once

#include "ops/resize/vertical_filter.cuh"

namespace jaxgpu {

// One result, of kChannels adjacent channels. `image` begins at the first of them.
template <class T, int kChannels>
__device__ __forceinline__ Values<float, kChannels> filter_directly(
    const Image& image, int channels, const BoxFilter& across, const Reach& reach,
    const Shape& down, const ResultRow& row) {
  Values<float, kChannels> sums = {};
#pragma unroll 1
  for (int y = row.first; reach.live && y <= row.last; ++y) {
    Values<float, kChannels> line = {};
    float total = 0;
    across.with_shape([&](auto shape) {
#pragma unroll 1
      for (int x = reach.first; x <= reach.last; ++x) {
        const float weight = shape(x - reach.whole - reach.fraction);
        const auto pixel =
            load<T, kChannels>(image.data + y * image.pitch + x * channels * sizeof(T));
        total += weight;
#pragma unroll
        for (int c = 0; c < kChannels; ++c) add_tap<T>(line[c], weight, pixel[c]);
      }
    });
    const float weight = row.weigh(down, y) / total;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) add_tap<T>(sums[c], weight, line[c]);
  }
  return sums;
}

// The whole block calls it, for a tile of the result as rows of elements.
template <class T>
__device__ __noinline__ void filter_tile_directly(const ResizeParams& p, Tile tile) {
  const int channels = p.source.format.channels;
  const Image image = p.source[tile.plane];
  const BoxFilter across(p, tile.plane, 0, image.width), down(p, tile.plane, 1, image.height);
#pragma unroll 1
  for (int element = tile.x + threadIdx.x; element < tile.x + tile.width; element += blockDim.x) {
    const int x = element / channels, channel = element % channels;
    const Image plane = {image.data + channel * sizeof(T), image.pitch, image.height, image.width};
    const Reach reach = across.reach(x);
    const Levels levels = levels_of_sums(p, tile.plane, channel, 1);
#pragma unroll 1
    for (int y = tile.y; y < tile.y + tile.height; ++y) {
      const ResultRow row = ResultRow::of(down, y);
      float value = levels.fill;
      if (reach.live && row.gain != 0) {
        const float sum =
            filter_directly<T, 1>(plane, channels, across, reach, down.shape(), row)[0];
        value = fmaf(sum, levels.gain, levels.bias);
      }
      with_pixel_type(p.target.format.type, [&]<class Result>(Result) {
        reinterpret_cast<Result*>(p.target.at(tile.plane, y, 0))[element] = narrow<Result>(value);
      });
    }
  }
}

}  // namespace jaxgpu
