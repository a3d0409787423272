// The general point-sampling kernel. A thread gathers a few channels of a few pixels of one
// column, and a block's warps lie one below the other, so that they share source rows in the cache.
#include "ops/sample/plans.h"
#include "ops/sample/samplers.cuh"

namespace jaxgpu {

using Policy = SampleGeneralPolicy;
constexpr int kWarps = Policy::kWarps, kThreads = Policy::kThreads, kRows = Policy::kRowsAtOnce;

template <class Sampler, int kDims>
__global__ __launch_bounds__(
    kThreads,
    Policy::min_blocks_per_sm(
        Sampler::kTaps, kDims,
        sizeof(
            typename Sampler::Value))) void sample_general(const __grid_constant__ SamplingParams p,
                                                           const __grid_constant__ SampleGeneralPlan
                                                               plan) {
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
  Field<kDims> field(p.source, image);
  field.data += part * Sampler::kBytes;
  const Locator<kDims> locator(p, sample);
  const Value* const fill = fill_of<Sampler>(p, sample) + part;
  const int rows = clamp(plan.last_row + (x < plan.last_width) - top, 0, plan.strip);
  int valid_rows = rows;
  if (kDims == 2 && p.keep_size) valid_rows = x < image.width ? min(image.height - top, rows) : 0;

  // The first pass has no branch. It writes nonsense where taps meet the border, and says so.
  uint32_t missed = (1u << rows) - 1;
  if constexpr (Sampler::kTaps == 2) {
    const int end = InnerTaps<kDims>::fit(field) ? valid_rows - kRows + 1 : 0;
    Values<Point<kDims>, kRows> next;
    if (end > 0) next = locator.template column<kRows>(top, x, plan.width);
#pragma unroll 1
    for (int y = 0; y < end; y += kRows) {
      const auto points = next;
      if (y + kRows < end) next = locator.template column<kRows>(top + y + kRows, x, plan.width);
      Value values[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const InnerTaps<kDims> taps(field, points[i]);
        values[i] = Sampler::inner(field, taps);
        if (taps.inside && Sampler::is_settled(values[i])) missed ^= 1u << (y + i);
      }
      Sampler::normalise(p, fill, values);
      Sampler::write(p, result + y * pitch, pitch, values);
    }
  }

#pragma unroll 1
  for (; missed; missed &= missed - 1) {
    const int i = __ffs(missed) - 1;
    Value value[1] = {};
    if (i < valid_rows) {
      const Point<kDims> point = locator.template column<1>(top + i, x, plan.width)[0];
      value[0] = Sampler::anywhere(p, field, point, locator.widths(top + i, x, point), *fill);
      Sampler::normalise(p, fill, value);
    }
    Sampler::write(p, result + i * pitch, 0, value);
  }
}

}  // namespace jaxgpu
