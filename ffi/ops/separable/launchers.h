// The launchers of the general separable kernels, which resizing and blur share.
#pragma once

#include <algorithm>
#include <bit>
#include "ops/separable/plans.h"
#include "runtime/call.h"

namespace jaxgpu {

// The limits of the forward kernels.
inline void require_filterable(const Source& source, const Target& target) {
  // A block filters whole source pixels, and indexes a row's bytes in 32 bits.
  constexpr int kMaxChannels = 512, kMaxRowElements = 1 << 29;
  require(source.format.type != PixelType::kOpaque && target.format.type != PixelType::kOpaque,
          "this dtype cannot be filtered");
  const int widest = std::max(std::min(source.buffer.width, kMaxSampledSide), target.size.width);
  require(source.format.channels <= kMaxChannels &&
              int64_t{widest} * source.format.channels <= kMaxRowElements,
          "this kernel is limited to 512 channels, and 2^29 elements a row");
}

template <class Params>
void launch_strips(const char* kernel, const Params& p, TapEstimate horizontal,
                   TapEstimate vertical, const Gpu& gpu) {
  using Policy = StripsPolicy;
  const int pass_rows = Policy::pass_rows(vertical.scale);
  const int channels = p.target.format.channels, row_elements = p.target.size.width * channels;
  const int element_bytes = p.source.format.element_bytes;

  // A strip is as wide as it can be while a pass still stages all of its source in one step.
  const int staged_rows =
      std::min<float>((pass_rows - 1) * vertical.scale + vertical.taps, Policy::kMaxStagedRows);
  const int max_elements =
      Policy::step_bytes(pass_rows) / (staged_rows * element_bytes + pass_rows * sizeof(float));
  const float halo = (horizontal.taps + horizontal.scale) * channels + 4;
  const int fitting = clamp<float>((max_elements - halo) / horizontal.scale, kWarpSize,
                                   Policy::max_width(pass_rows));
  const int width = even_split(row_elements, fitting & -kWarpSize, kWarpSize);
  const int chunk =
      round_up<int>(std::min<float>(width * horizontal.scale + halo, max_elements), 4);

  const int tallest = p.source.is_packed() ? Policy::kMaxPackedStripRows : Policy::kMaxStripRows;
  const int64_t passes =
      p.target.samples * ceil_div(row_elements, width) * ceil_div(p.target.size.height, pass_rows);
  const int max_rows =
      clamp<int64_t>(passes / Policy::kEnoughBlocks * pass_rows, pass_rows, tallest);
  const Size strip = {even_split(p.target.size.height, max_rows, pass_rows), width};

  const SharedOffset row_taps = pass_rows == 8    ? sizeof(StripsTables<8>)
                                : pass_rows == 16 ? sizeof(StripsTables<16>)
                                                  : sizeof(StripsTables<32>);
  const SharedOffset columns = row_taps + strip.height * sizeof(RowTaps);
  const SharedOffset stage = columns + chunk * pass_rows * sizeof(float);
  const StripsPlan plan = {
      .tiling = Tiling(p.target.samples, {p.target.size.height, row_elements}, strip),
      .channels = Divisor<uint32_t>(channels),
      .chunk_elements = chunk,
      .staged_rows = staged_rows,
      .row_taps = row_taps,
      .columns = columns,
      .stage = stage};
  const Grid grid = {
      plan.tiling.count(),
      static_cast<int>(std::bit_ceil<uint32_t>(std::max(width, Policy::kMinThreads))),
      stage + loaded_bytes(staged_rows, widest_loaded_pitch(chunk * element_bytes))};
  gpu.launch(instance(kernel, element_type(p.source.format.type), pass_rows), grid, p, plan);
}

template <class GradientParams>
void launch_strips_gradient(const char* kernel, const GradientParams& g, const Gpu& gpu) {
  using Policy = StripsGradientPolicy;
  const Target& cotangent = g.op.target;
  const int64_t row_elements = int64_t{cotangent.size.width} * cotangent.format.channels;
  const int64_t blocks_across = ceil_div<int64_t>(row_elements, Policy::kThreads);
  require_launchable(blocks_across);
  const int strips = ceil_div(cotangent.size.height, kStripRows);
  const StripsGradientPlan plan = {row_elements, strips, Divisor<uint32_t>(blocks_across),
                                   Divisor<uint32_t>(strips),
                                   Divisor<uint64_t>(cotangent.format.channels)};
  const Grid grid = {cotangent.samples * strips * blocks_across, Policy::kThreads,
                     Policy::kTableBytes};
  gpu.launch(instance(kernel, element_type(g.op.source.format.type), g.wants_parameters()), grid, g,
             plan);
}

}  // namespace jaxgpu
