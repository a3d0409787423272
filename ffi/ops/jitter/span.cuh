// Moves the pixels of the jitter kernels between global memory, shared memory and registers.
#pragma once

#include "ops/jitter/steps.cuh"

namespace jaxgpu {

template <int kCount>
__device__ __forceinline__ void zero_nans(Values<float, kCount>& values) {
  // Any NaN shows in this sum, which takes a quarter of the instructions of testing each.
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kCount; i += 2) sum = fmaf(values[i], values[i + 1], sum);
  if (sum == sum) return;
#pragma unroll
  for (float& value : values.value) value = value == value ? value : 0;
}

// The elements of a sample that a block stages at once. Turns are named by their first element in
// the span.
template <class T>
class Span {
 public:
  // Starts to load it.
  __device__ __forceinline__ Span(const JitterParams& p, const JitterPlan& plan, uint32_t sample,
                                  int64_t index, Shared room)
      : first_(index * plan.span_elements),
        count_(min(plan.elements - first_, int64_t{plan.span_elements})) {
    const Rectangle row = {p.source.pixels[sample] + first_ * sizeof(T), 0, 1,
                           count_ * int{sizeof(T)}, p.source.pixels.data + plan.source_bytes};
    staged_ = start_loading_rows(room, row).origin;
  }

  __device__ int count() const { return count_; }

  // In the 0..1 scale, with 0 for NaN. What lies beyond the span is arbitrary.
  __device__ __forceinline__ Colors read(int turn) const {
    Values<float, 3 * kColors> values;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const auto words =
          read_bytes<kGroupElements * sizeof(T), sizeof(T)>(staged_ + place(turn, g) * sizeof(T));
#pragma unroll
      for (int e = 0; e < kGroupElements; ++e) {
        values[g * kGroupElements + e] = unpack_unit<T>(words, e);
      }
    }
    if constexpr (!std::is_integral_v<T>) zero_nans(values);
    Colors colors;
    memcpy(&colors, &values, sizeof(colors));
    return colors;
  }

  __device__ bool ends_in(int turn) const { return count_ - turn < kTurnElements; }

  // Makes zeros of what is not part of an image of `size`.
  __device__ __forceinline__ void clear_rest(Colors& colors, int turn, const JitterParams& p,
                                             const JitterPlan& plan, Size size) const {
    const int pixels = plan.gray ? kGroupElements : kGroup;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      uint64_t y = first_ + place(turn, g);
      if (!plan.gray) y /= 3;
      uint32_t valid = 0;
#pragma unroll 1
      for (int x = plan.by_width.peel(y), i = 0;
           i < pixels && static_cast<int64_t>(y) < size.height; x = 0, ++y) {
        valid |= ((1u << clamp(size.width - x, 0, pixels - i)) - 1) << i;
        i += p.source.buffer.width - x;
      }
      if (valid == (1u << pixels) - 1) continue;
#pragma unroll
      for (int k = 0; k < kGroup; ++k) {
        const auto kept = [&](float value, int c) {
          return valid >> (plan.gray ? 3 * k + c : k) & 1 ? value : 0;
        };
        Color& c = colors[g * kGroup + k];
        c = {kept(c.x, 0), kept(c.y, 1), kept(c.z, 2)};
      }
    }
  }

  // Results are staged from the start of shared memory, over what the block has read.
  template <class Result>
  __device__ __forceinline__ void write(int turn, const Colors& colors) const {
    __syncthreads();
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      Values<float, kGroupElements> values;
      memcpy(&values, &colors[g * kGroup], sizeof(values));
      write_words(shared<uint8_t>(place(turn, g) * sizeof(Result)), pack<Result>(values));
    }
  }

  __device__ __forceinline__ void store(const Target& target, uint32_t sample) const {
    const int bytes = target.format.element_bytes;
    __syncthreads();
    store_rows(target.at(sample, 0, 0) + first_ * bytes, 0, {}, 1, count_ * bytes);
  }

 private:
  static __device__ int place(int turn, int group) {
    return turn + (group * kThreads + threadIdx.x) * kGroupElements;
  }

  int64_t first_;
  int count_;
  Shared staged_;
};

}  // namespace jaxgpu
