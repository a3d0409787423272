// An image's gradient under an affine, linear warp with a constant border.
//
// Each source pixel gathers from the few points that have it among their taps. So its sum stays in
// registers, and needs no float32 memory that must be zeroed, added to and perhaps narrowed.
#include "kernels/gradients.cuh"
#include "kernels/launch.cuh"
#include "kernels/mapping.cuh"
#include "kernels/window.cuh"

namespace jaxgpu {
namespace {

constexpr int kSide = kWarpSize, kThreads = 128, kWarps = kThreads / kWarpSize;

// The linear part of an affine matrix.
struct Linear {
  Values<Point<2>, 2> rows;

  __device__ static Linear of(const float* matrix) {
    return {{Point<2>{matrix[0], matrix[1]}, Point<2>{matrix[3], matrix[4]}}};
  }

  __device__ float determinant() const { return rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]; }

  __device__ Linear adjugate(float gain = 1) const {
    return {{Point<2>{gain * rows[1][1], -gain * rows[0][1]},
             Point<2>{-gain * rows[1][0], gain * rows[0][0]}}};
  }

  // How far coordinate `axis` moves, at most, for steps of up to 1.
  __device__ float reach(int axis) const { return fabsf(rows[axis][0]) + fabsf(rows[axis][1]); }

  __device__ Point<2> operator()(Point<2> step, Point<2> start) const {
    return {fmaf(rows[0][1], step[1], fmaf(rows[0][0], step[0], start[0])),
            fmaf(rows[1][1], step[1], fmaf(rows[1][0], step[0], start[1]))};
  }
};

// The most that a gathered sample's inverse reaches. It allows any turn, enlarged by a fifth.
constexpr float kMaxReach = 1.75f;

// A sample is left over if its matrix has perspective, enlarges much, or shrinks so much that its
// inverse may not be precise.
__device__ __forceinline__ bool can_gather(const float* matrix, int rows) {
  constexpr float kMaxStep = 4;
  const Linear linear = Linear::of(matrix);
  const float limit = kMaxReach * fabsf(linear.determinant());
  bool suits = rows == 2 || ((matrix[6] == 0) & (matrix[7] == 0) & (matrix[8] == 1));
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    suits &= (linear.adjugate().reach(a) < limit) & (linear.reach(a) <= kMaxStep) &
             (fabsf(matrix[3 * a + 2]) <= kMaxSampledSide);
  }
  return suits;
}

// A pixel's candidates are a square of points, which holds all that it is a tap of.
constexpr int kMostAbreast = 4;
static_assert(kMostAbreast >= 2 * kMaxReach);
constexpr int kWindowSide = static_cast<int>((kSide - 1) * kMaxReach) + 2 + kMostAbreast;

// Those of the pixels of one tile. Points are numbered from an anchor near them, which keeps the
// numbers small and so precise.
class Candidates {
 public:
  Window window;
  int abreast;

  Candidates() = default;
  __device__ __forceinline__ Candidates(const float* matrix, const Tile& tile, Size result)
      : forward_(Linear::of(matrix)), inverse_(forward_.adjugate(1 / forward_.determinant())) {
    const Point<2> corner = {tile.x + 0.5f, tile.y + 0.5f}, shift = {matrix[2], matrix[5]};
    const Point<2> place = inverse_({corner[0] - shift[0], corner[1] - shift[1]}, {});
    const int x = fminf(fmaxf(place[0], 0), result.width);
    const int y = fminf(fmaxf(place[1], 0), result.height);
    const Point<2> point = forward_({x + 0.5f, y + 0.5f}, shift);
    anchor_ = {point[0] - corner[0], point[1] - corner[1]};

    const Point<2> back = inverse_(anchor_, {});
    abreast = clamp<int>(ceilf(2 * fmaxf(inverse_.reach(0), inverse_.reach(1))), 2, kMostAbreast);
    Values<int, 2> extent;
#pragma unroll
    for (int a = 0; a < 2; ++a) {
      start_[a] =
          clamp<float>(1 - inverse_.reach(a) - back[a], -2 * kMaxSampledSide, 2 * kMaxSampledSide);
      const float across = inverse_.rows[a][0] * (tile.width - 1);
      const float down = inverse_.rows[a][1] * (tile.height - 1);
      constexpr float kSlack = 0x1p-8f;
      low_[a] = floorf(start_[a] + fminf(across, 0) + fminf(down, 0) - kSlack);
      const int high = floorf(start_[a] + fmaxf(across, 0) + fmaxf(down, 0) + kSlack);
      extent[a] = high - low_[a] + abreast;
    }
    window = {y + low_[1], x + low_[0], extent[1], extent[0]};
  }

  // The gradient of the tile's pixel `at`, from the window's cotangents.
  template <class T, int kChannels, int kAbreast>
  __device__ __forceinline__ Values<float, kChannels> add_up(Rows staged, Point<2> at) const {
    constexpr int kBytes = kChannels * sizeof(T);
    Point<2> first = inverse_(at, start_);
    Values<uint32_t, 2> index;
#pragma unroll
    for (int a = 0; a < 2; ++a) {
      const float whole = __fadd_rd(first[a], kOnlyIntegers);
      first[a] = whole - kOnlyIntegers;
      index[a] = __float_as_uint(whole) - (__float_as_uint(kOnlyIntegers) + low_[a]);
    }
    Point<2> distance = forward_(first, {anchor_[0] - at[0], anchor_[1] - at[1]});
    Shared row = staged[index[1]] + index[0] * kBytes;
    Values<float, kChannels> sums = {};
#pragma unroll
    for (int y = 0; y < kAbreast; ++y, row += staged.pitch) {
      const auto words = read_bytes<kAbreast * kBytes, kBytes & -kBytes, true>(row);
#pragma unroll
      for (int x = 0; x < kAbreast; ++x) {
        const auto share = [&](int a) {
          return __saturatef(1 -
                             fabsf(x ? fmaf(x, forward_.rows[a][0], distance[a]) : distance[a]));
        };
        const float weight = share(0) * share(1);
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          add_tap<T>(sums[c], weight, unpack<T>(words, x * kChannels + c));
        }
      }
      distance[0] += forward_.rows[0][1], distance[1] += forward_.rows[1][1];
    }
    return sums;
  }

 private:
  Linear forward_, inverse_;
  Point<2> anchor_;  // Its point, from the centre of the tile's first pixel.
  Point<2> start_;   // Rounded down, it is that pixel's first candidate.
  Values<int, 2> low_;
};

