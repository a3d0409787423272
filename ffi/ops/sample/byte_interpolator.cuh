// The linear and cubic sampler of uint8 with 16-bit weights, for results that allow them.
#pragma once

#include "device/short_weights.cuh"
#include "ops/sample/samplers.cuh"

namespace jaxgpu {

// From 256 to 512, a float's low bits are a fixed-point number with 15 bits of fraction.
constexpr float kFixedPointZero = 256;
constexpr uint32_t kFixedPointOne = 1 << 15;

template <int kTaps, int kChannels>
struct ByteInterpolator : Interpolator<uint8_t, Taps<kTaps>, kChannels, true> {
  using Value = Values<float, kChannels>;

  template <class ReadRow>
  static __device__ __forceinline__ Value interpolate(const SamplingParams& p, Point<2> fraction,
                                                      ReadRow read_row) {
    if constexpr (kTaps == 2) {
      const auto fixed = [](float x) {
        return __float_as_uint(x + kFixedPointZero) - __float_as_uint(kFixedPointZero);
      };
      return interpolate(p, Values<uint32_t, 2>{{fixed(fraction[0]), fixed(fraction[1])}},
                         read_row);
    } else {
      return cubic(p.method, fraction, read_row);
    }
  }

  // Interpolates linearly, with fractions that are already in fixed point.
  template <class ReadRow>
  static __device__ __forceinline__ Value interpolate(const SamplingParams&,
                                                      Values<uint32_t, 2> fraction,
                                                      ReadRow read_row) {
    // `upper` and `lower` each pack the left and right weights of a row. Adding kToRight moves one
    // unit of weight from the left tap to the right one.
    constexpr uint32_t kOne = kFixedPointOne, kToRight = 0xffff;
    const auto [right, down] = fraction.value;
    const uint32_t lower = down + (right * down + kOne / 2) / kOne * kToRight;
    const uint32_t upper = kOne + right * kToRight - lower;
    auto sums = splat<kChannels>(__float_as_uint(kFixedPointZero));
    add_pairs_of_taps(sums, Values<uint32_t, 1>{upper}, read_row(0));
    add_pairs_of_taps(sums, Values<uint32_t, 1>{lower}, read_row(1));
    Value value;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) value[c] = __uint_as_float(sums[c]) - kFixedPointZero;
    return value;
  }

 private:
  template <class ReadRow>
  static __device__ __forceinline__ Value cubic(Method method, Point<2> fraction,
                                                ReadRow read_row) {
    const auto x_weights = tap_weights<kTaps>(fraction[0], method);
    const auto y_weights = tap_weights<kTaps>(fraction[1], method);
    const uint32_t first = short_weight(x_weights[0]), second = short_weight(x_weights[1]),
                   third = short_weight(x_weights[2]);
    // The last weight is what the others leave, so a flat image stays exactly as it is.
    const uint32_t last = short_weight(1) - first - second - third;
    const Values<uint32_t, 2> pairs = {pair_of_shorts(first, second), pair_of_shorts(third, last)};
    Value sum = {};
#pragma unroll
    for (int row = 0; row < kTaps; ++row) {
      Values<int, kChannels> line = {};
      add_pairs_of_taps(line, pairs, read_row(row));
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum[c] = fmaf(y_weights[row], line[c], sum[c]);
    }
    // Adding 0 keeps black from becoming -0.
#pragma unroll
    for (float& each : sum.value) each = fmaf(each, 1 / kShortOne, 0);
    return sum;
  }
};

}  // namespace jaxgpu
