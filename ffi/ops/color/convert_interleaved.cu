// Colour conversion where neither side is 4:2:0, so the channels of both are interleaved.
//
// The batch is one flat array of pixels, and a block takes a contiguous part of it:
// 1. It loads the part into shared memory.
// 2. Each thread converts two groups of four pixels at a time, one from each half of the part.
// 3. It zeroes the padding of a padded batch, and stores the part.
#include "ops/color/plans.h"
#include "ops/color/stages.cuh"

namespace jaxgpu {

constexpr int kThreads = ColorPolicy::kThreads;

// Zeroes the padding among the `count` results at `out`. `first` is the index in the batch of the
// first of them.
__device__ __forceinline__ void clear_padding(const ColorParams& p, const InterleavedPlan& plan,
                                              int64_t first, int count, SharedOffset out) {
  const int width = p.source.buffer.width, bytes = p.target.format.bytes();
  const int lanes = 1 << plan.lane_shift, lane = threadIdx.x & (lanes - 1);
  uint64_t top = first;
  const int skipped = plan.width.peel(top);
#pragma unroll 1
  for (int64_t row = threadIdx.x >> plan.lane_shift; row * width < skipped + count;
       row += kThreads >> plan.lane_shift) {
    uint64_t sample = top + row;
    const int y = plan.height.peel(sample), start = row * width - skipped;
    const Size size = p.source.size(sample);
    const SharedOffset end = out + min(start + width, count) * bytes;
    const SharedOffset begin =
        out + clamp(start + (y < size.height ? size.width : 0), 0, count) * bytes;
#pragma unroll 1
    for (SharedOffset word = (begin & -4) + 4 * lane; word < end; word += 4 * lanes) {
      if (word >= begin && word + 4 <= end) {
        *shared<uint32_t>(word) = 0;
      } else {
#pragma unroll 1
        for (SharedOffset at = max(word, begin); at < min(word + 4, end); ++at)
          *shared<uint8_t>(at) = 0;
      }
    }
  }
}

template <int kIn, int kOut>
__global__ __launch_bounds__(kThreads, ColorPolicy::kMinBlocksPerSm) void convert_interleaved(
    const __grid_constant__ ColorParams p, const __grid_constant__ Conversion conversion,
    const __grid_constant__ InterleavedPlan plan) {
  const int in_bytes = p.source.format.bytes(), out_bytes = p.target.format.bytes();
  const int64_t first = int64_t{blockIdx.x} * plan.block_pixels;
  const int count = min(plan.pixels - first, int64_t{plan.block_pixels});
  const SharedOffset in = 0, out = plan.block_pixels * in_bytes;
  start_loading_span(in, p.source.pixels.data + first * in_bytes, count * in_bytes);
  wait_for_copies();

  const int apart = plan.block_pixels / 2;
#pragma unroll 1
  for (int at = threadIdx.x * kGroupPixels; at < min(apart, count);
       at += blockDim.x * kGroupPixels) {
    ThreadPixels pixels;
    read_pixels<kIn, true>(pixels, p.source.format, in + at * in_bytes, apart * in_bytes);
    convert_pixels<kIn, kOut>(pixels, conversion);
    write_pixels<kOut>(pixels, p.target.format, out + at * out_bytes, apart * out_bytes);
  }
  __syncthreads();
  if (p.source.has_sizes()) {
    clear_padding(p, plan, first, count, out);
    __syncthreads();
  }
  store_span(p.target.data + first * out_bytes, out, count * out_bytes);
}

}  // namespace jaxgpu
