#include <algorithm>

#include "kernels/gradients.cuh"
#include "kernels/launch.cuh"

namespace jaxgpu {
namespace {

constexpr int kThreads = 256;

__global__ void finish_exact_sums(const __grid_constant__ ImageGradient gradient) {
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (at >= gradient.elements) return;
  const float largest = gradient.data[at], units = static_cast<int64_t>(gradient.exact_sums[at]);
  gradient.data[at] = largest < INFINITY ? scalbnf(units, exact_unit(largest)) : NAN;
}

constexpr int kNarrowedAtOnce = 16;

// Narrows the sums of the round that began with sample `first`, and clears them for the next.
// `blocks` are those of one sample.
template <class T>
__global__ void end_round(const __grid_constant__ ImageGradient gradient, int64_t first,
                          int64_t samples, Divisor<uint32_t> blocks, int64_t step) {
  uint32_t slot = blockIdx.x;
  int64_t at = int64_t{blocks.peel(slot)} * (kThreads * kNarrowedAtOnce) + threadIdx.x;
  const auto is_added_up = [&](int64_t sample) {
    return sample >= 0 && sample < samples && !is_gathered(gradient, sample);
  };
  const bool narrows = is_added_up(first + slot);
  const bool clears = is_added_up(first + gradient.samples + slot);
  const int64_t each = gradient.map.stride;
#pragma unroll 1
  for (; (narrows || clears) && at < each; at += step) {
    float* const sums = gradient.data + slot * each + at;
    const int64_t place = (first + slot) * each + at;
    const int left = min(each - at, int64_t{kThreads * kNarrowedAtOnce});
    float values[kNarrowedAtOnce];
#pragma unroll
    for (int i = 0; i < kNarrowedAtOnce; ++i)
      values[i] = narrows && i * kThreads < left ? sums[i * kThreads] : 0;
#pragma unroll
    for (int i = 0; i < kNarrowedAtOnce; ++i) {
      if (i * kThreads >= left) break;
      if (narrows) static_cast<T*>(gradient.narrow)[place + i * kThreads] = narrow<T>(values[i]);
      if (clears) sums[i * kThreads] = 0;
    }
  }
}

// Takes the samples in as many rounds as the scratch needs.
template <class T>
cudaError_t add_up_in_rounds(ImageGradient& gradient, int64_t samples, cudaStream_t stream,
                             const std::function<cudaError_t()>& launch_terms) {
  const int64_t most = gradient.elements / gradient.map.stride;
  int64_t blocks = ceil_div<int64_t>(gradient.map.stride, kThreads * kNarrowedAtOnce);
  if (gradient.follows_gather) blocks = std::min(blocks, ceil_div(blocks_for_left_over(), most));
  // An empty round comes first.
  for (int64_t first = -most; first < samples; first += most) {
    if (first >= 0) {
      gradient.first_sample = first, gradient.samples = std::min(most, samples - first);
      if (const cudaError_t error = launch_terms()) return error;
    }
    gradient.samples = most;
    const cudaError_t error =
        launch(end_round<T>, {most * blocks, kThreads}, stream, gradient, first, samples,
               Divisor<uint32_t>(blocks), blocks * kThreads * kNarrowedAtOnce);
    if (error) return error;
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t add_up(ImageGradient& gradient, int64_t samples, cudaStream_t stream,
                   const std::function<cudaError_t()>& launch_terms) {
  if (gradient.narrow) {
    return with_narrow_type(gradient, [&]<class T>(T) {
      return add_up_in_rounds<T>(gradient, samples, stream, launch_terms);
    });
  }
  if (const cudaError_t error =
          zero(gradient.data, gradient.follows_gather ? 0 : gradient.elements, stream))
    return error;
  gradient.samples = samples;
  if (!gradient.exact_sums) return launch_terms();
  if (const cudaError_t error = zero(gradient.exact_sums, gradient.elements, stream)) return error;
  for (const Pass pass : {Pass::kFindLargest, Pass::kAddExactly}) {
    gradient.pass = pass;
    if (const cudaError_t error = launch_terms()) return error;
  }
  const Grid grid = {ceil_div<int64_t>(gradient.elements, kThreads), kThreads};
  return launch(finish_exact_sums, grid, stream, gradient);
}

}  // namespace jaxgpu
