// The tuning of blur_tiles, and what its launcher works out for it.
#pragma once

#include "device/shared_memory.h"

namespace jaxgpu {

struct BlurTilesPolicy {
  // Three blocks an SM leave a thread 80 registers.
  static constexpr int kMaxThreads = 256, kMinBlocksPerSm = 3;
  // A pass filters this many rows vertically into floats, and then those horizontally.
  static constexpr int kPassRows = 16, kHalfRows = kPassRows / 2;
  // Vertically, a thread takes this many adjacent elements of half of the rows.
  static constexpr int kQuad = 4;
  // Horizontally, it takes a run of one channel in two rows. With a length of 1 modulo 4, and rows
  // an odd number of vectors apart, a warp's loads meet no bank conflict for any number of
  // channels.
  static constexpr int kRun = 13;
  // Beyond this radius, a tile is mostly margin.
  static constexpr int kMaxRadius = 32;
  // Tall tiles share the set-up and the margins, once there are kEnoughBlocks to fill a card.
  static constexpr int kMaxPasses = 4, kEnoughBlocks = 2048;
};

// A block's shared memory: the weights, then these three in order.
struct BlurTilesMemory {
  Rows floats, result;
  Shared source;
  int bytes;  // Of it all.
};

struct BlurTilesPlan : BlurTilesMemory {
  Tiling tiling;
  Divisor<uint32_t> channels;
};

}  // namespace jaxgpu
