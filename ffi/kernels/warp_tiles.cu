// The warp of an image of up to four channels. A block stages the source that its tile maps to.
//
// Gathering along a slanted line from global memory costs a cache lookup for each source row and
// tap. Shared memory serves all rows at once.
#include <algorithm>
#include <bit>

#include "kernels/launch.cuh"
#include "kernels/staged_taps.cuh"
#include "kernels/widened.cuh"

namespace jaxgpu {
namespace {

constexpr int kThreads = 128;

// How many pixels of its strip a thread has the registers for.
template <class Sampler>
constexpr int kRowsAtOnce = Sampler::kTaps == 4 ? 2 : 4;
template <int kTaps, int kChannels>
constexpr int kRowsAtOnce<ByteInterpolator<kTaps, kChannels>> = (kChannels == 1 ? 24 : 12) / kTaps;

struct TilePlan {
  Tiling tiling;
  int width_shift;  // A tile's width is a power of two.
  int strip;        // Rows for each thread: a multiple of kRowsAtOnce, below 64.
  int result_pitch;
  int source_offset;
  int source_bytes;
};

// The pixels under the tile's taps, as far as they fit, and beyond the image if its border can be
// staged, or else by `margin`. It is only a cache: points whose taps it misses are sampled from
// global memory.
template <class Sampler>
__device__ __forceinline__ Window find_window(const Mapping<2>& mapping, const Tile& tile,
                                              const Image& image, auto can_stage_border, int margin,
                                              int capacity) {
  using Reach = Footprint<Sampler::kTaps>;
  const int height = round_up(tile.height, kRowsAtOnce<Sampler>);
  const Point<2> corner = mapping({tile.x + (threadIdx.x & 1 ? tile.width - 0.5f : 0.5f),
                                   tile.y + (threadIdx.x & 2 ? height - 0.5f : 0.5f)});
  Values<int, 2> low, high;
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    constexpr float kFar = kMaxSampledSide - 8;
    float least = fminf(fmaxf(corner[a] - Reach::kShift, -kFar), kFar), most = least;
#pragma unroll
    for (int mask = 1; mask <= 2; mask *= 2) {
      least = fminf(least, __shfl_xor_sync(kWholeWarp, least, mask));
      most = fmaxf(most, __shfl_xor_sync(kWholeWarp, most, mask));
    }
    low[a] = static_cast<int>(floorf(least)) - Reach::kBefore;
    high[a] = static_cast<int>(floorf(most)) - Reach::kBefore + Sampler::kTaps;
  }
  const auto bytes_of = [&](const Window& window) {
    return int64_t{window.height} * loaded_pitch(window.width * Sampler::kBytes, image.pitch);
  };
  Window window = {low[1], low[0], high[1] - low[1], high[0] - low[0]};
  if (bytes_of(window) <= capacity && (window.lies_in(image) || can_stage_border())) return window;

