// The gradients of bilinear `sample` and `warp` of 1, 3 or 4 channels, for the image and for the
// points or the matrix. It gives neither a repeatable sum nor the gradient of the fill.
//
// Atomic additions to global memory limit sample_gradient_general. Here a block adds up its tile's
// terms in a window in shared memory, and sends each sum to global memory once. Shared memory has
// no native atomic addition of floats, so points with the same footprint are ranked, and add one
// rank at a time. Traffic to shared memory is what limits this kernel.
//
// A block takes a tile of 16 x 32 pixels, and a thread every fourth row of one column:
// 1. One thread prepares the TileState, while the other warps zero the window.
// 2. Each thread loads its points and cotangents, and sorts the points into interior and border.
// 3. The block scatter-adds the terms of the interior points through the window.
// 4. Each thread computes the gradients of its interior points.
// 5. Each thread takes its border points one at a time, with global atomics.
// 6. Each column writes its partial sum for the matrix.
#include "device/window.cuh"
#include "ops/sample/point_gradient.cuh"

namespace jaxgpu {

using Policy = SampleGradientBilinearPolicy;
constexpr int kMaxCollisions = Policy::kMaxCollisions, kCapacity = Policy::kWindowPixels;

// What one thread works out for its whole block. It begins shared memory, and the window follows.
struct alignas(16) TileState {
  int low[2], high[2];  // The bounds of the footprints' top-left taps, in x and y.
  Image image;
  float* gradient;  // The gradient of this sample's image.
  Mapping<2> mapping;
  Tile tile;
  Size valid;  // The part of the tile that is not padding.
  // These point at the entries for the tile's first pixel.
  const uint8_t* cotangent;
  const Elements<float, 2>* coords;
  Elements<float, 2>* grad_coords;
  float* grad_matrix;
};

static_assert(sizeof(TileState) == Policy::kStateBytes);

// Tells the compiler that a pointer read from shared memory leads to global memory, so that it need
// not use generic addressing.
template <class T>
__device__ __forceinline__ T* assume_global(T* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

__device__ __forceinline__ void prepare_tile_state(TileState& state,
                                                   const SamplingGradientParams& g,
                                                   const SampleGradientBilinearPlan& plan) {
  const SamplingParams& p = g.op;
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const Size size = p.target.size;
  const int place = tile.y * size.width + tile.x;
  const int64_t pixel = int64_t{tile.plane} * (size.height * size.width) + place;
  const int64_t column = tile.plane * plan.columns + (tile.y / kStripRows * size.width + tile.x);
  state.low[0] = state.low[1] = INT32_MAX, state.high[0] = state.high[1] = -1;
  state.image = image, state.tile = tile, state.valid = {tile.height, tile.width};
  if (p.keep_size) {
    state.valid = {min(image.height - tile.y, tile.height), min(image.width - tile.x, tile.width)};
  }
  if (g.image.data) state.gradient = g.image.data + gradient_origin(g.image, p.source, tile.plane);
  state.cotangent = p.target.data + pixel * p.target.format.bytes();
  if (!p.from_matrix) {
    state.coords = reinterpret_cast<const Elements<float, 2>*>(p.coords[tile.plane]) + place;
    if (g.coords) state.grad_coords = reinterpret_cast<Elements<float, 2>*>(g.coords) + pixel;
  } else {
    state.mapping = Mapping<2>(p, p.matrix[tile.plane]);
    if (g.matrix) state.grad_matrix = g.matrix + column * p.matrix_rows * 3;
  }
}

template <int kChannels>
__device__ __forceinline__ void scatter_add_pixel(float* pixel, float weight,
                                                  const ChannelValues<kChannels>& cotangent) {
#pragma unroll
  for (int c = 0; c < kChannels; ++c) atomicAdd(pixel + c, weight * cotangent[c]);
}

// The sums of one pixel's channels, which move in one access.
template <int kChannels>
using PixelSums = Elements<float, Policy::floats_per_sum(kChannels)>;

// Pads the window's width to avoid bank conflicts among a warp's sums.
template <int kChannels>
__device__ __forceinline__ int padded_width(int width, int height) {
  if constexpr (kChannels == 1) {
    // Bit w is set if, at a width of w modulo 32, a warp's 8 x 4 points fall two to a bank on
    // average over all rotations. Other widths have up to 5.7.
    constexpr uint32_t kLowConflictWidths = 0b00001110'10011100'01110010'11100000;
    return width + __ffs(__funnelshift_r(kLowConflictWidths, kLowConflictWidths, width)) - 1;
  } else {
    // Eight adjacent lanes share one access. They lie along a row of a wide window, and down a
    // column of a tall one.
    return width > height ? round_up(width, 8) : width | 1;
  }
}

// Returns as much of the window under the tile's taps as fits in shared memory. It may be empty.
template <int kChannels>
__device__ __forceinline__ Window window_of(const TileState& state) {
  if (state.high[0] < 0) return {};
  const int height = state.high[1] - state.low[1] + 2, width = state.high[0] - state.low[0] + 2;
  Window window = {state.low[1], state.low[0], height, padded_width<kChannels>(width, height)};
  if (int64_t{window.height} * window.width > Policy::kMaxWindowExcess * kCapacity) return {};
  if (window.height * window.width > kCapacity) window.height = kCapacity / window.width;
  return window;
}

// Adds the window's sums to the gradient, where `corner` is its top-left pixel. The sums in the
// padding, which may lie beyond the image, are zeros and are skipped.
template <int kChannels>
__device__ __forceinline__ void flush_window(float* corner, int pitch,
                                             const PixelSums<kChannels>* sums,
                                             const Window& window) {
  // A thread always takes the same channel. `per_pixel` is 1 / width in fixed point, so a
  // multiplication gives a pixel's row.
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

// Adds the terms of the interior points to the image's gradient. The whole block calls it.
template <int kChannels>
__device__ __forceinline__ void scatter_add_interior_points(
    TileState& state, const Values<BilinearFootprint, kRows>& footprints,
    const Values<ChannelValues<kChannels>, kRows>& cotangents, int pitch) {
  PixelSums<kChannels>* const sums = shared<PixelSums<kChannels>>(sizeof(TileState));
  uint32_t* const arrivals = reinterpret_cast<uint32_t*>(sums + kCapacity);

  // Find the window that the footprints cover.
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    int low = INT32_MAX, high = -1;
#pragma unroll
    for (const BilinearFootprint& footprint : footprints.value) {
      if (footprint.inside)
        low = min(low, footprint.first[a]), high = max(high, footprint.first[a]);
    }
    atomicMin(&state.low[a], low);
    atomicMax(&state.high[a], high);
  }
  __syncthreads();
  const Window window = window_of<kChannels>(state);

  // Rank the points that have the same footprint, in the order of their arrival. A point below the
  // window gets the rank kMaxCollisions, and one that is not interior gets -1.
  Values<int, kRows> places, ranks;
  int last_rank = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const auto [x, y] = footprints[i].first.value;
    places[i] = (y - window.y) * window.width + x - window.x;
    ranks[i] = footprints[i].inside ? kMaxCollisions : -1;
    if (footprints[i].inside && y - window.y < window.height - 1) {
      ranks[i] = atomicAdd(arrivals + places[i], 1u);
    }
    last_rank = max(last_rank, ranks[i]);
  }
  // Points with a rank of kMaxCollisions or more add straight to global memory.
  if (last_rank >= kMaxCollisions) {
    last_rank = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (ranks[i] < kMaxCollisions) {
        last_rank = max(last_rank, ranks[i]);
        continue;
      }
      float* const first = assume_global(state.gradient) +
                           (footprints[i].first[1] * pitch + footprints[i].first[0] * kChannels);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
        scatter_add_pixel(first + (tap / 2 * pitch + tap % 2 * kChannels),
                          footprints[i].weight(tap), cotangents[i]);
      }
    }
  }
  // Add one rank and one tap at a time, so that no two threads write the same pixel at once.
  int rank = 0;
