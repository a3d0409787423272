// The warp of an image of up to four channels. A block stages the source that its tile maps to.
//
// Gathering along a slanted line from global memory costs a cache lookup for each source row and
// tap. Shared memory serves all rows at once.
#include <algorithm>

#include "kernels/launch.cuh"
#include "kernels/widened.cuh"

namespace jaxgpu {
namespace {

constexpr int kThreads = 128;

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
__device__ __forceinline__ Window find_window(const Mapping<2>& mapping, const Tile& tile,
                                              const Image& image, int capacity) {
  using Reach = Footprint<Sampler::kTaps>;
  Point<2> low = filled<2>(INFINITY), high = filled<2>(-INFINITY);
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const Point<2> point = mapping({tile.x + (corner & 1 ? tile.width - 0.5f : 0.5f),
                                    tile.y + (corner & 2 ? tile.height - 0.5f : 0.5f)});
    low = {fminf(low[0], point[0]), fminf(low[1], point[1])};
    high = {fmaxf(high[0], point[0]), fmaxf(high[1], point[1])};
  }
  const auto bound = [](float position, int taps, int extent) {
    const float index = position + (taps - Reach::kBefore - Reach::kShift);
    return min(static_cast<int>(fminf(fmaxf(index, 0.0f), kMaxSampledSide)), extent);
  };
  const int x = bound(low[0], 0, image.width), y = bound(low[1], 0, image.height);
  const int width = bound(high[0], Sampler::kTaps, image.width) - x;
  int height = bound(high[1], Sampler::kTaps, image.height) - y;
  if (width < Sampler::kTaps || height < Sampler::kTaps) return {};