// What one thread works out for its block. It begins shared memory, and the window follows it.
struct alignas(16) Job {
  Candidates candidates;
  Image cotangent;
  Size valid;  // Of the source.
  bool is_gathered, has_terms;
};

__device__ __forceinline__ Job prepare(const SamplingGradientParams& g, const Tile& tile) {
  const SamplingParams& p = g.op;
  const Size valid = p.source.size(tile.plane), size = p.keep_size ? valid : p.target.size;
  const Image cotangent = {p.target.at(tile.plane, 0, 0), p.target.pitch(), size.height,
                           size.width};
  const bool gathered = can_gather(p.matrix[tile.plane], p.matrix_rows);
  if (tile.x == 0 && tile.y == 0) g.image.left_over[tile.plane] = !gathered;
  if (!gathered) return {};
  const Candidates candidates(p.matrix[tile.plane], tile, size);
  const Window seen = candidates.window.inside(cotangent);
  return {candidates, cotangent, valid, true, seen.height && seen.width};
}

// Sets the pixels of a tile in `image`. The function is asked only for the `valid` ones.
template <class T, int kChannels, class GradientOf>
__device__ __forceinline__ void write_tile(T* image, int width, const Tile& tile, Size valid,
                                           GradientOf gradient_of) {
  const int x = threadIdx.x % kWarpSize;
  if (x >= tile.width) return;
  int y = threadIdx.x / kWarpSize;
  auto* to = reinterpret_cast<Elements<T, kChannels>*>(image) + ((tile.y + y) * width + tile.x + x);
  const int valid_rows = tile.x + x < valid.width ? min(valid.height - tile.y, tile.height) : 0;
  Point<2> at = {x + 0.0f, y + 0.0f};
#pragma unroll 1
  for (; y < valid_rows; y += kWarps, at[1] += kWarps, to += kWarps * width) {
    const Values<float, kChannels> sums = gradient_of(at);
    Elements<T, kChannels> pixel;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) pixel.values[c] = narrow<T>(sums[c]);
    *to = pixel;
  }
#pragma unroll 1
  for (; y < tile.height; y += kWarps, to += kWarps * width) *to = {};
}

template <class T, int kChannels>
__global__ __maxnreg__(56) void gather_cotangents(const __grid_constant__ SamplingGradientParams g,
                                                  const __grid_constant__ Tiling tiling) {
  const SamplingParams& p = g.op;
  const Tile tile = tiling[blockIdx.x];
  if (threadIdx.x == 0) *shared<Job>(0) = prepare(g, tile);
  __syncthreads();
  const Job job = *shared<Job>(0);
  // The terms of any other sample are then added up in the scratch, or else in its own zeros.
  if (!job.is_gathered && g.image.narrow) return;
  T* const gradient = static_cast<T*>(g.image.narrow ? g.image.narrow : g.image.data) +
                      tile.plane * g.image.map.stride;
  if (!job.has_terms) {
    return write_tile<T, kChannels>(gradient, p.source.buffer.width, tile, {},
                                    [](Point<2>) { return Values<float, kChannels>{}; });
  }

  const Candidates& candidates = job.candidates;
  const Rows staged =
      stage_window<Unsigned<sizeof(T)>>(sizeof(Job), job.cotangent, candidates.window, kChannels,
                                        Border::kConstant, [](int) { return 0; });
  const auto write = [&]<int kAbreast>(std::integral_constant<int, kAbreast>) {
    write_tile<T, kChannels>(gradient, p.source.buffer.width, tile, job.valid, [&](Point<2> at) {
      return candidates.add_up<T, kChannels, kAbreast>(staged, at);
    });
  };
  if (candidates.abreast == 2) return write(std::integral_constant<int, 2>{});
  if (candidates.abreast == 3) return write(std::integral_constant<int, 3>{});
  write(std::integral_constant<int, kMostAbreast>{});
}

}  // namespace

cudaError_t launch_warp_gather(const SamplingGradientParams& g, cudaStream_t stream) {
  const SamplingParams& p = g.op;
  const Tiling tiling(p.target.samples, p.source.buffer, {kSide, kSide});
  const int pitch = loaded_pitch(kWindowSide * p.target.format.bytes(), p.target.pitch());
  const Grid grid = {tiling.count(), kThreads, int{sizeof(Job)} + loaded_bytes(kWindowSide, pitch)};
  if (!g.image.narrow) return launch(gather_cotangents<float, 1>, grid, stream, g, tiling);
  return with_narrow_type(g.image, [&]<class T>(T) {
    return with_channels(p.source.format.channels, [&](auto channels) {
      return launch(gather_cotangents<T, channels.value>, grid, stream, g, tiling);
    });
  });
}

}  // namespace jaxgpu
