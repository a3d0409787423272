// Launches the jitter kernels.
#include <algorithm>
#include "ops/jitter/plans.h"
#include "runtime/launch.h"

namespace jaxgpu {

namespace {

using Policy = JitterPolicy;

// Launches `blocks` for each sample. Each has shared memory for a span of `chunks`, at `bytes` an
// element.
void launch_spans(const char* kernel, const JitterParams& p, int64_t elements, int64_t blocks,
                  int chunks, int bytes, const Gpu& gpu) {
  require_launchable(blocks);
  const int64_t last_sample = p.source.pixels.map(p.target.samples - 1);
  const JitterPlan plan = {.elements = elements,
                           .span_elements = chunks * Policy::kChunkElements,
                           .source_bytes = last_sample + elements * p.source.format.element_bytes,
                           .gray = p.source.format.channels == 1,
                           .blocks = static_cast<int>(blocks),
                           .blocks_divisor = Divisor<uint32_t>(blocks),
                           .width_divisor = Divisor<uint64_t>(p.target.size.width)};
  const Grid grid = {p.target.samples * blocks, Policy::kThreads,
                     loaded_bytes(1, plan.span_elements * bytes)};
  gpu.launch(instance(kernel, element_type(p.source.format.type)), grid, p, plan);
}

void launch_sums_then(const char* kernel, const JitterParams& p, const Gpu& gpu) {
  if (p.target.pixels() == 0) return;
  const int64_t elements =
      int64_t{p.target.size.height} * p.target.size.width * p.source.format.channels;
  const int64_t chunks = ceil_div<int64_t>(elements, Policy::kChunkElements);
  const auto max_chunks = [](int bytes) {
    return Policy::kMaxSpanBytes / (Policy::kChunkElements * bytes);
  };

  // The order of the sums depends only on one sample's shape and dtype, so the size of the batch
  // does not change their bits.
  const int source_bytes = p.source.format.element_bytes, sum_blocks = p.parts / kJitterWarps;
  const int sum_chunks =
      std::min<int64_t>(ceil_div<int64_t>(chunks, sum_blocks), max_chunks(source_bytes));
  launch_spans("jitter_gray_sums", p, elements, sum_blocks, sum_chunks, source_bytes, gpu);

  const int widest = std::max(source_bytes, p.target.format.element_bytes);
  const int64_t spans = ceil_div(
      chunks,
      clamp<int64_t>(p.target.samples * chunks / Policy::kEnoughBlocks, 1, max_chunks(widest)));
  launch_spans(kernel, p, elements, spans, ceil_div(chunks, spans), widest, gpu);
}

constexpr KernelChoice<JitterParams> kKernels[] = {
    {"jitter_apply", any_call, launch_sums_then},
};

}  // namespace

void dispatch(const JitterParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

}  // namespace jaxgpu