  window = window.inside(image, margin);
  // A window several times too large is sampled too sparsely to be worth loading.
  if (bytes_of(window) > 2 * capacity) return {};
  if (bytes_of(window) > capacity) {
    window.height = capacity / loaded_pitch(window.width * Sampler::kBytes, image.pitch);
  }
  return min(window.height, window.width) < Sampler::kTaps ? Window{} : window;
}

// The taps of a sample that shrinks cover too much to stage.
template <class Sampler>
__device__ __forceinline__ void filter_tile(const SamplingParams& p, const Tile& tile,
                                            const Image& image, const Mapping<2>& mapping,
                                            Rows result) {
  const Field<2> field(p.source, image);
  const auto* const fill = fill_of<Sampler>(p, tile.plane);
#pragma unroll 1
  for (int y = threadIdx.x / kWarpSize; y < tile.height; y += blockDim.x / kWarpSize) {
#pragma unroll 1
    for (int x = threadIdx.x % kWarpSize; x < tile.width; x += kWarpSize) {
      typename Sampler::Value value[1] = {};
      if (!p.keep_size || (tile.x + x < image.width && tile.y + y < image.height)) {
        const Point<2> centre = pixel_centre<2>(p, tile.y + y, tile.x + x), point = mapping(centre);
        value[0] = sample_widened<typename Sampler::Element>(
            p, field, point, mapping.shrink_factors(centre, point), *fill);
#pragma unroll
        for (float& each : value[0].value)
          each *= kSumGain<typename Sampler::Element> / Sampler::kUnit;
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

// Antialiasing waits on the cache, so it trades registers for threads. The linear warp of single
// bytes leaves the shared memory for one more block.
template <class Sampler, bool kAntialias>
constexpr int kRegisters = kAntialias                                    ? 64
                           : Sampler::kTaps == 2 && Sampler::kBytes == 1 ? 72
                                                                         : 80;

template <class Sampler, bool kAntialias>
__global__ __maxnreg__((kRegisters<Sampler, kAntialias>)) void warp_tiles(
    const __grid_constant__ SamplingParams p, const __grid_constant__ TilePlan plan) {
  using Value = typename Sampler::Value;
  constexpr int kUnrolled = kRowsAtOnce<Sampler>;
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const Mapping<2> mapping(p, p.matrix[tile.plane]);
  const Rows result = {0, plan.result_pitch};
  if constexpr (kAntialias) {
    if (mapping.may_shrink()) {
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
  // A trimmed image repeats its edge for the taps of points in it. Other points are `fill`.
  const bool has_pixels = image.height && image.width, trims = p.border == Border::kTrim;
  const auto can_stage_border = [&] {
    return has_pixels && !trims && (p.border != Border::kConstant || Sampler::can_stage(p, *fill));
  };
  const Window window = valid.height && valid.width
                            ? find_window<Sampler>(mapping, valid, image, can_stage_border,
                                                   trims && has_pixels, plan.source_bytes)
                            : Window{};
  const Rows source = stage_window<typename Sampler::Bits>(
      plan.source_offset, image, window, Sampler::kBytes / sizeof(typename Sampler::Bits),
      trims ? Border::kEdge : p.border, [&](int unit) { return Sampler::bits_of((*fill)[unit]); });
  const bool meets_edge =
      Sampler::kTaps <= 2 && trims && (!window.height || !window.lies_in(image));

  const StagedTaps<Sampler> taps(source, window);
  // A thread takes a strip of pixels down the tile, so that a warp's lanes lie side by side.
  const int x = threadIdx.x & ((1 << plan.width_shift) - 1);
  const int top = (threadIdx.x >> plan.width_shift) * plan.strip;
  const int strip = x < tile.width ? clamp(tile.height - top, 0, plan.strip) : 0;
  const int valid_strip = x < valid.width ? clamp(valid.height - top, 0, strip) : 0;
  const Point<2> centre = {tile.x + x + 0.5f, tile.y + top + 0.5f};
  uint8_t* const first = shared<uint8_t>(result[top] + x * p.target.format.bytes());

  // The first pass leaves out any rows of which the window misses one.
  uint64_t missed = ~uint64_t{0} << valid_strip;
  Point<2> next = centre;
#pragma unroll 1
  for (int y = 0; y < valid_strip; y += kUnrolled, next[1] += kUnrolled) {
    auto points = mapping.column<kUnrolled>(next);
    // Without perspective, rounding too leaves the other points between these two.
    bool hit = taps.cover(points[0]) & taps.cover(points[kUnrolled - 1]);
    uint32_t outside = 0;
    if (meets_edge || mapping.has_perspective()) {
      hit = true;
#pragma unroll
      for (int i = 0; i < kUnrolled; ++i) {
        const auto [across, down] = points[i].value;
        const bool counts = !meets_edge | ((across >= 0) & (across < image.width) & (down >= 0) &
                                           (down < image.height));
        hit &= !counts | taps.cover(points[i]);
        if (!counts) outside |= 1 << i, points[i] = {window.x + 0.5f, window.y + 0.5f};
      }
    }
    if (hit) {
      Value values[kUnrolled];
#pragma unroll
      for (int i = 0; i < kUnrolled; ++i) values[i] = taps.sample(p, points[i]);
      if (outside) {
        const Value beyond = Sampler::as_result(*fill);
#pragma unroll
        for (int i = 0; i < kUnrolled; ++i) {
          if (outside >> i & 1) values[i] = beyond;
        }
      }
#pragma unroll
      for (const Value& value : values) hit &= Sampler::is_settled(value);
      Sampler::normalise(p, fill, values);
      Sampler::write(p, first + y * result.pitch, result.pitch, values);
    }
    if (!hit) missed |= ((uint64_t{1} << kUnrolled) - 1) << y;
  }

#pragma unroll 1
  for (missed &= (uint64_t{1} << strip) - 1; missed; missed &= missed - 1) {
    const int y = __ffsll(missed) - 1;
    Value value[1] = {};
    if (y < valid_strip) {
      value[0] = Sampler::anywhere(p, Field<2>(p.source, image),
                                   mapping({centre[0], centre[1] + y}), {}, *fill);
      Sampler::normalise(p, fill, value);
    }
    Sampler::write(p, first + y * result.pitch, 0, value);
  }
  store_tile(p, tile, result);
}

template <class Sampler>
cudaError_t launch_tiles(const SamplingParams& p, cudaStream_t stream) {
  const int result_bytes = p.target.format.bytes();
  const int widest = std::max(Sampler::kBytes, result_bytes);
  constexpr int kRows = kRowsAtOnce<Sampler>;
  int width = widest <= 4 ? 64 : 32;
  int strip = widest == 1 ? 54 / kRows * kRows : widest <= 4 ? 24 : widest <= 8 ? 12 : 4;
  const auto tile_size = [&] { return Size{strip * kThreads / width, width}; };
  // A small batch waits on its longest strip, so it gets smaller tiles.
  constexpr int kManyTiles = 256;
  while (strip > kRows &&
         Tiling(p.target.samples, p.target.size, tile_size()).count() < kManyTiles) {
    strip = round_up(strip / 2, kRows), width = 32;
  }
  const Size tile = tile_size();
  const Tiling tiling(p.target.samples, p.target.size, tile);
  // Room for the tile's bounding box under any rotation, shrunk a little. Single bytes leave enough
  // for more, but their linear warp gains more by another block.
  const int twentieths = widest > 1 ? 16 : Sampler::kTaps == 2 ? 17 : 19;
  const int side = (tile.height + tile.width) * twentieths / 20 + Sampler::kTaps;
  const int source_bytes = side * loaded_pitch(side * Sampler::kBytes, 0);
  const int result_pitch = tile.width * result_bytes;
  const TilePlan plan = {tiling,
                         std::countr_zero<uint32_t>(tile.width),
                         strip,
                         result_pitch,
                         tile.height * result_pitch,
                         source_bytes};
  const Grid grid = {tiling.count(), kThreads, plan.source_offset + loaded_bytes(1, source_bytes)};
  if constexpr (Sampler::kTaps == 2) {
    if (p.antialias) return launch(warp_tiles<Sampler, true>, grid, stream, p, plan);
  }
  return launch(warp_tiles<Sampler, false>, grid, stream, p, plan);
}

template <class T, int kTaps, int kChannels>
cudaError_t launch_by_result(const SamplingParams& p, cudaStream_t stream) {
  if constexpr (sizeof(T) == 1) {
    if (allows_short_weights(p.source.format.type, p.target.format.type)) {
      return launch_tiles<ByteInterpolator<kTaps, kChannels>>(p, stream);
    }
  }
  return launch_tiles<Interpolator<T, Taps<kTaps>, kChannels>>(p, stream);
}

template <class T, int kTaps>
cudaError_t launch_interpolation(const SamplingParams& p, cudaStream_t stream) {
  switch (p.source.format.channels) {
    case 1:
      return launch_by_result<T, kTaps, 1>(p, stream);
    case 2:
      return launch_tiles<Interpolator<T, Taps<kTaps>, 2>>(p, stream);
    case 3:
      return launch_by_result<T, kTaps, 3>(p, stream);
    default:
      return launch_by_result<T, kTaps, 4>(p, stream);
  }
}

}  // namespace

bool suits_tiles(const SamplingParams& p) {
  if (!fills_tiles(p.target.size) || !p.matrix.data || p.dimensions != 2) return false;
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
