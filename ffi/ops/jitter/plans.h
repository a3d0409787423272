// The tuning of the jitter kernels, and what their launcher works out for them.
#pragma once

#include "device/shared_memory.h"
#include "ops/jitter/params.h"

namespace jaxgpu {

struct JitterPolicy {
  static constexpr int kThreads = kJitterWarps * kWarpSize;
  // Eight blocks an SM leave a thread 64 registers.
  static constexpr int kMinBlocksPerSm = 8;
  // A group of four colours is whole words in every dtype. A thread takes two groups through each
  // step at once, and a chunk is what the whole block takes at once. In a grey image, three
  // adjacent pixels stand in for one colour.
  static constexpr int kGroupColors = 4, kGroups = 2;
  static constexpr int kChunkElements = 3 * kThreads * kGroupColors * kGroups;
  // Long spans share a block's set-up, once there are kEnoughBlocks of them to fill a card.
  static constexpr int kMaxSpanBytes = 24 << 10, kEnoughBlocks = 2048;
};

// A sample is one flat array of elements, cut into spans of whole chunks. A block stages one span
// at a time.
struct JitterPlan {
  int64_t elements;  // The elements of one sample's buffer.
  int span_elements;
  int64_t source_bytes;  // The bytes of the whole batch.
  bool gray;
  int blocks;  // The blocks for each sample.
  Divisor<uint32_t> blocks_divisor;
  Divisor<uint64_t> width_divisor;
};

}  // namespace jaxgpu
