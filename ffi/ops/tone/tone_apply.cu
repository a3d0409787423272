// The last of the three tone kernels: writes the result.
//
// A block takes one tile of a sample, and runs only that sample's op. The affine op samples the
// source, saturation and sharpness blend each pixel with its luma or its smoothed value, and every
// other op looks each level up in a copy of its table in shared memory. Padding becomes zeros.
#include "ops/sample/samplers.cuh"
#include "ops/tone/byte_pixels.cuh"

namespace jaxgpu {

// Pillow's SMOOTH filter, which leaves the outermost pixels alone.
template <int kChannels>
__device__ __forceinline__ BytePixel<kChannels> smoothed(const Image& image, int y, int x) {
  BytePixel<kChannels> pixel = pixel_at<kChannels>(image, y, x);
  if (y == 0 || x == 0 || y == image.height - 1 || x == image.width - 1) return pixel;
  Values<uint32_t, kChannels> sum = {};
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    const BytePixel<kChannels> near = pixel_at<kChannels>(image, y + i / 3 - 1, x + i % 3 - 1);
    for (int c = 0; c < kChannels; ++c) sum[c] += near[c];
  }
  for (int c = 0; c < kChannels; ++c) pixel[c] = (sum[c] + 4 * pixel[c] + 6) / 13;
  return pixel;
}

template <int kChannels>
__global__ __launch_bounds__(kThreads) void tone_apply(const __grid_constant__ ToneParams p,
                                                       const __grid_constant__ Tiling tiling) {
  const Tile tile = tiling[blockIdx.x];
  const Image image = p.warp.source[tile.plane];
  const ToneOp choice = choice_of(p, tile.plane);
  const float amount = *p.amount[tile.plane];
  const auto write_tile = [&](auto pixel_for) {
    for_each_pixel(tile, p.warp.target.size, [&](int y, int x) {
      const bool valid = y < image.height && x < image.width;
      *reinterpret_cast<BytePixel<kChannels>*>(p.warp.target.at(tile.plane, y, x)) =
          valid ? pixel_for(y, x) : BytePixel<kChannels>{};
    });
  };

  if (choice == ToneOp::kAffine) {
    const Mapping<2> mapping(p.warp, p.warp.matrix[tile.plane]);
    const SourceView<2> view(p.warp.source, image);
    const auto warp = [&]<class Sampler>(Sampler) {
      const typename Sampler::Value fill = *fill_of<Sampler>(p.warp, tile.plane);
      write_tile([&](int y, int x) {
        const auto value =
            Sampler::sample_with_border(p.warp, view, mapping({x + 0.5f, y + 0.5f}), {}, fill);
        BytePixel<kChannels> pixel;
        for (int c = 0; c < kChannels; ++c)
          pixel[c] = downcast<uint8_t>(value[c] * kSumGain<uint8_t>);
        return pixel;
      });
    };
    if (p.warp.method == Method::kNearest) return warp(Interpolator<uint8_t, Taps<1>, kChannels>{});
    warp(Interpolator<uint8_t, Taps<2>, kChannels>{});
  } else if (choice == ToneOp::kSaturation || choice == ToneOp::kSharpness) {
    write_tile([&](int y, int x) {
      BytePixel<kChannels> pixel = pixel_at<kChannels>(image, y, x);
      const BytePixel<kChannels> other = choice == ToneOp::kSharpness
                                             ? smoothed<kChannels>(image, y, x)
                                             : splat<kChannels, uint8_t>(luma(pixel));
      for (int c = 0; c < kChannels; ++c) pixel[c] = pillow_blend(pixel[c], amount, other[c]);
      return pixel;
    });
  } else {
    uint8_t* const table = shared<uint8_t>(0);
    const uint32_t* const global_table = p.tables + int64_t{tile.plane} * kChannels * kLevels;
    for (int i = threadIdx.x; i < kChannels * kLevels; i += kThreads) table[i] = global_table[i];
    __syncthreads();
    write_tile([&](int y, int x) {
      BytePixel<kChannels> pixel = pixel_at<kChannels>(image, y, x);
      for (int c = 0; c < kChannels; ++c) pixel[c] = table[c * kLevels + pixel[c]];
      return pixel;
    });
  }
}

}  // namespace jaxgpu
