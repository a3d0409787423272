// Filters uint8 pixels with 16-bit fixed-point weights, two taps for each dp2a instruction.
//
// The sums are off by up to 0.02 of a level, so this is only for results too coarse to show that.
#pragma once

#include "device/pixels.cuh"

namespace jaxgpu {

// The int16 that stands for a weight of 1. It is negative because +2^15 does not fit an int16.
constexpr float kShortOne = -0x1p15f;

// Converts a weight in (-1, 1] to fixed point, in the low 16 bits of the result.
__device__ __forceinline__ uint32_t short_weight(float weight) {
  return __float_as_uint(fmaf(weight, kShortOne, kRoundingBias));
}

__device__ __forceinline__ uint32_t pair_of_shorts(uint32_t low, uint32_t high) {
  return __byte_perm(low, high, 0x5410);
}

// Adds to `sum` the dot product of two 16-bit weights with the lower two of `bytes`, or with the
// upper two. The weights are signed if Sum is.
template <class Sum>
__device__ __forceinline__ Sum add_dot_product(Sum sum, uint32_t pair, uint32_t bytes, bool upper) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_unsigned_v<Sum>) {
    return upper ? __dp2a_hi(pair, bytes, sum) : __dp2a_lo(pair, bytes, sum);
  } else if (upper) {
    asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(pair), "r"(bytes));
  } else {
    asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(pair), "r"(bytes));
  }
  return sum;
#else
  using Short = std::conditional_t<std::is_unsigned_v<Sum>, uint16_t, int16_t>;
  bytes >>= 16 * upper;
  return sum + Short(pair) * uint8_t(bytes) + Short(pair >> 16) * uint8_t(bytes >> 8);
#endif
}

// Adds the adjacent pixels in `words` to each channel's sum. Each of `pairs` weighs two pixels.
template <class Sum, int kChannels, int kPairs, int kWords>
__device__ __forceinline__ void add_pairs_of_taps(Values<Sum, kChannels>& sums,
                                                  const Values<uint32_t, kPairs>& pairs,
                                                  const Words<kWords>& words) {
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    if constexpr (kChannels == 1) {
      sums[0] = add_dot_product(sums[0], pairs[i], words.word[i / 2], i % 2);
    } else {
#pragma unroll
      for (int c = 0; c < kChannels; c += 2) {
        // Permute two channels of two pixels, so that each channel's two bytes are adjacent.
        const int first = 2 * i * kChannels + c, word = first / 4;
        const uint32_t order = first % 4 * 0x1111 + kChannels * 0x1010 + 0x1100;
        const uint32_t bytes =
            __byte_perm(words.word[word], words.word[min(word + 1, kWords - 1)], order);
        sums[c] = add_dot_product(sums[c], pairs[i], bytes, false);
        if (c + 1 < kChannels) sums[c + 1] = add_dot_product(sums[c + 1], pairs[i], bytes, true);
      }
    }
  }
}

}  // namespace jaxgpu
