// The warp of an image of up to four channels. A block stages the source that its tile maps to.
//
// Gathering along a slanted line from global memory costs a cache lookup for each source row and
// tap. Shared memory serves all rows at once.
#include <algorithm>
#include <bit>

#include "kernels/launch.cuh"
#include "kernels/widened.cuh"
#include "kernels/window.cuh"

namespace jaxgpu {
namespace {

constexpr int kThreads = 128;

struct TilePlan {
  Tiling tiling;
  int width_shift;  // A tile's width is a power of two.
  int strip;        // Rows for each thread: a multiple of the sampler's kRowsAtOnce, below 32.
  int result_pitch;
  int source_offset;
  int source_bytes;
};

// The pixels under the tile's taps, as far as they fit, and beyond the image if its border can be
// staged. It is only a cache: points whose taps it misses are sampled from global memory.
template <class Sampler>
__device__ __forceinline__ Window find_window(const Mapping<2>& mapping, const Tile& tile,
                                              const Image& image, auto can_stage_border,
                                              int capacity) {
  using Reach = Footprint<Sampler::kTaps>;
  const Point<2> corner = mapping({tile.x + (threadIdx.x & 1 ? tile.width - 0.5f : 0.5f),
                                   tile.y + (threadIdx.x & 2 ? tile.height - 0.5f : 0.5f)});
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
  const bool inner = min(low[0], low[1]) >= 0 && high[0] <= image.width && high[1] <= image.height;
  if (bytes_of(window) <= capacity && (inner || can_stage_border())) return window;

  window = window.inside(image);
  // A window several times too large is sampled too sparsely to be worth loading.
  if (window.width < Sampler::kTaps || bytes_of(window) > 2 * capacity) return {};
  if (bytes_of(window) > capacity) {
    window.height = capacity / loaded_pitch(window.width * Sampler::kBytes, image.pitch);
  }
  return window;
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

// Antialiasing waits on the cache, so it trades registers for threads.
template <class Sampler, bool kAntialias>
__global__ __launch_bounds__(kThreads, kAntialias ? 8 : 6) void warp_tiles(
    const __grid_constant__ SamplingParams p, const __grid_constant__ TilePlan plan) {
  using Value = typename Sampler::Value;
  constexpr int kUnrolled = Sampler::kRowsAtOnce;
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
  const auto can_stage_border = [&] {
    return image.height && image.width && p.border != Border::kTrim &&
           (p.border != Border::kConstant || Sampler::can_stage(p, *fill));
  };
  const Window window =
      valid.height && valid.width
          ? find_window<Sampler>(mapping, valid, image, can_stage_border, plan.source_bytes)
          : Window{};
  const Rows source = stage_window<typename Sampler::Bits>(
      plan.source_offset, image, window, Sampler::kBytes / sizeof(typename Sampler::Bits), p.border,
      [&](int unit) { return Sampler::bits_of((*fill)[unit]); });

  const StagedTaps taps(source, window, Sampler::kTaps, Sampler::kBytes);
  // A thread takes a strip of pixels down the tile, so that a warp's lanes lie side by side.
  const int x = threadIdx.x & ((1 << plan.width_shift) - 1);
  const int top = (threadIdx.x >> plan.width_shift) * plan.strip;
  const int strip = x < tile.width ? clamp(tile.height - top, 0, plan.strip) : 0;
  const int valid_strip = x < valid.width ? clamp(valid.height - top, 0, strip) : 0;
  const Point<2> centre = {tile.x + x + 0.5f, tile.y + top + 0.5f};
  uint8_t* const first = shared<uint8_t>(result[top] + x * p.target.format.bytes());

  // The first pass has no branch. It writes nonsense where the window misses, and says so.
  uint32_t hits = 0;
  Point<2> next = centre;
#pragma unroll 1
  for (int y = 0; y < (taps.rows ? valid_strip : 0); y += kUnrolled, next[1] += kUnrolled) {
    const auto points = mapping.column<kUnrolled>(next);
    Value values[kUnrolled];
    uint32_t new_hits = 0;
#pragma unroll
    for (int i = 0; i < kUnrolled; ++i) {
      bool hit;
      values[i] = Sampler::staged(p, taps, points[i], hit);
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
  const Size tile = {widest <= 8 ? 48 : 16, widest <= 4 ? 64 : 32};
  // Room for the tile's bounding box under any rotation, shrunk a little.
  const int side = (tile.height + tile.width) * 4 / 5 + Sampler::kTaps;
  const int source_bytes = side * loaded_pitch(side * Sampler::kBytes, 0);
  const int result_pitch = tile.width * result_bytes;
  const TilePlan plan = {Tiling(p.target.samples, p.target.size, tile),
                         std::countr_zero<uint32_t>(tile.width),
                         tile.height * tile.width / kThreads,
                         result_pitch,
                         tile.height * result_pitch,
                         source_bytes};
  const Grid grid = {plan.tiling.count(), kThreads,
                     plan.source_offset + loaded_bytes(1, source_bytes)};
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
