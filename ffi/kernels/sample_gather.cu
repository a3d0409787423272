// The gradients of a float16 or bfloat16 image and of the points that sample it, linearly and with
// a constant border.
//
// As in warp_gather.cu, a source pixel's sum stays in registers. But points can be anywhere, so a
// first kernel lists the patches of points near each tile of the source. In a second, a block links
// its points by the cell of four pixels that they lie in, and a thread follows one cell's links.
#include "kernels/launch.cuh"
#include "kernels/slopes.cuh"

namespace jaxgpu {
namespace {

// A warp spans a row of a tile's cells, which is one longer than a row of its pixels.
constexpr Size kTile = {32, kWarpSize - 1};
constexpr int kWarps = 8;

// A tile has about 50 patches if the points are as dense as the pixels. Its sample is left over if
// it has more than kMostPatches, or if a patch reaches more than kMostTiles.
constexpr int kPatchesAtOnce = 64, kMostPatches = 3 * kPatchesAtOnce, kMostTiles = 32;

// Atomic additions to one sector of memory would wait on each other.
constexpr int kCountStride = 8;

// A point for each lane of a warp. The last patch of a row or column is moved back to be whole, and
// leaves the points that it then repeats to the one before.
struct Patch {
  static constexpr uint32_t kMovedLeft = 1u << 30, kMovedUp = 1u << 31;
  uint32_t bits;  // Those flags, and the number of its first point.

  __device__ static Patch at(int y, int x, Size size) {
    const int top = min(y, size.height - kLayers), left = min(x, size.width - kWarpColumns);
    return {static_cast<uint32_t>(top * size.width + left) | (top < y ? kMovedUp : 0) |
            (left < x ? kMovedLeft : 0)};
  }

  __device__ bool has(uint32_t lane, Size size) const {
    const bool repeats_row = lane / kWarpColumns < -static_cast<uint32_t>(size.height) % kLayers;
    const bool repeats_column =
        lane % kWarpColumns < -static_cast<uint32_t>(size.width) % kWarpColumns;
    return !(bits & ((repeats_row ? kMovedUp : 0) | (repeats_column ? kMovedLeft : 0)));
  }

  __device__ uint32_t point(uint32_t lane, Size size) const {
    return bits % kMovedLeft + (lane / kWarpColumns * size.width + lane % kWarpColumns);
  }
};

struct Plan {
  Tiling strips, tiles;  // Of the points, and of the source.
  int tiles_across, tiles_of_sample;
  // For each tile.
  uint32_t* counts;
  Patch* lists;
};

// Cells are numbered by their last pixel, so from 0 to the image's size if they have one in it.
struct Place {
  uint32_t x, y;
  Point<2> fraction;

  __device__ __forceinline__ explicit Place(Point<2> point) {
    x = split(point[0] - 0.5f, fraction[0]) + 1, y = split(point[1] - 0.5f, fraction[1]) + 1;
  }

  __device__ bool touches(Size image) const {
    return image.width && image.height && x <= static_cast<uint32_t>(image.width) &&
           y <= static_cast<uint32_t>(image.height);
  }
};

using Coords = Elements<float, 2>;

__device__ __forceinline__ const Coords* coords_of(const SamplingParams& p, uint32_t sample) {
  return reinterpret_cast<const Coords*>(p.coords[sample]);
}

__device__ __forceinline__ Coords* by_coords_of(const SamplingGradientParams& g, uint32_t sample) {
  const Size size = g.op.target.size;
  return reinterpret_cast<Coords*>(g.coords) + int64_t{sample} * (size.height * size.width);
}

// It also gives points that touch no pixel their gradient of zero.
__global__ __launch_bounds__(kThreads) void list_patches(
    const __grid_constant__ SamplingGradientParams g, const __grid_constant__ Plan plan) {
  const SamplingParams& p = g.op;
  const Tile strip = plan.strips[blockIdx.x];
  const int x = strip.x + threadIdx.x / kWarpSize * kWarpColumns, lane = threadIdx.x % kWarpSize;
  const Size image = p.source.size(strip.plane), size = p.target.size;
  if (x >= size.width) return;
  const Coords* const coords = coords_of(p, strip.plane);
  Values<Patch, kRows> patches;
  Values<Point<2>, kRows> points;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    patches[i] = Patch::at(strip.y + i * kLayers, x, size);
    points[i] = load<float, 2>(coords + patches[i].point(lane, size));
  }

