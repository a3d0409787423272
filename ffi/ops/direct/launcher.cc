#include "ops/direct/launcher.h"

#include <algorithm>

namespace jaxgpu {

namespace {

using Policy = DirectPolicy;

int part_channels(PixelFormat input, PixelFormat output, int taps) {
  int part = 2 * Policy::kPartChannels;
  const bool fits_vector =
      part * std::max(input.element_bytes, output.element_bytes) <= kVectorBytes;
  if (taps <= Policy::kFewTaps && fits_vector && input.channels % part == 0) return part;
  part = Policy::kPartChannels;
  while (input.channels % part) --part;
  return part;
}

}  // namespace

DirectLaunch plan_direct(const DirectCall& call, PixelFormat input) {
  const Target& output = call.output;
  const int part = part_channels(input, output.format, call.taps);
  const DirectSplit split(input.channels, part);
  const Size size = output.size;
  const int width = even_split(size.width, Policy::kMaxThreads / split.slab_parts, 1);
  const int64_t all_rows = output.samples * split.slabs * ceil_div(size.width, width) * size.height;
  const int rows =
      clamp<int64_t>(all_rows / Policy::kEnoughBlocks, Policy::kMinTileRows, Policy::kMaxTileRows);
  const Size tile = {even_split(size.height, rows, 1), width};
  const int across = width * split.slab_parts, threads = round_up(across, kWarpSize);
  const DirectPlan plan = {.output = output,
                           .tiling = Tiling(output.samples, size, tile),
                           .threads_across = Divisor<uint32_t>(across),
                           .band_rows = ceil_div(tile.height, threads / across),
                           .prefetches = call.prefetches};
  const int bytes = (tile.height + tile.width) * Policy::window_bytes(call.taps) +
                    split.slab_parts * part * Policy::kTransformBytes;
  return {{plan.tiling.count() * split.slabs, threads, bytes}, plan, part};
}

}  // namespace jaxgpu
