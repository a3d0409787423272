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

// The elements of a sample that a block stages at once. A `chunk` argument is the index, in the
// span, of the chunk's first element.
template <class T>
class StagedSpan {
 public:
  // Starts to load span number `index` of the sample, at about `room` in shared memory.
  __device__ __forceinline__ StagedSpan(const JitterParams& p, const JitterPlan& plan,
                                        uint32_t sample, int64_t index, SharedOffset room)
      : first_(index * plan.span_elements),
        count_(min(plan.elements - first_, int64_t{plan.span_elements})) {
    const GlobalRows row = {p.source.pixels[sample] + first_ * sizeof(T), 0, 1,
                            count_ * int{sizeof(T)}, p.source.pixels.data + plan.source_bytes};
    staged_ = start_loading_rows(room, row).origin;
  }

  __device__ int count() const { return count_; }

  // Returns the thread's colours in the 0..1 scale, with 0 for NaN unless `keep_nans`. Colours
  // beyond the end of the span are arbitrary.
  __device__ __forceinline__ ThreadColors read(int chunk, bool keep_nans) const {
    Values<float, 3 * kColors> values;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const auto words = read_shared_bytes<kGroupElements * sizeof(T), sizeof(T)>(
          staged_ + position(chunk, g) * sizeof(T));
#pragma unroll
      for (int e = 0; e < kGroupElements; ++e) {
        values[g * kGroupElements + e] = unpack_unit<T>(words, e);
      }
    }
    if constexpr (!std::is_integral_v<T>) {
      if (!keep_nans) zero_nans(values);
    }
    ThreadColors colors;
    memcpy(&colors, &values, sizeof(colors));
    return colors;
  }

  __device__ bool ends_in(int chunk) const { return count_ - chunk < kChunkElements; }

  // Zeroes the colours that are not part of an image of `size`.
  __device__ __forceinline__ void zero_padding(ThreadColors& colors, int chunk,
                                               const JitterParams& p, const JitterPlan& plan,
                                               Size size) const {
    const int pixels = plan.gray ? kGroupElements : kGroupColors;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      uint64_t y = first_ + position(chunk, g);
      if (!plan.gray) y /= 3;
      uint32_t valid = 0;
#pragma unroll 1
      for (int x = plan.width_divisor.peel(y), i = 0;
           i < pixels && static_cast<int64_t>(y) < size.height; x = 0, ++y) {
        valid |= ((1u << clamp(size.width - x, 0, pixels - i)) - 1) << i;
        i += p.source.buffer.width - x;
      }
      if (valid == (1u << pixels) - 1) continue;
#pragma unroll
      for (int k = 0; k < kGroupColors; ++k) {
        const auto kept = [&](float value, int c) {
          return valid >> (plan.gray ? 3 * k + c : k) & 1 ? value : 0;
        };
        Color& c = colors[g * kGroupColors + k];
        c = {kept(c.x, 0), kept(c.y, 1), kept(c.z, 2)};
      }
    }
  }

  // Writes results from the start of shared memory, over source that the block has already read.
  template <class Result>
  __device__ __forceinline__ void write(int chunk, const ThreadColors& colors) const {
    __syncthreads();
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      Values<float, kGroupElements> values;
      memcpy(&values, &colors[g * kGroupColors], sizeof(values));
      write_words(shared<uint8_t>(position(chunk, g) * sizeof(Result)), pack<Result>(values));
    }
  }

  __device__ __forceinline__ void store(const Target& target, uint32_t sample) const {
    const int bytes = target.format.element_bytes;
    __syncthreads();
    store_rows(target.at(sample, 0, 0) + first_ * bytes, 0, {}, 1, count_ * bytes);
  }

 private:
  // The index, in the span, of the first element of one of this thread's groups.
  static __device__ int position(int chunk, int group) {
    return chunk + (group * kThreads + threadIdx.x) * kGroupElements;
  }

  int64_t first_;
  int count_;
  SharedOffset staged_;
};

}  // namespace jaxgpu
