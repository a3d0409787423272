// Reverse mode of the linear sampling of one or three channels.
//
// Atomic additions to global memory are what limits sampling_gradient.cu. Here a block adds its
// tile's terms up in shared memory, and sends each sum on once. Floats have no native atomic
// addition there, so its threads take turns instead.
#include "kernels/cell.cuh"
#include "kernels/gradients.cuh"
#include "kernels/launch.cuh"
#include "kernels/read_ahead.cuh"
#include "kernels/window.cuh"

namespace jaxgpu {
namespace {

// A warp takes 8 columns of a strip, as 4 layers of lanes that each have every fourth row.
constexpr int kWarpColumns = 8, kLayers = kWarpSize / kWarpColumns, kRows = kStripRows / kLayers;
constexpr int kTileWidth = 32, kThreads = kTileWidth * kLayers;

// Where more points than this share their taps, the rest add their terms to global memory.
constexpr int kMaxTurns = 8;

struct Plan {
  Tiling tiling;
  int64_t columns;  // Of one sample's strips.
  int capacity;     // Of the window, in pixels.
  ReadAhead ahead;
};

// The first and last of a tile's first taps, by axis. The sums follow it in shared memory.
struct alignas(16) Bounds {
  int low[2], high[2];
};

template <int kChannels>
using Color = Values<float, kChannels>;

template <int kChannels>
__device__ __forceinline__ void add_to_gradient(float* pixel, float weight,
                                                const Color<kChannels>& cotangent) {
#pragma unroll
  for (int c = 0; c < kChannels; ++c) atomicAdd(pixel + c, weight * cotangent[c]);
}

// The sums of one pixel's channels, as one access.
template <int kChannels>
using Sum = Elements<float, kChannels == 3 ? 4 : kChannels>;

// As much of the window under `bounds` as has room. An odd width spreads a column over the banks.
__device__ __forceinline__ Window window_of(const Bounds& bounds, int capacity) {
  if (bounds.high[0] < 0) return {};
  Window window = {bounds.low[1], bounds.low[0], bounds.high[1] - bounds.low[1] + 2,
                   (bounds.high[0] - bounds.low[0] + 2) | 1};
  // In a window several times too large, few terms would meet.
  if (int64_t{window.height} * window.width > 3 * capacity) return {};
  if (window.height * window.width > capacity) window.height = capacity / window.width;
  return window;
}

// Adds the window's sums to the gradient, from `corner` on. Those beyond the image are zeros.
template <int kChannels>
__device__ __forceinline__ void add_sums(float* corner, int64_t pitch, const Sum<kChannels>* sums,
                                         const Window& window) {
  const uint32_t elements = window.width * kChannels;
#pragma unroll 1
  for (uint32_t at = threadIdx.x % kWarpSize; at < elements; at += kWarpSize) {
    const int first = threadIdx.x / kWarpSize, warps = kThreads / kWarpSize;
    const float* from = &sums[first * window.width + at / kChannels].values[at % kChannels];
    float* to = corner + first * pitch + at;
#pragma unroll 2
    for (int row = first; row < window.height; row += warps) {
      if (*from != 0) atomicAdd(to, *from);
      from += warps * window.width * (sizeof(*sums) / sizeof(float)), to += warps * pitch;
    }
  }
}

// The whole block calls it, to add the terms of the points that are inside to `gradient`.
template <int kChannels>
__device__ __forceinline__ void spread_inner_points(
    const Values<Cell, kRows>& cells, const Values<Color<kChannels>, kRows>& cotangents,
    float* gradient, int64_t pitch, int capacity) {
  Bounds& bounds = *shared<Bounds>(0);
  Sum<kChannels>* const sums = shared<Sum<kChannels>>(sizeof(Bounds));
  uint32_t* const arrivals = reinterpret_cast<uint32_t*>(sums + capacity);
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    int low = INT32_MAX, high = -1;
#pragma unroll
    for (const Cell& cell : cells.value) {
      if (cell.inside) low = min(low, cell.first[a]), high = max(high, cell.first[a]);
    }
    atomicMin(&bounds.low[a], low);
    atomicMax(&bounds.high[a], high);
  }
  __syncthreads();
  const Window window = window_of(bounds, capacity);
#pragma unroll 1
  for (int i = threadIdx.x; i < window.height * window.width; i += kThreads)
    sums[i] = {}, arrivals[i] = 0;
  __syncthreads();

  // Points that share their taps take turns, in the order in which they come.
  Values<int, kRows> places, turns;
  int last_turn = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    turns[i] = kMaxTurns;
    if (!cells[i].inside) continue;
    const auto [x, y] = cells[i].first.value;
    if (y - window.y < window.height - 1) {
      places[i] = (y - window.y) * window.width + x - window.x;
      turns[i] = atomicAdd(arrivals + places[i], 1u);
    }
    if (turns[i] < kMaxTurns) {
      last_turn = max(last_turn, turns[i]);
      continue;
    }
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      add_to_gradient(gradient + (y + tap / 2) * pitch + (x + tap % 2) * kChannels,
                      cells[i].weight(tap), cotangents[i]);
    }
  }
  int turn = 0;
