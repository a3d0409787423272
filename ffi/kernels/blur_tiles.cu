// The blur of a modest radius. All outputs share their weights, so a thread keeps a run of them in
// registers and slides its inputs past: one load a tap feeds the whole run.
//
// A block stages its tile with a margin. Each pass filters some rows down into floats, and those
// across.
#include <algorithm>

#include "kernels/filters.cuh"
#include "kernels/launch.cuh"
#include "kernels/window.cuh"

namespace jaxgpu {
namespace {

constexpr int kMaxThreads = 256, kPassRows = 16, kHalfRows = kPassRows / 2;
// Going down, a thread takes this many adjacent elements of half of the rows.
constexpr int kQuad = 4;
// Going across, it takes a run of one channel in two rows. With a length of 1 modulo 4, and rows an
// odd number of vectors apart, a warp's loads meet no bank conflict for any number of channels.
constexpr int kRun = 13;

// Of shared memory.
struct Layout {
  Rows floats, result;
  Shared source;
  int bytes;
};

struct Plan : Layout {
  Tiling tiling;
  Divisor<uint32_t> channels;
};

// Filters kLanes lines at once by the weights at the start of shared memory. `next` gives the
// lines' values in turn.
template <int kOutputs, int kLanes, class Next>
__device__ __forceinline__ auto filter_lines(int radius, Next next) {
  constexpr int kRing = round_up(kOutputs, 2);
  Values<Values<float, kLanes>, kRing> ring;
  Values<Values<float, kLanes>, kOutputs> sums;
  const float2* weights = shared<float2>(0);
  const float first = weights->y;
#pragma unroll
  for (int i = 0; i < kOutputs; ++i) {
    ring[i] = next();
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) sums[i][lane] = first * ring[i][lane];
  }
  const auto slide = [&](int tap, float weight) {
    ring[(tap + kOutputs - 1) % kRing] = next();
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[i][lane] = fmaf(weight, ring[(tap + i) % kRing][lane], sums[i][lane]);
      }
    }
  };
#pragma unroll 1
  while (true) {
#pragma unroll
    for (int tap = 1; tap < kRing; tap += 2) {
      if (radius-- == 0) return sums;
      const float2 pair = *++weights;
      slide(tap, pair.x), slide(tap + 1, pair.y);
    }
  }
}

template <class T, int kAlign>
__device__ __forceinline__ void filter_down(Rows source, int elements, int radius, Rows floats) {
  const int quads = ceil_div(elements, kQuad);
#pragma unroll 1
  for (int item = threadIdx.x; item < 2 * quads; item += blockDim.x) {
    const int top = item < quads ? 0 : kHalfRows, quad = item < quads ? item : item - quads;
    Shared at = source[top - 1] + quad * kQuad * sizeof(T);
    const auto sums = filter_lines<kHalfRows, kQuad>(radius, [&] {
      const auto words = read_bytes<kQuad * sizeof(T), kAlign>(at += source.pitch);
      Values<float, kQuad> values;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) values[i] = unpack<T>(words, i);
      return values;
    });
#pragma unroll
    for (int i = 0; i < kHalfRows; ++i) {
      shared<Elements<float, kQuad>>(floats[top + i])[quad] = {sums[i]};
    }
  }
}

// Elements beyond the `valid` size become zeros.
template <class T>
__device__ __forceinline__ void filter_across(const BlurParams& p, const Plan& plan, Rows floats,
                                              int radius, Size tile, Size valid) {
  const int channels = p.source.format.channels, step = channels * sizeof(float);
  const int items = ceil_div(tile.width, kRun) * channels * kHalfRows;
#pragma unroll 1
  for (int item = threadIdx.x; item < items; item += blockDim.x) {
    uint32_t run = item / kHalfRows;
    const int row = item % kHalfRows, channel = plan.channels.peel(run), x = run * kRun;
    const int element = x * channels + channel;
    Shared upper = floats[row] + element * sizeof(float) - step;
    auto sums = filter_lines<kRun, 2>(radius, [&] {
      upper += step;
      return Values<float, 2>{*shared<float>(upper),
                              *shared<float>(upper + kHalfRows * floats.pitch)};
    });
    if (valid.height < tile.height || valid.width < tile.width) {
#pragma unroll
      for (int i = 0; i < 2 * kRun; ++i) {
        if (x + i / 2 >= valid.width || row + i % 2 * kHalfRows >= valid.height)
          sums[i / 2][i % 2] = 0;
      }
    }
    with_pixel_type(p.target.format.type, [&]<class Result>(Result) {
      // Both passes have applied the weights' gain.
      constexpr float kGain = kSumGain<T> / kWeightGain<T> *
                              (full_scale(kPixelType<Result>) / full_scale(kPixelType<T>));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Result* to = shared<Result>(plan.result[row + half * kHalfRows]) + element;
#pragma unroll
        for (int i = 0; i < kRun; ++i, to += channels) *to = narrow<Result>(sums[i][half] * kGain);
      }
    });
  }
}

