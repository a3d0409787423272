// The tuning of correlate_tiles, and what its launcher works out for it.
#pragma once

#include "device/shared_memory.h"
#include "ops/correlate/params.h"

namespace jaxgpu {

struct CorrelatePolicy {
  // A thread sums this many rows of one element, so each load feeds as many multiplications.
  static constexpr int kTileRows = 16, kMaxThreads = 256, kRegisters = 64;
  // A block takes at most this many channels, which leaves room for the pixels beside its tile.
  static constexpr int kMaxSlab = 16;
  // A larger window is taken in pieces, whose pixels fit in shared memory.
  static constexpr int kMaxPieceSide = 32, kMaxHaloElements = kMaxThreads / 2;
};

struct CorrelatePlan {
  Tiling tiling;
  int slab;
  Divisor<uint32_t> by_slab, by_slabs;
  Size piece;
  // The piece's weights begin shared memory, and a row of floats for each staged row follows.
  SharedOffset stage;
};

}  // namespace jaxgpu
