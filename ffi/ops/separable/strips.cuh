// The body of resize_strips and blur_strips: separable filtering with no intermediate image.
//
// A block makes one strip of the result, with a thread for each element across it. It works down
// the strip in passes of kRows result rows. Each pass:
// 1. Stages its source rows in shared memory.
// 2. Filters them vertically, as flat words whatever the channels, into float columns in shared
//    memory.
// 3. Filters those horizontally. A thread computes each weight once for all kRows rows.
// 4. Writes the results straight from registers.
//
// A pass whose source outgrows shared memory repeats 1 to 3 in several steps, so there is no limit
// on the taps. Moving the float columns through shared memory is what limits the speed.
#pragma once

#include "ops/separable/plans.h"
#include "ops/separable/tap_range.cuh"

namespace jaxgpu {

// Result rows are handled in fours, whose floats are one 16-byte access to shared memory.
constexpr int kQuadRows = 4;

using RowQuad = Elements<float, kQuadRows>;

// A rectangle of the source that a pass stages and filters at once. Its rows are tap indices, so
// they may lie outside the image.
struct StripStep {
  int pass;
  int first_row, rows;
  int first_element, elements;
};

// Filters the staged `bytes` of each row vertically. The results go to `plan.columns`, as one
// RowQuad for each element and each four result rows.
template <class T, int kAlign, int kRows>
__device__ __forceinline__ void strip_vertical_pass(const StripsTables<kRows>& tables, int taps,
                                                    int pitch, int bytes, const StripsPlan& plan) {
  constexpr int kPerWord = 4 / sizeof(T), kQuads = kRows / kQuadRows;
  // Adjacent lanes take a run of adjacent words, for the same four result rows.
  constexpr int kRunWords = StripsPolicy::run_words(sizeof(T));
  const uint32_t items = ceil_div(bytes, 4 * kRunWords) * kRunWords * kQuads;
#pragma unroll 1
  for (uint32_t item = threadIdx.x; item < items; item += blockDim.x) {
    const uint32_t quad = item / kRunWords % kQuads,
                   word = item / (kRunWords * kQuads) * kRunWords + item % kRunWords;
    if (4 * static_cast<int>(word) >= bytes) continue;
    // XOR-swizzle the word's elements by lane, to avoid bank conflicts in the stores below.
    const int swizzle = word * kPerWord / 8 % kPerWord;
    auto rows =
        reinterpret_cast<const Elements<SharedOffset, kQuadRows>*>(tables.first_tap)[quad].values;
    const RowQuad* weights = reinterpret_cast<const RowQuad*>(tables.weight) + quad;
    RowQuad sums[kPerWord] = {};
    SharedOffset offset = 4 * word;
    int taps_left = taps;
#pragma unroll 1
    do {
      const RowQuad weight = *weights;
#pragma unroll
      for (int r = 0; r < kQuadRows; ++r) {
        const uint32_t loaded = read_shared_bytes<4, kAlign>(rows[r] + offset).word[0];
#pragma unroll
        for (int i = 0; i < kPerWord; ++i) {
          add_tap<T>(sums[i].values[r], weight.values[r], unpack<T>(loaded, i ^ swizzle));
        }
      }
      weights += kQuads, offset += pitch;
    } while (--taps_left > 0);
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) {
      shared<RowQuad>(plan.columns)[quad * plan.chunk_elements + word * kPerWord + (i ^ swizzle)] =
          sums[i];
    }
  }
}

// Adds to `sums` those horizontal taps of one result element that lie in the step's columns.
template <class T, int kRows, class Filter>
__device__ __forceinline__ void strip_horizontal_pass(float (&sums)[kRows], const Filter& filter,
                                                      const TapRange& tap_range, int channel,
                                                      int channels, const StripStep& step,
                                                      const StripsPlan& plan) {
  const auto add = [&](int element, float weight) {
#pragma unroll
    for (int quad = 0; quad < kRows / kQuadRows; ++quad) {
      const RowQuad values = shared<RowQuad>(plan.columns)[quad * plan.chunk_elements + element];
#pragma unroll
      for (int r = 0; r < kQuadRows; ++r) {
        add_tap<T>(sums[quad * kQuadRows + r], weight, values.values[r]);
      }
    }
  };
  const int origin = channel - step.first_element;
  filter.with_weight_function([&](auto weight_at) {
    if (filter.border != Border::kConstant &&
        (tap_range.first < 0 || tap_range.last >= filter.extent)) {
#pragma unroll 1
      for (int tap = tap_range.first; tap <= tap_range.last; ++tap) {
        const int element = fold_index(tap, filter.extent, filter.border) * channels + origin;
        if (element >= 0 && element < step.elements)
          add(element, weight_at(tap - tap_range.whole - tap_range.fraction));
      }
      return;
    }
    const int from =
        max(tap_range.first, static_cast<int>(plan.channels.divide(max(channels - 1 - origin, 0))));
    const int end = min(tap_range.last * channels + origin + 1, step.elements);
    float distance = from - tap_range.whole;
#pragma unroll 1
    for (int element = from * channels + origin; element < end;
         element += channels, distance += 1) {
      add(element, weight_at(distance - tap_range.fraction));
    }
  });
}

