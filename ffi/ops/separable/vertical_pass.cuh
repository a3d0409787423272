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

// `load` fetches a row's elements as they are stored, and `value` converts one of them. The next
// batch of rows is loaded while this one is added.
template <class T, class Load, class Value>
__device__ __forceinline__ void add_rows(VerticalSums& sums, const InputRows& rows, int count,
                                         Load load, Value value) {
  using Row = decltype(load(0));
  constexpr int kBatch = InputRows::kLargestBatch / (sizeof(Row) == 4 ? 1 : 2);
  Values<Row, kBatch> next;
  const auto load_batch = [&](int first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) next[i] = load(rows.offsets[first + i]);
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
      for (int e = 0; e < kLoadElements; ++e) values[e] = value(batch[i], e);
      add_taps<T>(sums, Values<float, kPassRows>{rows.weights[first + i].values}, values);
    }
  }
}

// Adds the first `count` of `rows` to the sums of the elements that begin at `from` in row 0. Only
// the first `valid` elements exist. `is_vector` says that each row's are a whole aligned vector.
template <class T>
__device__ __forceinline__ void filter_down(VerticalSums& sums, const InputRows& rows, int count,
                                            const uint8_t* from, int valid, bool is_vector) {
  if (is_vector) {
    using Vector = std::conditional_t<sizeof(T) == 1, uint32_t,
                                      std::conditional_t<sizeof(T) == 2, uint2, uint4>>;
    const auto load = [&](int64_t offset) {
      const Vector vector = __ldg(reinterpret_cast<const Vector*>(from + offset));
      Words<sizeof(T)> words;
      memcpy(&words, &vector, sizeof(words));
      return words;
    };
    const auto value = [](const auto& words, int e) { return unpack<T>(words, e); };
    return add_rows<T>(sums, rows, count, load, value);
  }
  const auto load = [&](int64_t offset) {
    const auto* const elements = reinterpret_cast<const Unsigned<sizeof(T)>*>(from + offset);
    Words<kLoadElements> words;
#pragma unroll
    for (int e = 0; e < kLoadElements; ++e) words.word[e] = e < valid ? __ldg(elements + e) : 0;
    return words;
  };
  const auto value = [](const auto& words, int e) {
    return std::is_integral_v<T> ? __uint_as_float(words.word[e]) : unpack<T>(words.word[e], 0);
  };
  add_rows<T>(sums, rows, count, load, value);
}

}  // namespace jaxgpu
