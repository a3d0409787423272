// The second of the two jitter kernels: applies all the steps, normalises and writes the result.
//
// A block takes one span of a sample:
// 1. It starts to load the span, and meanwhile adds up the partial sums of jitter_gray_sums to get
//    the mean that contrast needs.
// 2. For each chunk, a thread takes its colours through the steps in registers, and writes them
//    back to shared memory in the result's dtype.
// 3. It stores the span.
#include "ops/jitter/span.cuh"

namespace jaxgpu {

template <class T>
__global__ __launch_bounds__(kThreads, JitterPolicy::kMinBlocksPerSm) void jitter_apply(
    const __grid_constant__ JitterParams p, const __grid_constant__ JitterPlan plan) {
  // Blocks run in reverse order, because the L2 cache still holds what jitter_gray_sums read last.
  uint32_t sample = gridDim.x - 1 - blockIdx.x;
  const int block = plan.blocks_divisor.peel(sample);
  // Results overwrite the source in shared memory. If they are wider, the source is staged further
  // on, so that they never reach a chunk that has not been read.
  const int growth = max(p.target.format.element_bytes - int{sizeof(T)}, 0);
  const StagedSpan<T> span(p, plan, sample, block, plan.span_elements * growth);
  const JitterRecipe& recipe = recipe_of(p, sample);
  const uint32_t steps = encode_steps(recipe, plan.gray, false);
  const Size size = p.source.size(sample);
  float mean = 0;
  if (recipe.amount[JitterStep::kContrast] != 1) {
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
  const bool to_gray = recipe.gray != 0 && !plan.gray;
  wait_for_copies();

#pragma unroll 1
  for (int chunk = 0; chunk < span.count(); chunk += kChunkElements) {
    ThreadColors colors = span.read(chunk, steps == 0 && !to_gray);
    apply_steps(colors, steps, recipe, mean);
    if (to_gray) {
#pragma unroll
      for (Color& c : colors.value) c.x = c.y = c.z = gray_of(c);
    }
#pragma unroll
    for (Color& c : colors.value) {
      c = {fmaf(c.x, gain[0], bias[0]), fmaf(c.y, gain[1], bias[1]), fmaf(c.z, gain[2], bias[2])};
    }
    if (p.source.has_sizes()) span.zero_padding(colors, chunk, p, plan, size);
    with_pixel_type(p.target.format.type,
                    [&]<class Result>(Result) { span.template write<Result>(chunk, colors); });
  }
  span.store(p.target, sample);
}

}  // namespace jaxgpu
