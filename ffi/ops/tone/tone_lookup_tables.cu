// The second of the three tone kernels: replaces each histogram by the lookup table of its sample's
// op.
//
// A block takes one channel of one sample, with a thread for each level. It scans the histogram in
// shared memory, and each thread then works out its own entry from the prefix sums.
#include "ops/tone/byte_pixels.cuh"

namespace jaxgpu {

// The statistics of a range of histogram bins.
struct HistogramStats {
  int low = kLevels, high = -1;  // The lowest and highest levels that occur.
  uint32_t pixels = 0;
  uint64_t level_sum = 0;

  __device__ HistogramStats operator+(const HistogramStats& other) const {
    return {min(low, other.low), max(high, other.high), pixels + other.pixels,
            level_sum + other.level_sum};
  }
};

static_assert(sizeof(HistogramStats) == TonePolicy::kStatsBytes);

// Sets `up_to[level]` to the statistics of all levels up to and including it. The whole block calls
// this, each thread with the count of its own level.
__device__ inline void inclusive_scan(HistogramStats* up_to, uint32_t count) {
  const int level = threadIdx.x;
  HistogramStats own =
      count ? HistogramStats{level, level, count, uint64_t{count} * level} : HistogramStats{};
  up_to[level] = own;
  __syncthreads();
#pragma unroll 1
  for (int distance = 1; distance < kLevels; distance *= 2) {
    if (level >= distance) own = own + up_to[level - distance];
    __syncthreads();
    up_to[level] = own;
    __syncthreads();
  }
}

__device__ inline int table_entry(ToneOp choice, float amount, int level,
                                  const HistogramStats* up_to) {
  const auto [low, high, pixels, level_sum] = up_to[kLevels - 1];
  const auto below = [&](int i) { return i > 0 ? up_to[i - 1].pixels : 0; };
  switch (choice) {
    case ToneOp::kBrightness:
      return pillow_blend(level, amount, 0);
    case ToneOp::kContrast:
      return pixels ? pillow_blend(level, amount, (2 * level_sum + pixels) / (uint64_t{2} * pixels))
                    : level;
    case ToneOp::kPosterize:
      return level & 0xff00 >> static_cast<int>(fminf(fmaxf(amount, 0.0f), 8.0f));
    case ToneOp::kSolarize:
      return level >= amount ? 255 - level : level;
    case ToneOp::kAutocontrast:
      return high > low ? clamp((level - low) * 255 / (high - low), 0, 255) : level;
    case ToneOp::kEqualize: {
      const uint32_t step = below(high) / 255;
      return step ? min((below(level) + step / 2) / step, 255u) : level;
    }
    case ToneOp::kInvert:
      return 255 - level;
    default:
      return level;
  }
}

__global__ __launch_bounds__(kThreads) void tone_lookup_tables(
    const __grid_constant__ ToneParams p) {
  const uint32_t sample = blockIdx.x / p.warp.source.format.channels;
  uint32_t& entry = p.tables[int64_t{blockIdx.x} * kLevels + threadIdx.x];
  HistogramStats* const up_to = shared<HistogramStats>(0);
  inclusive_scan(up_to, entry);
  entry = table_entry(choice_of(p, sample), *p.amount[sample], threadIdx.x, up_to);
}

}  // namespace jaxgpu
