// Separable filtering by any filter, in one kernel, with no intermediate image.
//
// A block makes a strip of the result, a few rows in each pass. A pass stages its source rows, and
// filters down them, taken as flat words, into columns in shared memory. Then each thread filters
// across those for one element of the strip, so that one weight serves all rows of the pass. A
// pass whose source outgrows shared memory takes several steps, so there is no limit on taps.
#pragma once

#include "ops/separable/plans.h"
#include "ops/separable/taps.cuh"

namespace jaxgpu {

// Rows are handled in fours, as one 16-byte access of shared memory.
constexpr int kQuad = 4;

using Quad = Elements<float, kQuad>;

// A rectangle of the source that one pass filters at once. Its rows are numbered as taps are.
struct Step {
  int pass;
  int first_row, rows;
  int first_element, elements;
};

// Filters the staged `bytes` of each row down into columns: a Quad for each element and four rows.
template <class T, int kAlign, int kRows>
__device__ __forceinline__ void filter_down(const StripsTables<kRows>& tables, int taps, int pitch,
                                            int bytes, const StripsPlan& plan) {
  constexpr int kPerWord = 4 / sizeof(T), kQuads = kRows / kQuad;
  // Adjacent lanes take a run of words of one quad of rows. Short runs leave fewer lanes idle at
  // the end of a row, but meet bank conflicts, which only wide elements have the time for.
  constexpr int kRun = sizeof(T) == 4 ? 8 : 32;
  const uint32_t items = ceil_div(bytes, 4 * kRun) * kRun * kQuads;
#pragma unroll 1
  for (uint32_t item = threadIdx.x; item < items; item += blockDim.x) {
    const uint32_t quad = item / kRun % kQuads, word = item / (kRun * kQuads) * kRun + item % kRun;
    if (4 * static_cast<int>(word) >= bytes) continue;
    // Turning the word, by lane, spreads the stores below over the banks.
    const int turn = word * kPerWord / 8 % kPerWord;
    auto rows = reinterpret_cast<const Elements<Shared, kQuad>*>(tables.first_tap)[quad].values;
    const Quad* weights = reinterpret_cast<const Quad*>(tables.weight) + quad;
    Quad sums[kPerWord] = {};
    Shared offset = 4 * word;
    int taps_left = taps;
#pragma unroll 1
    do {
      const Quad weight = *weights;
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        const uint32_t loaded = read_bytes<4, kAlign>(rows[r] + offset).word[0];
#pragma unroll
        for (int i = 0; i < kPerWord; ++i) {
          add_tap<T>(sums[i].values[r], weight.values[r], unpack<T>(loaded, i ^ turn));
        }
      }
      weights += kQuads, offset += pitch;
    } while (--taps_left > 0);
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) {
      shared<Quad>(plan.columns)[quad * plan.chunk_elements + word * kPerWord + (i ^ turn)] =
          sums[i];
    }
  }
}

// Adds to `sums` the taps of one element that lie in the step's columns.
template <class T, int kRows, class Filter>
__device__ __forceinline__ void filter_across(float (&sums)[kRows], const Filter& filter,
                                              const Reach& reach, int channel, int channels,
                                              const Step& step, const StripsPlan& plan) {
  const auto add = [&](int element, float weight) {
#pragma unroll
    for (int quad = 0; quad < kRows / kQuad; ++quad) {
      const Quad values = shared<Quad>(plan.columns)[quad * plan.chunk_elements + element];
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        add_tap<T>(sums[quad * kQuad + r], weight, values.values[r]);
      }
    }
  };
  const int origin = channel - step.first_element;
  filter.with_shape([&](auto shape) {
    if (filter.border != Border::kConstant && (reach.first < 0 || reach.last >= filter.extent)) {
#pragma unroll 1
      for (int tap = reach.first; tap <= reach.last; ++tap) {
        const int element = fold_index(tap, filter.extent, filter.border) * channels + origin;
        if (element >= 0 && element < step.elements)
          add(element, shape(tap - reach.whole - reach.fraction));
      }
      return;
    }
    const int from =
        max(reach.first, static_cast<int>(plan.channels.divide(max(channels - 1 - origin, 0))));
    const int end = min(reach.last * channels + origin + 1, step.elements);
    float distance = from - reach.whole;
#pragma unroll 1
    for (int element = from * channels + origin; element < end;
         element += channels, distance += 1) {
      add(element, shape(distance - reach.fraction));
    }
  });
}

