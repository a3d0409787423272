// The warp of an image of up to four channels, from a window staged in shared memory.
//
// Gathering along a slanted line from global memory costs a cache lookup for each source row and
// tap, whereas shared memory serves all rows at once. A block takes one tile of the result:
// 1. It maps the tile's corners to find the source window, and stages that with its border.
// 2. Each thread samples a strip of one column from the window, a few rows at a time.
// 3. Each thread samples from global memory the pixels whose taps the window missed.
// 4. The block stores the tile, which it has assembled in shared memory.
//
// An antialiased sample that shrinks has too many taps to stage, so it replaces steps 1 to 3 by
// antialias_tile.
#include "ops/sample/antialiased_linear.cuh"
#include "ops/sample/plans.h"
#include "ops/sample/staged_taps.cuh"

namespace jaxgpu {

// Returns the window to stage: the pixels under the tile's taps, as far as they fit in `capacity`
// bytes. It extends beyond the image freely if the border can be staged, and otherwise by at most
// `margin`. The window is only a cache, so it may be partial or empty.
template <class Sampler, int kRowsAtOnce>
__device__ __forceinline__ Window find_window(const Mapping<2>& mapping, const Tile& tile,
                                              const Image& image, auto can_stage_border, int margin,
                                              int capacity) {
  using Alignment = TapAlignment<Sampler::kTaps>;
  const int height = round_up(tile.height, kRowsAtOnce);
  // Each four adjacent lanes map the four corners, and share the bounds by shuffles.
  const Point<2> corner = mapping({tile.x + (threadIdx.x & 1 ? tile.width - 0.5f : 0.5f),
                                   tile.y + (threadIdx.x & 2 ? height - 0.5f : 0.5f)});
  Values<int, 2> low, high;
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    constexpr float kFar = kMaxSampledSide - 8;
    float least = fminf(fmaxf(corner[a] - Alignment::kShift, -kFar), kFar), most = least;
#pragma unroll
    for (int mask = 1; mask <= 2; mask *= 2) {
      least = fminf(least, __shfl_xor_sync(kFullWarpMask, least, mask));
      most = fmaxf(most, __shfl_xor_sync(kFullWarpMask, most, mask));
    }
    low[a] = static_cast<int>(floorf(least)) - Alignment::kBefore;
    high[a] = static_cast<int>(floorf(most)) - Alignment::kBefore + Sampler::kTaps;
  }
  const auto bytes_of = [&](const Window& window) {
    return int64_t{window.height} * loaded_pitch(window.width * Sampler::kBytes, image.pitch);
  };
  Window window = {low[1], low[0], high[1] - low[1], high[0] - low[0]};
  if (bytes_of(window) <= capacity && (window.lies_in(image) || can_stage_border())) return window;

  window = window.clipped_to(image, margin);
  if (bytes_of(window) > WarpTilesPolicy::kMaxWindowExcess * capacity) return {};
  if (bytes_of(window) > capacity) {
    window.height = capacity / loaded_pitch(window.width * Sampler::kBytes, image.pitch);
  }
  return min(window.height, window.width) < Sampler::kTaps ? Window{} : window;
}

// Asks for the source under a grid of points in the tile. The filter's loops are short, and would
// otherwise wait for memory at each new row. A point's cache line also serves its neighbours.
__device__ __forceinline__ void prefetch_under(const Tile& tile, const Mapping<2>& mapping,
                                               const SourceView<2>& view) {
  constexpr int kAcross = 4, kPerRow = 2;
  const float x = tile.x + threadIdx.x % kAcross * (tile.width / (kAcross - 1.0f));
#pragma unroll 1
  for (int y = threadIdx.x / kAcross; y < kPerRow * tile.height; y += blockDim.x / kAcross) {
    const Point<2> point = mapping({x, tile.y + y * (1.0f / kPerRow)});
    if (!view.may_have_source(point, 0, Border::kTrim)) continue;
    prefetch_line(view.data + static_cast<int>(point[1]) * view.stride[1] +
                  static_cast<int>(point[0]) * view.stride[0]);
  }
}

