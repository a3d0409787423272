// The warp of an image of up to four channels. A block stages the source that its tile maps to.
//
// Gathering along a slanted line from global memory costs a cache lookup for each source row and
// tap. Shared memory serves all rows at once.
#include "ops/sample/antialiased_linear.cuh"
#include "ops/sample/plans.h"
#include "ops/sample/staged_taps.cuh"

namespace jaxgpu {

// The pixels under the tile's taps, as far as they fit, and beyond the image if its border can be
// staged, or else by `margin`. It is only a cache: points whose taps it misses are sampled from
// global memory.
template <class Sampler, int kRowsAtOnce>
__device__ __forceinline__ Window find_window(const Mapping<2>& mapping, const Tile& tile,
                                              const Image& image, auto can_stage_border, int margin,
                                              int capacity) {
  using Reach = Footprint<Sampler::kTaps>;
  const int height = round_up(tile.height, kRowsAtOnce);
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

template <class Sampler, int kRowsAtOnce, bool kAntialias>
__global__ __maxnreg__(WarpTilesPolicy::registers(
    Sampler::kTaps, Sampler::kBytes,
    kAntialias)) void warp_tiles(const __grid_constant__ SamplingParams p,
                                 const __grid_constant__ WarpTilesPlan plan) {
  using Value = typename Sampler::Value;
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
  const Window window = valid.height && valid.width ? find_window<Sampler, kRowsAtOnce>(
                                                          mapping, valid, image, can_stage_border,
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
  for (int y = 0; y < valid_strip; y += kRowsAtOnce, next[1] += kRowsAtOnce) {
    auto points = mapping.column<kRowsAtOnce>(next);
    // Without perspective, rounding too leaves the other points between these two.
    bool hit = taps.cover(points[0]) & taps.cover(points[kRowsAtOnce - 1]);
    uint32_t outside = 0;
    if (meets_edge || mapping.has_perspective()) {
      hit = true;
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const auto [across, down] = points[i].value;
        const bool counts = !meets_edge | ((across >= 0) & (across < image.width) & (down >= 0) &
                                           (down < image.height));
        hit &= !counts | taps.cover(points[i]);
        if (!counts) outside |= 1 << i, points[i] = {window.x + 0.5f, window.y + 0.5f};
      }
    }
    if (hit) {
      Value values[kRowsAtOnce];
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) values[i] = taps.sample(p, points[i]);
      if (outside) {
        const Value beyond = Sampler::as_result(*fill);
#pragma unroll
        for (int i = 0; i < kRowsAtOnce; ++i) {
          if (outside >> i & 1) values[i] = beyond;
        }
      }
#pragma unroll
      for (const Value& value : values) hit &= Sampler::is_settled(value);
      Sampler::normalise(p, fill, values);
      Sampler::write(p, first + y * result.pitch, result.pitch, values);
    }
    if (!hit) missed |= ((uint64_t{1} << kRowsAtOnce) - 1) << y;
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

}  // namespace jaxgpu
