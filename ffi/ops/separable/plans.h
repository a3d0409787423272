// The tuning of the general separable kernels, and what their launchers work out for them.
#pragma once

#include "device/shared_memory.h"
#include "ops/gradient/params.h"

namespace jaxgpu {

// Along one axis, `scale` is the source pixels from one output to the next, and `taps` those that
// one output reads. Boxes and packed sizes are on the device, so the host can only estimate them.
// They size a block's work, and any values give the right result.
struct TapEstimate {
  float scale, taps;

  TapEstimate operator*(float factor) const { return {scale * factor, taps * factor}; }
};

struct StripsPolicy {
  // Three blocks an SM leave a thread 80 registers.
  static constexpr int kMinThreads = 128, kMaxThreads = 256, kMinBlocksPerSm = 3;
  // These two size the tables in shared memory.
  static constexpr int kMaxStripRows = 128, kMaxStagedRows = 64;
  // Tall strips share the set-up among more rows, but a batch needs this many blocks to fill a
  // card.
  static constexpr int kEnoughBlocks = 2048;
  // With taller strips, those of a packed batch's largest image would finish long after the rest.
  static constexpr int kMaxPackedStripRows = 32;

  // The result rows of one pass. More share its costs better, as long as their source still fits.
  static constexpr int pass_rows(float scale) { return scale < 1 ? 32 : scale <= 3 ? 16 : 8; }
  // Shared memory for the source and the columns of one step. The tables come on top of it.
  static constexpr int step_bytes(int pass_rows) { return pass_rows == 8 ? 48 << 10 : 32 << 10; }
  // The widest strip, in elements. Each takes a thread.
  static constexpr int max_width(int pass_rows) {
    return pass_rows == 32 ? kMinThreads : kMaxThreads;
  }
  // In the vertical pass, this many adjacent lanes take adjacent words of the same rows. Short runs
  // leave fewer lanes idle at the end of a row, but cause bank conflicts, which only float32 has
  // the time for.
  static constexpr int run_words(int element_bytes) { return element_bytes == 4 ? 8 : 32; }
};

// The vertical taps of one result row. The first four fields are those of its TapRange.
struct RowTaps {
  int first, last, whole;
  float fraction;
  float gain;  // Normalises the weights.
};

// The source rows that one pass reads.
struct PassTaps {
  int first, last;
  uint32_t rows_with_source;  // A bit for each result row, which is clear if the row is `fill`.
};

// The start of a block's shared memory.
template <int kRows>
struct alignas(16) StripsTables {
  // These two describe the current step.
  float weight[StripsPolicy::kMaxStagedRows * kRows];  // Indexed by tap, then result row.
  SharedOffset first_tap[kRows];
  // These describe the whole strip.
  PassTaps pass[StripsPolicy::kMaxStripRows / kRows];
  int first_column, last_column;
};

struct StripsPlan {
  Tiling tiling;  // It tiles the result as rows of elements.
  Divisor<uint32_t> channels;
  int chunk_elements, staged_rows;  // The most that a step takes.
  // The offsets of the RowTaps, the results of the vertical pass, and the staged source.
  SharedOffset row_taps, columns, stage;
};

struct StripsGradientPolicy {
  // A thread holds the terms of this many source rows in registers.
  static constexpr int kSourceRows = 8;
  // One thread for each weight of those rows.
  static constexpr int kThreads = kSourceRows * kStripRows;
  // The size of the kernel's tables in shared memory.
  static constexpr int kTableBytes = 2560;
};

struct StripsGradientPlan {
  int64_t row_elements;  // The elements in one row of the cotangent.
  int strips;            // The strips of one sample.
  Divisor<uint32_t> blocks_across, strips_down;
  Divisor<uint64_t> channels;
};

}  // namespace jaxgpu