  // Each layer of lanes takes over one of the patches, with the bounds of its cells.
  static_assert(kLayers == kRows);
  Values<int, 2> low = {}, high = {};
  uint32_t astray = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Place place(points[i]);
    const bool touches = place.touches(image), takes = lane / kWarpColumns == i;
    astray |= !touches << i;
#pragma unroll
    for (int a = 0; a < 2; ++a) {
      const int cell = a ? place.y : place.x;
      const int least = ~warp_max(touches ? ~cell : INT32_MIN),
                most = warp_max(touches ? cell : -1);
      if (takes) low[a] = least, high[a] = most;
    }
  }
  if (astray && g.coords) {
    Coords* const by_coords = by_coords_of(g, strip.plane);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (astray >> i & 1) by_coords[patches[i].point(lane, size)] = {};
    }
  }
  if (high[0] < 0 || lane / kWarpColumns * kLayers >= strip.height) return;

  const auto tile_of = [](int pixel, int extent, uint32_t side) {
    return clamp(pixel, 0, extent - 1) / side;
  };
  const uint32_t left = tile_of(low[0] - 1, image.width, kTile.width),
                 right = tile_of(high[0], image.width, kTile.width);
  const uint32_t top = tile_of(low[1] - 1, image.height, kTile.height),
                 bottom = tile_of(high[1], image.height, kTile.height);
  bool fits = (right + 1 - left) * (bottom + 1 - top) <= kMostTiles;
  const Patch patch = Patch::at(strip.y + lane / kWarpColumns * kLayers, x, size);
  constexpr int kAcross = 4, kDown = kWarpColumns / kAcross;
#pragma unroll 1
  for (uint32_t row = top + lane / kAcross % kDown; fits && row <= bottom; row += kDown) {
#pragma unroll 1
    for (uint32_t column = left + lane % kAcross; column <= right; column += kAcross) {
      const uint32_t tile = strip.plane * plan.tiles_of_sample + row * plan.tiles_across + column;
      const uint32_t turn = atomicAdd(plan.counts + tile * kCountStride, 1u);
      fits &= turn < kMostPatches;
      if (fits) plan.lists[int64_t{tile} * kMostPatches + turn] = patch;
    }
  }
  if (!fits) g.image.left_over[strip.plane] = true;
}

// A block's shared memory. A point's number is that of its patch and its lane.
template <class T>
struct Links {
  static constexpr int kPoints = kPatchesAtOnce * kWarpSize, kEnd = UINT16_MAX;
  struct alignas(16) Term {
    Point<2> fraction;
    Elements<T, 4> cotangent;
  };

  Term terms[kPoints];
  uint16_t next[kPoints];
  Patch patches[kPatchesAtOnce];
  uint32_t first[(kTile.height + 1) * kWarpSize];  // Of each cell.
};

