// Chooses and launches the kernels of a resize and of its gradients.
#include <algorithm>
#include "device/elements.h"
#include "ops/gradient/passes.h"
#include "ops/resize/params.h"
#include "ops/resize/plans.h"
#include "ops/separable/launchers.h"
#include "runtime/devices.h"

namespace jaxgpu {

namespace {

struct Estimates {
  TapEstimate horizontal, vertical;
};

// Assumes that each box is its whole image.
Estimates estimate_taps(const ResizeParams& p) {
  constexpr Size kTypicalPackedImage = {512, 512};
  const Size source = p.source.is_packed() ? kTypicalPackedImage : p.source.buffer;
  const auto estimate = [&](int from, int to) {
    return taps_at(p, std::max<float>(from, 1) / std::max(to, 1));
  };
  return {estimate(source.width, p.target.size.width),
          estimate(source.height, p.target.size.height)};
}

// ---- resize_strips

// Resizes the samples that the fast kernel `before` has left, or all of them if there was none.
void launch_strips(const FastKernel& before, const ResizeParams& p, const Gpu& gpu) {
  // What a fast kernel leaves is few samples and large ones, if any.
  constexpr float kLargeScale = 16;
  const bool is_rest = before.name != FastKernel::kNone;
  auto [grid, plan] = plan_strips(Product::kForward, p.source, p.target,
                                  is_rest ? taps_at(p, kLargeScale) : estimate_taps(p).horizontal,
                                  StripsPolicy::kResizeRegisters);
  if (grid.blocks == 0) return;
  if (is_rest) plan.blocks_per_sample = plan.team_blocks;
  const int64_t elements = p.target.pixels() / p.target.samples * p.target.format.channels;
  plan.partial_sums = p.scratch;
  plan.max_splits = clamp<int64_t>(p.scratch_per_sample / elements, 1, StripsPolicy::kMaxSplits);
  const std::string name = strips_instance("resize_strips", p.source, p.target);
  gpu.launch(name, grid, p, plan, before);
  plan.adds_splits = true;
  if (plan.max_splits > 1) gpu.launch(name, grid, p, plan, before);
}

void launch_general(const char*, const ResizeParams& p, const Gpu& gpu) {
  launch_strips({}, p, gpu);
}

// ---- resize_enlarge

bool takes_enlarge(const ResizeParams& p) {
  using Policy = ResizeEnlargePolicy;
  const auto [horizontal, vertical] = estimate_taps(p);
  const PixelFormat format = p.source.format;
  return format.type <= PixelType::kUint16 && format.channels <= Policy::kMaxChannels &&
         !p.source.is_packed() && (p.method == Method::kLinear || p.method == Method::kArea) &&
         std::max(horizontal.scale, vertical.scale) <= Policy::kMaxEstimatedScale &&
         p.target.size.width * format.channels % Policy::kElements == 0;
}

void launch_enlarge(const char* kernel, const ResizeParams& p, const Gpu& gpu) {
  using Policy = ResizeEnlargePolicy;
  const auto [horizontal, vertical] = estimate_taps(p);
  const int channels = p.target.format.channels;
  const Size size = {p.target.size.height, p.target.size.width * channels};
  const int threads = even_split(size.width / Policy::kElements, Policy::kMaxThreads, kWarpSize);
  const int width = threads * Policy::kElements;
  const int64_t all_rows = p.target.samples * ceil_div(size.width, width) * size.height;
  const int rows =
      clamp<int64_t>(all_rows / Policy::kEnoughBlocks, Policy::kMinTileRows, Policy::kMaxTileRows);
  const Size tile = {even_split(size.height, rows, 1), width};

  const int pixels = width / std::max(channels, 1) + 2;
  const auto stage_bytes = [&](float source_rows, float scale) {
    const int row_bytes = (pixels * scale + Policy::kHalo) * p.source.format.bytes();
    return static_cast<int>(source_rows + Policy::kHalo + 1) * widest_loaded_pitch(row_bytes);
  };
  // The stage holds a whole tile's source at the estimated scale, and a few rows at any other.
  const ResizeEnlargePlan plan = {
      Tiling(p.target.samples, size, tile), Divisor<uint32_t>(channels),
      round_up(Policy::kTableBytes + pixels * Policy::kTapPairBytes, kVectorBytes),
      std::max(stage_bytes(tile.height * vertical.scale, horizontal.scale),
               stage_bytes(4, Policy::kMaxScale))};
  const Grid grid = {plan.tiling.count(), threads, plan.stage + loaded_bytes(1, plan.stage_bytes)};
  gpu.launch(instance(kernel, element_type(p.source.format.type)), grid, p, plan);
  launch_strips({FastKernel::kEnlarge}, p, gpu);
}

// ---- resize_columns

float estimate_bytes(const ResizeParams& p, Size tile) {
  const auto [horizontal, vertical] = estimate_taps(p);
  return columns_bytes(p, horizontal.scale, vertical.scale, tile);
}

bool fits_typical_tile(const ResizeParams& p, int width) {
  using Policy = ResizeColumnsPolicy;
  return estimate_bytes(p, {Policy::kTypicalTileRows, width}) <= Policy::kRoomySharedBytes;
}

bool takes_columns(const ResizeParams& p) {
  using Policy = ResizeColumnsPolicy;
  const int channels = p.source.format.channels;
  const bool is_narrow = p.target.size.width < Policy::kNarrowWidth && !p.source.is_packed() &&
                         estimate_taps(p).vertical.scale > Policy::kNarrowScale;
  return !is_narrow && (channels == 1 || channels == 3 || channels == 4) &&
         (p.method == Method::kLinear || p.method == Method::kCubic || p.method == Method::kArea) &&
         fits_typical_tile(p, kWarpSize);
}

int max_tile_rows(const ResizeParams& p) {
  using Policy = ResizeColumnsPolicy;
  if (p.source.is_packed()) {
    return clamp(p.target.size.height / Policy::kPackedBands, Policy::kMinPackedTileRows,
                 Policy::kMaxPackedTileRows);
  }
  if (estimate_taps(p).vertical.scale >= 1) {
    return p.source.format.channels == 1 ? Policy::kMaxTileRows : Policy::kMaxShrinkingTileRows;
  }
  return p.target.format.bytes() > Policy::kWidePixelBytes ? Policy::kMaxWidePixelTileRows
                                                           : Policy::kMaxTileRows;
}

Size columns_tile(const ResizeParams& p) {
  using Policy = ResizeColumnsPolicy;
  const Size size = p.target.size;
  int width = even_split(size.width, Policy::kMaxThreads, kWarpSize);
  while (width > kWarpSize && !fits_typical_tile(p, width)) {
    width = even_split(size.width, width - kWarpSize, kWarpSize);
  }
  const int64_t all_rows = p.target.samples * ceil_div(size.width, width) * size.height;
  const int64_t to_fill_card =
      ceil_div<int64_t>(all_rows, Policy::kBlocksPerSm * multiprocessor_count());
  const int64_t wanted = std::max(all_rows / Policy::kEnoughBlocks,
                                  std::min<int64_t>(to_fill_card, Policy::kWorthwhileTileRows));
  // Each row takes a thread to set up, so a tile is no taller than it is wide.
  return {even_split(size.height, std::min<int64_t>({wanted, max_tile_rows(p), width}), 1), width};
}

void launch_columns(const char* kernel, const ResizeParams& p, const Gpu& gpu) {
  using Policy = ResizeColumnsPolicy;
  const Size tile = columns_tile(p);
  const float needed = estimate_bytes(p, tile);
  const int bytes =
      clamp<float>(needed,
                   p.source.is_packed() ? Policy::kRoomySharedBytes
                                        : Policy::kMinSharedBytesPerThread * tile.width,
                   kSharedLimit);
  const ResizeColumnsPlan plan = {Tiling(p.target.samples, p.target.size, tile), bytes};
  const int channels = p.source.format.channels;
  const std::string weights =
      has_short_weights(p) ? instance("ShortWeights", channels)
                           : instance("FloatWeights", element_type(p.source.format.type), channels);
  gpu.launch(instance(kernel, weights, slots_of(p.method), element_type(p.target.format.type),
                      p.saturates()),
             {plan.tiling.count(), tile.width, bytes}, p, plan);
  if (!p.is_inside || p.source.is_packed() || needed > kSharedLimit)
    launch_strips({FastKernel::kColumns, tile, bytes}, p, gpu);
}

// ---- The gradient, and the tables

void launch_general_gradient(const char* kernel, const ResizeGradientParams& g, const Gpu& gpu) {
  launch_strips_gradient(kernel, g, estimate_taps(g.op).horizontal, gpu);
}

constexpr KernelChoice<ResizeParams> kKernels[] = {
    {"resize_enlarge", takes_enlarge, launch_enlarge},
    {"resize_columns", takes_columns, launch_columns},
    {"resize_strips", any_call, launch_general},
};

constexpr KernelChoice<ResizeGradientParams> kGradientKernels[] = {
    {"resize_gradient", any_call, launch_general_gradient},
};

}  // namespace

void dispatch(const ResizeParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

void dispatch(const ResizeGradientParams& params, const Gpu& gpu) {
  launch_gradient(kGradientKernels, params, gpu);
}

}  // namespace jaxgpu
