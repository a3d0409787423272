// The last pass of a repeatable gradient: converts its fixed-point sums to float32.
//
// Each thread takes one element. The gradient's buffer still holds the element's largest term,
// which gives the scale of the sum. An element that had a term that is not finite becomes NaN.
#include "ops/gradient/scatter_add.cuh"

namespace jaxgpu {

__global__ void finish_exact_sums(const __grid_constant__ ImageGradient gradient) {
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at >= gradient.elements) return;
  const float largest = gradient.data[at], units = static_cast<int64_t>(gradient.exact_sums[at]);
  gradient.data[at] = largest < INFINITY ? scalbnf(units, exact_unit(largest)) : NAN;
}

}  // namespace jaxgpu
