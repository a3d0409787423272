// Launches the kernel that counts the levels of tiles.
#include "ops/histogram/params.h"
#include "runtime/launch.h"

namespace jaxgpu {

namespace {

void launch_general(const char* kernel, const HistogramParams& p, const Gpu& gpu) {
  using Policy = HistogramPolicy;
  const int64_t tiles = int64_t{p.grid.height} * p.grid.width;
  const int64_t histograms = p.samples * tiles * p.source.format.channels;
  if (histograms == 0) return;
  const int64_t pixels = int64_t{p.source.buffer.height} * p.source.buffer.width;
  const int bands = ceil_div<int64_t>(pixels, tiles * Policy::kBlockPixels);
  gpu.zero(p.counts, histograms * kLevels);
  gpu.launch(kernel, {histograms * bands, Policy::kThreads, kLevels * sizeof(int32_t)}, p, bands);
}

constexpr KernelChoice<HistogramParams> kKernels[] = {
    {"tile_histograms", any_call, launch_general},
};

}  // namespace

void dispatch(const HistogramParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

}  // namespace jaxgpu
