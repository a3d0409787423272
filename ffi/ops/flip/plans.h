// The tuning of the flip kernels, and what their launchers work out for them.
#pragma once

#include "device/shared_memory.h"

namespace jaxgpu {

struct FlipTilesPolicy {
  // Small blocks overlap one's loads with another's stores.
  static constexpr int kThreads = 128, kTileBytes = 6 << 10, kMaxTileRows = 128;
  // A tile's rows are a multiple of 48 bytes: whole pixels, whole groups and whole vectors.
  static constexpr int kRowStepBytes = 48;
  // A tile holds rows of one plane, so smaller rows or planes would leave most of a block idle.
  static constexpr int kMinRowBytes = 16, kMinPlaneBytes = 2048;
};

struct FlipTilesPlan {
  Tiling tiling;
  Divisor<uint32_t> depth;
  // The flipped rows begin shared memory, and the source rows follow.
  int result_pitch;
  SharedOffset source_offset;
};

}  // namespace jaxgpu
