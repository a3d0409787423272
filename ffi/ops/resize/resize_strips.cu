// The general resize, for the filters, channel counts and scales that the other two kernels do not
// take. separable/strips.cuh does the work, and describes how.
#include "ops/resize/resize_filter.cuh"
#include "ops/separable/strips.cuh"

namespace jaxgpu {

template <class T, int kPassRows>
__global__ __launch_bounds__(
    StripsPolicy::kMaxThreads,
    StripsPolicy::kMinBlocksPerSm) void resize_strips(const __grid_constant__ ResizeParams p,
                                                      const __grid_constant__ StripsPlan plan) {
  filter_strips<T, kPassRows, ResizeFilter>(p, plan);
}

}  // namespace jaxgpu
