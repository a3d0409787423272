// The blur of a modest radius. All outputs share their weights, so a thread keeps a run of them in
// registers and slides its inputs past: one load a tap feeds the whole run.
//
// A block stages its tile with a margin. Each pass filters some rows down into floats, and those
// across.
#include "device/window.cuh"
#include "ops/filter/gaussian_filter.cuh"
#include "ops/filter/plans.h"

namespace jaxgpu {

using Policy = BlurTilesPolicy;
constexpr int kPassRows = Policy::kPassRows, kHalfRows = Policy::kHalfRows;
constexpr int kQuad = Policy::kQuad, kRun = Policy::kRun;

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
__device__ __forceinline__ void filter_across(const BlurParams& p, const BlurTilesPlan& plan,
                                              Rows floats, int radius, Size tile, Size valid) {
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
__global__ __launch_bounds__(Policy::kMaxThreads, Policy::kMinBlocksPerSm) void blur_tiles(
    const __grid_constant__ BlurParams p, const __grid_constant__ BlurTilesPlan plan) {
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

}  // namespace jaxgpu
