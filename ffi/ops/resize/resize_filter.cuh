// The taps and weights of a resize along one axis. separable/tap_range.cuh describes the interface.
#pragma once

#include "ops/resize/params.h"
#include "ops/separable/tap_range.cuh"

namespace jaxgpu {

// Returns the method in a form that lets the compiler drop all but linear and area, for a kernel
// that takes no others. Their code would lie between the steps of the kernel's set-up, and each
// jump over it misses the instruction cache.
__device__ inline Method linear_or_area(const ResizeParams& p) {
  return p.method == Method::kArea ? Method::kArea : Method::kLinear;
}

// Spaces the result's pixels evenly over one axis of a sample's box. Axis 0 is x, and 1 is y.
// Positions are split into an int and a fraction, so that they stay precise in large images.
class ResizeFilter {
 public:
  using Params = ResizeParams;
  static constexpr int kParameters = 2;
  static constexpr bool kIsUniform = false;
  int extent;
  Border border;

  ResizeFilter() = default;
  __device__ __forceinline__ ResizeFilter(const ResizeParams& p, uint32_t sample, int axis,
                                          int extent)
      : ResizeFilter(p, sample, axis, extent, p.method) {}

  // `method` equals `p.method`. A caller passes it separately to make it a compile-time constant.
  __device__ __forceinline__ ResizeFilter(const ResizeParams& p, uint32_t sample, int axis,
                                          int extent, Method method)
      : extent(extent),
        border(method == Method::kCubicPytorch ? Border::kEdge : Border::kConstant),
        method_(method) {
    constexpr float kFar = 1 << 26, kNarrowestArea = 0x1p-12f;
    count_ = axis ? p.target.size.height : p.target.size.width;
    const float* box = p.box[sample] + axis;
    const float low = box[0], high = box[2];
    const bool swapped = axis == 0 && *p.flip[sample];
    float start = swapped ? high : low, end = swapped ? low : high;
    if (!(fabsf(start) <= kFar && fabsf(end) <= kFar)) start = end = -1;
    start_ = floorf(start), start_fraction_ = start - floorf(start);
    length_ = static_cast<int>(floorf(end)) - start_;
    length_fraction_ = end - floorf(end) - start_fraction_;
    half_step_ = quotient(0.5f, count_);

    const float scale = quotient(fabsf(length_ + length_fraction_), count_);
    const float narrowest = method_ == Method::kArea ? kNarrowestArea : 1;
    const bool widened = (method_ == Method::kArea || p.antialias) && scale > narrowest;
    shape_ = FilterShape(method_, widened ? scale : narrowest);
    d_width_d_end_ = widened ? (is_reversed() ? -2 : 2) * half_step_ : 0;
  }

  __device__ bool is_reversed() const { return length_ + length_fraction_ < 0; }
  __device__ FilterShape shape() const { return shape_; }
  __device__ float scale() const { return fabsf(length_ + length_fraction_) * 2 * half_step_; }
  __device__ bool enlarges() const { return fabsf(length_ + length_fraction_) < count_; }
  __device__ int pixel_of(int tap) const { return max(min(tap, extent - 1), 0); }
  __device__ int max_taps() const { return ceilf(2 * shape_.support()); }

  // With kForGradient, the range includes a last tap of zero weight, whose derivative is not zero,
  // and Method::kNearest is allowed.
  template <bool kForGradient = false>
  __device__ __forceinline__ TapRange tap_range(int output) const {
    const bool nearest = kForGradient && method_ == Method::kNearest;
    // The centre is ((2 * output + 1) * length - count) / (2 * count) from the start. A float32
    // estimate of that quotient is close enough for the remainder to be exact in wrapping integers.
    const uint32_t odd = 2 * output + 1, period = 2 * count_;
    const float along = odd * half_step_;
    const int estimate = floorf(along * length_);
    int remainder = odd * length_ - (nearest ? 0 : count_) - estimate * period;
    int carry = floorf(remainder * half_step_);
    remainder -= carry * static_cast<int>(period);
    if (remainder >= static_cast<int>(period)) remainder -= period, ++carry;
    const float rest = remainder * half_step_ + (start_fraction_ + along * length_fraction_);

    TapRange tap_range;
    tap_range.whole = start_ + estimate + carry + static_cast<int>(floorf(rest));
    tap_range.fraction = nearest ? 0 : rest - floorf(rest);
    const int centre = tap_range.centre();
    tap_range.has_source = centre >= 0 && centre < extent;
    const float low = tap_range.fraction - shape_.support(),
                high = tap_range.fraction + shape_.support();
    tap_range.first = tap_range.whole + static_cast<int>(floorf(low)) + 1;
    tap_range.last =
        tap_range.whole + static_cast<int>(kForGradient ? floorf(high) : ceilf(high) - 1);
    if (nearest) tap_range.first = tap_range.last = centre;
    // PyTorch's cubic repeats the edge. The others stop at it, and are renormalised.
    if (border == Border::kConstant) {
      tap_range.first = max(tap_range.first, 0), tap_range.last = min(tap_range.last, extent - 1);
    }
    return tap_range;
  }

