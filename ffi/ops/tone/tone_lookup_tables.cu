// The second of the three tone kernels: replaces each histogram by the lookup table of its sample's
// op.
#include "ops/tone/levels.cuh"

namespace jaxgpu {

// What the counts of some levels come to.
struct Tally {
  int low = kLevels, high = -1;  // The levels that occur.
  uint32_t all = 0;
  uint64_t sum = 0;

  __device__ Tally operator+(const Tally& other) const {
    return {min(low, other.low), max(high, other.high), all + other.all, sum + other.sum};
  }
};

static_assert(sizeof(Tally) == TonePolicy::kTallyBytes);

// The block tallies, for each level, the counts up to and including its own.
__device__ inline void accumulate(Tally* up_to, uint32_t count) {
  const int level = threadIdx.x;
  Tally own = count ? Tally{level, level, count, uint64_t{count} * level} : Tally{};
  up_to[level] = own;
  __syncthreads();
#pragma unroll 1
  for (int reach = 1; reach < kLevels; reach *= 2) {
    if (level >= reach) own = own + up_to[level - reach];
    __syncthreads();
    up_to[level] = own;
    __syncthreads();
  }
}

__device__ inline int new_level(ToneOp choice, float amount, int level, const Tally* up_to) {
  const auto [low, high, all, sum] = up_to[kLevels - 1];
  const auto below = [&](int i) { return i > 0 ? up_to[i - 1].all : 0; };
  switch (choice) {
    case ToneOp::kBrightness:
      return blend(level, amount, 0);
    case ToneOp::kContrast:
      return all ? blend(level, amount, (2 * sum + all) / (uint64_t{2} * all)) : level;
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

// A block turns the counts of one channel of one sample into its table.
__global__ __launch_bounds__(kThreads) void tone_lookup_tables(
    const __grid_constant__ ToneParams p) {
  const uint32_t sample = blockIdx.x / p.warp.source.format.channels;
  uint32_t& entry = p.tables[int64_t{blockIdx.x} * kLevels + threadIdx.x];
  Tally* const up_to = shared<Tally>(0);
  accumulate(up_to, entry);
  entry = new_level(choice_of(p, sample), *p.amount[sample], threadIdx.x, up_to);
}

}  // namespace jaxgpu
