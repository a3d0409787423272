// The taps and weights of a resize along one axis of its box.
#pragma once

#include "ops/resize/params.h"
#include "ops/separable/taps.cuh"

namespace jaxgpu {

// For a kernel that takes no other methods. The code of the others would lie between the steps of
// its set-up, and each jump over it misses the instruction cache.
__device__ inline Method linear_or_area(const ResizeParams& p) {
  return p.method == Method::kArea ? Method::kArea : Method::kLinear;
}

// Spreads `count` outputs evenly over one axis of a box.
class BoxFilter {
 public:
  const int extent;
  const Border border;

  __device__ __forceinline__ BoxFilter(const ResizeParams& p, uint32_t sample, int axis, int extent)
      : BoxFilter(p, sample, axis, extent, p.method) {}

  // `method` is that of `p`, as far as the caller knows it at compile time.
  __device__ __forceinline__ BoxFilter(const ResizeParams& p, uint32_t sample, int axis, int extent,
                                       Method method)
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
    shape_ = Shape(method_, widened ? scale : narrowest);
    width_by_end_ = widened ? (is_reversed() ? -2 : 2) * half_step_ : 0;
  }

  __device__ bool is_reversed() const { return length_ + length_fraction_ < 0; }
  __device__ Shape shape() const { return shape_; }
  __device__ float scale() const { return fabsf(length_ + length_fraction_) * 2 * half_step_; }
  __device__ bool enlarges() const { return fabsf(length_ + length_fraction_) < count_; }
  __device__ int most_taps() const { return ceilf(2 * shape_.support()); }

  // A gradient also has the last tap if that weighs nothing, and has a filter for nearest.
  template <bool kForGradient = false>
  __device__ __forceinline__ Reach reach(int output) const {
    const bool nearest = kForGradient && method_ == Method::kNearest;
    // The centre is ((2 * output + 1) * length - count) / (2 * count) from the start. A float32
    // quotient is near enough for the remainder to be exact in wrapping integers.
    const uint32_t odd = 2 * output + 1, period = 2 * count_;
    const float along = odd * half_step_;
    const int estimate = floorf(along * length_);
    int remainder = odd * length_ - (nearest ? 0 : count_) - estimate * period;
    int carry = floorf(remainder * half_step_);
    remainder -= carry * static_cast<int>(period);
    if (remainder >= static_cast<int>(period)) remainder -= period, ++carry;
    const float rest = remainder * half_step_ + (start_fraction_ + along * length_fraction_);

    Reach reach;
    reach.whole = start_ + estimate + carry + static_cast<int>(floorf(rest));
    reach.fraction = rest - floorf(rest);
    const int centre = reach.whole + (!nearest && reach.fraction >= 0.5f);
    reach.live = centre >= 0 && centre < extent;
    const float low = reach.fraction - shape_.support(), high = reach.fraction + shape_.support();
    reach.first = reach.whole + static_cast<int>(floorf(low)) + 1;
    reach.last = reach.whole + static_cast<int>(kForGradient ? floorf(high) : ceilf(high) - 1);
    if (nearest) reach.first = reach.last = centre;
    // PyTorch's cubic repeats the edge. The others stop at it, and are renormalised.
    if (border == Border::kConstant) {
      reach.first = max(reach.first, 0), reach.last = min(reach.last, extent - 1);
    }
    return reach;
  }

  template <class Body>
  __device__ __forceinline__ void with_shape(Body body) const {
    shape_.with_function(body);
  }

  __device__ __forceinline__ Weight weigh(float distance) const {
    return method_ == Method::kNearest ? Weight{1, 0, 0} : shape_.weigh(distance);
  }

  // A weight of `output`, and its derivatives by the start and the end of the box.
  __device__ Values<float, 3> by_parameters(int output, Weight weight) const {
    const float by_end =
        weight.by_centre * (2 * output + 1) * half_step_ + weight.by_width * width_by_end_;
    return {{weight.value, weight.by_centre - by_end, by_end}};
  }

 private:
  int count_;
  Method method_;
  int start_, length_;
  float start_fraction_, length_fraction_, half_step_;
  Shape shape_;
  float width_by_end_;
};

__device__ inline Levels levels_of(const ResizeParams& p, uint32_t sample, int channel,
                                   float gain) {
  const int channels = p.source.format.channels;
  const float* levels = p.levels[sample] + (p.has_one_fill ? 0 : channel);
  if (!p.normalize) return {levels[0], gain, 0};
  const float reciprocal = 1 / levels[2 * channels];
  return {levels[0], gain * reciprocal, -levels[channels] * reciprocal};
}

}  // namespace jaxgpu