#pragma unroll 1
  do {
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      if (tap) __syncthreads();
      const auto place = [&](int i) -> Sum<kChannels>& {
        return sums[places[i] + tap / 2 * window.width + tap % 2];
      };
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (turns[i] != turn) continue;
        Sum<kChannels> sum = place(i);
#pragma unroll
        for (int c = 0; c < kChannels; ++c)
          sum.values[c] = fmaf(cells[i].weight(tap), cotangents[i][c], sum.values[c]);
        place(i) = sum;
      }
    }
  } while (__syncthreads_or(++turn <= last_turn));
  add_sums<kChannels>(gradient + window.y * pitch + window.x * kChannels, pitch, sums, window);
}

// The cotangent of a tap's weight.
template <class T, int kChannels>
__device__ __forceinline__ float weigh(const Color<kChannels>& cotangent,
                                       const Color<kChannels>& pixel) {
  float sum = 0;
#pragma unroll
  for (int c = 0; c < kChannels; ++c) sum = fmaf(cotangent[c], pixel[c], sum);
  return sum * (1 / full_scale(kPixelType<T>));
}

// The gradient of a point that is inside. For any other it reads the image's first pixels instead.
template <class T, int kChannels>
__device__ __forceinline__ Point<2> by_inner_point(const Image& image, const Cell& cell,
                                                   const Color<kChannels>& cotangent) {
  constexpr int kBytes = kChannels * sizeof(T);
  const uint8_t* row =
      image.data + (cell.inside ? cell.first[1] * image.pitch + cell.first[0] * kBytes : 0);
  float taps[4];
#pragma unroll
  for (int tap = 0; tap < 4; tap += 2, row += image.pitch) {
    const auto words =
        load_bytes<2 * kBytes, sizeof(T)>(row - misalignment(row), misalignment(row));
    Values<Color<kChannels>, 2> pixels;
#pragma unroll
    for (int i = 0; i < 2 * kChannels; ++i) {
      pixels[i / kChannels][i % kChannels] = unpack<T>(words, i) * kWeightGain<T> * kSumGain<T>;
    }
    taps[tap] = weigh<T>(cotangent, pixels[0]), taps[tap + 1] = weigh<T>(cotangent, pixels[1]);
  }
  const auto [right, down] = cell.fraction.value;
  return {(taps[1] - taps[0]) * (1 - down) + (taps[3] - taps[2]) * down,
          (taps[2] - taps[0]) * (1 - right) + (taps[3] - taps[1]) * right};
}

// Writes the partial sum of a column of a strip, whose layers each have a part of it.
__device__ __forceinline__ void write_by_matrix(float* to, const Mapping<2>::Matrix& part, int rows,
                                                bool writes) {
#pragma unroll
  for (int r = 0; r < 3; ++r) {
    if (r == rows) return;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      float sum = part[r][k];
#pragma unroll
      for (int mask = kWarpColumns; mask < kWarpSize; mask *= 2)
        sum += __shfl_xor_sync(kWholeWarp, sum, mask);
      if (writes) to[3 * r + k] = sum;
    }
  }
}

