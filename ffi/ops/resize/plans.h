// The tuning of the fast resize kernels, and what their launchers work out for them.
#pragma once

#include "device/shared_memory.h"

namespace jaxgpu {

struct ResizeColumnsPolicy {
  static constexpr int kMaxThreads = 256;
  // The fewest registers that avoid a spill, with 2 slots (linear, area) or 4 (cubic).
  static constexpr int registers(int slots) { return slots == 2 ? 56 : 64; }
  // The source rows that a thread filters at once, so that they share each load of a weight.
  static constexpr int rows_at_once(int channels) { return channels == 1 ? 4 : 2; }

  // The size of the kernel's tables, which begin shared memory and have room for kMaxTileRows.
  static constexpr int kMaxTileRows = 64, kTableBytes = 1680;
  // With less shared memory, stages are too short to be worth a barrier.
  static constexpr int kMinSharedBytesPerThread = 192;
  // With more, an SM holds too few blocks.
  static constexpr int kRoomySharedBytes = 48 << 10;
  // The tile height that is assumed while the width is chosen.
  static constexpr int kTypicalTileRows = 32;

  // Tall tiles share the set-up, once there are this many blocks to keep a card busy to the end.
  static constexpr int kEnoughBlocks = 1024;
  // A tile needs this many rows to be worth its set-up. It gets fewer only where the batch would
  // otherwise not give each SM kBlocksPerSm.
  static constexpr int kWorthwhileTileRows = 16, kBlocksPerSm = 4;
  // In shrinking several channels, taller tiles take more shared memory than they save in set-up.
  static constexpr int kMaxShrinkingTileRows = 32;
  // Enlarging pixels of more than kWidePixelBytes waits on memory, which is faster if blocks write
  // close together.
  static constexpr int kWidePixelBytes = 8, kMaxWidePixelTileRows = 24;
  // The tiles of a packed batch's largest image must not finish long after the rest. So an image is
  // cut into this many bands, within the two limits.
  static constexpr int kPackedBands = 22, kMinPackedTileRows = 8, kMaxPackedTileRows = 24;
  // A retiled image gets a quarter more slices than its scale asks for, because a taller tile also
  // has more weights.
  static constexpr float kSliceMargin = 1.25f;

  // Where the taps of adjacent threads lie this many bytes apart, they would fall in few banks, so
  // HorizontalFilter aligns them to a grid.
  static constexpr int kBankConflictBytes = 14;
};

// A packed image may be far wider than the host estimated. The blocks that resize it then cut each
// tile into narrower slices, and make those taller, so that their source rows fit in shared memory
// and the same blocks still cover the result.
struct Retiling {
  float max_fitting_scale = INFINITY;  // The largest scale at which the usual tile fits.
  // The height of the usual tile, and how many lie one below the other.
  int height = 0, tiles = 0;
  int max_slices = 1;

  int height_of(int slices, int rows) const { return ceil_div(rows, tiles / slices); }

  // Returns the tile that replaces `tile`, in a result of `rows` rows. It may be empty.
  Tile operator()(Tile tile, float scale, int rows) const {
    const int slices =
        fminf(ceilf(ResizeColumnsPolicy::kSliceMargin * scale / max_fitting_scale), max_slices);
    const int number = tile.y / height, tall = height_of(slices, rows);
    const int slice_width = ceil_div(tile.width, slices);
    const int y = number / slices * tall, x = number % slices * slice_width;
    return {tile.plane, y, tile.x + x, clamp(rows - y, 0, tall),
            clamp(tile.width - x, 0, slice_width)};
  }
};

struct ResizeColumnsPlan {
  Tiling tiling;
  int shared_bytes;
  Retiling retiling;
};

struct ResizeEnlargePolicy {
  // A thread writes kElements adjacent elements of a row, which are whole words in every dtype.
  static constexpr int kElements = 4, kMaxThreads = 128, kRegisters = 64;
  // The kernel's tables begin shared memory, and have room for these rows and channels.
  static constexpr int kMaxTileRows = 64, kMaxChannels = 4, kTableBytes = 576;
  // The size of the kernel's TapPair. Shared memory holds one for each column of a tile.
  static constexpr int kTapPairBytes = 8;
  // Tall tiles share the set-up, once there are this many blocks to fill a card.
  static constexpr int kEnoughBlocks = 1024, kMinTileRows = 8;
  // The kernel takes calls up to this estimated scale. Nearer to 1, many boxes would shrink.
  static constexpr float kMaxEstimatedScale = 0.75f;
  // A box may reach beyond its image, so shared memory has room for a sample of up to this scale.
  static constexpr float kMaxScale = 1.01f;
  // The source pixels that a range of outputs reads beyond its length times the scale, with one to
  // spare at each end.
  static constexpr int kHalo = 5;
};

struct ResizeEnlargePlan {
  Tiling tiling;  // It tiles the result as rows of elements.
  Divisor<uint32_t> channels;
  SharedOffset stage;
  int stage_bytes;
};

}  // namespace jaxgpu
