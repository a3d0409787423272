// The tuning of resize_columns, and what the launchers of a resize work out for its kernels.
#pragma once

#include "device/elements.h"
#include "ops/resize/params.h"
#include "ops/separable/plans.h"

namespace jaxgpu {

// An upper bound on the taps of a filter at `scale`.
inline TapEstimate taps_at(const ResizeParams& p, float scale) {
  const float width = p.antialias || p.method == Method::kArea ? fmaxf(scale, 1) : 1;
  return {scale, 2 * radius_of(p.method) * width + 2};
}

struct ResizeColumnsPolicy {
  static constexpr int kMaxThreads = 256;
  // The fewest registers that avoid a spill, with 2 slots (linear, area) or 4 (cubic).
  static constexpr int registers(int slots) { return slots == 2 ? 56 : 64; }
  // The source rows that a thread filters at once, so that they share each load of a weight.
  static constexpr int rows_at_once(int channels) { return channels == 1 ? 4 : 2; }

  // More horizontal taps could overflow a sum of short weights.
  static constexpr int kMaxTaps = 256;
  // `columns_bytes` is always more than this above a tile's need, which covers its own rounding.
  static constexpr int kSpareBytes = 16;
  // The size of the kernel's tables, which begin shared memory and have room for kMaxTileRows.
  static constexpr int kMaxTileRows = 64, kTableBytes = 1680;
  // With less shared memory, stages are too short to be worth a barrier.
  static constexpr int kMinSharedBytesPerThread = 192;
  // With more, an SM holds too few blocks.
  static constexpr int kRoomySharedBytes = 48 << 10;
  // A narrower result leaves most of a warp idle, as each thread takes a whole column.
  static constexpr int kMinWidth = 16;
  // The kernel stages every row, whereas filter_direct skips those that no tap reads. That repays
  // its slower loads from this many skipped bytes on, for each result pixel and tap along an axis.
  static constexpr int kSkippedBytesPerTap = 4;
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

  // Where the taps of adjacent threads lie this many bytes apart, they would fall in few banks, so
  // HorizontalFilter aligns them to a grid.
  static constexpr int kBankConflictBytes = 14;
};

// The rows that a thread carries in the vertical pass: see vertical_filter.cuh.
inline int slots_of(Method method) { return method == Method::kCubic ? 4 : 2; }

// The weights of an area filter can all be too small for 16 bits.
inline bool has_short_weights(const ResizeParams& p) {
  return allows_short_weights(p.source.format.type, p.target.format.type) &&
         p.method != Method::kArea;
}

// An upper bound on the shared memory that resize_columns needs for a tile of a sample with these
// scales: its tables, its weights and two stages. It is infinite if there are too many taps.
inline float columns_bytes(const ResizeParams& p, float scale_x, float scale_y, Size tile) {
  using Policy = ResizeColumnsPolicy;
  const TapEstimate horizontal = taps_at(p, scale_x), vertical = taps_at(p, scale_y);
  if (horizontal.taps > Policy::kMaxTaps) return INFINITY;
  const int pixel_bytes = p.source.format.bytes();
  // The margins are for taps in whole groups, and for rows in whole vectors.
  const float taps = horizontal.taps + 8;
  const float row_bytes = (tile.width * horizontal.scale + taps) * pixel_bytes + 64;
  const float horizontal_weights =
      taps * (tile.width * (has_short_weights(p) ? 2 : 4) + 2 * pixel_bytes);
  const float rows = fmaxf(tile.height * vertical.scale + vertical.taps + 2, tile.height);
  const float vertical_weights = rows * slots_of(p.method) * sizeof(float);
  return Policy::kTableBytes + horizontal_weights + vertical_weights +
         2 * Policy::rows_at_once(p.source.format.channels) * row_bytes;
}

struct ResizeColumnsPlan {
  Tiling tiling;
  int shared_bytes;
};

// Tells resize_strips which kernel has run before it.
struct FastKernel {
  enum { kNone, kDirect, kColumns } name = kNone;
  int taps = 0;  // Of filter_direct.
  // Of resize_columns.
  Size tile = {};
  int shared_bytes = 0;
};

}  // namespace jaxgpu
