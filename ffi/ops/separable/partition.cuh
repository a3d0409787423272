// Chooses the tiles of one sample.
//
// Only the device knows a sample's size and box, so the choice is made there. It goes by the input
// that a tile reads, and so a large photo or a far zoom is spread over the whole card.
#pragma once

#include "ops/separable/axis.cuh"
#include "ops/separable/tap_table.cuh"

namespace jaxgpu {

// How the outputs of one sample are cut into tiles, and their taps into splits.
struct Partition {
  Size tile, tiles, splits;
  int job_slabs;  // A job filters this many slabs, one after the other.
  // This many adjacent threads share the horizontal taps of each group of pixels.
  int lanes;

  Partition() = default;
  // A tile's height is a multiple of `row_step`, unless that is a single pass.
  template <class Filter, bool kTransposed>
  __device__ __forceinline__ Partition(const Axis<Filter, kTransposed>& vertical,
                                       const Axis<Filter, kTransposed>& horizontal,
                                       const StripsPlan& plan, int row_step)
      : tile{}, tiles{}, splits{1, 1}, job_slabs(1), lanes(1) {
    using Policy = StripsPolicy;
    constexpr float kSparePixels = 3, kTapsPerLane = 4;
    const int rows = vertical.outputs.size(), columns = horizontal.outputs.size();
    if (rows <= 0 || columns <= 0) return;
    const float chunk = plan.chunk_pixels, taps = horizontal.taps;
    const auto width_for = [&](float chunks) {
      return fmaxf(__fdividef(chunks * chunk - taps - kSparePixels, horizontal.scale) + 1, 1);
    };
    const auto set_width = [&](float widest) {
      const int step = widest < Policy::kGroupPixels ? 1 : Policy::kGroupPixels;
      tile.width = static_cast<int>(fminf(widest, plan.max_tile_width)) & -step;
      tiles.width = ceil_div(columns, tile.width);
      tile.width = ceil_div(columns, tiles.width) + step - 1 & -step;
    };

    // Begin with the most efficient tile, whose input fills a whole number of chunks.
    set_width(width_for(ceilf(__fdividef(Policy::kTileOverTaps * taps, chunk))));
    const int groups = ceil_div(tile.width, int{Policy::kGroupPixels});
    if (!Filter::kIsUniform) {
      lanes = power_of_two_lanes(fminf(blockDim.x / (groups * plan.slab),
                                       horizontal.span(Policy::kGroupPixels) / kTapsPerLane));
    }
    const float chunks = ceilf(__fdividef(horizontal.span(tile.width), chunk));
    const float jobs = 1.0f * plan.slabs * tiles.width * ceil_div(rows, row_step);
    const float steps = jobs * (chunks * vertical.span(row_step) + Policy::kPassSteps);
    const float for_its_size = fminf(steps / Policy::kLargestJob, 2 * plan.team_blocks);
    const float to_fill_card = Policy::kJobsPerBlock * plan.blocks_per_sample;
    const float wanted = fminf(fmaxf(to_fill_card, for_its_size), steps / Policy::kSmallestJob);

    // If there are more jobs than wanted, join passes and then slabs, which share their set-up.
    const float excess = __fdividef(jobs, wanted);
    const int passes =
        clamp<float>(excess, 1, min(Policy::kTableRows / row_step, ceil_div(rows, row_step)));
    tile.height = passes * row_step, tiles.height = ceil_div(rows, tile.height);
    job_slabs = clamp<float>(__fdividef(excess, passes), 1, plan.slabs);

    // If there are too few, split the taps, which repeats no work.
    const int count = clamp<float>(__fdividef(wanted, jobs), 1, plan.max_splits);
    splits.width = clamp<float>(chunks, 1, count), splits.height = count / splits.width;

    // If blocks would still be idle, narrow the tiles. For the sample's size alone, it is not worth
    // making their inputs overlap by more than half.
    const auto width_for_jobs = [&](float total) {
      return __fdividef(tile.width * jobs * count, fminf(total, wanted));
    };
    const float for_card = width_for_jobs(plan.blocks_per_sample);
    const float for_size = fmaxf(width_for_jobs(for_its_size), __fdividef(taps, horizontal.scale));
    const float narrower = fmaxf(fminf(for_card, for_size), width_for(1));
    if (2 * narrower <= tile.width) set_width(narrower);

    // Last, shorten them, while their inputs overlap by no more than half.
    const float share = __fdividef(1.0f * plan.slabs * tiles.width * tiles.height * count,
                                   fminf(plan.blocks_per_sample, wanted));
    const float shorter = ceilf(fmaxf(share * row_step, __fdividef(vertical.taps, vertical.scale)));
    if (tile.height == Policy::kPassRows && 2 * shorter <= tile.height)
      tile.height = shorter, tiles.height = ceil_div(rows, tile.height);
  }

  __device__ int split_count() const { return splits.height * splits.width; }
};

}  // namespace jaxgpu
