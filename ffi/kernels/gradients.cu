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

template <class T>
cudaError_t zero(T* data, int64_t count, cudaStream_t stream) {
  return data && count ? cudaMemsetAsync(data, 0, count * sizeof(T), stream) : cudaSuccess;
}

}  // namespace

cudaError_t add_up(ImageGradient& gradient, cudaStream_t stream,
                   const std::function<cudaError_t()>& launch_terms) {
  if (const cudaError_t error = zero(gradient.data, gradient.elements, stream)) return error;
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
