// Shrinks bytes by much, with a linear filter.
//
// resize_columns.cu needs tall tiles to pay for its set-up, and a few images have too few of those.
// Here a block filters down first, straight from global memory, for four rows of the result at a
// time. That leaves so little to filter across that its weights are worked out on the way.
#include <algorithm>

#include "kernels/direct_filter.cuh"
#include "kernels/launch.cuh"
#include "kernels/short_weights.cuh"

namespace jaxgpu {
namespace {

constexpr int kMaxThreads = 256, kQuad = 4, kMaxRows = 16, kMaxTaps = 96, kMaxChannels = 4;

constexpr int kRegisters = 64, kThreadsOfSm = (64 << 10) / kRegisters;

// The short that stands for a weight of 1.
constexpr float kFullWeight = UINT16_MAX;

// The sums of one source element in four rows of the result.
using Quad = Elements<float, kQuad>;

// The taps across of one element of the result.
struct alignas(16) Column {
  int first, last;  // Elements of the source.
  float distance;   // Of the first.
  float gain;       // Normalises the weights. 0 marks a column of `fill`.
};

// The start of a block's shared memory. The Quads follow it.
struct alignas(16) Tables {
  Column columns[kMaxThreads];
  Levels levels[kMaxChannels];
  Shape across;
  int pairs;  // Of taps, for each row.
  int first_rows[kMaxRows];
  float row_gains[kMaxRows];  // As a Column's.
  uint32_t weights[kMaxTaps / 2][kMaxRows];
};

struct Plan {
  Tiling tiling;  // Of the result as rows of elements.
  Divisor<uint32_t> channels;
};

// A gap after each vector's spreads the stores over the banks.
__device__ __forceinline__ Quad& quad_at(uint32_t element) {
  return shared<Quad>(sizeof(Tables))[element + element / kVectorBytes];
}

// The sum of an output's weights. A loop over them would hold the whole block up.
__device__ __forceinline__ float total_weight(const Shape& shape, const Reach& reach) {
  const float first = reach.first - reach.whole - reach.fraction,
              taps = reach.last + 1 - reach.first;
  const float before = fminf(fmaxf(ceilf(-first), 0), taps), after = taps - before;
  // Each side of the centre weighs as much as if its taps were all at their middle.
  return before * shape.linear(first + (before - 1) / 2) +
         after * shape.linear(first + before + (after - 1) / 2);
}

__device__ __forceinline__ void weigh_column(Tables& tables, const ResizeParams& p,
                                             const Plan& plan, const Tile& tile, int source_width) {
  const BoxFilter across(p, tile.plane, 0, source_width, Method::kLinear);
  uint32_t x = tile.x + threadIdx.x;
  const int channel = plan.channels.peel(x), channels = p.source.format.channels;
  const Reach reach = across.reach(x);
  const auto element = [&](int tap) {
    return clamp(tap, 0, max(source_width - 1, 0)) * channels + channel;
  };
  tables.columns[threadIdx.x] = {
      element(reach.first), element(reach.last), reach.first - reach.whole - reach.fraction,
      reach.live ? __fdividef(1, total_weight(across.shape(), reach)) : 0};
  if (threadIdx.x == 0) tables.across = across.shape();
}

// The gain is that of the rounded weights, so a flat image stays exactly as it is.
__device__ __forceinline__ void weigh_row(Tables& tables, int i, const BoxFilter& down, int y) {
  const int pairs = ceil_div(min(down.most_taps(), down.extent), 2);
  if (i == 0) tables.pairs = pairs;
  if (pairs > kMaxTaps / 2) return;
  const Reach row = down.reach(y);
  const Shape shape = down.shape();
  uint32_t total = 0;
  const auto weight_of = [&](int tap) -> uint32_t {
    const float weight = tap <= row.last ? shape.linear(tap - row.whole - row.fraction) : 0;
    const uint16_t rounded = __float_as_uint(fmaf(weight, kFullWeight, kOnlyIntegers));
    total += rounded;
    return rounded;
  };
#pragma unroll 1
  for (int pair = 0, tap = row.first; pair < pairs; ++pair, tap += 2) {
    const uint32_t upper = weight_of(tap);
    tables.weights[pair][i] = pair_of_shorts(upper, weight_of(tap + 1));
  }
  tables.first_rows[i] = row.live ? row.first : 0;
  tables.row_gains[i] = row.live ? __fdividef(1, total) : 0;
}

// Filters the vector at `column` of the image's first row down, for the tile's row `i`.
__device__ __forceinline__ void filter_down(const Tables& tables, const Image& image,
                                            const uint8_t* column, int i, int pairs, float* to) {
  constexpr int kPairsAtOnce = 2;
  const uint32_t pitch = image.pitch;
  int y = tables.first_rows[i];
  uint32_t sums[kVectorBytes] = {};
  // Hidden from the compiler, which would add its parts up anew for each load.
#ifdef __CUDA_ARCH__
  asm("" : "+l"(column));
#endif
#pragma unroll 1
  for (int done = 0; done < pairs; done += kPairsAtOnce) {
    Elements<uint32_t, 4> rows[2 * kPairsAtOnce];
#pragma unroll
    for (int r = 0; r < 2 * kPairsAtOnce; ++r, ++y) {
      if (r >= 2 && done + r / 2 >= pairs) break;
      const uint4 vector = __ldg(reinterpret_cast<const uint4*>(
          column + uint64_t{pitch} * static_cast<uint32_t>(min(y, image.height - 1))));
      rows[r] = {{vector.x, vector.y, vector.z, vector.w}};
    }
#pragma unroll
    for (int pair = 0; pair < kPairsAtOnce; ++pair) {
      if (pair && done + pair >= pairs) break;
      const uint32_t weights = tables.weights[done + pair][i];
#pragma unroll
      for (int e = 0; e < kVectorBytes; ++e) {
        const uint32_t bytes =
            __byte_perm(rows[2 * pair].values[e / 4], rows[2 * pair + 1].values[e / 4],
                        e & 2 ? 0x7362 : 0x5140);
        sums[e] = add_products(sums[e], weights, bytes, e % 2);
      }
    }
  }
#pragma unroll
  for (int e = 0; e < kVectorBytes; ++e) to[e * kQuad] = sums[e];
}

// Adds a column's taps among the `count` elements from `first` on, which the Quads hold.
__device__ __forceinline__ void filter_across(float (&sums)[kQuad], const Tables& tables,
                                              const Plan& plan, int channels, int first,
                                              int count) {
  const Column column = tables.columns[threadIdx.x];
  const Shape across = tables.across;
  const int stop = min(column.last + 1 - first, count);
  int element = column.first - first;
  const int skipped = plan.channels.divide(max(channels - 1 - element, 0));
  element += skipped * channels;
  float distance = column.distance + skipped;
  const int taps =
      column.gain != 0 && element < stop ? plan.channels.divide(stop - element + channels - 1) : 0;
#pragma unroll 4
  for (int tap = 0; tap < taps; ++tap, element += channels, distance += 1) {
    const float weight = across.linear(distance);
    const Quad quad = quad_at(element);
#pragma unroll
    for (int r = 0; r < kQuad; ++r) sums[r] = fmaf(weight, quad.values[r], sums[r]);
  }
}

__global__ __maxnreg__(kRegisters) void shrink(const __grid_constant__ ResizeParams p,
                                               const __grid_constant__ Plan plan) {
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const int channels = p.source.format.channels;
  // The first threads each have an element of the tile, and the last work out its rows.
  Tables& tables = *shared<Tables>(0);
  const bool has_element = static_cast<int>(threadIdx.x) < tile.width;
  if (has_element) weigh_column(tables, p, plan, tile, image.width);
  if (const uint32_t c = threadIdx.x - (blockDim.x - 2 * kWarpSize);
      c < static_cast<uint32_t>(channels)) {
    tables.levels[c] = levels_of_sums(p, tile.plane, c, 1);
  }
  if (const int i = blockDim.x - 1 - threadIdx.x; i < round_up(tile.height, int{kQuad})) {
    weigh_row(tables, i, BoxFilter(p, tile.plane, 1, image.height, Method::kLinear), tile.y + i);
  }
  __syncthreads();
  const int pairs = in_common(tables.pairs);
  if (pairs > kMaxTaps / 2) return filter_tile_directly<uint8_t>(p, tile);

  // A mirrored box has its ends the other way round, and a tile may end in the middle of a pixel.
  const Column &one = tables.columns[0], &other = tables.columns[tile.width - 1];
  const int begin = in_common(max(min(one.first, other.first) + 1 - channels, 0) & -kVectorBytes);
  const int end = in_common(
      image.height ? min(max(one.last, other.last) + channels, image.width * channels) : 0);
  // Eight adjacent lanes load a whole cache line.
  constexpr int kAbreast = kWarpSize / kQuad;
  const int most_bytes = blockDim.x / kQuad * kVectorBytes,
            own_row = threadIdx.x / kAbreast % kQuad;
  const int own = (threadIdx.x / kWarpSize * kAbreast + threadIdx.x % kAbreast) * kVectorBytes;
#pragma unroll 1
  for (int top = 0; top < tile.height; top += kQuad) {
    float sums[kQuad] = {};
    // One step, unless the box is larger than was guessed.
#pragma unroll 1
    for (int first = begin; first < end; first += most_bytes) {
      if (top || first > begin) __syncthreads();
      if (first + own < end) {
        filter_down(tables, image, image.data + first + own, top + own_row, pairs,
                    &quad_at(own).values[own_row]);
      }
      __syncthreads();
      if (has_element) filter_across(sums, tables, plan, channels, first, most_bytes);
    }
    if (!has_element) continue;
    const float gain = tables.columns[threadIdx.x].gain;
    uint32_t live_rows = 0, x = tile.x + threadIdx.x;
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      const float both = gain * tables.row_gains[top + r];
      live_rows |= (both != 0) << r, sums[r] *= both;
    }
    uint8_t* const to =
        p.target.at(tile.plane, tile.y + top, 0) + x * p.target.format.element_bytes;
    write_column(to, p.target.pitch(), p.target.format.type, tile.height - top, live_rows, sums,
                 tables.levels[plan.channels.peel(x)]);
  }
}

// Tiles as wide as one step takes, and just tall enough for all blocks to run at once.
struct Layout {
  Size size;  // Of the result as rows of elements.
  int width, threads;
  int64_t turns;  // Of kQuad rows each, in a tile.

