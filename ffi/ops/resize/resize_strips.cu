// The general resize, for any number of taps and channels. separable/strips.cuh does the work.
#include "ops/resize/box_filter.cuh"
#include "ops/separable/strips.cuh"

namespace jaxgpu {

template <class T, int kPassRows>
__global__ __launch_bounds__(
    StripsPolicy::kMaxThreads,
    StripsPolicy::kMinBlocksPerSm) void resize_strips(const __grid_constant__ ResizeParams p,
                                                      const __grid_constant__ StripsPlan plan) {
  filter_strips<T, kPassRows, BoxFilter>(p, plan);
}

}  // namespace jaxgpu
