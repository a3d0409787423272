// Linear sampling of three channels in a plain batch: the remap, and the float32 warp.
//
// It waits on the cache, so it wants few loads and all the threads that an SM can hold. That leaves
// no registers for what else sampling.cu can do.
#include "kernels/launch.cuh"
#include "kernels/point_sampling.cuh"
#include "kernels/read_ahead.cuh"

namespace jaxgpu {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarpSize, kRows = 2;

template <class T>
using Rgb = Interpolator<T, Taps<2>, 3>;

// Not inlined, to keep its registers from the other pixels.
template <class T>
__device__ __noinline__ void sample_at_border(const SamplingParams& p, uint32_t sample,
                                              Point<2> point, uint8_t* result) {
  const Field<2> field(p.source, p.source[sample]);
  const typename Rgb<T>::Value value[1] = {
      Rgb<T>::anywhere(p, field, point, {}, *fill_of<Rgb<T>>(p, sample))};
  Rgb<T>::write(p, result, 0, value);
}

template <class T, bool kFromMatrix>
__global__ __maxnreg__(48) void sample_rgb(const __grid_constant__ SamplingParams p,
                                           const __grid_constant__ Tiling tiling,
                                           const __grid_constant__ ReadAhead pixels_ahead,
                                           const __grid_constant__ ReadAhead points_ahead) {
  if (threadIdx.x == 0) {
    pixels_ahead.fetch_share();
    if constexpr (!kFromMatrix) points_ahead.fetch_share();
  }
  using Value = typename Rgb<T>::Value;
  constexpr int kBytes = Rgb<T>::kBytes;
  const Tile tile = tiling[blockIdx.x];
  const Size source = p.source.buffer, target = p.target.size;
  const int x = tile.x + threadIdx.x % kWarpSize;
  int top = tile.y + threadIdx.x / kWarpSize * kRows;
  if (x >= target.width || top >= target.height) return;
  // The last rows are made again rather than guarded.
  top = min(top, target.height - kRows);

  Values<Point<2>, kRows> points;
  const int pixel = top * target.width + x;
  if constexpr (kFromMatrix) {
    points =
        Mapping<2>(p, p.matrix.in_plain_batch(tile.plane)).column<kRows>({x + 0.5f, top + 0.5f});
  } else {
    const auto* coords = reinterpret_cast<const float2*>(p.coords.in_plain_batch(tile.plane));
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float2 point = __ldg(coords + (pixel + i * target.width));
      points[i] = {point.x, point.y};
    }
  }

  const uint8_t* const pixels = p.source.pixels.in_plain_batch(tile.plane);
  const uint32_t origin = misalignment(pixels);
  Value values[kRows];
  uint32_t missed = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    Point<2> fraction;
    const uint32_t column = split(points[i][0] - 0.5f, fraction[0]);
    const uint32_t row = split(points[i][1] - 0.5f, fraction[1]);
    // The loads reach into the pixel after the taps.
    const bool inside = column < source.width - 2u && row < source.height - 1u;
    const uint32_t first = inside ? row * source.width + column : 0;
    values[i] = Rgb<T>::blend(p, fraction, [&](int r) {
      return load_bytes<2 * kBytes, sizeof(T)>(pixels - origin,
                                               origin + (first + r * source.width) * kBytes);
    });
    if (!inside || !Rgb<T>::is_settled(values[i])) missed |= 1u << i;
  }

  // Most points that miss are far outside, and plainly `fill`.
  if (missed && p.border == Border::kConstant) {
    const auto fill =
        Rgb<T>::as_result(*reinterpret_cast<const Value*>(p.fill.in_plain_batch(tile.plane)));
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto [across, down] = points[i].value;
      if (across < -1 || across > source.width + 1 || down < -1 || down > source.height + 1) {
        values[i] = fill, missed &= ~(1u << i);
      }
    }
  }

  const int bytes = p.target.format.bytes(), pitch = target.width * bytes;
  uint8_t* const result =
      p.target.data + int64_t{tile.plane} * (target.height * pitch) + pixel * bytes;
  Rgb<T>::write(p, result, pitch, values);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (missed >> i & 1) sample_at_border<T>(p, tile.plane, points[i], result + i * pitch);
  }
}

}  // namespace

bool suits_linear_rgb(const SamplingParams& p) {
  // Within a sample, offsets have 32 bits.
  const auto fits = [](Size size) {
    return size.height >= 8 && size.width >= 16 &&
           int64_t{size.height} * size.width * 12 <= INT32_MAX;
  };
  const bool plain = !p.source.sizes.data && p.source.pixels.is_plain() && p.coords.is_plain() &&
                     p.matrix.is_plain() && p.fill.is_plain();
  return p.dimensions == 2 && p.source.format.channels == 3 && p.method == Method::kLinear &&
         !p.antialias && !p.normalises &&
         (p.coords.data || p.source.format.type == PixelType::kFloat32) && plain &&
         fits(p.source.buffer) && fits(p.target.size);
}

cudaError_t launch_linear_rgb(const SamplingParams& p, cudaStream_t stream) {
  const Tiling tiling(p.target.samples, p.target.size, {kWarps * kRows, kWarpSize});
  const Grid grid = {tiling.count(), kThreads};
  const ReadAhead pixels = ReadAhead::of_pixels(p.source, p.target, grid.blocks);
  const ReadAhead points(p.coords, p.target.samples, grid.blocks);
  if (p.matrix.data)
    return launch(sample_rgb<float, true>, grid, stream, p, tiling, pixels, points);
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    return launch(sample_rgb<T, false>, grid, stream, p, tiling, pixels, points);
  });
}

}  // namespace jaxgpu
