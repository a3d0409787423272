// The tuning of the colour kernels, and what their launchers work out for them.
#pragma once

#include "device/indexing.h"

namespace jaxgpu {

// Four adjacent pixels are whole words in every format. Most kernels convert two such groups at
// once.
constexpr int kGroup = 4;
constexpr int kPixels = 2 * kGroup;

// uint8 moves so few bytes a pixel that choosing stages at run time would cost more than the
// memory does. Its linear conversions, which are one matrix, and that of RGB to HSV get kernels
// with the layouts fixed.
constexpr int kAnyFormat = 0, kBytes420 = -1;  // Other layouts are uint8 channel counts.

struct ColorPolicy {
  // Many small blocks keep the memory busier than a few large ones, which load and store in bursts.
  static constexpr int kThreads = 64, kBlockBytes = 12 << 10, kMinBlocksPerSm = 12;

  // A 4:2:0 tile is a multiple of 32 pixels wide, which are whole vectors in every plane.
  static constexpr int kTileWidthStep = 32;
  // The longest row of a tile, in source and result together: for uint8 layouts, and for the rest.
  static constexpr int kMaxByteRowBytes = 3 << 10, kMaxRowBytes = 8 << 10;
  static constexpr int kMaxTileRows = 64;
};

struct InterleavedPlan {
  int64_t pixels;  // Of the whole batch.
  int block_pixels;
  Divisor<uint64_t> width, height;
  int lane_shift;  // 2^lane_shift threads clear the padding of one row.
};

// Where one plane of a frame lies in its sample, and where its part of a tile is staged.
struct Plane {
  int64_t offset;
  int64_t pitch;
  int pair_bytes;  // Bytes for two pixels across.
  int shared_offset;
  int shared_pitch;
};

// The first plane is the pixels, or their luma. NV12 has one of chroma after it, I420 two.
struct Planes {
  int count;
  int64_t sample_bytes;
  Plane plane[3];

  template <int kLayout>
  bool has_chroma() const {
    return kLayout == kAnyFormat ? count > 1 : kLayout == kBytes420;
  }

  // Calls `move(index, offset, rows, row_bytes)` with each plane's part of `tile`.
  template <class Move>
  void for_each(const Tile& tile, Move move) const {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (int i = 0; i < 3; ++i) {
      if (i == count) break;
      const int halved = i > 0;
      const int64_t offset = tile.plane * sample_bytes + plane[i].offset +
                             (tile.y >> halved) * plane[i].pitch +
                             int64_t{tile.x / 2} * plane[i].pair_bytes;
      move(i, offset, tile.height >> halved, tile.width / 2 * plane[i].pair_bytes);
    }
  }
};

struct Yuv420Plan {
  Tiling tiling;
  Planes in, out;
  int groups;  // Across a tile.
  Divisor<uint32_t> by_groups;
};

}  // namespace jaxgpu