#pragma unroll 1
  do {
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      if (tap) __syncthreads();
      const auto place = [&](int i) -> PixelSums<kChannels>& {
        return sums[places[i] + tap / 2 * window.width + tap % 2];
      };
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (ranks[i] != rank) continue;
        // The first terms would only read zeros, so they skip the load.
        PixelSums<kChannels> sum = {};
        if (tap || rank) sum = place(i);
#pragma unroll
        for (int c = 0; c < kChannels; ++c)
          sum.values[c] = fmaf(footprints[i].weight(tap), cotangents[i][c], sum.values[c]);
        place(i) = sum;
      }
    }
  } while (__syncthreads_or(++rank <= last_rank));
  flush_window<kChannels>(assume_global(state.gradient) + (window.y * pitch + window.x * kChannels),
                          pitch, sums, window);
  // Lanes leave the loop in flush_window at different times, and would otherwise stay diverged.
  __syncwarp();
}

// Adds the terms of a point that meets the border to the image's gradient, and returns the gradient
// of the point.
template <class T, int kChannels>
__device__ __forceinline__ Point<2> scatter_add_border_point(const SamplingGradientParams& g,
                                                             const TileState& state, Point<2> point,
                                                             uint32_t pixel) {
  const SamplingParams& p = g.op;
  const auto cotangent =
      read_cotangent<kChannels>(p.target.format.type, state.cotangent, pixel * kChannels);
  Values<int, 4> offsets = splat<4>(kOutside);
  Values<float, 4> weights = {};
  int number = 0;
  const Point<2> grad_point = border_point_gradient<T>(
      p, state.tile.plane, state.image, point, cotangent, [&](const SourceTap<2>& tap) {
        offsets[number] = tap.outside ? kOutside : static_cast<int>(tap.offset / sizeof(T));
        weights[number++] = tap.weight;
      });
  // The additions come after all the loads, because the compiler cannot move a load past an atomic.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!std::is_integral_v<T> && g.image.data && offsets[i] != kOutside) {
      scatter_add_pixel(assume_global(state.gradient) + offsets[i], weights[i], cotangent);
    }
  }
  return grad_point;
}

