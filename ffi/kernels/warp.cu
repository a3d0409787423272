#include "kernels/warp.h"

#include <algorithm>

#include "kernels/launch.cuh"
#include "kernels/point_sampling.cuh"

namespace jaxgpu {
namespace {

constexpr int kThreads = 128;
constexpr int kWarpSize = 32;

// Takes the centres of target pixels to source points.
struct Mapping {
  float m[3][3];
  bool perspective = false;

  __device__ __forceinline__ Mapping(const WarpParams& p, uint32_t sample) {
    const float* matrix = p.matrix[sample];
#pragma unroll
    for (int i = 0; i < 6; ++i) m[i / 3][i % 3] = matrix[i];
    m[2][0] = m[2][1] = 0, m[2][2] = 1;
    if (p.matrix_rows == 3) {
      m[2][0] = matrix[6], m[2][1] = matrix[7], m[2][2] = matrix[8];
      perspective = m[2][0] != 0 || m[2][1] != 0 || m[2][2] != 1;
    }
  }

  // Maps kCount points that lie one below the other, for the price of one branch.
  template <int kCount>
  __device__ __forceinline__ Values<Point, kCount> column(float x, float top) const {
    const auto row = [&](int r, int i) {
      return fmaf(m[r][1], i ? top + i : top, fmaf(m[r][0], x, m[r][2]));
    };
    Values<Point, kCount> points;
#pragma unroll
    for (int i = 0; i < kCount; ++i) points[i] = {row(0, i), row(1, i)};
    if (!perspective) return points;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // One Newton step makes the fast quotient as good as a true one. It is NaN where w is not
      // finite or is 0, which means `fill`.
      const float w = row(2, i), reciprocal = __fdividef(1.0f, w);
      const auto divide = [&](float value) {
        const float quotient = value * reciprocal;
        return fmaf(fmaf(-quotient, w, value), reciprocal, quotient);
      };
      points[i] = {divide(points[i].x), divide(points[i].y)};
    }
    return points;
  }

  __device__ __forceinline__ Point operator()(float x, float y) const { return column<1>(x, y)[0]; }
};

template <class Sampler>
__device__ __forceinline__ const typename Sampler::Value* fill_of(const WarpParams& p,
                                                                  uint32_t sample) {
  return reinterpret_cast<const typename Sampler::Value*>(p.fill[sample]);
}

// ---- Pixels of up to four channels: a block stages the source that its tile maps to.
//
// Gathering along a slanted line from global memory costs a cache lookup for each source row and
// tap. Shared memory serves all rows at once.

struct TilePlan {
  Tiling tiling;
  int strip;  // Rows for each warp: a multiple of 4, below 32.
  int result_pitch;
  int source_offset;
  int source_bytes;
};

// A rectangle of source pixels.
struct Window {
  int y, x, height, width;
};

// The part of `image` under the tile's taps, as far as it fits. It is only a cache: points whose
// taps it misses, through borders, perspective or rounding, are sampled from global memory.
template <class Sampler>
__device__ __forceinline__ Window find_window(const Mapping& mapping, const Tile& tile,
                                              const Image& image, int capacity) {
  using Reach = Footprint<Sampler::kTaps>;
  Point low = {INFINITY, INFINITY}, high = {-INFINITY, -INFINITY};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const Point point = mapping(tile.x + (corner & 1 ? tile.width - 0.5f : 0.5f),
                                tile.y + (corner & 2 ? tile.height - 0.5f : 0.5f));
    low = {fminf(low.x, point.x), fminf(low.y, point.y)};
    high = {fmaxf(high.x, point.x), fmaxf(high.y, point.y)};
  }
  const auto bound = [](float position, int taps, int extent) {
    const float index = position + (taps - Reach::kBefore - Reach::kShift);
    return min(static_cast<int>(fminf(fmaxf(index, 0.0f), kMaxSampledSide)), extent);
  };
  const int x = bound(low.x, 0, image.width), y = bound(low.y, 0, image.height);
  const int width = bound(high.x, Sampler::kTaps, image.width) - x;
  int height = bound(high.y, Sampler::kTaps, image.height) - y;
  if (width < Sampler::kTaps || height < Sampler::kTaps) return {};

  const int pitch = loaded_pitch(width * Sampler::kBytes, image.pitch);
  if (int64_t{height} * pitch > capacity) {
    // A window several times too large is sampled too sparsely to be worth loading.
    if (int64_t{height} * pitch > 2 * capacity) return {};
    height = capacity / pitch;
  }
  return {y, x, height, width};
}