  // The outputs whose centres are in the image.
  __device__ __forceinline__ Interval live() const {
    const int one = outputs_before(0), other = outputs_before(extent);
    return {min(one, other), max(one, other)};
  }

  __device__ __forceinline__ Interval outputs_reading(Interval pixels) const {
    // Margins for the rounding here and in tap_range: in pixels, and as a share of the outputs.
    constexpr float kPixelMargin = 0x1p-10f, kOutputMargin = 0x1p-20f;
    const float reach = (method_ == Method::kNearest ? 0.5f : shape_.support()) + kPixelMargin;
    const float per_pixel = __fdividef(count_, length_ + length_fraction_);
    const auto output_at = [&](int pixel, float offset) {
      return (pixel - start_ + (offset + 0.5f - start_fraction_)) * per_pixel - 0.5f;
    };
    const float one = output_at(pixels.begin, -reach), other = output_at(pixels.end - 1, reach);
    const auto limited = [&](float output) -> int { return fminf(fmaxf(output, 0), count_); };
    return {limited(ceilf(fminf(one, other) - count_ * kOutputMargin)),
            limited(floorf(fmaxf(one, other) + count_ * kOutputMargin) + 1)};
  }

  template <class Body>
  __device__ __forceinline__ void with_weight_function(Body body) const {
    shape_.with_weight_function(body);
  }

  __device__ __forceinline__ TapWeight weigh(float distance) const {
    return method_ == Method::kNearest ? TapWeight{1, 0, 0} : shape_.weigh(distance);
  }

  // Returns a weight of `output`, and its derivatives with respect to the box's start and end.
  __device__ Values<float, 3> parameter_derivatives(int output, TapWeight weight) const {
    const float d_end =
        weight.d_centre * (2 * output + 1) * half_step_ + weight.d_width * d_width_d_end_;
    return {{weight.value, weight.d_centre - d_end, d_end}};
  }

 private:
  // How many outputs come before the centres cross `edge`. The binary search tries both ends first,
  // as most boxes lie within their image.
  __device__ __forceinline__ int outputs_before(int edge) const {
    int low = 0, high = count_;
#pragma unroll 1
    while (low < high) {
      const int probe = low == 0 ? 0 : high == count_ ? high - 1 : (low + high) / 2;
      const bool is_before = (tap_range<true>(probe).centre() < edge) != is_reversed();
      low = is_before ? probe + 1 : low, high = is_before ? high : probe;
    }
    return low;
  }

  int count_;
  Method method_;
  int start_, length_;
  float start_fraction_, length_fraction_, half_step_;
  FilterShape shape_;
  // The derivative of the filter's width with respect to the end of the box.
  float d_width_d_end_;
};

__device__ inline OutputTransform output_transform(const ResizeParams& p, uint32_t sample,
                                                   int channel, float gain) {
  const int channels = p.source.format.channels;
  const float* levels = p.levels[sample] + (p.has_one_fill ? 0 : channel);
  if (!p.normalize) return {levels[0], gain, 0};
  const float reciprocal = 1 / levels[2 * channels];
  const float fill =
      p.saturates() ? saturate(levels[0], full_scale(p.source.format.type)) : levels[0];
  return {fill, gain * reciprocal, -levels[channels] * reciprocal};
}

}  // namespace jaxgpu
