// The tuning of the general separable kernels, and what their launcher works out for them.
// strip.cuh describes how they work.
#pragma once

#include "device/shared_memory.h"
#include "ops/gradient/params.h"

namespace jaxgpu {

// What a kernel computes: the op, its transpose, which is the gradient of the image, or the
// gradients of its other operands.
enum class Product { kForward, kTransposed, kParameters };

// Along one axis, `scale` is the source pixels from one output to the next, and `taps` those that
// one output reads. Boxes and packed sizes are on the device, so the host can only estimate them.
// They size a block's work, and any values give the right result.
struct TapEstimate {
  float scale, taps;
};

struct StripsPolicy {
  static constexpr int kMaxThreads = 256, kRegistersPerSm = 1 << 16;
  // A thread holds 32 sums and two batches of loads. With the fewer registers, an SM has a third
  // block to run while others wait. The forward resize would lose more than that to spills.
  static constexpr int kRegisters = 80, kResizeRegisters = 128;
  // A thread filters this many rows at once: of kLoadElements adjacent elements vertically, and of
  // kGroupPixels adjacent pixels horizontally. Each load then feeds 32 multiplications.
  static constexpr int kPassRows = 8, kLoadElements = 4, kGroupPixels = 4;
  // These size the tables in shared memory, so that two blocks fit in the 100 KB of a small SM.
  static constexpr int kTableRows = 64, kMaxTilePixels = 512, kMaxSlab = 32, kTableBytes = 5120;
  // A narrower slab would use only part of each memory sector that it loads.
  static constexpr int kMinSlabBytes = 32;
  static_assert(kMinSlabBytes <= kMaxSlab);
  // Neighbouring tiles both filter the columns between them. A tile's input is therefore made at
  // least this many times as wide as the taps of one output.
  static constexpr int kTileOverTaps = 4;

  // Work is counted in steps, in each of which every thread loads from one row. A pass costs
  // kPassSteps besides. A smaller job is not worth its set-up, and a larger one may finish late.
  static constexpr int kPassSteps = 16, kSmallestJob = 32, kLargestJob = 384;
  // With this many jobs for each block, the last round of them is a small part of the time.
  static constexpr int kJobsPerBlock = 6;
  // A thread adds up the partial sums of a split tile one by one.
  static constexpr int kMaxSplits = 128;
  // Every block of a team looks at all the team's samples, so a large batch has several teams. One
  // large sample still gets this many blocks, if the batch can hold one that needs them.
  static constexpr int kMinTeamBlocks = 32;
  // A thread writes `fill` down this many rows.
  static constexpr int kFillRows = 64;

  // The sizes of a Column, and of an OutputTaps.
  static constexpr int kColumnBytes = kPassRows * sizeof(float);
  static constexpr int tap_bytes(Product product) {
    return product == Product::kParameters ? 28 : 16;
  }
  // The columns between the passes have a gap after every eighth, against bank conflicts.
  static constexpr int padded(int column) { return column + (column >> 3); }
};

struct StripsPlan {
  int samples;
  // Sample `i` belongs to team `i % teams`.
  int teams, team_blocks;
  // The blocks that each sample must keep busy, to fill the card.
  float blocks_per_sample;

  // A pass takes one slab of adjacent channels. That is all of them, or a multiple of
  // kLoadElements.
  int slab, slabs;
  Divisor<uint32_t> by_slab;
  // The most pixels that a block's threads cover in the vertical and in the horizontal pass.
  int chunk_pixels, max_tile_width;

  // The most jobs that may share the taps of one tile.
  int max_splits = 1;
  // The forward kernel's scratch: `max_splits` partial results for each sample.
  float* partial_sums = nullptr;
  // Set in a second launch of the forward kernel, which only adds up `partial_sums`.
  bool adds_splits = false;
  // Whether the gradients of `fill`, `mean` and `std` are wanted.
  bool wants_levels = false;

  // What follows the tables in shared memory.
  SharedOffset job_counts, column_taps;
};

}  // namespace jaxgpu
