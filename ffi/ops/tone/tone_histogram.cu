// The first of the three tone kernels: makes the histograms that contrast, autocontrast and
// equalize need.
//
// A block counts one tile of a sample in shared memory, and then adds its counts to the sample's
// with global atomics. It returns at once if the sample's op needs no histogram. For contrast,
// every channel counts the luma.
#include "ops/tone/byte_pixels.cuh"

namespace jaxgpu {

__device__ inline bool needs_counts(ToneOp choice) {
  return choice == ToneOp::kContrast || choice == ToneOp::kAutocontrast ||
         choice == ToneOp::kEqualize;
}

template <int kChannels>
__global__ __launch_bounds__(kThreads) void tone_histogram(const __grid_constant__ ToneParams p,
                                                           const __grid_constant__ Tiling tiling) {
  const Tile tile = tiling[blockIdx.x];
  const ToneOp choice = choice_of(p, tile.plane);
  if (!needs_counts(choice)) return;
  const Image image = p.warp.source[tile.plane];
  uint32_t* const counts = shared<uint32_t>(0);
  for (int c = 0; c < kChannels; ++c) counts[c * kLevels + threadIdx.x] = 0;
  __syncthreads();
  for_each_pixel(tile, {image.height, image.width}, [&](int y, int x) {
    BytePixel<kChannels> pixel = pixel_at<kChannels>(image, y, x);
    if (choice == ToneOp::kContrast) pixel = splat<kChannels, uint8_t>(luma(pixel));
    for (int c = 0; c < kChannels; ++c) atomicAdd(counts + c * kLevels + pixel[c], 1u);
  });
  __syncthreads();
  uint32_t* const totals = p.tables + int64_t{tile.plane} * kChannels * kLevels;
  for (int i = threadIdx.x; i < kChannels * kLevels; i += kThreads) {
    if (counts[i]) atomicAdd(totals + i, counts[i]);
  }
}

}  // namespace jaxgpu
