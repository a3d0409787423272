// Bilinear sampling in a dense batch: `sample` of one or three channels, and `warp` of three
// channels of float32.
//
// The kernel gathers straight from global memory and waits on the cache, so it needs few loads and
// high occupancy. That leaves no registers for the other features of sample_general.
//
// A block takes a tile 32 pixels wide, and a thread takes kRows pixels of one column:
// 1. The thread finds its source points.
// 2. It interpolates all of them as if they were interior, with each row of two taps loaded as
//    words, and marks those that were not.
// 3. It writes the results, with `fill` for points far outside a constant border.
// 4. It recomputes the remaining marked pixels with the border.
#include "ops/sample/bilinear_footprint.cuh"
#include "ops/sample/byte_interpolator.cuh"
#include "ops/sample/plans.h"

namespace jaxgpu {

// A cheaper PointLocator::column, for operands that have a single stride.
template <int kRows, bool kFromMatrix>
__device__ __forceinline__ Values<Point<2>, kRows> locate(const SamplingParams& p, uint32_t sample,
                                                          int top, int x) {
  if constexpr (kFromMatrix) {
    return Mapping<2>(p, p.matrix.at_single_stride(sample)).column<kRows>({x + 0.5f, top + 0.5f});
  } else {
    const auto* coords = reinterpret_cast<const float2*>(p.coords.at_single_stride(sample));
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

// Recomputes the rows of a column whose bits are set in `missed`. It is not inlined, so that it
// does not raise the register count of the interior path.
template <class Sampler, bool kFromMatrix>
__device__ __noinline__ void sample_at_border(const SamplingParams& p, uint32_t sample, int top,
                                              int x, uint32_t missed) {
  const SourceView<2> view(p.source, p.source[sample]);
#pragma unroll 1
  for (; missed; missed &= missed - 1) {
    const int y = top + __ffs(missed) - 1;
    const typename Sampler::Value value[1] = {Sampler::sample_with_border(
        p, view, locate<1, kFromMatrix>(p, sample, y, x)[0], {}, *fill_of<Sampler>(p, sample))};
    Sampler::write(p, p.target.at(sample, y, x), 0, value);
  }
}

// Gives what Sampler::sample_with_border does for a constant border, in a quarter of the
// instructions.
template <class Sampler>
__device__ __forceinline__ auto sample_with_constant_border(const uint8_t* pixels, Size size,
                                                            Point<2> point,
                                                            const typename Sampler::Value& fill) {
  using T = typename Sampler::Element;
  constexpr int kChannels = Sampler::kBytes / sizeof(T);
  const BilinearFootprint footprint(size, point);
  const uint32_t left = footprint.first[0], top = footprint.first[1], width = size.width,
                 height = size.height;
  typename Sampler::Value sum = {};
  bool touches = false;
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    const uint32_t x = left + tap % 2, y = top + tap / 2;
    const bool inside = x < width && y < height;
    const auto pixel =
        load_as_floats<T, kChannels>(pixels + (inside ? y * width + x : 0) * Sampler::kBytes);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      add_tap<float>(sum[c], footprint.weight(tap), inside ? pixel[c] : fill[c]);
    }
    touches |= inside;
  }
  return Sampler::from_source_scale(touches ? sum : fill);
}

template <class Sampler, int kRows, bool kFromMatrix>
__global__ __maxnreg__(SampleBilinearPolicy::kRegisters) void sample_bilinear(
    const __grid_constant__ SamplingParams p, const __grid_constant__ Tiling tiling,
    const __grid_constant__ L2Prefetch pixel_prefetch,
    const __grid_constant__ L2Prefetch point_prefetch) {
  if (threadIdx.x == 0) {
    pixel_prefetch.prefetch_share();
    if constexpr (!kFromMatrix) point_prefetch.prefetch_share();
  }
  using Value = typename Sampler::Value;
  constexpr int kBytes = Sampler::kBytes;
  const Tile tile = tiling[blockIdx.x];
  const Size source = p.source.buffer, target = p.target.size;
  const int x = tile.x + threadIdx.x % kWarpSize;
  int top = tile.y + threadIdx.x / kWarpSize * kRows;
  if (x >= target.width || top >= target.height) return;
  // A thread at the bottom edge moves up and repeats some rows, so that no row needs a guard.
  top = min(top, target.height - kRows);

  // Steps 1 and 2: find the points, and interpolate them without a branch.
  const auto points = locate<kRows, kFromMatrix>(p, tile.plane, top, x);
  const uint8_t* const pixels = p.source.pixels.at_single_stride(tile.plane);
  const uint32_t origin = misalignment(pixels);
  Value values[kRows];
  uint32_t missed = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const BilinearFootprint footprint(source, points[i]);
    const uint32_t first =
        footprint.inside ? footprint.first[1] * source.width + footprint.first[0] : 0;
    values[i] = Sampler::interpolate(p, footprint.fraction, [&](int r) {
      return load_global_bytes<2 * kBytes, sizeof(typename Sampler::Element)>(
          pixels - origin, origin + (first + r * source.width) * kBytes);
    });
    if (!footprint.inside || !Sampler::is_nan_free(values[i])) missed |= 1u << i;
  }

  // Step 3: write. Most points that were missed lie far outside, where the result is `fill`.
  const auto* const fill = reinterpret_cast<const Value*>(p.fill.at_single_stride(tile.plane));
  if (missed && p.border == Border::kConstant) {
    const Value beyond = Sampler::from_source_scale(*fill);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto [px, py] = points[i].value;
      if (px < -1 || px > source.width + 1 || py < -1 || py > source.height + 1) {
        values[i] = beyond, missed &= ~(1u << i);
      }
    }
  }

  const int bytes = p.target.format.bytes(), pitch = target.width * bytes;
  uint8_t* const result = p.target.data + int64_t{tile.plane} * (target.height * pitch) +
                          (top * target.width + x) * bytes;
  Sampler::write(p, result, pitch, values);

  // Step 4: recompute the pixels that are still missed.
  if (missed && p.border != Border::kConstant) {
    return sample_at_border<Sampler, kFromMatrix>(p, tile.plane, top, x, missed);
  }
#pragma unroll 1
  for (; missed; missed &= missed - 1) {
    // Finding the point again costs less than keeping it in registers.
    const int i = __ffs(missed) - 1;
    const Point<2> point = locate<1, kFromMatrix>(p, tile.plane, top + i, x)[0];
    const Value value[1] = {sample_with_constant_border<Sampler>(pixels, source, point, *fill)};
    Sampler::write(p, result + i * pitch, 0, value);
  }
}

}  // namespace jaxgpu