  Layout(const ResizeParams& p, Guess across)
      : size{p.target.size.height, p.target.size.width * p.target.format.channels} {
    // Beyond their scale's share, a tile's elements read this many bytes, in whole vectors.
    const float halo = (across.taps - across.scale) * p.target.format.channels + kVectorBytes;
    constexpr int kMostBytes = kMaxThreads / kQuad * kVectorBytes;
    width = even_split(
        size.width, std::min<int>((kMostBytes - halo) / across.scale, kMaxThreads - kWarpSize), 1);
    const int vectors = ceil_div<int>(width * across.scale + halo, kVectorBytes);
    threads = clamp(round_up(std::max(vectors * kQuad, width + kMaxRows), kWarpSize), 2 * kWarpSize,
                    kMaxThreads);
    const int64_t strips = std::max<int64_t>(p.target.samples * ceil_div(size.width, width), 1);
    const int64_t tiles_down = kThreadsOfSm / threads * count_sms() / strips;
    turns =
        tiles_down ? ceil_div<int64_t>(std::max(size.height, 1), tiles_down * kQuad) : INT32_MAX;
  }
};

}  // namespace

bool suits_shrinking(const ResizeParams& p, Guess across, Guess down) {
  const PixelFormat format = p.source.format;
  const int64_t pitch = int64_t{p.source.buffer.width} * format.channels;
  if (!allows_short_weights(format.type, p.target.format.type) || format.channels > kMaxChannels ||
      p.source.packed || pitch % kVectorBytes || p.method != Method::kLinear || !p.antialias) {
    return false;
  }
  // With room for a box twice the size of the image, as `fit="pad"` makes.
  constexpr float kMostScale = kMaxTaps / 4;
  if (std::min(across.scale, down.scale) < 2 || std::max(across.scale, down.scale) > kMostScale)
    return false;
  // Beyond this, resize_columns.cu's tiles are tall enough to win.
  return Layout(p, across).turns * kQuad <= kMaxRows;
}

cudaError_t launch_shrinking(const ResizeParams& p, Guess across, Guess, cudaStream_t stream) {
  const Layout layout(p, across);
  const Size tile = {static_cast<int>(layout.turns) * kQuad, layout.width};
  const Plan plan = {Tiling(p.target.samples, layout.size, tile),
                     Divisor<uint32_t>(p.target.format.channels)};
  const int quads = layout.threads / kQuad * (kVectorBytes + 1);
  const Grid grid = {plan.tiling.count(), layout.threads,
                     static_cast<int>(sizeof(Tables) + quads * sizeof(Quad))};
  return launch(shrink, grid, stream, p, plan);
}

}  // namespace jaxgpu
