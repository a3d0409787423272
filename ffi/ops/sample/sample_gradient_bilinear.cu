// Reverse mode of the linear sampling of one, three or four channels.
//
// Atomic additions to global memory are what limits sampling_gradient.cu. Here a block adds its
// tile's terms up in shared memory, and sends each sum on once. Floats have no native atomic
// addition there, so its threads take turns instead.
#include "device/window.cuh"
#include "ops/sample/point_gradient.cuh"

namespace jaxgpu {

using Policy = SampleGradientBilinearPolicy;
constexpr int kMaxTurns = Policy::kMaxTurns, kCapacity = Policy::kWindowPixels;

// What one thread works out for its block. It begins shared memory, and the sums follow it.
struct alignas(16) Job {
  int low[2], high[2];  // The first and last of the tile's first taps, by axis.
  Image image;
  float* gradient;  // The image's.
  Mapping<2> mapping;
  Tile tile;
  Size valid;  // As much of the tile as is not padding.
  // At the tile's first pixel.
  const uint8_t* cotangent;
  const Elements<float, 2>* coords;
  Elements<float, 2>* by_coords;
  float* by_matrix;
};

static_assert(sizeof(Job) == Policy::kJobBytes);

// Of a pointer that was read from shared memory, the compiler no longer knows where it leads.
template <class T>
__device__ __forceinline__ T* in_global(T* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

__device__ __forceinline__ void prepare(Job& job, const SamplingGradientParams& g,
                                        const SampleGradientBilinearPlan& plan) {
  const SamplingParams& p = g.op;
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const Size size = p.target.size;
  const int place = tile.y * size.width + tile.x;
  const int64_t pixel = int64_t{tile.plane} * (size.height * size.width) + place;
  const int64_t column = tile.plane * plan.columns + (tile.y / kStripRows * size.width + tile.x);
  job.low[0] = job.low[1] = INT32_MAX, job.high[0] = job.high[1] = -1;
  job.image = image, job.tile = tile, job.valid = {tile.height, tile.width};
  if (p.keep_size) {
    job.valid = {min(image.height - tile.y, tile.height), min(image.width - tile.x, tile.width)};
  }
  if (g.image.data) job.gradient = g.image.data + gradient_origin(g.image, p.source, tile.plane);
  job.cotangent = p.target.data + pixel * p.target.format.bytes();
  if (!p.from_matrix) {
    job.coords = reinterpret_cast<const Elements<float, 2>*>(p.coords[tile.plane]) + place;
    if (g.coords) job.by_coords = reinterpret_cast<Elements<float, 2>*>(g.coords) + pixel;
  } else {
    job.mapping = Mapping<2>(p, p.matrix[tile.plane]);
    if (g.matrix) job.by_matrix = g.matrix + column * p.matrix_rows * 3;
  }
}

template <int kChannels>
__device__ __forceinline__ void add_to_gradient(float* pixel, float weight,
                                                const Color<kChannels>& cotangent) {
#pragma unroll
  for (int c = 0; c < kChannels; ++c) atomicAdd(pixel + c, weight * cotangent[c]);
}

// The sums of one pixel's channels, as one access.
template <int kChannels>
using Sum = Elements<float, Policy::floats_per_sum(kChannels)>;

// The least width from `width` up that spreads a warp's sums over the banks.
template <int kChannels>
__device__ __forceinline__ int padded_width(int width, int height) {
  if constexpr (kChannels == 1) {
    // A bit for each width, modulo the banks, at which 8 by 4 points under any turn meet two to a
    // bank on average. Other widths have up to 5.7.
    constexpr uint32_t kGood = 0b00001110'10011100'01110010'11100000;
    return width + __ffs(__funnelshift_r(kGood, kGood, width)) - 1;
  } else {
    // Eight adjacent lanes make an access, and lie along a row of a wide window or else down a
    // column.
    return width > height ? round_up(width, 8) : width | 1;
  }
}

// As much of the window under the tile's taps as has room.
template <int kChannels>
__device__ __forceinline__ Window window_of(const Job& job) {
  if (job.high[0] < 0) return {};
  const int height = job.high[1] - job.low[1] + 2, width = job.high[0] - job.low[0] + 2;
  Window window = {job.low[1], job.low[0], height, padded_width<kChannels>(width, height)};
  // In a window several times too large, few terms would meet.
  if (int64_t{window.height} * window.width > 3 * kCapacity) return {};
  if (window.height * window.width > kCapacity) window.height = kCapacity / window.width;
  return window;
}

// Adds the window's sums to the gradient, from `corner` on. Those beyond the image are zeros.
template <int kChannels>
__device__ __forceinline__ void add_sums(float* corner, int pitch, const Sum<kChannels>* sums,
                                         const Window& window) {
  // A thread keeps its channel. A pixel's row is its number times `per_pixel`, in fixed point.
  constexpr int kPixels = kThreads / kChannels, kShift = 22;
  const uint32_t per_pixel = static_cast<int>(__fdividef(1 << kShift, window.width)) + 2;
  const int first = threadIdx.x / kChannels, gap = pitch - window.width * kChannels;
  const int end = first < kPixels ? window.height * window.width : 0;
  uint32_t element = threadIdx.x;
#pragma unroll 2
  for (int pixel = first; pixel < end; pixel += kPixels, element += kPixels * kChannels) {
    const float sum = sums[pixel].values[threadIdx.x % kChannels];
    if (sum != 0) atomicAdd(corner + (element + (pixel * per_pixel >> kShift) * gap), sum);
  }
}

// The whole block calls it, to add the terms of the points that are inside to the gradient.
template <int kChannels>
__device__ __forceinline__ void spread_inner_points(
    Job& job, const Values<Cell, kRows>& cells, const Values<Color<kChannels>, kRows>& cotangents,
    int pitch) {
  Sum<kChannels>* const sums = shared<Sum<kChannels>>(sizeof(Job));
  uint32_t* const arrivals = reinterpret_cast<uint32_t*>(sums + kCapacity);
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    int low = INT32_MAX, high = -1;
#pragma unroll
    for (const Cell& cell : cells.value) {
      if (cell.inside) low = min(low, cell.first[a]), high = max(high, cell.first[a]);
    }
    atomicMin(&job.low[a], low);
    atomicMax(&job.high[a], high);
  }
  __syncthreads();
  const Window window = window_of<kChannels>(job);

  // Points that share their taps take turns, in the order in which they come.
  Values<int, kRows> places, turns;
  int last_turn = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const auto [x, y] = cells[i].first.value;
    places[i] = (y - window.y) * window.width + x - window.x;
    turns[i] = cells[i].inside ? kMaxTurns : -1;
    if (cells[i].inside && y - window.y < window.height - 1) {
      turns[i] = atomicAdd(arrivals + places[i], 1u);
    }
    last_turn = max(last_turn, turns[i]);
  }
  if (last_turn >= kMaxTurns) {
    last_turn = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (turns[i] < kMaxTurns) {
        last_turn = max(last_turn, turns[i]);
        continue;
      }
      float* const first =
          in_global(job.gradient) + (cells[i].first[1] * pitch + cells[i].first[0] * kChannels);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
        add_to_gradient(first + (tap / 2 * pitch + tap % 2 * kChannels), cells[i].weight(tap),
                        cotangents[i]);
      }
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
        // The first terms find zeros, and shared memory is what limits this kernel.
        Sum<kChannels> sum = {};
        if (tap || turn) sum = place(i);
#pragma unroll
        for (int c = 0; c < kChannels; ++c)
          sum.values[c] = fmaf(cells[i].weight(tap), cotangents[i][c], sum.values[c]);
        place(i) = sum;
      }
    }
  } while (__syncthreads_or(++turn <= last_turn));
  add_sums<kChannels>(in_global(job.gradient) + (window.y * pitch + window.x * kChannels), pitch,
                      sums, window);
  // Lanes leave that loop at different times, and would otherwise do all that follows apart.
  __syncwarp();
}