// The whole block calls it, to link those points of `count` patches that lie in the tile's cells.
template <int kChannels, class T>
__device__ __forceinline__ void link_points(Links<T>& links, const SamplingParams& p,
                                            const Tile& tile, Size image, const Patch* patches,
                                            int count) {
  constexpr int kAtOnce = 4;
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  if (threadIdx.x < kPatchesAtOnce)
    links.patches[threadIdx.x] = patches[min(static_cast<int>(threadIdx.x), count - 1)];
#pragma unroll
  for (int row = 0; row < kTile.height; row += kWarps)
    links.first[row * kWarpSize + threadIdx.x] = links.kEnd;
  if (warp == 0) links.first[kTile.height * kWarpSize + lane] = links.kEnd;
  __syncthreads();

  const Coords* const coords = coords_of(p, tile.plane);
  const auto* const cotangents =
      reinterpret_cast<const Elements<T, kChannels>*>(p.target.at(tile.plane, 0, 0));
  const uint32_t columns = clamp(image.width + 1 - tile.x, 0, kTile.width + 1);
  const uint32_t rows = clamp(image.height + 1 - tile.y, 0, kTile.height + 1);
#pragma unroll 1
  for (int first = warp * kAtOnce; first < min(count, int{kPatchesAtOnce});
       first += kWarps * kAtOnce) {
    Values<Point<2>, kAtOnce> points;
    Values<Elements<T, kChannels>, kAtOnce> colors;
    Values<bool, kAtOnce> has_point;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Patch patch = links.patches[first + i];
      const uint32_t point = patch.point(lane, p.target.size);
      points[i] = load<float, 2>(coords + point), colors[i] = cotangents[point];
      has_point[i] = patch.has(lane, p.target.size) & (first + i < count);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Place place(points[i]);
      const uint32_t x = place.x - tile.x, y = place.y - tile.y,
                     number = (first + i) * kWarpSize + lane;
      typename Links<T>::Term term = {place.fraction, {}};
#pragma unroll
      for (int c = 0; c < kChannels; ++c) term.cotangent.values[c] = colors[i].values[c];
      // Whether it is linked or not, or its loads would wait for the test.
      links.terms[number] = term;
      if (has_point[i] & (x < columns) & (y < rows))
        links.next[number] = atomicExch(links.first + y * kWarpSize + x, number);
    }
  }
  __syncthreads();
}

template <class T, int kChannels>
__global__ __maxnreg__(kChannels == 4 ? 80 : 64) void gather_points(
    const __grid_constant__ SamplingGradientParams g, const __grid_constant__ Plan plan) {
  using Pixel = Color<kChannels>;
  constexpr int kOwnRows = kTile.height / kWarps;
  const SamplingParams& p = g.op;
  const Tile tile = plan.tiles[blockIdx.x];
  const int count = plan.counts[blockIdx.x * kCountStride];
  if (!is_gathered(g.image, tile.plane)) return;
  const Image image = p.source[tile.plane];
  // A thread has a column of pixels, and the cells that have those as their last pixel.
  const int lane = threadIdx.x % kWarpSize, top = threadIdx.x / kWarpSize * kOwnRows;
  const int x = tile.x + lane, y = tile.y + top;
  Coords* const by_coords = by_coords_of(g, tile.plane);
  // The cells before a thread's first pixel are another's too, which takes their points' gradients.
  const bool for_points = g.coords && (lane || !x);
  const Pixel fill = load<float, kChannels>(p.fill[tile.plane]);
  Values<Elements<T, kChannels>, kOwnRows + 1> pixels = {};
  if (g.coords) {
    const Size buffer = p.source.buffer;
#pragma unroll
    for (int r = 0; r <= kOwnRows; ++r) {
      const uint32_t at = min(y + r, buffer.height - 1) * buffer.width + min(x, buffer.width - 1);
      pixels[r] = reinterpret_cast<const Elements<T, kChannels>*>(image.data)[at];
    }
  }
  const int valid_rows = x < image.width ? image.height - y : 0;

  auto& links = *shared<Links<T>>(0);
  Values<Pixel, kOwnRows> sums = {};
#pragma unroll 1
  for (int done = 0; done < count; done += kPatchesAtOnce) {
    const Patch* const patches = plan.lists + int64_t{blockIdx.x} * kMostPatches + done;
    if (done) __syncthreads();
    link_points<kChannels>(links, p, tile, image.size(), patches, count - done);
    Values<Pixel, 4> taps = filled<4>(fill);
    Pixel of_left = {};
#pragma unroll
    for (int r = 0; r <= kOwnRows; ++r) {
      taps[0] = taps[2], taps[1] = taps[3];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        taps[3][c] = r < valid_rows ? static_cast<float>(pixels[r].values[c]) : fill[c];
        const float left = __shfl_up_sync(kWholeWarp, taps[3][c], 1);
        taps[2][c] = lane ? left : fill[c];
      }
      Pixel of_next_left = {};
#pragma unroll 1
      for (uint32_t number = links.first[(top + r) * kWarpSize + lane]; number != links.kEnd;
           number = links.next[number]) {
        const auto term = links.terms[number];
        Pixel cotangent;
#pragma unroll
        for (int c = 0; c < kChannels; ++c) cotangent[c] = term.cotangent.values[c];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          const auto add = [&](Pixel& to, int tap) {
            to[c] = fmaf(weight_of(term.fraction, tap), cotangent[c], to[c]);
          };
          if (r > 0) add(of_left, 0), add(sums[r - 1], 1);
          if (r < kOwnRows) add(of_next_left, 2), add(sums[r], 3);
        }
        if (!for_points || (r == 0 && y > 0)) continue;
        float by_weights[4];
#pragma unroll
        for (int tap = 0; tap < 4; ++tap) by_weights[tap] = weigh<T>(cotangent, taps[tap]);
        const Patch patch = links.patches[number / kWarpSize];
        by_coords[patch.point(number % kWarpSize, p.target.size)] = {
            by_fraction(by_weights, term.fraction)};
      }
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        if (r > 0) sums[r - 1][c] += __shfl_down_sync(kWholeWarp, of_left[c], 1);
      }
      of_left = of_next_left;
    }
  }

  auto* const gradient = reinterpret_cast<Elements<T, kChannels>*>(static_cast<T*>(g.image.narrow) +
                                                                   tile.plane * g.image.map.stride);
