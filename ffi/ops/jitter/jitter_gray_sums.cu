// The first of the two jitter kernels: sums the grey values whose mean contrast needs.
//
// That mean is of the image as the steps before contrast leave it. Running those steps here and
// again in jitter_apply costs less than storing the image in between.
//
// A sample's blocks take its spans in rotation. A block stages a span, applies the steps and adds
// up the colours. Each warp writes one partial sum. Samples with a contrast factor of 1 are
// skipped.
#include "ops/jitter/span.cuh"

namespace jaxgpu {

template <class T>
__global__ __launch_bounds__(kThreads) void jitter_gray_sums(
    const __grid_constant__ JitterParams p, const __grid_constant__ JitterPlan plan) {
  uint32_t sample = blockIdx.x;
  const int block = plan.blocks_divisor.peel(sample);
  const JitterRecipe& recipe = recipe_of(p, sample);
  if (recipe.amount[JitterStep::kContrast] == 1) return;
  const uint32_t steps = encode_steps(recipe, plan.gray, true);
  const Size size = p.source.size(sample);
  float sum = 0;
#pragma unroll 1
  for (int64_t index = block; index * plan.span_elements < plan.elements; index += plan.blocks) {
    const StagedSpan<T> span(p, plan, sample, index, 0);
    wait_for_copies();
#pragma unroll 1
    for (int chunk = 0; chunk < span.count(); chunk += kChunkElements) {
      ThreadColors colors = span.read(chunk, false);
      apply_steps(colors, steps, recipe, 0);
      if (p.source.has_sizes() || span.ends_in(chunk))
        span.zero_padding(colors, chunk, p, plan, size);
      Color color_sum = colors[0];
#pragma unroll
      for (int i = 1; i < kColors; ++i)
        color_sum = {color_sum.x + colors[i].x, color_sum.y + colors[i].y,
                     color_sum.z + colors[i].z};
      sum += plan.gray ? color_sum.x + color_sum.y + color_sum.z : gray_of(color_sum);
    }
    __syncthreads();
  }
  sum = warp_sum(sum);
  if (threadIdx.x % kWarpSize == 0) {
    p.partial_sums[int64_t{blockIdx.x} * kJitterWarps + threadIdx.x / kWarpSize] = sum;
  }
}

}  // namespace jaxgpu