template <class T, int kRows, class Filter, class Params>
__device__ __forceinline__ void filter_strips(const Params& p, const StripsPlan& plan) {
  StripsTables<kRows>& tables = *shared<StripsTables<kRows>>(0);
  RowTaps* const row_taps = shared<RowTaps>(plan.row_taps);
  if (threadIdx.x < StripsPolicy::kMaxStripRows / kRows)
    tables.pass[threadIdx.x] = {INT32_MAX, INT32_MIN, 0};
  if (threadIdx.x == 0) tables.first_column = INT32_MAX, tables.last_column = -1;
  __syncthreads();

  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const int channels = p.source.format.channels, passes = ceil_div(tile.height, kRows);
  const Filter across(p, tile.plane, 0, image.width), down(p, tile.plane, 1, image.height);
  float total;
  // Counted from the last thread, as the first ones have the most to do below.
#pragma unroll 1
  for (int row = blockDim.x - 1 - threadIdx.x; row < passes * kRows; row += blockDim.x) {
    const Reach reach = find_taps(down, tile.y + row, total);
    row_taps[row] = {0, -1, 0, 0, 0};
    if (!reach.live || row >= tile.height) continue;
    row_taps[row] = {reach.first, reach.last, reach.whole, reach.fraction, kWeightGain<T> / total};
    PassTaps& pass = tables.pass[row / kRows];
    atomicMin(&pass.first, reach.first);
    atomicMax(&pass.last, reach.last);
    atomicOr(&pass.live_rows, 1u << row % kRows);
  }

  uint32_t x = tile.x + threadIdx.x;
  const int channel = plan.channels.peel(x);
  const bool has_element = static_cast<int>(threadIdx.x) < tile.width;
  Reach reach = find_taps(across, x, total);
  reach.live &= has_element;
  if (reach.live) {
    int low = max(reach.first, 0), high = min(reach.last, image.width - 1);
    if (low != reach.first || high != reach.last) {
#pragma unroll 1
      for (int tap = reach.first; tap <= reach.last; ++tap) {
        const int pixel = fold_index(tap, image.width, across.border);
        low = min(low, pixel), high = max(high, pixel);
      }
    }
    atomicMin(&tables.first_column, low);
    atomicMax(&tables.last_column, high);
  }
  const Levels levels = levels_of_sums(p, tile.plane, channel, kSumGain<T> / total);
  __syncthreads();

  // In elements. Where rows are whole words, starting on a word makes every read aligned.
  const bool aligned = sizeof(T) == 4 || image.pitch % 4 == 0;
  const int end = (tables.last_column + 1) * channels;
  int begin = end ? tables.first_column * channels : 0;
  if (aligned && end)
    begin -= (misalignment(image.data + int64_t{begin} * sizeof(T)) & 3) / sizeof(T);
  const int most_taps = down.most_taps();

  // Completes a step from its first row and element, and starts to load it and its weights.
  int staged_pitch = 0;
  const auto start = [&](Step& step) {
    const int last_row = tables.pass[step.pass].last;
    step.rows = 0, step.elements = min(end - step.first_element, plan.chunk_elements);
    if (step.first_row > last_row || !end) return;
    const BorderRun run = border_run(step.first_row, image.height, down.border);
    step.rows = min(min(last_row - step.first_row + 1, run.length), plan.staged_rows);
    const Rows staged = start_loading_rows(
        plan.stage,
        {image.data + run.pixel * image.pitch + int64_t{step.first_element} * int{sizeof(T)},
         run.direction * image.pitch, step.rows, step.elements * int{sizeof(T)}, image.end()});
    staged_pitch = staged.pitch;
    const int taps = min(most_taps, step.rows);
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < static_cast<uint32_t>(taps * kRows); i += blockDim.x) {
      const RowTaps row = row_taps[step.pass * kRows + i % kRows];
      // Every row takes as many taps, all of them staged. The spare ones weigh nothing.
      const int first = clamp(row.first - step.first_row, 0, step.rows - taps);
      const int tap = step.first_row + first + i / kRows;
      float weight;
      down.with_shape([&](auto shape) { weight = shape(tap - row.whole - row.fraction); });
      tables.weight[i] = tap >= row.first && tap <= row.last ? weight * row.gain : 0;
      tables.first_tap[i % kRows] = staged[first];
    }
  };

  const uint32_t pitch = p.target.pitch();
  uint8_t* to = p.target.at(tile.plane, tile.y, 0) +
                int64_t{tile.x + static_cast<int>(threadIdx.x)} * p.target.format.element_bytes;
  // The sums of a pass's earlier steps. Few passes have any, so they are kept out of the registers.
  volatile float earlier[kRows];
  bool has_earlier = false;
  // The next step loads while this one is filtered across. Before the first comes an empty one.
  Step step = {-1, 0, 0, 0, 0}, next = {0, tables.pass[0].first, 0, begin, 0};
#pragma unroll 1
  while (true) {
    if (next.pass < passes) start(next);
    float sums[kRows] = {};
    if (step.rows && reach.live)
      filter_across<T>(sums, across, reach, channel, channels, step, plan);
    if (has_earlier) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r] += earlier[r];
    }
    has_earlier = next.pass == step.pass;
    if (has_earlier) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) earlier[r] = sums[r];
    } else if (step.pass >= 0) {
      if (has_element) {
        write_column(to, pitch, p.target.format.type, tile.height - step.pass * kRows,
                     reach.live ? tables.pass[step.pass].live_rows : 0, sums, levels);
      }
      to += uint64_t{pitch} * kRows;
    }
    if (next.pass == passes) return;

    step = next;
    finish_copies();
    if (step.rows) {
      const int taps = min(most_taps, step.rows), bytes = step.elements * sizeof(T);
      if (aligned) {
        filter_down<T, 4>(tables, taps, staged_pitch, bytes, plan);
      } else {
        filter_down<T, sizeof(T)>(tables, taps, staged_pitch, bytes, plan);
      }
    }
    __syncthreads();

    next.first_element += step.elements;
    if (next.first_element >= end || !step.rows) {
      next.first_element = begin, next.first_row += step.rows;
      if (next.first_row > tables.pass[step.pass].last || !step.rows) {
        if (++next.pass < passes) next.first_row = tables.pass[next.pass].first;
      }
    }
  }
}

}  // namespace jaxgpu
