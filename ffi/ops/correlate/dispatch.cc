// Launches the kernel of a linear filter.
#include <algorithm>
#include "ops/correlate/plans.h"
#include "runtime/launch.h"

namespace jaxgpu {

namespace {

void launch_tiles(const char* kernel, const CorrelateParams& p, const Gpu& gpu) {
  using Policy = CorrelatePolicy;
  const int channels = p.target.format.channels;
  const int slab = even_split(channels, Policy::kMaxSlab, 1), slabs = ceil_div(channels, slab);
  const int widest_piece = std::min(Policy::kMaxHaloElements / slab + 1, Policy::kMaxPieceSide);
  const Size piece = {even_split(p.window.height, Policy::kMaxPieceSide, 1),
                      even_split(p.window.width, widest_piece, 1)};
  const int halo = piece.width - 1;
  const int width = even_split(p.target.size.width, Policy::kMaxThreads / slab - halo, 1);
  const int threads = round_up((width + halo) * slab, kWarpSize);
  const CorrelatePlan plan = {
      .tiling = Tiling(p.target.samples, p.target.size, {Policy::kTileRows, width}),
      .slab = slab,
      .by_slab = Divisor<uint32_t>(slab),
      .by_slabs = Divisor<uint32_t>(slabs),
      .piece = piece,
      .stage = piece.height * piece.width * int{sizeof(float)}};
  const int bytes = plan.stage + (Policy::kTileRows + piece.height - 1) * threads * sizeof(float);
  gpu.launch(instance(kernel, element_type(p.source.format.type)),
             {plan.tiling.count() * slabs, threads, bytes}, p, plan);
}

constexpr KernelChoice<CorrelateParams> kKernels[] = {
    {"correlate_tiles", any_call, launch_tiles},
};

}  // namespace

void dispatch(const CorrelateParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

}  // namespace jaxgpu
