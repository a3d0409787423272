// Reads an image at one point. jaxgpu/_ops/point_sampling.py defines the result.
//
// A sampler handles a fixed number of adjacent channels. `blend` takes rows of taps as words,
// `inner` reads taps that are all in the image, and `anywhere` knows the borders.
#pragma once

#include "ops/sample/taps.cuh"

namespace jaxgpu {

// Interpolates in float32, and converts to the result's type.
template <class T, class Axis, int kChannels, bool kInOwnScale = false>
struct Interpolator {
  using Element = T;
  static constexpr int kTaps = Axis::kUnrolled;
  static constexpr int kBytes = kChannels * sizeof(T);
  // `fill` is in the source's scale, and results are in that over kUnit.
  static constexpr float kUnit = kInOwnScale ? 1 : kSumGain<T>;
  using Value = Values<float, kChannels>;

  using Bits = Unsigned<sizeof(T)>;

  static __device__ __forceinline__ Bits bits_of(float value) {
    const T element = narrow<T>(value);
    Bits bits;
    memcpy(&bits, &element, sizeof(T));
    return bits;
  }

  // Whether pixels can stand in for `fill`. Blending them is off in float32's last place, which a
  // point far outside must not show.
  static __device__ __forceinline__ bool can_stage(const SamplingParams& p, const Value& fill) {
    const bool shows = p.target.format.type == PixelType::kFloat32;
    bool can = true;
#pragma unroll
    for (const float value : fill.value) {
      can &= value == (shows ? 0 : static_cast<float>(narrow<T>(value)));
    }
    return can;
  }

  // The fast ways multiply taps of zero weight too, which spreads NaN and infinity. A value that is
  // not settled has to come from `anywhere`.
  static __device__ __forceinline__ bool is_settled(const Value& value) {
    float sum = value[0];
#pragma unroll
    for (int c = 1; c < kChannels; ++c) sum += value[c];
    return std::is_integral_v<T> || sum == sum;
  }

  // `read_row` gives the words of a row of taps.
  template <class ReadRow>
  static __device__ __forceinline__ Value blend(const SamplingParams& p, Point<2> fraction,
                                                ReadRow read_row) {
    const auto across = tap_weights<kTaps>(fraction[0], p.method);
    const auto down = tap_weights<kTaps>(fraction[1], p.method);
    Value sum = {};
#pragma unroll
    for (int row = 0; row < kTaps; ++row) {
      const auto words = read_row(row);
#pragma unroll
      for (int column = 0; column < kTaps; ++column) {
        const float weight = down[row] * kWeightGain<T> * across[column];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          sum[c] = fmaf(weight, unpack<T>(words, column * kChannels + c), sum[c]);
        }
      }
    }
    return sum;
  }

  static __device__ __forceinline__ Value as_result(Value sum) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) sum[c] *= 1 / kUnit;
    return sum;
  }

  template <int kDims>
  static __device__ __forceinline__ Value inner(const Field<kDims>& field,
                                                const InnerTaps<kDims>& taps) {
    Value sum = {};
    taps.visit(field, [&](const FieldTap<kDims>& tap) {
      const Value pixel = load<T, kChannels>(field.data + tap.offset);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum[c] = fmaf(tap.weight, pixel[c], sum[c]);
    });
    return as_result(sum);
  }

  template <int kDims>
  static __device__ __forceinline__ Value anywhere(const SamplingParams& p,
                                                   const Field<kDims>& field, Point<kDims> point,
                                                   Point<kDims> widths, const Value& fill) {
    Value sum = {};
    const auto add = [&](const FieldTap<kDims>& tap) {
      const Value pixel = load<T, kChannels>(field.data + tap.offset);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        // A tap of zero weight counts as 0, so that NaN and infinity stay where they are.
        sum[c] = fmaf(tap.weight, tap.weight == 0 ? 0 : tap.outside ? fill[c] : pixel[c], sum[c]);
      }
    };
    return as_result(visit_taps<Axis>(p, field, point, widths, add) ? sum : fill);
  }

  template <int kCount>
  static __device__ __forceinline__ void normalise(const SamplingParams& p, const Value* fill,
                                                   Value (&values)[kCount]) {
    if (!p.normalize) return;
    const float* const mean = &(*fill)[0] + p.source.format.channels;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const float gain = __fdividef(1.0f, mean[p.source.format.channels + c]);
      const float bias = -mean[c] * gain * (full_scale(kPixelType<T>) / kUnit);
#pragma unroll
      for (Value& value : values) value[c] = fmaf(value[c], gain, bias);
    }
  }

  // Writes values `stride` bytes apart, for the price of one choice of type.
  template <int kCount>
  static __device__ __forceinline__ void write(const SamplingParams& p, uint8_t* first,
                                               int64_t stride, const Value (&values)[kCount]) {
    with_pixel_type(p.target.format.type, [&]<class Result>(Result) {
      constexpr float kGain = kUnit * (full_scale(kPixelType<Result>) / full_scale(kPixelType<T>));
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Elements<Result, kChannels> pixel;
#pragma unroll
        for (int c = 0; c < kChannels; ++c) pixel.values[c] = narrow<Result>(values[i][c] * kGain);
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

  using Bits = Unit;

  static __device__ __forceinline__ Bits bits_of(Unit unit) { return unit; }
  static __device__ __forceinline__ bool can_stage(const SamplingParams&, const Value&) {
    return true;
  }
  static __device__ __forceinline__ bool is_settled(const Value&) { return true; }
  static __device__ __forceinline__ Value as_result(Value value) { return value; }
  template <int kCount>
  static __device__ __forceinline__ void normalise(const SamplingParams&, const Value*,
                                                   Value (&)[kCount]) {}

  template <int kDims>
  static __device__ __forceinline__ Value anywhere(const SamplingParams& p,
                                                   const Field<kDims>& field, Point<kDims> point,
                                                   Point<kDims> widths, Value value) {
    visit_taps<Taps<1>>(p, field, point, widths, [&](const FieldTap<kDims>& tap) {
      value = *reinterpret_cast<const Value*>(field.data + tap.offset);
    });
    return value;
  }

  template <int kCount>
  static __device__ __forceinline__ void write(const SamplingParams&, uint8_t* first,
                                               int64_t stride, const Value (&values)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) *reinterpret_cast<Value*>(first + i * stride) = values[i];
  }
};

template <class Sampler>
__device__ __forceinline__ const typename Sampler::Value* fill_of(const SamplingParams& p,
                                                                  uint32_t sample) {
  return reinterpret_cast<const typename Sampler::Value*>(p.fill[sample]);
}

}  // namespace jaxgpu
