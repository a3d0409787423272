// Cuts each sample into jobs, and deals those out to the blocks.
#pragma once

#include "ops/separable/axis.cuh"
#include "ops/separable/partition.cuh"

namespace jaxgpu {

struct BandElement {
  int x, channel;
};

// One piece of a sample's work, which is a tile or a band.
//
// A tile filters some slabs of some outputs, from all their taps or from one split of them. A band
// is some rows of the op's result, with a thread for each element across, and filters nothing.
template <class Filter, Product kProduct>
struct alignas(kVectorBytes) Job {
  Axis<Filter, kProduct == Product::kTransposed> vertical, horizontal;
  Partition partition;
  uint32_t sample;
  Image source;
  bool is_band;
  Interval rows;

  // Of a tile.
  Interval columns, input_columns, slabs;
  int split;
  // Of a band: the first thread's element.
  BandElement first;

  // The pixel and the channel of this thread's element of a band. It may lie beyond the row.
  __device__ BandElement band_element(uint32_t channels) const {
    const uint32_t element = first.channel + threadIdx.x;
    return {first.x + static_cast<int>(element / channels), static_cast<int>(element % channels)};
  }

  // Whether an element of the op's result has a source.
  __device__ bool is_live(int y, int x) const {
    return vertical.live.contains(y) && horizontal.live.contains(x);
  }

  // The share of a pass's input rows that this job filters.
  __device__ Interval own_share(Interval input_rows) const {
    if (partition.splits.height == 1) return input_rows;
    return input_rows.share(split / partition.splits.width, partition.splits.height);
  }
};

// Returns the number of a sample's jobs. If `to` is given, stores job `number` there. A sample has
// none if `is_wanted` is false of its horizontal and its vertical Filter.
template <class Filter, Product kProduct, class Params, class IsWanted>
__device__ __noinline__ int plan_job(const Params& p, const StripsPlan& plan, IsWanted is_wanted,
                                     uint32_t sample, int number, Job<Filter, kProduct>* to) {
  using AnyAxis = Axis<Filter, kProduct == Product::kTransposed>;
  const Image source = p.source[sample];
  const Filter down(p, sample, 1, source.height), across(p, sample, 0, source.width);
  if (!is_wanted(across, down)) return 0;
  const AnyAxis vertical(down), horizontal(across);
  // Each tile's partial sums for the parameters need a place of their own: see kStripRows.
  const Partition partition(
      vertical, horizontal, plan,
      kProduct == Product::kParameters ? kStripRows : StripsPolicy::kPassRows);
  const int splits = partition.split_count();
  const int slab_runs = ceil_div(plan.slabs, partition.job_slabs);
  const int tiles =
      plan.adds_splits ? 0 : slab_runs * partition.tiles.width * partition.tiles.height * splits;

  // Bands write `fill`, add up splits, or sum the cotangent for the levels.
  const Size size = p.target.size;
  int band_rows = plan.wants_levels ? kStripRows : 0;
  if (kProduct == Product::kForward && splits > 1) {
    band_rows = plan.adds_splits;
  } else if (kProduct == Product::kForward && !plan.adds_splits &&
             Size{vertical.live.size(), horizontal.live.size()} != size) {
    band_rows = StripsPolicy::kFillRows;
  }
  const int bands_across =
      (int64_t{size.width} * p.target.format.channels + blockDim.x - 1) >> (31 - __clz(blockDim.x));
  const int count = tiles + (band_rows ? bands_across * ceil_div(size.height, band_rows) : 0);
  if (!to) return count;

  Job<Filter, kProduct>& job = *to;
  job.vertical = vertical, job.horizontal = horizontal, job.partition = partition;
  job.sample = sample, job.source = source, job.is_band = number >= tiles;
  if (job.is_band) number -= tiles;
  const auto peel = [&](int extent) {
    const int remainder = number % extent;
    number /= extent;
    return remainder;
  };
  if (job.is_band) {
    const int64_t element = int64_t{peel(bands_across)} * blockDim.x;
    job.first.x = element / p.target.format.channels;
    job.first.channel = element - int64_t{job.first.x} * p.target.format.channels;
    job.rows = Interval{0, size.height}.part(number, band_rows);
  } else {
    job.slabs = Interval{0, plan.slabs}.part(peel(slab_runs), partition.job_slabs);
    job.columns = horizontal.outputs.part(peel(partition.tiles.width), partition.tile.width);
    job.rows = vertical.outputs.part(peel(partition.tiles.height), partition.tile.height);
    job.split = number;
    job.input_columns = horizontal.stored_inputs(job.columns)
                            .share(number % partition.splits.width, partition.splits.width);
  }
  return count;
}

// Calls `body` for each of this block's jobs, once that is in `job`, which is in shared memory.
//
// A team's blocks take its jobs in turn. Each block counts the jobs of all the team's samples
// itself, a thread for each sample, and so the blocks need no scratch and no atomics to agree.
// Planning a job takes one thread microseconds, so a block plans its jobs at once, a thread each.
template <class Filter, Product kProduct, class Params, class IsWanted, class Body>
__device__ __forceinline__ void for_each_job(const Params& p, const StripsPlan& plan,
                                             Job<Filter, kProduct>& job, IsWanted is_wanted,
                                             Body body) {
  int* const counts = shared<int>(plan.job_counts);
  const int team = blockIdx.x % plan.teams, threads = blockDim.x, own = threadIdx.x;
  const int samples = (plan.samples - 1 - team) / plan.teams + 1;
  // This block's next job, counted from the first job of the round's samples.
  int number = blockIdx.x / plan.teams;
#pragma unroll 1
  for (int first = 0; first < samples; first += threads) {
    const int round = min(samples - first, threads);
    const auto sample_at = [&](int index) { return (first + index) * plan.teams + team; };
    const int count =
        own < round ? plan_job<Filter, kProduct>(p, plan, is_wanted, sample_at(own), 0, nullptr)
                    : 0;
    counts[own] = count;
    if (__syncthreads_count(count > 0) == 0) continue;
    int total, planned;
#pragma unroll 1
    do {
      const int own_number = number + own * plan.team_blocks;
      int index = 0, before = total = 0;
      for (int i = 0; i < round; total += counts[i++]) {
        if (total <= own_number) index = i, before = total;
      }
      Job<Filter, kProduct> own_job;
      if (own_number < total)
        plan_job(p, plan, is_wanted, sample_at(index), own_number - before, &own_job);
      planned = __syncthreads_count(own_number < total);
      number += planned * plan.team_blocks;
#pragma unroll 1
      for (int turn = 0; turn < planned; ++turn) {
        if (own == turn) job = own_job;
        __syncthreads();
        body();
        __syncthreads();
      }
    } while (planned == threads);
    number -= total;
  }
}

}  // namespace jaxgpu