// Fills `result` with the antialiased tile, reading every tap from global memory.
template <class Sampler>
__device__ __forceinline__ void antialias_tile(const SamplingParams& p, const Tile& tile,
                                               const Image& image, const Mapping<2>& mapping,
                                               SharedRows result) {
  using Value = typename Sampler::Value;
  using Element = typename Sampler::Element;
  constexpr int kChannels = Sampler::kBytes / sizeof(Element);
  const SourceView<2> view(p.source, image);
  const Value* const fill = fill_of<Sampler>(p, tile.plane);
  typename Sampler::Normalization by = {splat<kChannels>(1.0f), {}};
  if (p.normalize) by = Sampler::normalization(p, fill);
  // Without perspective, all pixels have one filter, unless it is wide enough to have strides.
  const Widening<2> common = {mapping.shrink_factors({}, {})};
  const bool is_common = !mapping.has_perspective() && common.widest() <= kSparseWidth;
  prefetch_under(tile, mapping, view);
#pragma unroll 1
  for (int y = threadIdx.x / kWarpSize; y < tile.height; y += blockDim.x / kWarpSize) {
#pragma unroll 1
    for (int x = threadIdx.x % kWarpSize; x < tile.width; x += kWarpSize) {
      Value value[1] = {};
      if (!p.keep_size || (tile.x + x < image.width && tile.y + y < image.height)) {
        const Point<2> point = mapping(pixel_centre<2>(p, tile.y + y, tile.x + x));
        const Widening<2> widening =
            is_common ? common
                      : widening_at(p, mapping, view.extent, tile.y + y, tile.x + x, point);
        const Value sum = sample_antialiased_linear<Element>(p, view, point, widening, *fill);
#pragma unroll
        for (int c = 0; c < kChannels; ++c)
          value[0][c] = fmaf(sum[c] * (kSumGain<Element> / Sampler::kUnit), by.gain[c], by.bias[c]);
      }
      Sampler::write(p, shared<uint8_t>(result[y] + x * p.target.format.bytes()), 0, value);
    }
  }
}

__device__ __forceinline__ void store_tile(const SamplingParams& p, const Tile& tile,
                                           SharedRows result) {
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
  const SharedRows result = {0, plan.result_pitch};
  if constexpr (kAntialias) {
    if (mapping.may_shrink()) {
      antialias_tile<Sampler>(p, tile, image, mapping, result);
      return store_tile(p, tile, result);
    }
  }
  const Value* const fill = fill_of<Sampler>(p, tile.plane);

  // Step 1: find and stage the window.
  Tile valid = tile;
  if (p.keep_size) {
    valid.height = clamp(image.height - tile.y, 0, tile.height);
    valid.width = clamp(image.width - tile.x, 0, tile.width);
  }
  // With Border::kTrim, the taps of a point inside the image repeat the edge, and a point outside
  // is `fill`.
  const bool has_pixels = image.height && image.width, trims = p.border == Border::kTrim;
  const auto can_stage_border = [&] {
    return has_pixels && !trims &&
           (p.border != Border::kConstant || Sampler::can_stage_fill(p, *fill));
  };
  const Window window = valid.height && valid.width ? find_window<Sampler, kRowsAtOnce>(
                                                          mapping, valid, image, can_stage_border,
                                                          trims && has_pixels, plan.source_bytes)
                                                    : Window{};
  const SharedRows source = stage_window<typename Sampler::Bits>(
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

  // Step 2: sample from the window. If it misses a tap of any of the rows taken at once, all of
  // them set their bits in `missed`. Padding rows start with their bits set.
  uint64_t missed = ~uint64_t{0} << valid_strip;
  Point<2> next = centre;
#pragma unroll 1
  for (int y = 0; y < valid_strip; y += kRowsAtOnce, next[1] += kRowsAtOnce) {
    auto points = mapping.column<kRowsAtOnce>(next);
    // Without perspective, the other points lie between these two, even after rounding.
    bool hit = taps.covers(points[0]) & taps.covers(points[kRowsAtOnce - 1]);
    uint32_t outside = 0;
    if (meets_edge || mapping.has_perspective()) {
      hit = true;
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const auto [px, py] = points[i].value;
        const bool counts =
            !meets_edge | ((px >= 0) & (px < image.width) & (py >= 0) & (py < image.height));
        hit &= !counts | taps.covers(points[i]);
        if (!counts) outside |= 1 << i, points[i] = {window.x + 0.5f, window.y + 0.5f};
      }
    }
    if (hit) {
      Value values[kRowsAtOnce];
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) values[i] = taps.sample(p, points[i]);
      if (outside) {
        const Value beyond = Sampler::from_source_scale(*fill);
#pragma unroll
        for (int i = 0; i < kRowsAtOnce; ++i) {
          if (outside >> i & 1) values[i] = beyond;
        }
      }
#pragma unroll
      for (const Value& value : values) hit &= Sampler::is_nan_free(value);
      Sampler::normalize(p, fill, values);
      Sampler::write(p, first + y * result.pitch, result.pitch, values);
    }
    if (!hit) missed |= ((uint64_t{1} << kRowsAtOnce) - 1) << y;
  }

  // Step 3: sample the missed rows from global memory, and zero padding.
#pragma unroll 1
  for (missed &= (uint64_t{1} << strip) - 1; missed; missed &= missed - 1) {
    const int y = __ffsll(missed) - 1;
    Value value[1] = {};
    if (y < valid_strip) {
      value[0] = Sampler::sample_with_border(p, SourceView<2>(p.source, image),
                                             mapping({centre[0], centre[1] + y}), {}, *fill);
      Sampler::normalize(p, fill, value);
    }
    Sampler::write(p, first + y * result.pitch, 0, value);
  }

  // Step 4: store the tile.
  store_tile(p, tile, result);
}

}  // namespace jaxgpu