// Adds the terms of a point that meets the border to the gradient, and returns the point's own.
template <class T, int kChannels>
__device__ __forceinline__ Point<2> spread_outer_point(const SamplingGradientParams& g,
                                                       const Job& job, Point<2> point,
                                                       uint32_t pixel) {
  const SamplingParams& p = g.op;
  const auto cotangent =
      read_cotangent<kChannels>(p.target.format.type, job.cotangent, pixel * kChannels);
  Values<int, 4> offsets = filled<4>(kOutside);
  Values<float, 4> weights = {};
  int number = 0;
  const Point<2> by_point =
      by_any_point<T>(p, job.tile.plane, job.image, point, cotangent, [&](const FieldTap<2>& tap) {
        offsets[number] = tap.outside ? kOutside : static_cast<int>(tap.offset / sizeof(T));
        weights[number++] = tap.weight;
      });
  // Only now, as no load may pass an atomic addition.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!std::is_integral_v<T> && g.image.data && offsets[i] != kOutside) {
      add_to_gradient(in_global(job.gradient) + offsets[i], weights[i], cotangent);
    }
  }
  return by_point;
}

// Shared memory beyond the Job, if the image has a gradient.
template <int kChannels>
constexpr int kWindowBytes = Policy::window_bytes(kChannels);

