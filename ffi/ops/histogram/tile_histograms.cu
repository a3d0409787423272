// Counts the levels of each channel of each tile. Tiles that reach beyond the image see it
// reflected.
//
// A block counts one channel of a band of a tile's rows in shared memory, and then adds its counts
// to the tile's with global atomics.
#include "device/borders.cuh"
#include "device/pixels.cuh"
#include "ops/histogram/params.h"

namespace jaxgpu {

__global__ __launch_bounds__(HistogramPolicy::kThreads) void tile_histograms(
    const __grid_constant__ HistogramParams p, int bands) {
  constexpr int kWarps = HistogramPolicy::kThreads / kWarpSize, kBatch = 8;
  const uint32_t channels = p.source.format.channels;
  const uint32_t histogram = blockIdx.x / bands, band = blockIdx.x % bands;
  const uint32_t channel = histogram % channels, tile = histogram / channels;
  const uint32_t tile_row = tile / p.grid.width, sample = tile_row / p.grid.height;
  const Image image = p.source[sample];
  if (image.height == 0 || image.width == 0) return;
  const int height = p.tile[sample][0], width = p.tile[sample][1];
  const int top = tile_row % p.grid.height * height, left = tile % p.grid.width * width;
  const int band_rows = ceil_div(height, bands);
  const int first = top + band * band_rows, end = min(first + band_rows, top + height);

  int32_t* const counts = shared<int32_t>(0);
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 1
  for (int y = first + threadIdx.x / kWarpSize; y < end; y += kWarps) {
    const uint8_t* const row =
        image.data + fold_index(y, image.height, Border::kReflect) * image.pitch + channel;
    int x = left + threadIdx.x % kWarpSize;
    // Within the image, several loads are in flight at once.
    const int inside = min(left + width, image.width);
#pragma unroll 1
    for (int run = x; run < inside; run += kBatch * kWarpSize) {
      Values<int, kBatch> levels;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int own = run + i * kWarpSize;
        levels[i] = own < inside ? row[int64_t{own} * channels] : -1;
      }
#pragma unroll
      for (const int level : levels.value) {
        if (level >= 0) atomicAdd(counts + level, 1);
      }
    }
#pragma unroll 1
    for (x += max(inside - left, 0); x < left + width; x += kWarpSize)
      atomicAdd(counts + row[int64_t{fold_index(x, image.width, Border::kReflect)} * channels], 1);
  }
  __syncthreads();
  if (const int32_t count = counts[threadIdx.x])
    atomicAdd(p.counts + int64_t{histogram} * kLevels + threadIdx.x, count);
}

}  // namespace jaxgpu
