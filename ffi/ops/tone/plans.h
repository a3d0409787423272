// The tuning of the tone kernels.
#pragma once

#include "ops/tone/params.h"

namespace jaxgpu {

struct TonePolicy {
  // A thread for each entry of a histogram.
  static constexpr int kThreads = kLevels;
  // A tile has 16 pixels a thread, which outweighs loading its table or adding up its histogram.
  static constexpr int kTileSide = 64;
  // The shared memory that tone_lookup_tables needs for each level.
  static constexpr int kStatsBytes = 24;
};

}  // namespace jaxgpu
