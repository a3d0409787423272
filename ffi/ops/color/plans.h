// The tuning of the colour kernels, and what their launchers work out for them.
#pragma once

#include "device/indexing.h"

namespace jaxgpu {

// A group of four adjacent pixels is whole words in every format. A thread converts two groups at
// once.
constexpr int kGroupPixels = 4;
constexpr int kThreadPixels = 2 * kGroupPixels;

// A kernel's kIn and kOut are kAnyFormat, kBytes420, or the channel count of interleaved uint8.
// uint8 moves so few bytes a pixel that choosing stages at run time would cost more than the memory
// traffic. So its linear conversions, and RGB to HSV, fix the layouts at compile time.
constexpr int kAnyFormat = 0, kBytes420 = -1;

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
  int64_t pixels;  // The pixels of the whole batch.
  int block_pixels;
  Divisor<uint64_t> width, height;
  int lane_shift;  // 2^lane_shift threads clear the padding of one row.
};

// Where one plane of a frame lies in its sample, and where its part of a tile is staged.
struct FramePlane {
  int64_t offset;
  int64_t pitch;
  int pair_bytes;  // Bytes for two pixels across.
  int shared_offset;
  int shared_pitch;
};

// The first plane is the pixels, or their luma. NV12 has one of chroma after it, I420 two.
struct FrameLayout {
  int count;
  int64_t sample_bytes;
  FramePlane plane[3];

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
  FrameLayout in, out;
  int groups;  // The groups of pixels in one row of a tile.
  Divisor<uint32_t> groups_divisor;
};

}  // namespace jaxgpu
