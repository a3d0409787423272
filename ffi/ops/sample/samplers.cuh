// Samplers, which read an image at one point. jaxgpu/_ops/point_sampling.py defines the result.
//
// The sampling kernels take a sampler as a template argument. It handles a fixed number of adjacent
// channels, and an interpolating one has three ways to get a Value:
// - `interpolate` takes rows of taps that the kernel has read as words.
// - `sample_interior` loads linear taps that all lie in the image.
// - `sample_with_border` takes any point, and is the slowest.
//
// `normalize` and `write` then turn Values into results.
#pragma once

#include "ops/sample/taps.cuh"

namespace jaxgpu {

// The most taps that one float32 sum takes, which keeps its error near 1e-5.
constexpr int kTapsPerSum = 1 << 16;

// Interpolates in float32, and converts to the result's dtype. Axis is Taps<n> or WideTaps.
template <class T, class Axis, int kChannels, bool kInSourceScale = false>
struct Interpolator {
  using Element = T;
  static constexpr int kTaps = Axis::kUnrolled;
  static constexpr int kBytes = kChannels * sizeof(T);
  // A Value times kUnit is in the source's scale. `fill` is in the source's scale already.
  static constexpr float kUnit = kInSourceScale ? 1 : kSumGain<T>;
  using Value = Values<float, kChannels>;

  // stage_window moves elements as Bits, and bits_of gives those of a channel of `fill`.
  using Bits = Unsigned<sizeof(T)>;

  static __device__ __forceinline__ Bits bits_of(float value) {
    const T element = downcast<T>(value);
    Bits bits;
    memcpy(&bits, &element, sizeof(T));
    return bits;
  }

  // Returns whether a constant border can be staged as pixels of type T. The fill must be exact in
  // T. For a float32 result it must also be 0, because interpolating any other constant is off in
  // the last place, and a point far outside has to give exactly `fill`.
  static __device__ __forceinline__ bool can_stage_fill(const SamplingParams& p,
                                                        const Value& fill) {
    const bool shows = p.target.format.type == PixelType::kFloat32;
    bool can = true;
#pragma unroll
    for (const float value : fill.value) {
      can &= value == (shows ? 0 : static_cast<float>(downcast<T>(value)));
    }
    return can;
  }

  // The fast paths also multiply taps of zero weight, which turns a neighbouring NaN or infinity
  // into a NaN. A value that fails this test must be recomputed by sample_with_border.
  static __device__ __forceinline__ bool is_nan_free(const Value& value) {
    float sum = value[0];
#pragma unroll
    for (int c = 1; c < kChannels; ++c) sum += value[c];
    return std::is_integral_v<T> || sum == sum;
  }

  // `read_row(r)` returns row r of the taps, as words.
  template <class ReadRow>
  static __device__ __forceinline__ Value interpolate(const SamplingParams& p, Point<2> fraction,
                                                      ReadRow read_row) {
    const auto x_weights = tap_weights<kTaps>(fraction[0], p.method);
    const auto y_weights = tap_weights<kTaps>(fraction[1], p.method);
    Value sum = {};
#pragma unroll
    for (int row = 0; row < kTaps; ++row) {
      const auto words = read_row(row);
#pragma unroll
      for (int column = 0; column < kTaps; ++column) {
        const float weight = y_weights[row] * kWeightGain<T> * x_weights[column];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          sum[c] = fmaf(weight, unpack<T>(words, column * kChannels + c), sum[c]);
        }
      }
    }
    return sum;
  }

