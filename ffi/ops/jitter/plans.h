// The tuning of the jitter kernels, and what their launcher works out for them.
#pragma once

#include "device/shared_memory.h"
#include "ops/jitter/params.h"

namespace jaxgpu {

struct JitterPolicy {
  static constexpr int kThreads = kJitterWarps * kWarpSize;
  // Eight blocks an SM leave a thread 64 registers.
  static constexpr int kMinBlocksPerSm = 8;
  // A group of four colours is whole words in every dtype. In a turn, a thread takes two groups
  // through each step at once. In a grey image, three adjacent pixels stand in for a colour.
  static constexpr int kGroup = 4, kGroups = 2;
  static constexpr int kTurnElements = 3 * kThreads * kGroup * kGroups;
  // Long spans share a block's set-up, once there are kEnoughBlocks of them to fill a card.
  static constexpr int kMaxSpanBytes = 24 << 10, kEnoughBlocks = 2048;
};

// A sample is one long row of elements, cut into spans of whole turns. A block stages a span at
// once.
struct JitterPlan {
  int64_t elements;  // Of one sample's buffer.
  int span_elements;
  int64_t source_bytes;  // Of the whole batch.
  bool gray;
  int blocks;  // For each sample.
  Divisor<uint32_t> by_blocks;
  Divisor<uint64_t> by_width;
};

}  // namespace jaxgpu
