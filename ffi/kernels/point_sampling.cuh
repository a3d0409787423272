// Reads an image at one point. jaxgpu/_ops/point_sampling.py defines the result.
//
// A sampler handles a fixed number of adjacent channels, and offers two ways to one value:
// `inside`, for taps that are all in shared memory, and `anywhere`, which knows the borders.
#pragma once

#include "kernels/borders.cuh"
#include "kernels/pixels.cuh"

namespace jaxgpu {

struct Point {
  float x, y;
};

// What a sampler needs to know of its op.
struct Sampling {
  Border border;
  float cubic_a;
  int pixel_bytes;  // Of the source.
  PixelType result_type;
  float result_gain;  // From the source's scale to the result's.
};

// kTaps pixels along an axis start at floor(x - kShift) - kBefore.
template <int kTaps>
struct Footprint {
  static constexpr float kShift = kTaps == 1 ? 0.0f : 0.5f;
  static constexpr int kBefore = (kTaps - 1) / 2;
};

// The pixels under a filter along one axis.
template <int kTaps>
struct Taps {
  int index[kTaps];
  float fraction;
  bool any_inside = false;

  __device__ __forceinline__ Taps(float x, int extent, Border border) {
    const float shifted = x - Footprint<kTaps>::kShift, whole = floorf(shifted);
    const int first = equivalent_index(whole, extent, border) - Footprint<kTaps>::kBefore;
    fraction = shifted - whole;
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      index[i] = fold_index(first + i, extent, border);
      any_inside |= index[i] != kOutside;
    }
  }
};

// False where the result is plainly `fill`: no image, no finite point, or one far outside.
__device__ __forceinline__ bool may_have_source(const Image& image, Point point, Border border) {
  const float reach = border == Border::kConstant ? 2.0f : INFINITY;
  return image.height > 0 && image.width > 0 && point.x > -reach && point.y > -reach &&
         point.x < image.width + reach && point.y < image.height + reach;
}

template <int kTaps>
__device__ __forceinline__ Values<float, kTaps> tap_weights(float t, float a) {
  if constexpr (kTaps == 1) {
    return {{1}};
  } else if constexpr (kTaps == 2) {
    return {{1 - t, t}};
  } else {
    // Keys' kernel, factored so that whole pixels get weights of exactly 0 and 1.
    const float s = 1 - t, ats = a * t * s;
    return {{ats * s, s * s * (1 + 2 * t) - ats * t, t * t * (1 + 2 * s) - ats * s, ats * t}};
  }
}

// Interpolates in float32, and converts to the result's type.
template <class T, int kTapCount, int kChannels>
struct Interpolator {
  static constexpr int kTaps = kTapCount;
  static constexpr int kBytes = kChannels * sizeof(T);
  // `fill` is in the source's scale, and results are in that over kSumGain<T>.
  using Value = Values<float, kChannels>;

  // A tap of zero weight is skipped, so that NaN and infinity stay where they are.
  template <bool kFinite>
  static __device__ __forceinline__ void accumulate(float& sum, float weight, float value) {
    if (kFinite || weight != 0) sum = fmaf(weight, value, sum);
  }

  static __device__ __forceinline__ Value inside(Shared first, int pitch, Point fraction,
                                                 const Sampling& how) {
    constexpr bool kFinite = std::is_integral_v<T>;
    const auto across = tap_weights<kTaps>(fraction.x, how.cubic_a);
    const auto down = tap_weights<kTaps>(fraction.y, how.cubic_a);
    Value sum = {};
#pragma unroll
    for (int row = 0; row < kTaps; ++row) {
      const auto words = read_bytes<kTaps * kBytes, kBytes>(first + row * pitch);
#pragma unroll
      for (int column = 0; column < kTaps; ++column) {
        const float weight = down[row] * kWeightGain<T> * across[column];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          accumulate<kFinite>(sum[c], weight, unpack<T>(words, column * kChannels + c));
        }
      }
    }
    return sum;
  }

  static __device__ __forceinline__ Value anywhere(const Image& image, Point point,
                                                   const Value& fill, const Sampling& how) {
    Value sum = fill;
    if (may_have_source(image, point, how.border)) {
      const Taps<kTaps> xs(point.x, image.width, how.border), ys(point.y, image.height, how.border);
      if (xs.any_inside && ys.any_inside) sum = blend(image, xs, ys, sum, how);
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) sum[c] *= 1 / kSumGain<T>;
    return sum;
  }

  static __device__ __forceinline__ Value blend(const Image& image, const Taps<kTaps>& xs,
                                                const Taps<kTaps>& ys, const Value& fill,
                                                const Sampling& how) {
    const auto across = tap_weights<kTaps>(xs.fraction, how.cubic_a);
    const auto down = tap_weights<kTaps>(ys.fraction, how.cubic_a);
    Value sum = {};
#pragma unroll
    for (int row = 0; row < kTaps; ++row) {
#pragma unroll
      for (int column = 0; column < kTaps; ++column) {
        // Loading a stand-in for an outside tap keeps the loads free of branches, and in flight.
        const bool outside = ys.index[row] == kOutside || xs.index[column] == kOutside;
        const auto pixel = *reinterpret_cast<const Elements<T, kChannels>*>(
            image.data + max(ys.index[row], 0) * image.pitch +
            int64_t{max(xs.index[column], 0)} * how.pixel_bytes);
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          accumulate<false>(sum[c], down[row] * across[column],
                            outside ? fill[c] : static_cast<float>(pixel.values[c]));
        }
      }
    }
    return sum;
  }

  // Writes values `stride` bytes apart, for the price of one choice of type.
  template <int kCount>
  static __device__ __forceinline__ void write(uint8_t* first, int stride,
                                               const Value (&values)[kCount], const Sampling& how) {
    const float gain = kSumGain<T> * how.result_gain;
    with_pixel_type(how.result_type, [&]<class Result>(Result) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Elements<Result, kChannels> pixel;
#pragma unroll
        for (int c = 0; c < kChannels; ++c) pixel.values[c] = narrow<Result>(values[i][c] * gain);
        *reinterpret_cast<decltype(pixel)*>(first + i * stride) = pixel;
      }
    });
  }
};

// Copies the bits of the pixel that contains the point. `fill` has the pixels' type.
template <class Unit, int kUnits>
struct Copier {
  static constexpr int kTaps = 1;
  static constexpr int kBytes = kUnits * sizeof(Unit);
  using Value = Values<Unit, kUnits>;

  static __device__ __forceinline__ Value inside(Shared first, int, Point, const Sampling&) {
    return *shared<Value>(first);
  }

  static __device__ __forceinline__ Value anywhere(const Image& image, Point point,
                                                   const Value& fill, const Sampling& how) {
    if (may_have_source(image, point, how.border)) {
      const Taps<1> xs(point.x, image.width, how.border), ys(point.y, image.height, how.border);
      if (xs.any_inside && ys.any_inside) {
        return *reinterpret_cast<const Value*>(image.data + ys.index[0] * image.pitch +
                                               int64_t{xs.index[0]} * how.pixel_bytes);
      }
    }
    return fill;
  }

  template <int kCount>
  static __device__ __forceinline__ void write(uint8_t* first, int stride,
                                               const Value (&values)[kCount], const Sampling&) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) *reinterpret_cast<Value*>(first + i * stride) = values[i];
  }
};

}  // namespace jaxgpu
