// The general blur, for the radii and channel counts that blur_tiles does not take.
// separable/strips.cuh does the work, and describes how.
#include "ops/filter/gaussian_filter.cuh"
#include "ops/separable/strips.cuh"

namespace jaxgpu {

template <class T, int kPassRows>
__global__ __launch_bounds__(
    StripsPolicy::kMaxThreads,
    StripsPolicy::kMinBlocksPerSm) void blur_strips(const __grid_constant__ BlurParams p,
                                                    const __grid_constant__ StripsPlan plan) {
  filter_strips<T, kPassRows, GaussianFilter>(p, plan);
}

}  // namespace jaxgpu