// Splits x into floor(x) and a fraction without the slow conversion instructions. Beyond
// kMaxSampledSide, and for NaN, the whole part is wrong but outside every image.
__device__ __forceinline__ uint32_t split(float x, float& fraction) {
  constexpr float kOnlyIntegers = 0x1.8p23f;
  const float whole = __fadd_rd(x, kOnlyIntegers);
  fraction = x - (whole - kOnlyIntegers);
  return __float_as_uint(whole) - __float_as_uint(kOnlyIntegers);
}

template <class Sampler>
__global__ __launch_bounds__(kThreads, Sampler::kTaps == 4 ? 6 : 8) void warp_tiles(
    const __grid_constant__ WarpParams p, const __grid_constant__ Sampling how,
    const __grid_constant__ TilePlan plan) {
  using Reach = Footprint<Sampler::kTaps>;
  using Value = typename Sampler::Value;
  constexpr int kUnrolled = Sampler::kTaps == 4 ? 2 : 4;
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const Mapping mapping(p, tile.plane);
  const Value fill = *fill_of<Sampler>(p, tile.plane);

  Tile valid = tile;
  if (p.keep_size) {
    valid.height = clamp(image.height - tile.y, 0, tile.height);
    valid.width = clamp(image.width - tile.x, 0, tile.width);
  }
  const Window window = valid.height && valid.width
                            ? find_window<Sampler>(mapping, valid, image, plan.source_bytes)
                            : Window{};
  const Rows source = start_loading_rows(
      plan.source_offset, image.data + window.y * image.pitch + window.x * Sampler::kBytes,
      image.pitch, window.height, window.width * Sampler::kBytes);
  finish_copies();

  // How many first taps leave room for the rest.
  const uint32_t columns = max(window.width - Sampler::kTaps + 1, 0);
  const uint32_t rows = max(window.height - Sampler::kTaps + 1, 0);
  // A thread takes a strip of pixels down the tile, so that a warp's lanes lie side by side.
  const int top = threadIdx.x / kWarpSize * plan.strip;
  const int strip = clamp(tile.height - top, 0, plan.strip);
  const float centre_y = tile.y + top + 0.5f;
  const Rows result = {0, plan.result_pitch};
#pragma unroll 1
  for (int x = threadIdx.x % kWarpSize; x < tile.width; x += kWarpSize) {
    const float centre_x = tile.x + x + 0.5f;
    const int valid_strip = x < valid.width ? clamp(valid.height - top, 0, strip) : 0;
    uint8_t* const first = shared<uint8_t>(result[top] + x * p.target.format.bytes());

    // The first pass has no branch. It writes nonsense where the window misses, and says so.
    uint32_t hits = 0;
#pragma unroll 1
    for (int y = 0; y < (rows ? valid_strip : 0); y += kUnrolled) {
      const auto points = mapping.column<kUnrolled>(centre_x, centre_y + y);
      Value values[kUnrolled];
      uint32_t new_hits = 0;
#pragma unroll
      for (int i = 0; i < kUnrolled; ++i) {
        Point fraction;
        const uint32_t column =
            split(points[i].x - Reach::kShift, fraction.x) - (window.x + Reach::kBefore);
        const uint32_t row =
            split(points[i].y - Reach::kShift, fraction.y) - (window.y + Reach::kBefore);
        const bool hit = column < columns && row < rows;
        const uint32_t offset = row * source.pitch + column * Sampler::kBytes;
        values[i] =
            Sampler::inside(source.origin + (hit ? offset : 0), source.pitch, fraction, how);
        if (hit) new_hits |= 1u << i;
      }
      hits |= new_hits << y;
      Sampler::write(first + y * result.pitch, result.pitch, values, how);
    }

    hits &= (1u << valid_strip) - 1;
#pragma unroll 1
    for (uint32_t missed = ~hits & ((1u << strip) - 1); missed; missed &= missed - 1) {
      const int y = __ffs(missed) - 1;
      Value value[1] = {};
      if (y < valid_strip) {
        value[0] = Sampler::anywhere(image, mapping(centre_x, centre_y + y), fill, how);
      }
      Sampler::write(first + y * result.pitch, 0, value, how);
    }
  }
  __syncthreads();
  store_rows(p.target.at(tile.plane, tile.y, tile.x), p.target.pitch(), result, tile.height,
             tile.width * p.target.format.bytes());
}

template <class Sampler>
cudaError_t launch_tiles(const WarpParams& p, const Sampling& how, cudaStream_t stream) {
  const int result_bytes = p.target.format.bytes();
  const int widest = std::max(Sampler::kBytes, result_bytes);
  const Size tile = {widest <= 8 ? 32 : 16, widest <= 4 ? 64 : 32};
  // Room for the tile's bounding box under any rotation, shrunk a little.
  const int side = (tile.height + tile.width) * 4 / 5 + Sampler::kTaps;
  const int source_bytes = side * loaded_pitch(side * Sampler::kBytes, 0);
  const int result_pitch = tile.width * result_bytes;
  const TilePlan plan = {Tiling(p.target.samples, p.target.size, tile),
                         tile.height * kWarpSize / kThreads, result_pitch,
                         tile.height * result_pitch, source_bytes};
  const Grid grid = {plan.tiling.count(), kThreads,
                     plan.source_offset + loaded_bytes(1, source_bytes)};
  return launch(warp_tiles<Sampler>, grid, stream, p, how, plan);
}

