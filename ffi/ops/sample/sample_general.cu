// The general kernel of `sample` and `warp`: any method, border, dtype and channel count, in images
// or volumes.
//
// A thread gathers a few adjacent channels of a short strip of one column, straight from global
// memory. A block's warps take strips one below the other, so that they share source rows in the
// cache. The linear filter waits on memory, so it first takes a branch-free pass that keeps several
// rows' loads in flight. A second pass takes whatever is left, one pixel at a time.
#include "ops/sample/plans.h"
#include "ops/sample/samplers.cuh"

namespace jaxgpu {

using Policy = SampleGeneralPolicy;
constexpr int kWarps = Policy::kWarps, kThreads = Policy::kThreads, kRows = Policy::kRowsAtOnce;

template <class Sampler, int kDims>
constexpr int kMinBlocksPerSm =
    Policy::min_blocks_per_sm(Sampler::kTaps, kDims, sizeof(typename Sampler::Value));

template <class Sampler, int kDims>
__global__ __launch_bounds__(kThreads, (kMinBlocksPerSm<Sampler, kDims>)) void sample_general(
    const __grid_constant__ SamplingParams p, const __grid_constant__ SampleGeneralPlan plan) {
  using Value = typename Sampler::Value;
  uint32_t sample = blockIdx.x;
  uint32_t item = plan.blocks.peel(sample) * kWarpSize + threadIdx.x % kWarpSize;
  if (item >= plan.items) return;
  const int part = plan.parts.peel(item), x = plan.columns.peel(item);
  const int top = (item * kWarps + threadIdx.x / kWarpSize) * plan.strip;
  const int64_t bytes = p.target.format.bytes(), pitch = plan.width * bytes;
  uint8_t* const result = p.target.data +
                          (sample * plan.pixels + int64_t{top} * plan.width + x) * bytes +
                          part * plan.part_bytes;

  const Image image = p.source[sample];
  SourceView<kDims> view(p.source, image);
  view.data += part * Sampler::kBytes;
  const PointLocator<kDims> locator(p, sample);
  const Value* const fill = fill_of<Sampler>(p, sample) + part;
  const int rows = clamp(plan.last_row + (x < plan.last_width) - top, 0, plan.strip);
  int valid_rows = rows;
  if (kDims == 2 && p.keep_size) valid_rows = x < image.width ? min(image.height - top, rows) : 0;

  // Pass 1, for the linear filter only, assumes interior taps. Each row that it gets right clears
  // its bit in `missed`. The other rows are written with wrong values.
  uint32_t missed = (1u << rows) - 1;
  if constexpr (Sampler::kTaps == 2) {
    const int end = InteriorTaps<kDims>::fit(view) ? valid_rows - kRows + 1 : 0;
    Values<Point<kDims>, kRows> next;
    if (end > 0) next = locator.template column<kRows>(top, x, plan.width);
#pragma unroll 1
    for (int y = 0; y < end; y += kRows) {
      const auto points = next;
      if (y + kRows < end) next = locator.template column<kRows>(top + y + kRows, x, plan.width);
      Value values[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const InteriorTaps<kDims> taps(view, points[i]);
        values[i] = Sampler::sample_interior(view, taps);
        if (taps.inside && Sampler::is_nan_free(values[i])) missed ^= 1u << (y + i);
      }
      Sampler::normalize(p, fill, values);
      Sampler::write(p, result + y * pitch, pitch, values);
    }
  }

  // Pass 2 computes the missed rows with the border, and zeroes padding.
#pragma unroll 1
  for (; missed; missed &= missed - 1) {
    const int i = __ffs(missed) - 1;
    Value value[1] = {};
    if (i < valid_rows) {
      const Point<kDims> point = locator.template column<1>(top + i, x, plan.width)[0];
      const Widening<kDims> widening =
          widening_at(p, locator.mapping, view.extent, top + i, x, point);
      value[0] = Sampler::sample_with_border(p, view, point, widening, *fill);
      Sampler::normalize(p, fill, value);
    }
    Sampler::write(p, result + i * pitch, 0, value);
  }
}

}  // namespace jaxgpu