// The shared memory after the TileState, if the image has a gradient.
template <int kChannels>
constexpr int kWindowBytes = Policy::window_bytes(kChannels);

template <class T, int kChannels>
__global__ __maxnreg__(Policy::registers(kChannels)) void sample_gradient_bilinear(
    const __grid_constant__ SamplingGradientParams g,
    const __grid_constant__ SampleGradientBilinearPlan plan) {
  const SamplingParams& p = g.op;
  const bool for_geometry = g.coords || g.matrix,
             for_image = !std::is_integral_v<T> && g.image.data;

  // Step 1: prepare the state, and zero the window.
  TileState& state = *shared<TileState>(0);
  if (threadIdx.x == 0) {
    prepare_tile_state(state, g, plan);
  } else if (for_image && threadIdx.x >= kWarpSize) {
    constexpr int kStep = (kThreads - kWarpSize) * kVectorBytes;
    static_assert(kWindowBytes<kChannels> % kStep == 0);
#pragma unroll
    for (int at = 0; at < kWindowBytes<kChannels>; at += kStep) {
      shared<uint4>(sizeof(TileState) + at)[threadIdx.x - kWarpSize] = {};
    }
  }
  if (threadIdx.x == kWarpSize && for_geometry) plan.prefetch.prefetch_share();
  __syncthreads();

  // Step 2: load and sort the thread's points. Pixels are numbered from the tile's first.
  const int x = threadIdx.x / kWarpSize * kWarpColumns + threadIdx.x % kWarpColumns;
  const int top = threadIdx.x % kWarpSize / kWarpColumns;
  const auto pixel_of = [&](int i) -> uint32_t {
    return (top + i * kLayers) * p.target.size.width + x;
  };
  const int valid_rows = x < state.valid.width ? state.valid.height - top : 0;
  const Point<2> centre = {state.tile.x + x + 0.5f, state.tile.y + top + 0.5f};

  Values<Point<2>, kRows> points = {};
  if (!p.from_matrix) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i * kLayers < valid_rows) points[i] = assume_global(state.coords)[pixel_of(i)].values;
    }
  } else {
    points = state.mapping.column<kRows, kLayers>(centre);
  }
  Values<ChannelValues<kChannels>, kRows> cotangents = {};
  with_float_type(p.target.format.type, [&]<class Cotangent>(Cotangent) {
    const auto* const first =
        reinterpret_cast<const Elements<Cotangent, kChannels>*>(assume_global(state.cotangent));
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i * kLayers < valid_rows)
        cotangents[i] = load_as_floats<Cotangent, kChannels>(first + pixel_of(i));
    }
  });
  Values<BilinearFootprint, kRows> footprints;
  bool all_inside = true;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    footprints[i] = BilinearFootprint(state.image.size(), points[i]);
    all_inside &= footprints[i].inside &= i * kLayers < valid_rows;
  }

  // A bit for each point that is not interior, but may still have a source.
  uint32_t border_points = 0;
  if (!all_inside) {
    const SourceView<2> view(p.source, state.image);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const bool near = view.may_have_source(points[i], kMaxRadius, p.border);
      border_points |= (near && !footprints[i].inside && i * kLayers < valid_rows) << i;
    }
  }

  // Step 3: the image's gradient. In this order, each step frees its registers for the next.
  if (for_image)
    scatter_add_interior_points(state, footprints, cotangents,
                                static_cast<uint32_t>(state.image.pitch) / sizeof(T));

  // Step 4: the gradients of the interior points.
  Mapping<2>::Matrix grad_matrix = {};
  const auto add_matrix_gradient = [&](int i, Point<2> point, Point<2> grad_point) {
    state.mapping.add_matrix_gradient(grad_matrix, {centre[0], centre[1] + i * kLayers}, point,
                                      splat<2>(1.0f), grad_point, {});
  };
  Values<Point<2>, kRows> grad_points = {};
  if (for_geometry && BilinearFootprint::fits(state.image.size())) {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      grad_points[i] = interior_point_gradient<T>(state.image, footprints[i], cotangents[i]);
  }
  const int rows = x < state.tile.width ? state.tile.height - top : 0;
  if (g.coords) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Point<2> grad_point = footprints[i].inside ? grad_points[i] : Point<2>{};
      if (i * kLayers < rows) assume_global(state.grad_coords)[pixel_of(i)] = {grad_point};
    }
  } else if (g.matrix) {
    points = state.mapping.column<kRows, kLayers>(centre);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (footprints[i].inside) add_matrix_gradient(i, points[i], grad_points[i]);
    }
  }

  // Step 5: the border points.
#pragma unroll 1
  for (; border_points; border_points &= border_points - 1) {
    const int i = __ffs(border_points) - 1;
    const Point<2> point = !p.from_matrix ? state.coords[pixel_of(i)].values
                                          : state.mapping({centre[0], centre[1] + i * kLayers});
    const Point<2> grad_point =
        scatter_add_border_point<T, kChannels>(g, state, point, pixel_of(i));
    if (g.coords) assume_global(state.grad_coords)[pixel_of(i)] = {grad_point};
    if (g.matrix) add_matrix_gradient(i, point, grad_point);
  }

  // Step 6: the partial sum for the matrix.
  if (g.matrix) {
    __syncwarp();
    write_matrix_gradient(assume_global(state.grad_matrix) + x * p.matrix_rows * 3, grad_matrix,
                          p.matrix_rows, top == 0 && rows > 0);
  }
}

}  // namespace jaxgpu
