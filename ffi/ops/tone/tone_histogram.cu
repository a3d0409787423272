// The first of the three tone kernels: counts the levels of the samples whose op needs a histogram.
#include "ops/tone/levels.cuh"

namespace jaxgpu {

__device__ inline bool needs_counts(ToneOp choice) {
  return choice == ToneOp::kContrast || choice == ToneOp::kAutocontrast ||
         choice == ToneOp::kEqualize;
}

// For contrast, every channel counts lumas.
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
    Pixel<kChannels> pixel = pixel_at<kChannels>(image, y, x);
    if (choice == ToneOp::kContrast) pixel = filled<kChannels, uint8_t>(luma(pixel));
    for (int c = 0; c < kChannels; ++c) atomicAdd(counts + c * kLevels + pixel[c], 1u);
  });
  __syncthreads();
  uint32_t* const totals = p.tables + int64_t{tile.plane} * kChannels * kLevels;
  for (int i = threadIdx.x; i < kChannels * kLevels; i += kThreads) {
    if (counts[i]) atomicAdd(totals + i, counts[i]);
  }
}

}  // namespace jaxgpu
