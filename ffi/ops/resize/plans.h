// The tuning of the fast resize kernels, and what their launchers work out for them.
#pragma once

#include "device/shared_memory.h"
#include "ops/resize/slicing.h"

namespace jaxgpu {

struct ResizeColumnsPolicy {
  static constexpr int kMaxThreads = 256;
  // As few as need no spill, for a thread that carries 2 result rows (linear, area) or 4 (cubic).
  static constexpr int registers(int slots) { return slots == 2 ? 56 : 64; }
  // Source rows that share the load of a horizontal weight.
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
  static constexpr int kWorthwhileTileRows = 12, kBlocksPerSm = 4;
  // In shrinking several channels, taller tiles take more shared memory than they save in set-up.
  static constexpr int kMaxShrinkingTileRows = 48;
  // Enlarging pixels of more than kWidePixelBytes waits on memory, which is faster if blocks write
  // close together.
  static constexpr int kWidePixelBytes = 8, kMaxWidePixelTileRows = 24;
  // The tiles of a packed batch's largest image must not finish long after the rest. So an image is
  // cut into this many bands, within the two limits.
  static constexpr int kPackedBands = 22, kMinPackedTileRows = 8, kMaxPackedTileRows = 24;
};

struct ResizeColumnsPlan {
  Tiling tiling;
  int shared_bytes;
  Slicing slicing;
};

struct ResizeEnlargePolicy {
  // A thread writes kElements adjacent elements of a row, which are whole words in every dtype.
  static constexpr int kElements = 4, kMaxThreads = 128, kRegisters = 64;
  // The kernel's tables begin shared memory, and have room for these rows and channels.
  static constexpr int kMaxTileRows = 64, kMaxChannels = 4, kTableBytes = 576;
  // The two taps of a column of the result take this much.
  static constexpr int kPairBytes = 8;
  // Tall tiles share the set-up, once there are this many blocks to fill a card.
  static constexpr int kEnoughBlocks = 1024, kMinTileRows = 8;
  // The kernel takes calls up to this estimated scale. Nearer to 1, many boxes would shrink.
  static constexpr float kMaxEstimatedScale = 0.75f;
  // A box may reach beyond its image, so shared memory has room for a sample of up to this scale.
  static constexpr float kMaxScale = 1.01f;
  // The pixels that a span of outputs reads beyond its scale's share, with one to spare at each
  // end.
  static constexpr int kHalo = 5;
};

struct ResizeEnlargePlan {
  Tiling tiling;  // Of the result as rows of elements.
  Divisor<uint32_t> channels;
  Shared stage;
  int stage_bytes;
};

}  // namespace jaxgpu
