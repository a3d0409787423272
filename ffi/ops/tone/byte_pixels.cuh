// What the three tone kernels share: Pillow's arithmetic on uint8 pixels, and the loop over a tile.
#pragma once

#include "device/pixels.cuh"
#include "ops/tone/plans.h"

namespace jaxgpu {

constexpr int kThreads = TonePolicy::kThreads, kTileSide = TonePolicy::kTileSide;

template <int kChannels>
using BytePixel = Values<uint8_t, kChannels>;

template <int kChannels>
__device__ __forceinline__ BytePixel<kChannels> pixel_at(const Image& image, int y, int x) {
  return reinterpret_cast<const BytePixel<kChannels>*>(image.data + y * image.pitch)[x];
}

template <int kChannels>
__device__ __forceinline__ int luma(BytePixel<kChannels> pixel) {
  if constexpr (kChannels == 1) {
    return pixel[0];
  } else {
    return (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16;
  }
}

// Pillow's blend, which rounds the product to float32 and truncates the sum.
__device__ __forceinline__ uint8_t pillow_blend(int level, float factor, int other) {
  return fminf(fmaxf(other + __fmul_rn(factor, level - other), 0.0f), 255.0f);
}

__device__ inline ToneOp choice_of(const ToneParams& p, uint32_t sample) {
  return static_cast<ToneOp>(*p.choice[sample]);
}

// Calls `body` with the row and the column of each of this thread's pixels of a tile.
template <class Body>
__device__ __forceinline__ void for_each_pixel(const Tile& tile, Size limit, Body body) {
  const int x = tile.x + threadIdx.x % kTileSide, end = min(tile.y + tile.height, limit.height);
  if (x >= limit.width) return;
#pragma unroll 4
  for (int y = tile.y + threadIdx.x / kTileSide; y < end; y += kThreads / kTileSide) body(y, x);
}

}  // namespace jaxgpu