  // Converts from the source's scale to that of a Value.
  static __device__ __forceinline__ Value from_source_scale(Value sum) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) sum[c] *= 1 / kUnit;
    return sum;
  }

  template <int kDims>
  static __device__ __forceinline__ Value sample_interior(const SourceView<kDims>& view,
                                                          const InteriorTaps<kDims>& taps) {
    Value sum = {};
    taps.visit(view, [&](const SourceTap<kDims>& tap) {
      const Value pixel = load_as_floats<T, kChannels>(view.data + tap.offset);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum[c] = fmaf(tap.weight, pixel[c], sum[c]);
    });
    return from_source_scale(sum);
  }

  template <int kDims>
  static __device__ __forceinline__ Value sample_with_border(const SamplingParams& p,
                                                             const SourceView<kDims>& view,
                                                             Point<kDims> point,
                                                             const Widening<kDims>& widening,
                                                             const Value& fill) {
    Value sum = {}, earlier = {};
    int taps = 0;
    const auto add = [&](const SourceTap<kDims>& tap) {
      const Value pixel = load_as_floats<T, kChannels>(view.data + tap.offset);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        // A tap of zero weight counts as 0, so that a NaN or an infinity does not spread.
        sum[c] = fmaf(tap.weight, tap.weight == 0 ? 0 : tap.outside ? fill[c] : pixel[c], sum[c]);
      }
      // One running sum would round away the terms of a filter with millions of taps.
      if (std::is_same_v<Axis, WideTaps> && ++taps % kTapsPerSum == 0) {
#pragma unroll
        for (int c = 0; c < kChannels; ++c) earlier[c] += sum[c], sum[c] = 0;
      }
    };
    if (!visit_taps<Axis>(p, view, point, widening, add)) return from_source_scale(fill);
    if constexpr (std::is_same_v<Axis, WideTaps>) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum[c] += earlier[c];
    }
    return from_source_scale(sum);
  }

  // A normalised value is value * gain + bias.
  struct Normalization {
    Value gain, bias;
  };

  // Reads the means and stds that follow `fill` in its operand. The call must have them.
  static __device__ __forceinline__ Normalization normalization(const SamplingParams& p,
                                                                const Value* fill) {
    const float* const mean = &(*fill)[0] + p.source.format.channels;
    Normalization by;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      by.gain[c] = __fdividef(1.0f, mean[p.source.format.channels + c]);
      by.bias[c] = -mean[c] * by.gain[c] * (full_scale(kPixelType<T>) / kUnit);
    }
    return by;
  }

  // Applies them, if the call has them. The overshoot of a cubic filter on integer pixels is
  // saturated first.
  template <int kCount>
  static __device__ __forceinline__ void normalize(const SamplingParams& p, const Value* fill,
                                                   Value (&values)[kCount]) {
    if (!p.normalize) return;
    if (std::is_integral_v<T> && kTaps != 2 && p.method > Method::kLinear) {
#pragma unroll
      for (Value& value : values) {
#pragma unroll
        for (float& each : value.value) each = saturate(each, full_scale(kPixelType<T>) / kUnit);
      }
    }
    const Normalization by = normalization(p, fill);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
#pragma unroll
      for (Value& value : values) value[c] = fmaf(value[c], by.gain[c], by.bias[c]);
    }
  }

  // Writes values `stride` bytes apart. They share one branch on the result's dtype.
  template <int kCount>
  static __device__ __forceinline__ void write(const SamplingParams& p, uint8_t* first,
                                               int64_t stride, const Value (&values)[kCount]) {
    with_pixel_type(p.target.format.type, [&]<class Result>(Result) {
      constexpr float kGain = kUnit * (full_scale(kPixelType<Result>) / full_scale(kPixelType<T>));
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Elements<Result, kChannels> pixel;
#pragma unroll
        for (int c = 0; c < kChannels; ++c)
          pixel.values[c] = downcast<Result>(values[i][c] * kGain);
        *reinterpret_cast<decltype(pixel)*>(first + i * stride) = pixel;
      }
    });
  }
};

// The nearest-neighbour sampler for any dtype: it copies the bits of the pixel that contains the
// point. `fill` has the pixels' dtype.
template <class Unit, int kUnits>
struct Copier {
  static constexpr int kTaps = 1;
  static constexpr int kBytes = kUnits * sizeof(Unit);
  using Value = Values<Unit, kUnits>;

  using Bits = Unit;

  static __device__ __forceinline__ Bits bits_of(Unit unit) { return unit; }
  static __device__ __forceinline__ bool can_stage_fill(const SamplingParams&, const Value&) {
    return true;
  }
  static __device__ __forceinline__ bool is_nan_free(const Value&) { return true; }
  static __device__ __forceinline__ Value from_source_scale(Value value) { return value; }
  template <int kCount>
  static __device__ __forceinline__ void normalize(const SamplingParams&, const Value*,
                                                   Value (&)[kCount]) {}

  template <int kDims>
  static __device__ __forceinline__ Value sample_with_border(const SamplingParams& p,
                                                             const SourceView<kDims>& view,
                                                             Point<kDims> point,
                                                             const Widening<kDims>&, Value value) {
    visit_taps<Taps<1>>(p, view, point, {}, [&](const SourceTap<kDims>& tap) {
      value = *reinterpret_cast<const Value*>(view.data + tap.offset);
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