// ---- Wider pixels, and tiny images: a thread gathers a few channels of one pixel.

struct GatherPlan {
  uint64_t count;
  int result_bytes;  // Of one part.
  Divisor<uint64_t> parts, width, height;
};

template <class Sampler>
__global__ __launch_bounds__(kThreads) void warp_gather(const __grid_constant__ WarpParams p,
                                                        const __grid_constant__ Sampling how,
                                                        const __grid_constant__ GatherPlan plan) {
  const uint64_t item = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (item >= plan.count) return;
  uint64_t sample = item;
  const int part = plan.parts.peel(sample);
  const int x = plan.width.peel(sample), y = plan.height.peel(sample);
  Image image = p.source[sample];
  image.data += part * Sampler::kBytes;

  typename Sampler::Value value[1] = {};
  if (!p.keep_size || (x < image.width && y < image.height)) {
    value[0] = Sampler::anywhere(image, Mapping(p, sample)(x + 0.5f, y + 0.5f),
                                 fill_of<Sampler>(p, sample)[part], how);
  }
  Sampler::write(p.target.data + item * plan.result_bytes, 0, value, how);
}

template <class Sampler>
cudaError_t launch_gather(const WarpParams& p, const Sampling& how, cudaStream_t stream) {
  using By = Divisor<uint64_t>;
  const int parts = p.source.format.bytes() / Sampler::kBytes;
  const int64_t count = p.target.pixels() * parts;
  const GatherPlan plan = {static_cast<uint64_t>(count),
                           parts ? p.target.format.bytes() / parts : 0, By(parts),
                           By(p.target.size.width), By(p.target.size.height)};
  return launch(warp_gather<Sampler>, {ceil_div<int64_t>(count, kThreads), kThreads}, stream, p,
                how, plan);
}

// A smaller result would leave most of a tile's threads idle.
bool fills_tiles(const WarpParams& p) {
  return p.target.size.height >= 8 && p.target.size.width >= 16;
}

template <class T, int kTaps>
cudaError_t launch_interpolation(const WarpParams& p, const Sampling& how, cudaStream_t stream) {
  const int channels = p.source.format.channels;
  if constexpr (kTaps > 1) {
    if (fills_tiles(p)) {
      if (channels == 1) return launch_tiles<Interpolator<T, kTaps, 1>>(p, how, stream);
      if (channels == 2) return launch_tiles<Interpolator<T, kTaps, 2>>(p, how, stream);
      if (channels == 3) return launch_tiles<Interpolator<T, kTaps, 3>>(p, how, stream);
      if (channels == 4) return launch_tiles<Interpolator<T, kTaps, 4>>(p, how, stream);
    }
  }
  if (channels % 4 == 0) return launch_gather<Interpolator<T, kTaps, 4>>(p, how, stream);
  return launch_gather<Interpolator<T, kTaps, 1>>(p, how, stream);
}

cudaError_t launch_copy(const WarpParams& p, const Sampling& how, cudaStream_t stream) {
  return with_widest_unit(how.pixel_bytes, [&]<class Unit>(Unit) {
    if (fills_tiles(p)) {
      if (how.pixel_bytes == sizeof(Unit)) return launch_tiles<Copier<Unit, 1>>(p, how, stream);
      if constexpr (sizeof(Unit) <= 4) {
        if (how.pixel_bytes == 3 * sizeof(Unit))
          return launch_tiles<Copier<Unit, 3>>(p, how, stream);
      }
    }
    return launch_gather<Copier<Unit, 1>>(p, how, stream);
  });
}

}  // namespace

cudaError_t launch_warp(const WarpParams& p, cudaStream_t stream) {
  const Sampling how = {p.border, p.method == Method::kCubic ? -0.5f : -0.75f,
                        p.source.format.bytes(), p.target.format.type,
                        full_scale(p.target.format.type) / full_scale(p.source.format.type)};
  if (p.copy_bits) return launch_copy(p, how, stream);
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    if (p.method == Method::kNearest) return launch_interpolation<T, 1>(p, how, stream);
    if (p.method == Method::kLinear) return launch_interpolation<T, 2>(p, how, stream);
    return launch_interpolation<T, 4>(p, how, stream);
  });
}

}  // namespace jaxgpu