template <class T, int kChannels>
__global__ __launch_bounds__(kThreads,
                             7) void spread_cells(const __grid_constant__ SamplingGradientParams g,
                                                  const __grid_constant__ Plan plan) {
  const SamplingParams& p = g.op;
  const bool for_geometry = g.coords || g.matrix;
  if (threadIdx.x == 0) {
    *shared<Bounds>(0) = {{INT32_MAX, INT32_MAX}, {-1, -1}};
    if (for_geometry) plan.ahead.fetch_share();
  }
  __syncthreads();
  const Tile tile = plan.tiling[blockIdx.x];
  const Size size = p.target.size;
  const Image image = p.source[tile.plane];
  const Locator<2> locator(p, tile.plane);
  float* const gradient = std::is_integral_v<T> || !g.image.data
                              ? nullptr
                              : g.image.data + gradient_origin(g.image, p.source, tile.plane);

  const int x = tile.x + threadIdx.x / kWarpSize * kWarpColumns + threadIdx.x % kWarpColumns;
  const int top = tile.y + threadIdx.x % kWarpSize / kWarpColumns;
  const int end = x < size.width ? min(size.height, top + kStripRows) : 0;
  const int valid_end = p.keep_size ? (x < image.width ? min(image.height, end) : 0) : end;
  const int64_t first_pixel = (int64_t{tile.plane} * size.height + top) * size.width + x;
  const auto pixel_of = [&](int i) { return first_pixel + int64_t{i * kLayers} * size.width; };
  const auto point_of = [&](int i) {
    return locator.column<1>(top + i * kLayers, x, size.width)[0];
  };
  const auto cotangent_of = [&](int i) {
    return read_cotangent<kChannels>(p.target, pixel_of(i) * kChannels);
  };
  Mapping<2>::Matrix by_matrix = {};
  const auto pull_back = [&](int i, Point<2> point, Point<2> by_point) {
    if (g.coords) {
      reinterpret_cast<Elements<float, 2>*>(g.coords)[pixel_of(i)] = {by_point};
    } else if (g.matrix) {
      locator.mapping.pull_back(by_matrix, pixel_centre<2>(p, top + i * kLayers, x), point,
                                filled<2>(1.0f), by_point, {});
    }
  };

  // A pixel that is not valid keeps the point 0, 0, which is not inside.
  Values<Point<2>, kRows> points = {};
  Values<Color<kChannels>, kRows> cotangents = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (top + i * kLayers < valid_end) points[i] = point_of(i), cotangents[i] = cotangent_of(i);
  }
  Values<Cell, kRows> cells;
  uint32_t outer = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    cells[i] = Cell(image.size(), points[i]);
    if (!cells[i].inside && top + i * kLayers < end) outer |= 1 << i;
  }
  if (for_geometry && Cell::fits(image.size())) {
    // The registers hold the loads of two points.
#pragma unroll
    for (int i = 0; i < kRows; i += 2) {
      const Point<2> upper = by_inner_point<T>(image, cells[i], cotangents[i]);
      const Point<2> lower = by_inner_point<T>(image, cells[i + 1], cotangents[i + 1]);
      if (cells[i].inside) pull_back(i, points[i], upper);
      if (cells[i + 1].inside) pull_back(i + 1, points[i + 1], lower);
    }
  }

#pragma unroll 1
  for (; outer; outer &= outer - 1) {
    const int i = __ffs(outer) - 1;
    const Point<2> point = top + i * kLayers < valid_end ? point_of(i) : filled<2>(NAN);
    const Field<2> field(p.source, image);
    const Color<kChannels> cotangent =
        field.may_reach(point, Taps<2>::kReach, p.border) ? cotangent_of(i) : Color<kChannels>{};
    Point<2> by_point = {};
    const bool has_source = visit_taps<Taps<2>>(p, field, point, {}, [&](const FieldTap<2>& tap) {
      const float by_weight =
          weigh<T>(cotangent, tap.outside ? load<float, kChannels>(p.fill[tile.plane])
                                          : load<T, kChannels>(field.data + tap.offset));
#pragma unroll
      for (int a = 0; a < 2; ++a) by_point[a] = fmaf(by_weight, tap.by_point[a], by_point[a]);
      if (gradient && !tap.outside)
        add_to_gradient(gradient + tap.offset / sizeof(T), tap.weight, cotangent);
    });
    if (has_source || g.coords) pull_back(i, point, by_point);
  }

  if (g.matrix) {
    const int64_t column =
        tile.plane * plan.columns + int64_t{tile.y / kStripRows} * size.width + x;
    write_by_matrix(g.matrix + column * p.matrix_rows * 3, by_matrix, p.matrix_rows,
                    top == tile.y && top < end);
  }
  if (gradient)
    spread_inner_points(cells, cotangents, gradient, image.pitch / sizeof(T), plan.capacity);
}

template <int kChannels>
cudaError_t launch_spread(const SamplingGradientParams& g, cudaStream_t stream) {
  const Tiling tiling(g.op.target.samples, g.op.target.size, {kStripRows, kTileWidth});
  // Room for a tile that is turned and shrunk a little. More would take it from the L1 cache.
  const int capacity = g.image.data ? kStripRows * kTileWidth * 9 / 4 : 0;
  const Plan plan = {tiling, columns_of_strips(g.op.target), capacity,
                     ReadAhead::of_pixels(g.op.source, g.op.target, tiling.count())};
  const int bytes = sizeof(Bounds) + capacity * (sizeof(Sum<kChannels>) + sizeof(uint32_t));
  return with_pixel_type(g.op.source.format.type, [&]<class T>(T) {
    return launch(spread_cells<T, kChannels>, {tiling.count(), kThreads, bytes}, stream, g, plan);
  });
}

}  // namespace

bool suits_bilinear_gradient(const SamplingGradientParams& g) {
  const SamplingParams& p = g.op;
  const int channels = p.source.format.channels;
  return fills_tiles(p.target.size) && p.dimensions == 2 && (channels == 1 || channels == 3) &&
         p.method == Method::kLinear && !p.antialias && !g.image.exact_sums && !g.fill;
}

cudaError_t launch_bilinear_gradient(const SamplingGradientParams& g, cudaStream_t stream) {
  return g.op.source.format.channels == 1 ? launch_spread<1>(g, stream)
                                          : launch_spread<3>(g, stream);
}

}  // namespace jaxgpu
