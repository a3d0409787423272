// A linear filter of any size, as a direct sum.
//
// A block takes a slab of channels of one tile, with a thread for each element across. For each
// piece of the window, it stages the piece's weights and the pixels under them in shared memory.
// Each thread then slides down each column of the piece, with the pixels that it needs in
// registers.
#include "device/borders.cuh"
#include "device/pixels.cuh"
#include "ops/correlate/plans.h"

namespace jaxgpu {

constexpr int kTileRows = CorrelatePolicy::kTileRows;

// Stages `count` rows of one channel of pixel `x`, from row `y`. Both may lie beyond the image.
template <class T>
__device__ __forceinline__ void stage_column(float* to, const CorrelateParams& p,
                                             const Image& image, int y, int count, int x,
                                             int channel) {
  constexpr int kBatch = 10;
  const int column = fold_index(x, image.width, p.border);
  const uint8_t* const top =
      image.data + (int64_t{column} * p.source.format.channels + channel) * int{sizeof(T)};
  const auto load = [](const uint8_t* from) -> float { return *reinterpret_cast<const T*>(from); };
  int row = 0;
  // Within the image, several loads are in flight at once.
  if (column != kOutside && y >= 0 && y + count <= image.height) {
    const uint8_t* from = top + y * image.pitch;
#pragma unroll 1
    for (; row < count; row += kBatch) {
      Values<float, kBatch> values;
#pragma unroll
      for (int i = 0; i < kBatch; ++i, from += image.pitch)
        values[i] = row + i < count ? load(from) : 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i < count) to[(row + i) * blockDim.x] = values[i];
      }
    }
  }
#pragma unroll 1
  for (; row < count; ++row) {
    const int own = fold_index(y + row, image.height, p.border);
    to[row * blockDim.x] =
        own == kOutside || column == kOutside ? 0 : load(top + own * image.pitch);
  }
}

// Adds one column of `taps` weights, times the staged column that begins at `from`.
__device__ __forceinline__ void add_column(Values<float, kTileRows>& sums, const float* weights,
                                           int taps, const float* from) {
  // Staged row `r` lives in `ring[r % kTileRows]`. Unrolling makes those indices constants.
  Values<float, kTileRows> ring;
#pragma unroll
  for (int r = 0; r < kTileRows - 1; ++r, from += blockDim.x) ring[r] = *from;
#pragma unroll 1
  for (;; weights += kTileRows, taps -= kTileRows) {
#pragma unroll
    for (int tap = 0; tap < kTileRows; ++tap, from += blockDim.x) {
      if (tap == taps) return;
      const float weight = weights[tap];
      ring[(tap + kTileRows - 1) % kTileRows] = *from;
#pragma unroll
      for (int r = 0; r < kTileRows; ++r)
        sums[r] = fmaf(weight, ring[(tap + r) % kTileRows], sums[r]);
    }
  }
}

template <class T>
__global__ __maxnreg__(CorrelatePolicy::kRegisters) void correlate_tiles(
    const __grid_constant__ CorrelateParams p, const __grid_constant__ CorrelatePlan plan) {
  uint32_t block = blockIdx.x, pixel = threadIdx.x;
  const int channel = plan.by_slabs.peel(block) * plan.slab + plan.by_slab.peel(pixel);
  const Tile tile = plan.tiling[block];
  const Image image = p.source[tile.plane];
  const int x = tile.x + pixel;
  const bool has_channel = channel < p.target.format.channels;
  const bool writes = has_channel && x < tile.x + tile.width;
  const bool has_source = tile.y < image.height && tile.x < image.width;
  float *const weights = shared<float>(0), *const staged = shared<float>(plan.stage) + threadIdx.x;

  Values<float, kTileRows> sums = {};
#pragma unroll 1
  for (int top = 0; has_source && top < p.window.height; top += plan.piece.height) {
#pragma unroll 1
    for (int left = 0; left < p.window.width; left += plan.piece.width) {
      const Size piece = {min(plan.piece.height, p.window.height - top),
                          min(plan.piece.width, p.window.width - left)};
      if (top + left > 0) __syncthreads();
      // The weights are stored column by column.
#pragma unroll 1
      for (int i = threadIdx.x; i < piece.height * piece.width; i += blockDim.x) {
        weights[i] = p.weights[tile.plane]
                              [(top + i % piece.height) * p.window.width + left + i / piece.height];
      }
      if (has_channel) {
        stage_column<T>(staged, p, image, tile.y + top - p.window.height / 2,
                        kTileRows + piece.height - 1, x + left - p.window.width / 2, channel);
      }
      __syncthreads();
#pragma unroll 1
      for (int i = 0; writes && i < piece.width; ++i)
        add_column(sums, weights + i * piece.height, piece.height, staged + i * plan.slab);
    }
  }
  if (!writes) return;
  uint8_t* to = p.target.at(tile.plane, tile.y, x) + channel * sizeof(T);
  const int valid_rows = x < image.width ? image.height - tile.y : 0;
#pragma unroll
  for (int r = 0; r < kTileRows; ++r, to += p.target.pitch()) {
    if (r < tile.height) *reinterpret_cast<T*>(to) = downcast<T>(r < valid_rows ? sums[r] : 0);
  }
}

}  // namespace jaxgpu
