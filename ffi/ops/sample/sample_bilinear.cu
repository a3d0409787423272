// Linear sampling of one or three channels in a plain batch: the remap, and the float32 warp.
//
// It waits on the cache, so it wants few loads and all the threads that an SM can hold. That leaves
// no registers for what else sampling.cu can do.
#include "ops/sample/byte_interpolator.cuh"
#include "ops/sample/cell.cuh"
#include "ops/sample/plans.h"

namespace jaxgpu {

// As Locator::column, in a plain batch.
template <int kRows, bool kFromMatrix>
__device__ __forceinline__ Values<Point<2>, kRows> locate(const SamplingParams& p, uint32_t sample,
                                                          int top, int x) {
  if constexpr (kFromMatrix) {
    return Mapping<2>(p, p.matrix.in_plain_batch(sample)).column<kRows>({x + 0.5f, top + 0.5f});
  } else {
    const auto* coords = reinterpret_cast<const float2*>(p.coords.in_plain_batch(sample));
    const int width = p.target.size.width;
    Values<Point<2>, kRows> points;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float2 point = __ldg(coords + (top * width + x + i * width));
      points[i] = {point.x, point.y};
    }
    return points;
  }
}

// Makes the `missed` rows of a column. Not inlined, to keep its registers from the other pixels.
template <class Sampler, bool kFromMatrix>
__device__ __noinline__ void sample_at_border(const SamplingParams& p, uint32_t sample, int top,
                                              int x, uint32_t missed) {
  const Field<2> field(p.source, p.source[sample]);
#pragma unroll 1
  for (; missed; missed &= missed - 1) {
    const int y = top + __ffs(missed) - 1;
    const typename Sampler::Value value[1] = {Sampler::anywhere(
        p, field, locate<1, kFromMatrix>(p, sample, y, x)[0], {}, *fill_of<Sampler>(p, sample))};
    Sampler::write(p, p.target.at(sample, y, x), 0, value);
  }
}

// As Sampler::anywhere under the constant border, in a quarter of the instructions.
template <class Sampler>
__device__ __forceinline__ auto blend_with_fill(const uint8_t* pixels, Size size, Point<2> point,
                                                const typename Sampler::Value& fill) {
  using T = typename Sampler::Element;
  constexpr int kChannels = Sampler::kBytes / sizeof(T);
  const Cell cell(size, point);
  const uint32_t left = cell.first[0], top = cell.first[1], width = size.width,
                 height = size.height;
  typename Sampler::Value sum = {};
  bool touches = false;
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    const uint32_t x = left + tap % 2, y = top + tap / 2;
    const bool inside = x < width && y < height;
    const auto pixel = load<T, kChannels>(pixels + (inside ? y * width + x : 0) * Sampler::kBytes);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      add_tap<float>(sum[c], cell.weight(tap), inside ? pixel[c] : fill[c]);
    }
    touches |= inside;
  }
  return Sampler::as_result(touches ? sum : fill);
}

template <class Sampler, int kRows, bool kFromMatrix>
__global__ __maxnreg__(SampleBilinearPolicy::kRegisters) void sample_bilinear(
    const __grid_constant__ SamplingParams p, const __grid_constant__ Tiling tiling,
    const __grid_constant__ L2Prefetch pixels_ahead,
    const __grid_constant__ L2Prefetch points_ahead) {
  if (threadIdx.x == 0) {
    pixels_ahead.fetch_share();
    if constexpr (!kFromMatrix) points_ahead.fetch_share();
  }
  using Value = typename Sampler::Value;
  constexpr int kBytes = Sampler::kBytes;
  const Tile tile = tiling[blockIdx.x];
  const Size source = p.source.buffer, target = p.target.size;
  const int x = tile.x + threadIdx.x % kWarpSize;
  int top = tile.y + threadIdx.x / kWarpSize * kRows;
  if (x >= target.width || top >= target.height) return;
  // The last rows are made again rather than guarded.
  top = min(top, target.height - kRows);

  const auto points = locate<kRows, kFromMatrix>(p, tile.plane, top, x);
  const uint8_t* const pixels = p.source.pixels.in_plain_batch(tile.plane);
  const uint32_t origin = misalignment(pixels);
  Value values[kRows];
  uint32_t missed = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Cell cell(source, points[i]);
    const uint32_t first = cell.inside ? cell.first[1] * source.width + cell.first[0] : 0;
    values[i] = Sampler::blend(p, cell.fraction, [&](int r) {
      return load_bytes<2 * kBytes, sizeof(typename Sampler::Element)>(
          pixels - origin, origin + (first + r * source.width) * kBytes);
    });
    if (!cell.inside || !Sampler::is_settled(values[i])) missed |= 1u << i;
  }

  // Most points that miss are far outside, and plainly `fill`.
  const auto* const fill = reinterpret_cast<const Value*>(p.fill.in_plain_batch(tile.plane));
  if (missed && p.border == Border::kConstant) {
    const Value beyond = Sampler::as_result(*fill);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto [across, down] = points[i].value;
      if (across < -1 || across > source.width + 1 || down < -1 || down > source.height + 1) {
        values[i] = beyond, missed &= ~(1u << i);
      }
    }
  }

  const int bytes = p.target.format.bytes(), pitch = target.width * bytes;
  uint8_t* const result = p.target.data + int64_t{tile.plane} * (target.height * pitch) +
                          (top * target.width + x) * bytes;
  Sampler::write(p, result, pitch, values);
  if (missed && p.border != Border::kConstant) {
    return sample_at_border<Sampler, kFromMatrix>(p, tile.plane, top, x, missed);
  }
#pragma unroll 1
  for (; missed; missed &= missed - 1) {
    // Finding the point again costs less than the registers to keep it.
    const int i = __ffs(missed) - 1;
    const Point<2> point = locate<1, kFromMatrix>(p, tile.plane, top + i, x)[0];
    const Value value[1] = {blend_with_fill<Sampler>(pixels, source, point, *fill)};
    Sampler::write(p, result + i * pitch, 0, value);
  }
}

}  // namespace jaxgpu
