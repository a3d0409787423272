// The taps and weights of a separable filter along one axis. jaxgpu/_ops/filters.py defines them.
#pragma once

#include "kernels/borders.cuh"
#include "kernels/separable.h"

namespace jaxgpu {

// The source pixels that one output reads. They may lie outside the image for the border to fold.
struct Reach {
  int first, last;
  // The output's centre is pixel `whole`'s, plus `fraction`.
  int whole;
  float fraction;
  bool live;  // False for an output that is `fill`.
};

JAXGPU_INLINE float radius_of(Method method) {
  return method == Method::kLinear     ? 1
         : method == Method::kLanczos3 ? 3
         : method == Method::kLanczos5 ? 5
         : method == Method::kArea     ? 0.5f
                                       : 2;
}

// Spreads `count` outputs evenly over one axis of a box.
class BoxFilter {
 public:
  const int extent;
  const Border border;

  __device__ __forceinline__ BoxFilter(const ResizeParams& p, uint32_t sample, int axis, int extent)
      : extent(extent),
        border(p.method == Method::kCubicPytorch ? Border::kEdge : Border::kConstant),
        method_(p.method) {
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
    half_step_ = 0.5f / count_;

    const float scale = fabsf(length_ + length_fraction_) / count_;
    if (method_ == Method::kArea) {
      parameter_ = fmaxf(scale, kNarrowestArea) / 2;
      support_ = parameter_ + 0.5f;
    } else {
      const float width = p.antialias ? fmaxf(scale, 1) : 1;
      parameter_ = 1 / width;
      support_ = radius_of(method_) * width;
    }
  }

  __device__ bool is_reversed() const { return length_ + length_fraction_ < 0; }
  // Of the linear filter: how much its weight falls from one pixel to the next.
  __device__ float slope() const { return parameter_; }
  __device__ int most_taps() const { return ceilf(2 * support_); }

  __device__ __forceinline__ Reach reach(int output) const {
    // The centre is ((2 * output + 1) * length - count) / (2 * count) from the start. A float32
    // quotient is near enough for the remainder to be exact in wrapping integers.
    const uint32_t odd = 2 * output + 1, period = 2 * count_;
    const float along = odd * half_step_;
    const int estimate = floorf(along * length_);
    int remainder = odd * length_ - count_ - estimate * period;
    int carry = floorf(remainder * half_step_);
    remainder -= carry * static_cast<int>(period);
    if (remainder >= static_cast<int>(period)) remainder -= period, ++carry;
    const float rest = remainder * half_step_ + (start_fraction_ + along * length_fraction_);

    Reach reach;
    reach.whole = start_ + estimate + carry + static_cast<int>(floorf(rest));
    reach.fraction = rest - floorf(rest);
    const int centre = reach.whole + (reach.fraction >= 0.5f);
    reach.live = centre >= 0 && centre < extent;
    reach.first = reach.whole + static_cast<int>(floorf(reach.fraction - support_)) + 1;
    reach.last = reach.whole + static_cast<int>(ceilf(reach.fraction + support_)) - 1;
    // PyTorch's cubic repeats the edge. The others stop at it, and are renormalised.
    if (border == Border::kConstant) {
      reach.first = max(reach.first, 0), reach.last = min(reach.last, extent - 1);
    }
    return reach;
  }

  // Calls `body` with the function from a distance to its weight, so a loop picks it only once.
  template <class Body>
  __device__ __forceinline__ void with_shape(Body body) const {
    const float k = parameter_;
    if (method_ == Method::kLinear) {
      body([=](float d) { return fmaxf(fmaf(-fabsf(d), k, 1), 0); });
    } else if (method_ == Method::kArea) {
      body([=](float d) { return fmaxf(fminf(d + 0.5f, k) - fmaxf(d - 0.5f, -k), 0); });
    } else if (method_ == Method::kCubic || method_ == Method::kCubicPytorch) {
      const float a = method_ == Method::kCubic ? -0.5f : -0.75f;
      body([=](float d) {
        const float x = fminf(fabsf(d) * k, 2), t = x - 1;
        return t * (x < 1 ? fmaf(fmaf(a + 2, x, -1), x, -1) : a * (t - 1) * (t - 1));
      });
    } else {
      const float radius = radius_of(method_), gain = radius / 9.8696044f, shrink = 1 / radius;
      body([=](float d) {
        const float x = fminf(fabsf(d) * k, radius);
        return x < 1e-3f ? 1 : __fdividef(gain * sinpif(x) * sinpif(x * shrink), x * x);
      });
    }
  }

 private:
  int count_;
  Method method_;
  int start_, length_;
  float start_fraction_, length_fraction_, half_step_;
  float support_, parameter_;
};

class GaussianFilter {
 public:
  const int extent;
  const Border border;

  __device__ __forceinline__ GaussianFilter(const BlurParams& p, uint32_t sample, int, int extent)
      : extent(extent), border(p.border) {
    // The floor leaves one tap, and so makes the identity of 0, negative and NaN sigmas.
    const float sigma = fmaxf(*p.sigma[sample], 0.125f);
    // Beyond six sigmas, weights are below float32's resolution of their sum.
    radius_ = fminf(6 * sigma, p.radius);
    exponent_ = -0.72134752f / (sigma * sigma);
  }

  __device__ int most_taps() const { return 2 * radius_ + 1; }
  __device__ Reach reach(int output) const {
    return {output - radius_, output + radius_, output, 0, output < extent};
  }

  template <class Body>
  __device__ __forceinline__ void with_shape(Body body) const {
    body([&](float d) { return exp2f(exponent_ * d * d); });
  }

 private:
  int radius_;
  float exponent_;
};

// How a filtered value, in the source's scale, becomes a result.
struct Levels {
  float fill, gain, bias;
};

__device__ inline Levels levels_of(const ResizeParams& p, uint32_t sample, int channel,
                                   float gain) {
  const float* levels = p.levels[sample] + channel;
  const int channels = p.source.format.channels;
  const float reciprocal = 1 / levels[2 * channels];
  return {levels[0], gain * reciprocal, -levels[channels] * reciprocal};
}

__device__ inline Levels levels_of(const BlurParams&, uint32_t, int, float gain) {
  return {0, gain, 0};
}

// Finds one output's taps and the sum of their weights, and then drops those that read zeros.
template <class Filter>
__device__ __forceinline__ Reach find_taps(const Filter& filter, int output, float& total) {
  Reach reach = filter.reach(output);
  total = 0;
  if (!reach.live) return reach;
  filter.with_shape([&](auto shape) {
#pragma unroll 1
    for (int tap = reach.first; tap <= reach.last; ++tap)
      total += shape(tap - reach.whole - reach.fraction);
  });
  if (filter.border == Border::kConstant) {
    reach.first = max(reach.first, 0), reach.last = min(reach.last, filter.extent - 1);
  }
  return reach;
}

}  // namespace jaxgpu
