// The body of resize_gradient and blur_gradient: the gradients of separable filtering, for the
// image and the parameters in one kernel.
//
// A block takes part of a strip of kStripRows rows of the cotangent, and a thread holds one column
// of elements in registers. For each chunk of kSourceRows source rows:
// 1. The block puts the vertical weights in shared memory.
// 2. Each thread applies the transpose of the vertical pass, in registers.
// 3. Each thread applies the transpose of the horizontal pass, by a scatter-add to the image's
//    gradient. For the parameters, it also multiplies those terms by the source pixels.
//
// At the end, each thread writes its partial sums for the parameters.
#pragma once

#include "ops/gradient/scatter_add.cuh"
#include "ops/separable/plans.h"
#include "ops/separable/tap_range.cuh"

namespace jaxgpu {

constexpr int kSourceRows = StripsGradientPolicy::kSourceRows;
constexpr int kThreads = StripsGradientPolicy::kThreads;

// A weight, and its derivatives with respect to a filter's two parameters.
using WeightAndDerivatives = Values<float, 3>;

// The tap range of one output, and the sum of its weights.
struct OutputTaps {
  TapRange tap_range;
  TapWeight total;

  // The range includes taps that count only in derivatives, and taps that read zeros.
  template <class Filter>
  __device__ __forceinline__ OutputTaps(const Filter& filter, int index, bool exists)
      : tap_range(filter.template tap_range<true>(index)), total{} {
    tap_range.has_source &= exists;
    if (!tap_range.has_source) tap_range.first = 0, tap_range.last = -1;
#pragma unroll 1
    for (int tap = tap_range.first; tap <= tap_range.last; ++tap)
      total += filter.weigh(distance(tap));
  }

  __device__ float distance(int tap) const { return tap - tap_range.whole - tap_range.fraction; }

