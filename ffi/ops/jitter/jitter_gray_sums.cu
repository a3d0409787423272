// The first of the two jitter kernels. Contrast needs the mean grey of the image as the steps
// before it leave it. This kernel runs those steps and keeps only partial sums, which costs less
// than storing that image would.
#include "ops/jitter/span.cuh"

namespace jaxgpu {

template <class T>
__global__ __launch_bounds__(kThreads) void jitter_gray_sums(
    const __grid_constant__ JitterParams p, const __grid_constant__ JitterPlan plan) {
  uint32_t sample = blockIdx.x;
  const int block = plan.by_blocks.peel(sample);
  const JitterRecipe& recipe = recipe_of(p, sample);
  if (recipe.amount[Step::kContrast] == 1) return;
  const uint32_t steps = steps_of(recipe, true);
  const Size size = p.source.size(sample);
  float sum = 0;
#pragma unroll 1
  for (int64_t index = block; index * plan.span_elements < plan.elements; index += plan.blocks) {
    const Span<T> span(p, plan, sample, index, 0);
    finish_copies();
#pragma unroll 1
    for (int turn = 0; turn < span.count(); turn += kTurnElements) {
      Colors colors = span.read(turn);
      take_steps(colors, steps, recipe, plan.gray, 0);
      if (p.source.has_sizes() || span.ends_in(turn)) span.clear_rest(colors, turn, p, plan, size);
      Color some = colors[0];
#pragma unroll
      for (int i = 1; i < kColors; ++i)
        some = {some.x + colors[i].x, some.y + colors[i].y, some.z + colors[i].z};
      sum += plan.gray ? some.x + some.y + some.z : gray_of(some);
    }
    __syncthreads();
  }
  sum = warp_sum(sum);
  if (threadIdx.x % kWarpSize == 0) {
    p.partial_sums[int64_t{blockIdx.x} * kJitterWarps + threadIdx.x / kWarpSize] = sum;
  }
}

}  // namespace jaxgpu