template <class T>
__global__ __launch_bounds__(kMaxThreads, 3) void blur_tiles(const __grid_constant__ BlurParams p,
                                                             const __grid_constant__ Plan plan) {
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const GaussianFilter filter(p, tile.plane, 0, image.width);
  const int radius = filter.most_taps() / 2, channels = p.source.format.channels;
  if (threadIdx.x < kWarpSize) {
    float total = 0;
    filter.with_shape([&](auto shape) {
      for (int tap = threadIdx.x; tap <= 2 * radius; tap += kWarpSize) total += shape(tap - radius);
      const float gain = kWeightGain<T> / warp_sum(total);
      // One place on, so that the taps after the first are aligned pairs.
      for (int tap = threadIdx.x; tap <= 2 * radius; tap += kWarpSize)
        shared<float>(0)[1 + tap] = shape(tap - radius) * gain;
    });
  }

  const Size valid = {clamp(image.height - tile.y, 0, tile.height),
                      clamp(image.width - tile.x, 0, tile.width)};
  Window window = {tile.y - radius, tile.x - radius, valid.height + 2 * radius,
                   valid.width + 2 * radius};
  if (!valid.height || !valid.width) window = {};
  using Bits = Unsigned<sizeof(T)>;
  Rows source = stage_window<Bits>(plan.source, image, window, channels, p.border,
                                   [](int) { return Bits{}; });

  // Where the pitch allows it, starting a little early makes every read aligned.
  constexpr int kQuadBytes = kQuad * sizeof(T);
  const bool aligned = source.pitch % kQuadBytes == 0;
  const int early = aligned ? source.origin % kQuadBytes / sizeof(T) : 0;
  const int elements = window.width * channels + early;
  source.origin -= early * sizeof(T);
  const Rows floats = {plan.floats.origin + early * int{sizeof(float)}, plan.floats.pitch};
  uint8_t* to = p.target.at(tile.plane, tile.y, tile.x);
#pragma unroll 1
  for (int top = 0; top < tile.height; top += kPassRows, to += kPassRows * p.target.pitch()) {
    const Rows rows = {source[top], source.pitch};
    if (aligned) {
      filter_down<T, kQuadBytes>(rows, elements, radius, plan.floats);
    } else {
      filter_down<T, sizeof(T)>(rows, elements, radius, plan.floats);
    }
    __syncthreads();
    const Size pass = {min(tile.height - top, int{kPassRows}), tile.width};
    filter_across<T>(p, plan, floats, radius, pass, {valid.height - top, valid.width});
    __syncthreads();
    store_rows(to, p.target.pitch(), plan.result, pass.height,
               pass.width * p.target.format.bytes());
  }
}

Layout layout_for(const BlurParams& p, int height, int width) {
  const auto odd_vectors = [](int bytes) { return round_up(bytes, kVectorBytes) | kVectorBytes; };
  const int whole_runs = round_up(width, kRun), channels = p.source.format.channels;
  const int elements = (whole_runs + 2 * p.radius) * channels + kQuad;
  const Rows floats = {round_up<int>((p.radius + 1) * sizeof(float2), kVectorBytes),
                       odd_vectors(elements * sizeof(float))};
  const Rows result = {floats.origin + kPassRows * floats.pitch,
                       odd_vectors(whole_runs * p.target.format.bytes())};
  const int source_pitch = loaded_pitch(elements * p.source.format.element_bytes, 15);
  const Shared source = result.origin + kPassRows * result.pitch;
  return {floats, result, source, source + loaded_bytes(height + 2 * p.radius, source_pitch)};
}

// The most runs side by side that a block has the threads and the shared memory for.
int most_runs(const BlurParams& p) {
  int runs = kMaxThreads / kHalfRows / p.source.format.channels;
  while (runs && layout_for(p, kPassRows, runs * kRun).bytes > kSharedLimit) --runs;
  return runs;
}

}  // namespace

bool suits_blur_tiles(const BlurParams& p) {
  constexpr int kMaxRadius = 32;
  if (p.source.format.channels == 0 || p.radius > kMaxRadius) return false;
  // Every tile filters its margins down again, so they must not outweigh it.
  const int width = most_runs(p) * kRun;
  return width > 0 && width >= p.radius;
}

cudaError_t launch_blur_tiles(const BlurParams& p, cudaStream_t stream) {
  const int channels = p.source.format.channels;
  // Tiles that begin on whole vectors are stored fastest.
  const int widest = most_runs(p) * kRun, step = widest < kVectorBytes ? 1 : kVectorBytes;
  const int width = even_split(p.target.size.width, widest / step * step, step);
  // Tall tiles share the set-up and the margins, but a small batch needs blocks for every SM.
  constexpr int kEnoughBlocks = 2048, kMaxPasses = 4;
  const int64_t rows =
      p.target.samples * ceil_div(p.target.size.width, width) * p.target.size.height;
  int tallest = clamp<int64_t>(rows / kEnoughBlocks / kPassRows, 1, kMaxPasses) * kPassRows;
  while (layout_for(p, tallest, width).bytes > kSharedLimit) tallest -= kPassRows;
  const int height = even_split(p.target.size.height, tallest, kPassRows);
  const Plan plan = {layout_for(p, height, width),
                     Tiling(p.target.samples, p.target.size, {height, width}),
                     Divisor<uint32_t>(channels)};
  const int threads = round_up(ceil_div(width, kRun) * channels * kHalfRows, kWarpSize);
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    return launch(blur_tiles<T>, {plan.tiling.count(), threads, plan.bytes}, stream, p, plan);
  });
}

}  // namespace jaxgpu