  template <class Filter>
  __device__ __forceinline__ WeightAndDerivatives weigh(const Filter& filter, int index,
                                                        int tap) const {
    return filter.parameter_derivatives(index, filter.weigh(distance(tap)).normalized_by(total));
  }
};

struct alignas(16) StripsGradientTables {
  // Indexed by source row, then result row. An entry is a weight, its two derivatives, and then 1
  // if the result row has this tap or 0 if not.
  Elements<float, 4> weights[kSourceRows][kStripRows];
  OutputTaps rows[kStripRows];
};

static_assert(sizeof(StripsGradientTables) == StripsGradientPolicy::kTableBytes);

// One thread's partial sums for the gradients of the parameters, in the source's scale.
struct ParameterSums {
  // The gradients of the two parameters of each axis's filter.
  Values<float, 2> grad_horizontal = {}, grad_vertical = {};
  // The sums of the cotangent where the result is filtered, and where it is `fill`.
  float over_source = 0, over_fill = 0;
  float filtered = 0;  // The sum of the cotangent times the filtered values.
};

// Each op has an overload of `write_parameter_gradients`, which stores a thread's ParameterSums. If
// kForParameters is false, only the image has a gradient, and no source pixels are read.
template <class T, bool kForParameters, class Filter, class Params>
__device__ __forceinline__ void filter_strips_gradient(const Params& g,
                                                       const StripsGradientPlan& plan) {
  const auto& p = g.op;
  StripsGradientTables& tables = *shared<StripsGradientTables>(0);
  uint32_t sample = blockIdx.x;
  const int64_t element = int64_t{plan.blocks_across.peel(sample)} * kThreads + threadIdx.x;
  const int strip = plan.strips_down.peel(sample), top = strip * kStripRows;
  const bool has_element = element < plan.row_elements;
  uint64_t x = has_element ? element : 0;
  const int channel = plan.channels.peel(x), channels = p.source.format.channels;

  const Image image = p.source[sample];
  const Filter horizontal(p, sample, 0, image.width), vertical(p, sample, 1, image.height);
  if (threadIdx.x < kStripRows) {
    const int y = top + threadIdx.x;
    tables.rows[threadIdx.x] = OutputTaps(vertical, y, y < p.target.size.height);
  }
  const OutputTaps column(horizontal, x, has_element);
  const OutputTransform transform =
      output_transform(p, sample, channel, 1 / full_scale(kPixelType<T>));
  __syncthreads();

  // Load the thread's column of the cotangent, and find the strip's source rows.
  ParameterSums sums;
  float cotangent[kStripRows];
  int first_row = INT32_MAX, last_row = INT32_MIN;
#pragma unroll
  for (int i = 0; i < kStripRows; ++i) {
    const TapRange& tap_range = tables.rows[i].tap_range;
    if (tap_range.has_source)
      first_row = min(first_row, tap_range.first), last_row = max(last_row, tap_range.last);
    cotangent[i] = 0;
    if (!has_element || top + i >= p.target.size.height) continue;
    const int64_t row = int64_t{sample} * p.target.size.height + top + i;
    cotangent[i] = read_cotangent<1>(p.target.format.type, p.target.data,
                                     row * plan.row_elements + element)[0] *
                   transform.gain;
    (tap_range.has_source && column.tap_range.has_source ? sums.over_source : sums.over_fill) +=
        cotangent[i];
  }

  const int64_t origin = gradient_origin(g.image, p.source, sample);
#pragma unroll 1
  for (int chunk = first_row; chunk <= last_row; chunk += kSourceRows) {
    // Step 1: each thread works out one vertical weight.
    {
      const int i = threadIdx.x % kStripRows, tap = chunk + threadIdx.x / kStripRows;
      const OutputTaps& row = tables.rows[i];
      const bool has_tap = tap >= row.tap_range.first && tap <= row.tap_range.last;
      const WeightAndDerivatives weight =
          has_tap ? row.weigh(vertical, top + i, tap) : WeightAndDerivatives{};
      __syncthreads();
      tables.weights[tap - chunk][i] = {{{weight[0], weight[1], weight[2], has_tap ? 1.0f : 0}}};
      __syncthreads();
    }

    // Step 2: the transpose of the vertical pass.
    WeightAndDerivatives grad_rows[kSourceRows];
    int64_t row_offset[kSourceRows];  // In elements, or negative to skip the row.
#pragma unroll
    for (int r = 0; r < kSourceRows; ++r) {
      grad_rows[r] = {};
      bool used = false;
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) {
        const Values<float, 4> weight = tables.weights[r][i].values;
        if (weight[3] == 0) continue;
        used = true;
#pragma unroll
        for (int k = 0; k < (kForParameters ? 3 : 1); ++k) {
          grad_rows[r][k] = fmaf(weight[k], cotangent[i], grad_rows[r][k]);
        }
      }
      const int row = used ? fold_index(chunk + r, image.height, vertical.border) : kOutside;
      row_offset[r] = row * (image.pitch / int{sizeof(T)});
    }

    // Step 3: the transpose of the horizontal pass.
#pragma unroll 1
    for (int tap = column.tap_range.first; tap <= column.tap_range.last; ++tap) {
      const int pixel = fold_index(tap, image.width, horizontal.border);
      if (pixel == kOutside) continue;
      const WeightAndDerivatives weight = column.weigh(horizontal, x, tap);
      WeightAndDerivatives products = {};
#pragma unroll
      for (int r = 0; r < kSourceRows; ++r) {
        if (row_offset[r] < 0) continue;
        const int64_t offset = row_offset[r] + int64_t{pixel} * channels + channel;
        if (g.image.data)
          scatter_add<true, 1>(g.image, origin + offset, {{grad_rows[r][0] * weight[0]}});
        if constexpr (kForParameters) {
          const float value = load_as_floats<T, 1>(image.data + offset * sizeof(T))[0];
#pragma unroll
          for (int k = 0; k < 3; ++k) products[k] = fmaf(grad_rows[r][k], value, products[k]);
        }
      }
      sums.filtered = fmaf(products[0], weight[0], sums.filtered);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        sums.grad_horizontal[k] = fmaf(products[0], weight[k + 1], sums.grad_horizontal[k]);
        sums.grad_vertical[k] = fmaf(products[k + 1], weight[0], sums.grad_vertical[k]);
      }
    }
  }
  if (kForParameters && has_element) {
    const int64_t partial = (int64_t{sample} * plan.strips + strip) * p.target.size.width + x;
    write_parameter_gradients(g, sample, partial, channel, transform, sums);
  }
}

}  // namespace jaxgpu
