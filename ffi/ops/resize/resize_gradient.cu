// The gradients of a resize. separable/strips_gradient.cuh does the work.
#include "ops/resize/box_filter.cuh"
#include "ops/separable/strips_gradient.cuh"

namespace jaxgpu {

__device__ inline void write_parameters(const ResizeGradientParams& g, uint32_t sample,
                                        int64_t column, int channel, const Levels& levels,
                                        const Sums& sums) {
  const int channels = g.op.source.format.channels, rows = g.op.normalize ? 3 : 1;
  if (g.box) {
    float* const box = g.box + (column * channels + channel) * 4;
    const bool swapped = *g.op.flip[sample];
    box[swapped ? 2 : 0] = sums.by_across[0], box[1] = sums.by_down[0];
    box[swapped ? 0 : 2] = sums.by_across[1], box[3] = sums.by_down[1];
  }
  if (!g.levels) return;
  float* const to = g.levels + column * rows * channels + channel;
  to[0] = sums.filled;
  if (!g.op.normalize) return;
  // The sums are of the cotangent times `levels.gain`.
  const float std = g.op.levels[sample][2 * channels + channel];
  const float all = (sums.live + sums.filled) / levels.gain;
  const float filled = sums.filled == 0 ? 0 : sums.filled * levels.fill;
  to[channels] = -all / std;
  to[2 * channels] = -(sums.filtered + filled + all * levels.bias) / std;
}

template <class T, bool kForParameters>
__global__ __launch_bounds__(kThreads) void resize_gradient(
    const __grid_constant__ ResizeGradientParams g,
    const __grid_constant__ StripsGradientPlan plan) {
  filter_strips_gradient<T, kForParameters, BoxFilter>(g, plan);
}

}  // namespace jaxgpu