#pragma unroll
  for (int r = 0; r < kOwnRows; ++r) {
    if (lane >= tile.width || top + r >= tile.height) return;
    Elements<T, kChannels> pixel;
#pragma unroll
    for (int c = 0; c < kChannels; ++c)
      pixel.values[c] = narrow<T>(r < valid_rows ? sums[r][c] : 0);
    gradient[(y + r) * p.source.buffer.width + x] = pixel;
  }
}

Tiling tiles_of(const SamplingParams& p) { return {p.target.samples, p.source.buffer, kTile}; }

}  // namespace

bool suits_sample_gather(const SamplingGradientParams& g) {
  // Single channels have too little to narrow for a gain.
  return g.op.source.format.channels > 1 &&
         tiles_of(g.op).count() * (kMostPatches + kCountStride) <= g.image.elements;
}

cudaError_t launch_sample_gather(const SamplingGradientParams& g, cudaStream_t stream) {
  const SamplingParams& p = g.op;
  const Tiling tiles = tiles_of(p);
  // The scratch is free until the samples that are left over are added up.
  const Plan plan = {Tiling(p.target.samples, p.target.size, {kStripRows, kTileWidth}),
                     tiles,
                     ceil_div(p.source.buffer.width, kTile.width),
                     static_cast<int>(tiles.count() / p.target.samples),
                     g.image.left_over - tiles.count() * kCountStride,
                     reinterpret_cast<Patch*>(g.image.data)};
  if (const cudaError_t error =
          zero(plan.counts, tiles.count() * kCountStride + p.target.samples, stream))
    return error;
  if (const cudaError_t error =
          launch(list_patches, {plan.strips.count(), kThreads}, stream, g, plan))
    return error;
  return with_narrow_type(g.image, [&]<class T>(T) {
    const bool has_three = p.source.format.channels == 3;
    return launch(has_three ? gather_points<T, 3> : gather_points<T, 4>,
                  {tiles.count(), kWarps * kWarpSize, sizeof(Links<T>)}, stream, g, plan);
  });
}

}  // namespace jaxgpu
