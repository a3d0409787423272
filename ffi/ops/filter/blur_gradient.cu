// The gradients of a blur. separable/strips_gradient.cuh does the work.
#include "ops/filter/gaussian_filter.cuh"
#include "ops/separable/strips_gradient.cuh"

namespace jaxgpu {

__device__ inline void write_parameters(const BlurGradientParams& g, uint32_t, int64_t column,
                                        int channel, const Levels&, const Sums& sums) {
  if (!g.sigma) return;
  g.sigma[column * g.op.source.format.channels + channel] = sums.by_across[0] + sums.by_down[0];
}

template <class T, bool kForParameters>
__global__ __launch_bounds__(kThreads) void blur_gradient(
    const __grid_constant__ BlurGradientParams g, const __grid_constant__ StripsGradientPlan plan) {
  filter_strips_gradient<T, kForParameters, GaussianFilter>(g, plan);
}

}  // namespace jaxgpu