// Writes one element in each of the first `rows` rows, up to kRows. A row whose bit in
// `rows_with_source` is clear gets the fill.
template <int kRows>
__device__ __forceinline__ void write_column(uint8_t* to, uint32_t pitch, PixelType type, int rows,
                                             uint32_t rows_with_source, float (&sums)[kRows],
                                             const OutputTransform& transform) {
#pragma unroll
  for (float& sum : sums) sum = fmaf(sum, transform.gain, transform.bias);
  if (rows_with_source != UINT32_MAX >> (32 - kRows)) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] = rows_with_source >> r & 1 ? sums[r] : transform.fill;
  }
  with_pixel_type(type, [&]<class Result>(Result) {
    const auto write = [&](int r) {
      *reinterpret_cast<Result*>(to + uint64_t{pitch} * r) = downcast<Result>(sums[r]);
    };
    if (rows >= kRows) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) write(r);
    } else {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (r < rows) write(r);
      }
    }
  });
}

template <class T, int kRows, class Filter, class Params>
__device__ __forceinline__ void filter_strips(const Params& p, const StripsPlan& plan) {
  // Set-up: find the taps of each row and column, and from them the source of each pass.
  StripsTables<kRows>& tables = *shared<StripsTables<kRows>>(0);
  RowTaps* const row_taps = shared<RowTaps>(plan.row_taps);
  if (threadIdx.x < StripsPolicy::kMaxStripRows / kRows)
    tables.pass[threadIdx.x] = {INT32_MAX, INT32_MIN, 0};
  if (threadIdx.x == 0) tables.first_column = INT32_MAX, tables.last_column = -1;
  __syncthreads();

  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const int channels = p.source.format.channels, passes = ceil_div(tile.height, kRows);
  const Filter horizontal(p, tile.plane, 0, image.width), vertical(p, tile.plane, 1, image.height);
  float total;
  // The rows go to the last threads, because the first ones also have columns to set up.
#pragma unroll 1
  for (int row = blockDim.x - 1 - threadIdx.x; row < passes * kRows; row += blockDim.x) {
    const TapRange tap_range = find_taps(vertical, tile.y + row, total);
    row_taps[row] = {0, -1, 0, 0, 0};
    if (!tap_range.has_source || row >= tile.height) continue;
    row_taps[row] = {tap_range.first, tap_range.last, tap_range.whole, tap_range.fraction,
                     kWeightGain<T> / total};
    PassTaps& pass = tables.pass[row / kRows];
    atomicMin(&pass.first, tap_range.first);
    atomicMax(&pass.last, tap_range.last);
    atomicOr(&pass.rows_with_source, 1u << row % kRows);
  }

  uint32_t x = tile.x + threadIdx.x;
  const int channel = plan.channels.peel(x);
  const bool has_element = static_cast<int>(threadIdx.x) < tile.width;
  TapRange tap_range = find_taps(horizontal, x, total);
  tap_range.has_source &= has_element;
  if (tap_range.has_source) {
    int low = max(tap_range.first, 0), high = min(tap_range.last, image.width - 1);
    if (low != tap_range.first || high != tap_range.last) {
#pragma unroll 1
      for (int tap = tap_range.first; tap <= tap_range.last; ++tap) {
        const int pixel = fold_index(tap, image.width, horizontal.border);
        low = min(low, pixel), high = max(high, pixel);
      }
    }
    atomicMin(&tables.first_column, low);
    atomicMax(&tables.last_column, high);
  }
  const OutputTransform transform =
      output_transform_for_sums(p, tile.plane, channel, kSumGain<T> / total);
  __syncthreads();

  // `begin` and `end` bound the strip's source in a row, in elements. Where rows are whole words,
  // starting on a word makes every read aligned.
  const bool aligned = sizeof(T) == 4 || image.pitch % 4 == 0;
  const int end = (tables.last_column + 1) * channels;
  int begin = end ? tables.first_column * channels : 0;
  if (aligned && end)
    begin -= (misalignment(image.data + int64_t{begin} * sizeof(T)) & 3) / sizeof(T);
  const int max_taps = vertical.max_taps();

  // Works out the size of a step from its first row and element, starts to load its source, and
  // stores its vertical weights.
  int staged_pitch = 0;
  const auto start_step = [&](StripStep& step) {
    const int last_row = tables.pass[step.pass].last;
    step.rows = 0, step.elements = min(end - step.first_element, plan.chunk_elements);
    if (step.first_row > last_row || !end) return;
    const BorderRun run = border_run(step.first_row, image.height, vertical.border);
    step.rows = min(min(last_row - step.first_row + 1, run.length), plan.staged_rows);
    const SharedRows staged = start_loading_rows(
        plan.stage,
        {image.data + run.pixel * image.pitch + int64_t{step.first_element} * int{sizeof(T)},
         run.direction * image.pitch, step.rows, step.elements * int{sizeof(T)}, image.end()});
    staged_pitch = staged.pitch;
    const int taps = min(max_taps, step.rows);
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < static_cast<uint32_t>(taps * kRows); i += blockDim.x) {
      const RowTaps row = row_taps[step.pass * kRows + i % kRows];
      // Every result row takes the same number of taps, all staged. Spare taps have zero weight.
      const int first = clamp(row.first - step.first_row, 0, step.rows - taps);
      const int tap = step.first_row + first + i / kRows;
      float weight;
      vertical.with_weight_function(
          [&](auto weight_at) { weight = weight_at(tap - row.whole - row.fraction); });
      tables.weight[i] = tap >= row.first && tap <= row.last ? weight * row.gain : 0;
      tables.first_tap[i % kRows] = staged[first];
    }
  };

  const uint32_t pitch = p.target.pitch();
  uint8_t* to = p.target.at(tile.plane, tile.y, 0) +
                int64_t{tile.x + static_cast<int>(threadIdx.x)} * p.target.format.element_bytes;
  // The sums of a pass's earlier steps. Few passes have several steps, so `volatile` keeps this
  // array in local memory and out of the registers.
  volatile float earlier[kRows];
  bool has_earlier = false;
  // The loop is software-pipelined: `next` loads while `step` is filtered horizontally. The first
  // `step` is empty.
  StripStep step = {-1, 0, 0, 0, 0}, next = {0, tables.pass[0].first, 0, begin, 0};
