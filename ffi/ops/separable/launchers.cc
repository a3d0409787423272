#include "ops/separable/launchers.h"

#include <algorithm>
#include <bit>

#include "runtime/devices.h"

namespace jaxgpu {

namespace {

using Policy = StripsPolicy;

// Wide slabs load better, but leave a chunk fewer pixels, of which the taps then take more.
int slab_for(PixelFormat input, float taps) {
  const float elements = Policy::kMaxThreads * Policy::kLoadElements;
  const int widest = std::bit_floor<uint32_t>(
      clamp<float>(elements / (Policy::kTileOverTaps * taps),
                   Policy::kMinSlabBytes / input.element_bytes, Policy::kMaxSlab));
  if (input.channels <= std::min(2 * widest - 1, Policy::kMaxSlab)) return input.channels;
  return even_split(input.channels, widest, Policy::kLoadElements);
}

// Enough threads for a row of the output with its taps, or for a good part of a much longer row of
// the input.
int threads_for(int output_width, TapEstimate estimate, int slab) {
  constexpr float kChunksPerRow = 8;
  const float pixels =
      output_width * std::max(1.0f, estimate.scale / kChunksPerRow) + estimate.taps;
  const int most =
      std::min(Policy::kMaxThreads, Policy::kMaxTilePixels / Policy::kGroupPixels * slab);
  return std::bit_ceil<uint32_t>(
      clamp<float>(ceilf(pixels / Policy::kGroupPixels) * slab, kWarpSize, most));
}

}  // namespace

StripsLaunch plan_strips(Product product, const Source& source, const Target& target,
                         TapEstimate horizontal, int registers) {
  const int channels = target.format.channels;
  if (target.pixels() == 0 || channels == 0) return {};
  require_launchable(target.samples);
  const bool transposed = product == Product::kTransposed;
  const auto [scale, taps] = horizontal;
  const TapEstimate own = transposed ? TapEstimate{1 / scale, taps / scale} : horizontal;
  const int slab = slab_for(transposed ? target.format : source.format, own.taps);
  const int threads = threads_for(target.size.width * (transposed ? scale : 1), own, slab);
  const int slabs = ceil_div<int64_t>(channels, slab), elements = threads * Policy::kLoadElements;
  // A chunk may begin up to three elements early, to align its loads.
  const int lead = slab % Policy::kLoadElements ? Policy::kLoadElements - 1 : 0;
  const int chunk_pixels = (elements - lead) / slab;

  // The blocks stay resident, and take jobs in turn. A small call has fewer jobs than that.
  const auto tiles_of = [&](Size size) {
    return ceilf(1.0f * size.height / Policy::kPassRows) * ceilf(1.0f * size.width / chunk_pixels);
  };
  const float most_tiles = std::max(tiles_of(source.buffer), tiles_of(target.size)) * slabs;
  const int blocks =
      std::min<float>(multiprocessor_count() * (Policy::kRegistersPerSm / registers / threads),
                      most_tiles * target.samples);
  const int least_team = std::min<float>(most_tiles, Policy::kMinTeamBlocks);
  const int teams = std::max<int64_t>(
      std::min<int64_t>(ceil_div<int64_t>(target.samples, threads), blocks / least_team), 1);

  const SharedOffset job_counts =
      Policy::kTableBytes + Policy::padded(elements) * Policy::kColumnBytes;
  const SharedOffset column_taps = job_counts + threads * sizeof(int);
  const StripsPlan plan = {.samples = static_cast<int>(target.samples),
                           .teams = teams,
                           .team_blocks = blocks / teams,
                           .blocks_per_sample = 1.0f * blocks / target.samples,
                           .slab = slab,
                           .slabs = slabs,
                           .by_slab = Divisor<uint32_t>(slab),
                           .chunk_pixels = chunk_pixels,
                           .max_tile_width = threads / slab * Policy::kGroupPixels,
                           .job_counts = job_counts,
                           .column_taps = column_taps};
  const int bytes = column_taps + elements / slab * Policy::tap_bytes(product);
  return {{teams * plan.team_blocks, threads, bytes}, plan};
}

}  // namespace jaxgpu
