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
    const float scale = std::max<float>(from, 1) / std::max(to, 1);
    const float width = p.antialias || p.method == Method::kArea ? std::max(scale, 1.0f) : 1;
    return TapEstimate{scale, 2 * radius_of(p.method) * width + 2};
  };
  return {estimate(source.width, p.target.size.width),
          estimate(source.height, p.target.size.height)};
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
}

// ---- resize_columns

// The rows that a thread carries in the vertical pass: see vertical_filter.cuh.
int slots_of(Method method) { return method == Method::kCubic ? 4 : 2; }

// The weights of an area filter can all be too small for 16 bits.
bool has_short_weights(const ResizeParams& p) {
  return allows_short_weights(p.source.format.type, p.target.format.type) &&
         p.method != Method::kArea;
}

// The shared memory that a tile needs if the estimates are right: tables, weights and two stages.
float shared_bytes_for(const ResizeParams& p, Estimates estimates, Size tile) {
  using Policy = ResizeColumnsPolicy;
  const auto [horizontal, vertical] = estimates;
  const int pixel_bytes = p.source.format.bytes();
  // The margins are for taps in whole groups, and for rows in whole vectors.
  const float taps = horizontal.taps + 8;
  const float row_bytes = (tile.width * horizontal.scale + taps) * pixel_bytes + 64;
  const float horizontal_weights =
      taps * (tile.width * (has_short_weights(p) ? 2 : 4) + 2 * pixel_bytes);
  const float rows = std::max<float>(tile.height * vertical.scale + vertical.taps + 2, tile.height);
  const float vertical_weights = rows * slots_of(p.method) * sizeof(float);
  return Policy::kTableBytes + horizontal_weights + vertical_weights +
         2 * Policy::rows_at_once(p.source.format.channels) * row_bytes;
}

bool fits_typical_tile(const ResizeParams& p, int width) {
  using Policy = ResizeColumnsPolicy;
  return shared_bytes_for(p, estimate_taps(p), {Policy::kTypicalTileRows, width}) <=
         Policy::kRoomySharedBytes;
}

bool takes_columns(const ResizeParams& p) {
  const int channels = p.source.format.channels;
  return (channels == 1 || channels == 3 || channels == 4) &&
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

// Searches upward, in steps of a tenth, for the largest scale at which `tile` fits `shared_bytes`.
Retiling plan_retiling(const ResizeParams& p, Size tile, int shared_bytes) {
  const int rows = p.target.size.height;
  auto [horizontal, vertical] = estimate_taps(p);
  Retiling retiling = {horizontal.scale, tile.height, ceil_div(rows, tile.height)};
  while (shared_bytes_for(p, {horizontal, vertical}, tile) <= shared_bytes) {
    retiling.max_fitting_scale = horizontal.scale;
    horizontal = horizontal * 1.1f, vertical = vertical * 1.1f;
  }
  const int tallest = std::min(ResizeColumnsPolicy::kMaxTileRows, tile.width);
  while (retiling.max_slices < retiling.tiles &&
         retiling.height_of(retiling.max_slices + 1, rows) <= tallest) {
    ++retiling.max_slices;
  }
  return retiling;
}

void launch_columns(const char* kernel, const ResizeParams& p, const Gpu& gpu) {
  using Policy = ResizeColumnsPolicy;
  const Size tile = columns_tile(p);
  const bool packed = p.source.is_packed();
  const int bytes = clamp<float>(
      shared_bytes_for(p, estimate_taps(p), tile),
      packed ? Policy::kRoomySharedBytes : Policy::kMinSharedBytesPerThread * tile.width,
      kSharedLimit);
  const ResizeColumnsPlan plan = {Tiling(p.target.samples, p.target.size, tile), bytes,
                                  packed ? plan_retiling(p, tile, bytes) : Retiling{}};
  const int channels = p.source.format.channels;
  const std::string weights =
      has_short_weights(p) ? instance("ShortWeights", channels)
                           : instance("FloatWeights", element_type(p.source.format.type), channels);
  gpu.launch(instance(kernel, weights, slots_of(p.method), element_type(p.target.format.type),
                      p.saturates()),
             {plan.tiling.count(), tile.width, bytes}, p, plan);
}

// ---- The general kernel, and the tables

void launch_general(const char* kernel, const ResizeParams& p, const Gpu& gpu) {
  const auto [horizontal, vertical] = estimate_taps(p);
  launch_strips(kernel, p, horizontal, vertical, gpu);
}

constexpr KernelChoice<ResizeParams> kKernels[] = {
    {"resize_enlarge", takes_enlarge, launch_enlarge},
    {"resize_columns", takes_columns, launch_columns},
    {"resize_strips", any_call, launch_general},
};

constexpr KernelChoice<ResizeGradientParams> kGradientKernels[] = {
    {"resize_gradient", any_call, launch_strips_gradient},
};

}  // namespace

void dispatch(const ResizeParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

void dispatch(const ResizeGradientParams& params, const Gpu& gpu) {
  launch_gradient(kGradientKernels, params, gpu);
}

}  // namespace jaxgpu
