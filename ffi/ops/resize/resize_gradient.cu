// The gradients of every resize, with respect to the image, the box, and the fill, means and stds.
// separable/strips_gradient.cuh does the work, and describes how.
#include "ops/resize/resize_filter.cuh"
#include "ops/separable/strips_gradient.cuh"

namespace jaxgpu {

__device__ inline void write_parameter_gradients(const ResizeGradientParams& g, uint32_t sample,
                                                 int64_t column, int channel,
                                                 const OutputTransform& transform,
                                                 const ParameterSums& sums) {
  const int channels = g.op.source.format.channels, rows = g.op.normalize ? 3 : 1;
  if (g.box) {
    float* const box = g.box + (column * channels + channel) * 4;
    const bool swapped = *g.op.flip[sample];
    box[swapped ? 2 : 0] = sums.grad_horizontal[0], box[1] = sums.grad_vertical[0];
    box[swapped ? 0 : 2] = sums.grad_horizontal[1], box[3] = sums.grad_vertical[1];
  }
  if (!g.levels) return;
  float* const to = g.levels + column * rows * channels + channel;
  to[0] = sums.over_fill;
  if (!g.op.normalize) return;
  // The sums are of the cotangent times `transform.gain`, which the gradients below allow for.
  const float std = g.op.levels[sample][2 * channels + channel];
  const float all = (sums.over_source + sums.over_fill) / transform.gain;
  const float fill_term = sums.over_fill == 0 ? 0 : sums.over_fill * transform.fill;
  to[channels] = -all / std;
  to[2 * channels] = -(sums.filtered + fill_term + all * transform.bias) / std;
}

template <class T, bool kForParameters>
__global__ __launch_bounds__(kThreads) void resize_gradient(
    const __grid_constant__ ResizeGradientParams g,
    const __grid_constant__ StripsGradientPlan plan) {
  filter_strips_gradient<T, kForParameters, ResizeFilter>(g, plan);
}

}  // namespace jaxgpu
