// The tuning of filter_direct, and what its launcher works out for it.
#pragma once

#include "device/images.h"
#include "device/shared_memory.h"

namespace jaxgpu {

struct DirectPolicy {
  // A thread keeps a row and a weight for each tap in registers. jaxgpu/_ops/resize.py has this
  // limit too.
  static constexpr int kMaxTaps = 12;
  static constexpr int kMaxThreads = 128, kMinBlocksPerSm = 4;
  // A thread takes up to this many adjacent channels. It takes twice as many if they still load and
  // store as one vector, and there are no more than kFewTaps.
  static constexpr int kPartChannels = 4, kFewTaps = 4;
  // A block takes this many parts of a wide pixel, and so has neighbours that share their taps.
  static constexpr int kSlabParts = 16;
  // Tall tiles share the set-up and the first rows, once there are kEnoughBlocks to fill a card.
  static constexpr int kMinTileRows = 8, kMaxTileRows = 64, kEnoughBlocks = 2048;
  // A thread asks for the row that it will filter this many steps later.
  static constexpr int kPrefetchRows = 4;

  // The sizes of an OutputTransform, and of a TapWindow.
  static constexpr int kTransformBytes = 12;
  static constexpr int window_bytes(int taps) { return round_up(8 + 4 * taps, kVectorBytes); }
};

// How filter_direct shares out a pixel's channels: a part to a thread, and a slab to a block.
struct DirectSplit {
  int slabs, slab_parts;

  constexpr DirectSplit(int channels, int part_channels)
      : slabs(channels / part_channels < kWarpSize
                  ? 1
                  : ceil_div(channels / part_channels, DirectPolicy::kSlabParts)),
        slab_parts(ceil_div(channels / part_channels, slabs)) {}
};

struct DirectPlan {
  Target output;  // The op's result, or the gradient of its source.
  Tiling tiling;  // Each tile has a block for each slab.
  Divisor<uint32_t> threads_across;
  int band_rows;
  // False if the taps skip rows, which would then be fetched for nothing.
  bool prefetches;
};

}  // namespace jaxgpu
