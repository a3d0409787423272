// The second of the two jitter kernels: runs all the steps, normalises and writes the result.
#include "ops/jitter/span.cuh"

namespace jaxgpu {

template <class T>
__global__ __launch_bounds__(kThreads, JitterPolicy::kMinBlocksPerSm) void jitter_apply(
    const __grid_constant__ JitterParams p, const __grid_constant__ JitterPlan plan) {
  // From the last block on, as the cache still holds what the first kernel read last.
  uint32_t sample = gridDim.x - 1 - blockIdx.x;
  const int block = plan.by_blocks.peel(sample);
  // Wider results must not catch up with the turns to come.
  const int growth = max(p.target.format.element_bytes - int{sizeof(T)}, 0);
  const Span<T> span(p, plan, sample, block, plan.span_elements * growth);
  const JitterRecipe& recipe = recipe_of(p, sample);
  const uint32_t steps = steps_of(recipe, false);
  const Size size = p.source.size(sample);
  float mean = 0;
  if (recipe.amount[Step::kContrast] != 1) {
#pragma unroll 1
    for (int part = threadIdx.x % kWarpSize; part < p.parts; part += kWarpSize) {
      mean += p.partial_sums[int64_t{sample} * p.parts + part];
    }
    mean = __fdividef(warp_sum(mean), static_cast<float>(size.height) * size.width);
  }
  Values<float, 3> gain, bias;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const float* const level = reinterpret_cast<const float*>(&recipe + 1) + (plan.gray ? 0 : c);
    gain[c] = __fdividef(full_scale(p.target.format.type), level[p.source.format.channels]);
    bias[c] = -*level * gain[c];
  }
  const bool turns_gray = recipe.gray != 0 && !plan.gray;
  finish_copies();

#pragma unroll 1
  for (int turn = 0; turn < span.count(); turn += kTurnElements) {
    Colors colors = span.read(turn);
    take_steps(colors, steps, recipe, plan.gray, mean);
    if (turns_gray) {
#pragma unroll
      for (Color& c : colors.value) c.x = c.y = c.z = gray_of(c);
    }
#pragma unroll
    for (Color& c : colors.value) {
      c = {fmaf(c.x, gain[0], bias[0]), fmaf(c.y, gain[1], bias[1]), fmaf(c.z, gain[2], bias[2])};
    }
    if (p.source.has_sizes()) span.clear_rest(colors, turn, p, plan, size);
    with_pixel_type(p.target.format.type,
                    [&]<class Result>(Result) { span.template write<Result>(turn, colors); });
  }
  span.store(p.target, sample);
}

}  // namespace jaxgpu
