#include <algorithm>

#include "kernels/gathering.cuh"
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

// It leaves the sums as zeros, if more samples are to follow. `blocks` are those of one sample.
template <class T>
__global__ void narrow_sums(const __grid_constant__ ImageGradient gradient,
                            Divisor<uint32_t> blocks, bool clears) {
  uint32_t sample = blockIdx.x;
  const int64_t first = int64_t{blocks.peel(sample)} * (kThreads * kNarrowedAtOnce) + threadIdx.x;
  if (is_gathered(gradient, gradient.first_sample + sample)) return;
  const int64_t each = gradient.map.stride;
  float* const sums = gradient.data + sample * each + first;
  T* const result =
      static_cast<T*>(gradient.narrow) + (gradient.first_sample + sample) * each + first;
  const int left = min(each - first, int64_t{kThreads * kNarrowedAtOnce});
  float values[kNarrowedAtOnce];
#pragma unroll
  for (int i = 0; i < kNarrowedAtOnce; ++i)
    values[i] = i * kThreads < left ? sums[i * kThreads] : 0;
#pragma unroll
  for (int i = 0; i < kNarrowedAtOnce; ++i) {
    if (i * kThreads >= left) return;
    result[i * kThreads] = narrow<T>(values[i]);
    if (clears) sums[i * kThreads] = 0;
  }
}

// Takes the samples in as many rounds as the scratch needs.
template <class T>
cudaError_t add_up_in_rounds(ImageGradient& gradient, int64_t samples, cudaStream_t stream,
                             const std::function<cudaError_t()>& launch_terms) {
  const int64_t most = gradient.samples_at_once();
  const int64_t blocks = ceil_div<int64_t>(gradient.map.stride, kThreads * kNarrowedAtOnce);
  for (int64_t first = 0; first < samples; first += most) {
    gradient.first_sample = first, gradient.samples = std::min(most, samples - first);
    if (const cudaError_t error = launch_terms()) return error;
    const cudaError_t error = launch(narrow_sums<T>, {gradient.samples * blocks, kThreads}, stream,
                                     gradient, Divisor<uint32_t>(blocks), first + most < samples);
    if (error) return error;
  }
  return cudaSuccess;
}

template <class T>
cudaError_t zero(T* data, int64_t count, cudaStream_t stream) {
  return data && count ? cudaMemsetAsync(data, 0, count * sizeof(T), stream) : cudaSuccess;
}

}  // namespace

cudaError_t add_up(ImageGradient& gradient, int64_t samples, cudaStream_t stream,
                   const std::function<cudaError_t()>& launch_terms) {
  const int64_t unset = gradient.gather.matrix.data ? 0 : gradient.elements;
  if (const cudaError_t error = zero(gradient.data, unset, stream)) return error;
  if (gradient.narrow) {
    const bool half = gradient.narrow_type == PixelType::kFloat16;
    return (half ? add_up_in_rounds<__half>
                 : add_up_in_rounds<__nv_bfloat16>)(gradient, samples, stream, launch_terms);
  }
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
