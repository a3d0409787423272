// What the three tone kernels share: Pillow's arithmetic on uint8 pixels, and the loop over a tile.
#pragma once

#include "device/pixels.cuh"
#include "ops/tone/plans.h"

namespace jaxgpu {

constexpr int kThreads = TonePolicy::kThreads, kTileSide = TonePolicy::kTileSide;

template <int kChannels>
using BytePixel = Values<uint8_t, kChannels>;

template <int kChannels>
constexpr bool kIsGrayOrRgb = kChannels == 1 || kChannels == 3;

template <int kChannels>
__device__ __forceinline__ int luma(BytePixel<kChannels> pixel) {
  if constexpr (kChannels < 3) {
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

// What this block takes: a group of the channels of one tile. See ChannelSplit.
template <int kChannels>
struct ChannelGroup {
  static constexpr int kPartChannels = ChannelSplit(kChannels).part_channels;
  static constexpr int kPixelParts = ChannelSplit(kChannels).parts;
  static constexpr int kGroups = ChannelSplit(kChannels).groups;
  static constexpr int kParts = ChannelSplit(kChannels).group_parts;
  using Part = BytePixel<kPartChannels>;
  using AlignedPart = Elements<uint8_t, kPartChannels>;

  Tile tile;
  int first_part;

  __device__ explicit ChannelGroup(const Tiling& tiling)
      : tile(tiling[blockIdx.x / kGroups]), first_part(blockIdx.x % kGroups * kParts) {}

  // The last group of a pixel may have fewer than kParts.
  __device__ int parts() const { return min(kParts, kPixelParts - first_part); }

  // The group's tables, and the number of entries that they have together.
  __device__ uint32_t* tables(const ToneParams& p) const {
    return p.tables + (int64_t{tile.plane} * kChannels + first_part * kPartChannels) * kLevels;
  }
  __device__ int entries() const { return parts() * kPartChannels * kLevels; }

  // Here and below, `part` counts from the group's first.
  __device__ Part read(const Image& image, int y, int x, int part) const {
    const auto* const row = reinterpret_cast<const AlignedPart*>(image.data + y * image.pitch);
    const AlignedPart loaded = row[int64_t{x} * kPixelParts + first_part + part];
    return loaded.values;
  }

  __device__ void write(const Target& target, int y, int x, int part, Part value) const {
    reinterpret_cast<AlignedPart*>(target.at(tile.plane, y, x))[first_part + part] = {value};
  }

  // Calls `body` with each of this thread's strips: its first row, its end, its column and its part
  // of a pixel. Adjacent threads take parts that are adjacent in memory.
  template <class Body>
  __device__ __forceinline__ void for_each_strip(Size limit, Body body) const {
    const int rows = ceil_div(tile.height, kThreads / kTileSide);
    const int top = tile.y + threadIdx.x / kTileSide * rows;
    const int bottom = min(min(top + rows, tile.y + tile.height), limit.height);
#pragma unroll 1
    for (int run = 0; run < kParts; ++run) {
      const uint32_t index = run * kTileSide + threadIdx.x % kTileSide;
      const int x = tile.x + index / kParts, part = index % kParts;
      if (x < limit.width && part < parts()) body(top, bottom, x, part);
    }
  }

  // Calls `body` with the row, the column and the part of each of this thread's parts of pixels.
  template <class Body>
  __device__ __forceinline__ void for_each_part(Size limit, Body body) const {
    for_each_strip(limit, [&](int top, int bottom, int x, int part) {
#pragma unroll 4
      for (int y = top; y < bottom; ++y) body(y, x, part);
    });
  }
};

}  // namespace jaxgpu
