// Reverse mode of separable filtering, for the image and the parameters in one kernel.
//
// A thread holds one column of a strip of the cotangent. It takes that back up to a few source rows
// at a time, in registers, and then spreads each row across its taps.
#pragma once

#include "ops/gradient/scatter_add.cuh"
#include "ops/separable/plans.h"
#include "ops/separable/taps.cuh"

namespace jaxgpu {

constexpr int kSourceRows = StripsGradientPolicy::kSourceRows;
constexpr int kThreads = StripsGradientPolicy::kThreads;

// A weight, and its derivatives by a filter's two parameters.
using Dual = Values<float, 3>;

struct Output {
  Reach reach;
  Weight total;

  // Its taps include those that count only in derivatives, and those that read zeros.
  template <class Filter>
  __device__ __forceinline__ Output(const Filter& filter, int index, bool exists)
      : reach(filter.template reach<true>(index)), total{} {
    reach.live &= exists;
    if (!reach.live) reach.first = 0, reach.last = -1;
#pragma unroll 1
    for (int tap = reach.first; tap <= reach.last; ++tap) total += filter.weigh(distance(tap));
  }

  __device__ float distance(int tap) const { return tap - reach.whole - reach.fraction; }

  template <class Filter>
  __device__ __forceinline__ Dual weigh(const Filter& filter, int index, int tap) const {
    return filter.by_parameters(index, filter.weigh(distance(tap)).over(total));
  }
};

struct alignas(16) Tables {
  // By source row, then result row. The last of the four is 1 if the result has this tap.
  Elements<float, 4> weights[kSourceRows][kStripRows];
  Output rows[kStripRows];
};

static_assert(sizeof(Tables) == StripsGradientPolicy::kTableBytes);

// What one thread has added up, in the source's scale.
struct Sums {
  Values<float, 2> by_across = {}, by_down = {};
  float live = 0, filled = 0;  // Of the cotangent, where the result is filtered and where `fill`.
  float filtered = 0;          // Of its products with the filtered values.
};

// Each op has an overload of `write_parameters`, which stores the partial sums of its parameters'
// gradients. Without kForParameters there are none, and no pixels are read.
template <class T, bool kForParameters, class Filter, class Params>
__device__ __forceinline__ void filter_strips_gradient(const Params& g,
                                                       const StripsGradientPlan& plan) {
  const auto& p = g.op;
  Tables& tables = *shared<Tables>(0);
  uint32_t sample = blockIdx.x;
  const int64_t element = int64_t{plan.blocks_across.peel(sample)} * kThreads + threadIdx.x;
  const int strip = plan.strips_down.peel(sample), top = strip * kStripRows;
  const bool has_element = element < plan.row_elements;
  uint64_t x = has_element ? element : 0;
  const int channel = plan.channels.peel(x), channels = p.source.format.channels;

  const Image image = p.source[sample];
  const Filter across(p, sample, 0, image.width), down(p, sample, 1, image.height);
  if (threadIdx.x < kStripRows) {
    const int y = top + threadIdx.x;
    tables.rows[threadIdx.x] = Output(down, y, y < p.target.size.height);
  }
  const Output column(across, x, has_element);
  const Levels levels = levels_of(p, sample, channel, 1 / full_scale(kPixelType<T>));
  __syncthreads();

  Sums sums;
  float cotangent[kStripRows];
  int first_row = INT32_MAX, last_row = INT32_MIN;
#pragma unroll
  for (int i = 0; i < kStripRows; ++i) {
    const Reach& reach = tables.rows[i].reach;
    if (reach.live) first_row = min(first_row, reach.first), last_row = max(last_row, reach.last);
    cotangent[i] = 0;
    if (!has_element || top + i >= p.target.size.height) continue;
    const int64_t row = int64_t{sample} * p.target.size.height + top + i;
    cotangent[i] = read_cotangent<1>(p.target.format.type, p.target.data,
                                     row * plan.row_elements + element)[0] *
                   levels.gain;
    (reach.live && column.reach.live ? sums.live : sums.filled) += cotangent[i];
  }

  const int64_t origin = gradient_origin(g.image, p.source, sample);
#pragma unroll 1
  for (int chunk = first_row; chunk <= last_row; chunk += kSourceRows) {
    {
      const int i = threadIdx.x % kStripRows, tap = chunk + threadIdx.x / kStripRows;
      const Output& row = tables.rows[i];
      const bool has_tap = tap >= row.reach.first && tap <= row.reach.last;
      const Dual weight = has_tap ? row.weigh(down, top + i, tap) : Dual{};
      __syncthreads();
      tables.weights[tap - chunk][i] = {{{weight[0], weight[1], weight[2], has_tap ? 1.0f : 0}}};
      __syncthreads();
    }

    Dual raised[kSourceRows];
    int64_t row_offset[kSourceRows];  // In elements, or negative to pass the row by.
#pragma unroll
    for (int r = 0; r < kSourceRows; ++r) {
      raised[r] = {};
      bool used = false;
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) {
        const Values<float, 4> weight = tables.weights[r][i].values;
        if (weight[3] == 0) continue;
        used = true;
#pragma unroll
        for (int k = 0; k < (kForParameters ? 3 : 1); ++k) {
          raised[r][k] = fmaf(weight[k], cotangent[i], raised[r][k]);
        }
      }
      const int row = used ? fold_index(chunk + r, image.height, down.border) : kOutside;
      row_offset[r] = row * (image.pitch / int{sizeof(T)});
    }

#pragma unroll 1
    for (int tap = column.reach.first; tap <= column.reach.last; ++tap) {
      const int pixel = fold_index(tap, image.width, across.border);
      if (pixel == kOutside) continue;
      const Dual weight = column.weigh(across, x, tap);
      Dual products = {};
#pragma unroll
      for (int r = 0; r < kSourceRows; ++r) {
        if (row_offset[r] < 0) continue;
        const int64_t offset = row_offset[r] + int64_t{pixel} * channels + channel;
        if (g.image.data)
          add_terms<true, 1>(g.image, origin + offset, {{raised[r][0] * weight[0]}});
        if constexpr (kForParameters) {
          const float value = load<T, 1>(image.data + offset * sizeof(T))[0];
#pragma unroll
          for (int k = 0; k < 3; ++k) products[k] = fmaf(raised[r][k], value, products[k]);
        }
      }
      sums.filtered = fmaf(products[0], weight[0], sums.filtered);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        sums.by_across[k] = fmaf(products[0], weight[k + 1], sums.by_across[k]);
        sums.by_down[k] = fmaf(products[k + 1], weight[0], sums.by_down[k]);
      }
    }
  }
  if (kForParameters && has_element) {
    const int64_t partial = (int64_t{sample} * plan.strips + strip) * p.target.size.width + x;
    write_parameters(g, sample, partial, channel, levels, sums);
  }
}

}  // namespace jaxgpu