#pragma unroll 1
  while (true) {
    // Start to load the next step, filter this one horizontally, and write a finished pass.
    if (next.pass < passes) start_step(next);
    float sums[kRows] = {};
    if (step.rows && tap_range.has_source)
      strip_horizontal_pass<T>(sums, horizontal, tap_range, channel, channels, step, plan);
    if (has_earlier) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r] += earlier[r];
    }
    has_earlier = next.pass == step.pass;
    if (has_earlier) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) earlier[r] = sums[r];
    } else if (step.pass >= 0) {
      if (std::is_integral_v<T> && p.saturates()) {
#pragma unroll
        for (float& sum : sums)
          sum = saturate(sum, full_scale(kPixelType<T>) / kSumGain<T> * total);
      }
      if (has_element) {
        write_column(to, pitch, p.target.format.type, tile.height - step.pass * kRows,
                     tap_range.has_source ? tables.pass[step.pass].rows_with_source : 0, sums,
                     transform);
      }
      to += uint64_t{pitch} * kRows;
    }
    if (next.pass == passes) return;

    // Wait for the load, and filter it vertically.
    step = next;
    wait_for_copies();
    if (step.rows) {
      const int taps = min(max_taps, step.rows), bytes = step.elements * sizeof(T);
      if (aligned) {
        strip_vertical_pass<T, 4>(tables, taps, staged_pitch, bytes, plan);
      } else {
        strip_vertical_pass<T, sizeof(T)>(tables, taps, staged_pitch, bytes, plan);
      }
    }
    __syncthreads();

    // Advance along the row, then down the source, and then to the next pass.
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
