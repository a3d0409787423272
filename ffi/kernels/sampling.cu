// The general point-sampling kernel. A thread gathers a few channels of a few pixels of one
// column, and a block's warps lie one below the other, so that they share source rows in the cache.
#include "kernels/sampling.h"

#include "kernels/launch.cuh"
#include "kernels/point_sampling.cuh"

namespace jaxgpu {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarpSize;

// A sample's pixels are taken as rows of `width`, of which the last may be short.
struct Plan {
  int64_t pixels;
  int width;
  int strip;  // Rows for each thread: a multiple of kRows, below 32.
  int last_row, last_width;
  int part_bytes;  // In the result.
  uint32_t items;  // Of one sample, in the first of each block's warps.
  Divisor<uint32_t> blocks, parts, columns;
};

// The linear filter waits on memory, so it works on this many rows at once.
constexpr int kRows = 2;

template <class Sampler, int kDims>
__global__ __launch_bounds__(kThreads,
                             Sampler::kTaps == 2 && kDims == 2 &&
                                     sizeof(typename Sampler::Value) <= 16
                                 ? 8
                                 : 6) void gather(const __grid_constant__ SamplingParams p,
                                                  const __grid_constant__ Plan plan) {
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

template <class Sampler, int kDims>
cudaError_t launch_gather(const SamplingParams& p, cudaStream_t stream) {
  using By = Divisor<uint32_t>;
  const Size size = p.target.size;
  const int parts = p.source.format.bytes() / Sampler::kBytes;
  const int64_t pixels = int64_t{size.height} * size.width;
  // Long strips share the set-up, but a small result needs threads for every SM.
  constexpr int64_t kManyItems = 1 << 22;
  const int strip = p.target.pixels() * parts < kManyItems ? kRows : 2 * kRows;
  // A plain list of points has no rows of its own.
  const bool refold = p.coords.data && size.height < kWarps * strip;
  const int64_t width = refold ? ceil_div<int64_t>(pixels, kWarps * strip) : size.width;
  const int64_t items = ceil_div(size.height, kWarps * strip) * width * parts;
  if (items > INT32_MAX) return cudaErrorInvalidConfiguration;
  if (items == 0) return cudaSuccess;
  const int64_t blocks = ceil_div<int64_t>(items, kWarpSize);
  const Plan plan = {.pixels = pixels,
                     .width = static_cast<int>(width),
                     .strip = strip,
                     .last_row = static_cast<int>(pixels / width),
                     .last_width = static_cast<int>(pixels % width),
                     .part_bytes = p.target.format.bytes() / parts,
                     .items = static_cast<uint32_t>(items),
                     .blocks = By(blocks),
                     .parts = By(parts),
                     .columns = By(width)};
  return launch(gather<Sampler, kDims>, {p.target.samples * blocks, kThreads}, stream, p, plan);
}

template <class T, class Axis, int kDims>
cudaError_t launch_by_channels(const SamplingParams& p, cudaStream_t stream) {
  const int channels = p.source.format.channels;
  if constexpr (sizeof(T) == 2 && Axis::kUnrolled == 2) {
    if (channels % 8 == 0) return launch_gather<Interpolator<T, Axis, 8>, kDims>(p, stream);
  }
  if (channels % 4 == 0) return launch_gather<Interpolator<T, Axis, 4>, kDims>(p, stream);
  if constexpr (kDims == 2) {
    if (channels == 3) return launch_gather<Interpolator<T, Axis, 3>, kDims>(p, stream);
  }
  return launch_gather<Interpolator<T, Axis, 1>, kDims>(p, stream);
}

template <int kDims>
cudaError_t launch_by_method(const SamplingParams& p, cudaStream_t stream) {
  if (p.copy_bits) {
    return with_widest_unit(p.source.format.bytes(), [&]<class Unit>(Unit) {
      return launch_gather<Copier<Unit, 1>, kDims>(p, stream);
    });
  }
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    if (!p.antialias && p.method == Method::kLinear) {
      return launch_by_channels<T, Taps<2>, kDims>(p, stream);
    }
    if constexpr (kDims == 2) {
      if (!p.antialias && p.method != Method::kNearest && p.border != Border::kTrim) {
        return launch_by_channels<T, Taps<4>, kDims>(p, stream);
      }
    }
    return launch_by_channels<T, WideTaps, kDims>(p, stream);
  });
}

}  // namespace

cudaError_t launch_sampling(const SamplingParams& p, cudaStream_t stream) {
  if (suits_bilinear(p)) return launch_bilinear(p, stream);
  if (suits_tiles(p)) return launch_warp_tiles(p, stream);
  return p.dimensions == 2 ? launch_by_method<2>(p, stream) : launch_by_method<3>(p, stream);
}

}  // namespace jaxgpu