template <class T, int kChannels>
__global__ __maxnreg__(Policy::registers(kChannels)) void sample_gradient_bilinear(
    const __grid_constant__ SamplingGradientParams g,
    const __grid_constant__ SampleGradientBilinearPlan plan) {
  const SamplingParams& p = g.op;
  const bool for_geometry = g.coords || g.matrix,
             for_image = !std::is_integral_v<T> && g.image.data;
  Job& job = *shared<Job>(0);
  if (threadIdx.x == 0) {
    prepare(job, g, plan);
  } else if (for_image && threadIdx.x >= kWarpSize) {
    constexpr int kStep = (kThreads - kWarpSize) * kVectorBytes;
    static_assert(kWindowBytes<kChannels> % kStep == 0);
#pragma unroll
    for (int at = 0; at < kWindowBytes<kChannels>; at += kStep) {
      shared<uint4>(sizeof(Job) + at)[threadIdx.x - kWarpSize] = {};
    }
  }
  if (threadIdx.x == kWarpSize && for_geometry) plan.ahead.fetch_share();
  __syncthreads();

  // A thread's pixels are numbered from the tile's first.
  const int x = threadIdx.x / kWarpSize * kWarpColumns + threadIdx.x % kWarpColumns;
  const int top = threadIdx.x % kWarpSize / kWarpColumns;
  const auto pixel_of = [&](int i) -> uint32_t {
    return (top + i * kLayers) * p.target.size.width + x;
  };
  const int valid_rows = x < job.valid.width ? job.valid.height - top : 0;
  const Point<2> centre = {job.tile.x + x + 0.5f, job.tile.y + top + 0.5f};

  Values<Point<2>, kRows> points = {};
  if (!p.from_matrix) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i * kLayers < valid_rows) points[i] = in_global(job.coords)[pixel_of(i)].values;
    }
  } else {
    points = job.mapping.column<kRows, kLayers>(centre);
  }
  Values<Color<kChannels>, kRows> cotangents = {};
  with_float_type(p.target.format.type, [&]<class Cotangent>(Cotangent) {
    const auto* const first =
        reinterpret_cast<const Elements<Cotangent, kChannels>*>(in_global(job.cotangent));
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i * kLayers < valid_rows) cotangents[i] = load<Cotangent, kChannels>(first + pixel_of(i));
    }
  });
  Values<Cell, kRows> cells;
  bool all_inside = true;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    cells[i] = Cell(job.image.size(), points[i]);
    all_inside &= cells[i].inside &= i * kLayers < valid_rows;
  }

  uint32_t outer = 0;
  if (!all_inside) {
    const Field<2> field(p.source, job.image);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const bool near = field.may_reach(points[i], Taps<2>::kReach, p.border);
      outer |= (near && !cells[i].inside && i * kLayers < valid_rows) << i;
    }
  }

  // In this order, each step leaves its registers to the next.
  if (for_image)
    spread_inner_points(job, cells, cotangents, static_cast<uint32_t>(job.image.pitch) / sizeof(T));

  Mapping<2>::Matrix by_matrix = {};
  const auto pull_back = [&](int i, Point<2> point, Point<2> by_point) {
    job.mapping.pull_back(by_matrix, {centre[0], centre[1] + i * kLayers}, point, filled<2>(1.0f),
                          by_point, {});
  };
  Values<Point<2>, kRows> by_points = {};
  if (for_geometry && Cell::fits(job.image.size())) {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      by_points[i] = by_inner_point<T>(job.image, cells[i], cotangents[i]);
  }
  const int rows = x < job.tile.width ? job.tile.height - top : 0;
  if (g.coords) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Point<2> by_point = cells[i].inside ? by_points[i] : Point<2>{};
      if (i * kLayers < rows) in_global(job.by_coords)[pixel_of(i)] = {by_point};
    }
  } else if (g.matrix) {
    points = job.mapping.column<kRows, kLayers>(centre);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (cells[i].inside) pull_back(i, points[i], by_points[i]);
    }
  }

#pragma unroll 1
  for (; outer; outer &= outer - 1) {
    const int i = __ffs(outer) - 1;
    const Point<2> point = !p.from_matrix ? job.coords[pixel_of(i)].values
                                          : job.mapping({centre[0], centre[1] + i * kLayers});
    const Point<2> by_point = spread_outer_point<T, kChannels>(g, job, point, pixel_of(i));
    if (g.coords) in_global(job.by_coords)[pixel_of(i)] = {by_point};
    if (g.matrix) pull_back(i, point, by_point);
  }
  if (g.matrix) {
    __syncwarp();
    write_by_matrix(in_global(job.by_matrix) + x * p.matrix_rows * 3, by_matrix, p.matrix_rows,
                    top == 0 && rows > 0);
  }
}

}  // namespace jaxgpu
