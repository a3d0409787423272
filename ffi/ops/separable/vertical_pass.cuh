// The vertical pass of the general separable kernels, from global memory into registers.
#pragma once

#include "ops/separable/plans.h"
#include "ops/separable/tap_range.cuh"

namespace jaxgpu {

constexpr int kPassRows = StripsPolicy::kPassRows, kLoadElements = StripsPolicy::kLoadElements;

// A thread's sums: kLoadElements adjacent elements in each row of a pass.
using VerticalSums = Values<Values<float, kLoadElements>, kPassRows>;

// Some input rows of a pass: where each lies, and its weight in each of the pass's outputs. They
// are padded to whole batches, with rows of zero weight.
struct InputRows {
  static constexpr int kLargestBatch = 8;
  Elements<float, kPassRows> weights[StripsPolicy::kTableRows];
  alignas(kVectorBytes) int64_t offsets[StripsPolicy::kTableRows];
};

// Adds one tap of several values to the sums of several outputs, each with its own weight.
template <class T, int kOutputs, int kCount>
__device__ __forceinline__ void add_taps(Values<Values<float, kCount>, kOutputs>& sums,
                                         const Values<float, kOutputs>& weights,
                                         const Values<float, kCount>& values) {
#pragma unroll
  for (int output = 0; output < kOutputs; ++output) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) add_tap<T>(sums[output][i], weights[output], values[i]);
  }
}

// Does the work of filter_down. The next batch of rows is loaded while this one is added.
template <class T, bool kIsVector>
__device__ __forceinline__ void add_rows(VerticalSums& sums, const InputRows& rows, int count,
                                         const uint8_t* from, int valid) {
  using Row = LoadedElements<T, kLoadElements, kIsVector>;
  constexpr int kBatch = InputRows::kLargestBatch / (sizeof(Row) == 4 ? 1 : 2);
  Values<Row, kBatch> next;
  const auto load_batch = [&](int first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) next[i].load(from + rows.offsets[first + i], valid);
  };
  load_batch(0);
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    const Values<Row, kBatch> batch = next;
    if (first + kBatch < count) load_batch(first + kBatch);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i == kBatch / 2 && first + i >= count) break;
      Values<float, kLoadElements> values;
#pragma unroll
      for (int e = 0; e < kLoadElements; ++e) values[e] = batch[i][e];
      add_taps<T>(sums, Values<float, kPassRows>{rows.weights[first + i].values}, values);
    }
  }
}

// Adds the first `count` of `rows` to the sums of the elements that begin at `from` in row 0. Only
// the first `valid` elements exist. `is_vector` says that each row's are a whole aligned vector.
template <class T>
__device__ __forceinline__ void filter_down(VerticalSums& sums, const InputRows& rows, int count,
                                            const uint8_t* from, int valid, bool is_vector) {
  if (is_vector) return add_rows<T, true>(sums, rows, count, from, valid);
  add_rows<T, false>(sums, rows, count, from, valid);
}

}  // namespace jaxgpu