  const int pitch = loaded_pitch(width * Sampler::kBytes, image.pitch);
  if (int64_t{height} * pitch > capacity) {
    // A window several times too large is sampled too sparsely to be worth loading.
    if (int64_t{height} * pitch > 2 * capacity) return {};
    height = capacity / pitch;
  }
  return {y, x, height, width};
}

// The taps of a sample that shrinks cover too much to stage.
template <class Sampler>
__device__ __forceinline__ void filter_tile(const SamplingParams& p, const Tile& tile,
                                            const Image& image, const Mapping<2>& mapping,
                                            Rows result) {
  const Field<2> field(p.source, image);
  const auto* const fill = fill_of<Sampler>(p, tile.plane);
#pragma unroll 1
  for (int y = threadIdx.x / kWarpSize; y < tile.height; y += kThreads / kWarpSize) {
#pragma unroll 1
    for (int x = threadIdx.x % kWarpSize; x < tile.width; x += kWarpSize) {
      typename Sampler::Value value[1] = {};
      if (!p.keep_size || (tile.x + x < image.width && tile.y + y < image.height)) {
        const Point<2> centre = pixel_centre<2>(p, tile.y + y, tile.x + x), point = mapping(centre);
        value[0] = sample_widened<typename Sampler::Element>(
            p, field, point, mapping.shrink_factors(centre, point), *fill);
        Sampler::normalise(p, fill, value);
      }
      Sampler::write(p, shared<uint8_t>(result[y] + x * p.target.format.bytes()), 0, value);
    }
  }
}

__device__ __forceinline__ void store_tile(const SamplingParams& p, const Tile& tile, Rows result) {
  __syncthreads();
  store_rows(p.target.at(tile.plane, tile.y, tile.x), p.target.pitch(), result, tile.height,
             tile.width * p.target.format.bytes());
}

template <class Sampler>
__global__ __launch_bounds__(kThreads, Sampler::kTaps == 4 ? 6 : 8) void warp_tiles(
    const __grid_constant__ SamplingParams p, const __grid_constant__ TilePlan plan) {
  using Reach = Footprint<Sampler::kTaps>;
  using Value = typename Sampler::Value;
  constexpr int kUnrolled = Sampler::kTaps == 4 ? 2 : 4;
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const Mapping<2> mapping(p, p.matrix[tile.plane]);
  const Rows result = {0, plan.result_pitch};
  if constexpr (Sampler::kTaps == 2) {
    if (p.antialias && mapping.may_shrink()) {
      filter_tile<Sampler>(p, tile, image, mapping, result);
      return store_tile(p, tile, result);
    }
  }
  const Value* const fill = fill_of<Sampler>(p, tile.plane);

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
#pragma unroll 1
  for (int x = threadIdx.x % kWarpSize; x < tile.width; x += kWarpSize) {
    const float centre_x = tile.x + x + 0.5f;
    const int valid_strip = x < valid.width ? clamp(valid.height - top, 0, strip) : 0;
    uint8_t* const first = shared<uint8_t>(result[top] + x * p.target.format.bytes());

    // The first pass has no branch. It writes nonsense where the window misses, and says so.
    uint32_t hits = 0;
#pragma unroll 1
    for (int y = 0; y < (rows ? valid_strip : 0); y += kUnrolled) {
      const auto points = mapping.column<kUnrolled>({centre_x, centre_y + y});
      Value values[kUnrolled];
      uint32_t new_hits = 0;
#pragma unroll
      for (int i = 0; i < kUnrolled; ++i) {
        Point<2> fraction;
        const uint32_t column =
            split(points[i][0] - Reach::kShift, fraction[0]) - (window.x + Reach::kBefore);
        const uint32_t row =
            split(points[i][1] - Reach::kShift, fraction[1]) - (window.y + Reach::kBefore);
        const bool hit = column < columns && row < rows;
        const uint32_t offset = row * source.pitch + column * Sampler::kBytes;
        values[i] = Sampler::staged(p, source.origin + (hit ? offset : 0), source.pitch, fraction);
        if (hit && Sampler::is_settled(values[i])) new_hits |= 1u << i;
      }
      hits |= new_hits << y;
      Sampler::normalise(p, fill, values);
      Sampler::write(p, first + y * result.pitch, result.pitch, values);
    }

    hits &= (1u << valid_strip) - 1;
#pragma unroll 1
    for (uint32_t missed = ~hits & ((1u << strip) - 1); missed; missed &= missed - 1) {
      const int y = __ffs(missed) - 1;
      Value value[1] = {};
      if (y < valid_strip) {
        value[0] = Sampler::anywhere(p, Field<2>(p.source, image),
                                     mapping({centre_x, centre_y + y}), {}, *fill);
        Sampler::normalise(p, fill, value);
      }
      Sampler::write(p, first + y * result.pitch, 0, value);
    }
  }
  store_tile(p, tile, result);
}

template <class Sampler>
cudaError_t launch_tiles(const SamplingParams& p, cudaStream_t stream) {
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
  return launch(warp_tiles<Sampler>, grid, stream, p, plan);
}

template <class T, int kTaps>
cudaError_t launch_interpolation(const SamplingParams& p, cudaStream_t stream) {
  switch (p.source.format.channels) {
    case 1:
      return launch_tiles<Interpolator<T, Taps<kTaps>, 1>>(p, stream);
    case 2:
      return launch_tiles<Interpolator<T, Taps<kTaps>, 2>>(p, stream);
    case 3:
      return launch_tiles<Interpolator<T, Taps<kTaps>, 3>>(p, stream);
    default:
      return launch_tiles<Interpolator<T, Taps<kTaps>, 4>>(p, stream);
  }
}

}  // namespace

bool suits_tiles(const SamplingParams& p) {
  // A smaller result would leave most of a tile's threads idle.
  const bool fills_tiles = p.target.size.height >= 8 && p.target.size.width >= 16;
  if (!fills_tiles || !p.matrix.data || p.dimensions != 2) return false;
  if (p.method > Method::kLinear && (p.antialias || p.border == Border::kTrim)) return false;
  const int channels = p.source.format.channels, bytes = p.source.format.bytes();
  if (!p.copy_bits) return p.method != Method::kNearest && channels >= 1 && channels <= 4;
  return with_widest_unit(bytes, [&]<class Unit>(Unit) {
    return bytes == sizeof(Unit) || (sizeof(Unit) <= 4 && bytes == 3 * sizeof(Unit));
  });
}

cudaError_t launch_warp_tiles(const SamplingParams& p, cudaStream_t stream) {
  if (p.copy_bits) {
    return with_widest_unit(p.source.format.bytes(), [&]<class Unit>(Unit) {
      if constexpr (sizeof(Unit) <= 4) {
        if (p.source.format.bytes() != sizeof(Unit))
          return launch_tiles<Copier<Unit, 3>>(p, stream);
      }
      return launch_tiles<Copier<Unit, 1>>(p, stream);
    });
  }
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    return p.method == Method::kLinear ? launch_interpolation<T, 2>(p, stream)
                                       : launch_interpolation<T, 4>(p, stream);
  });
}

}  // namespace jaxgpu
