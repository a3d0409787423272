// The weight of a tap by its distance from a centre. jaxgpu/_ops/filters.py defines it.
#pragma once

#include "device/options.h"
#include "device/quotient.cuh"

namespace jaxgpu {

// A weight, and its derivatives by the filter's centre and by its width.
struct Weight {
  float value, by_centre, by_width;

  __device__ void operator+=(const Weight& other) {
    value += other.value, by_centre += other.by_centre, by_width += other.by_width;
  }

  // This weight's share of the `total` of its filter.
  __device__ Weight over(const Weight& total) const {
    const float gain = __fdividef(1.0f, total.value), share = value * gain;
    return {share, (by_centre - share * total.by_centre) * gain,
            (by_width - share * total.by_width) * gain};
  }
};

// A method's filter, widened. Nearest has no shape.
class Shape {
 public:
  Shape() = default;
  __device__ __forceinline__ Shape(Method method, float width)
      : method_(method),
        parameter_(method == Method::kArea ? width / 2 : quotient(1, width)),
        support_(method == Method::kArea ? parameter_ + 0.5f : radius_of(method) * width) {}

  // Itself, with its method given by a caller that knows more of it than the compiler does.
  __device__ Shape known_as(Method method) const {
    Shape shape = *this;
    shape.method_ = method;
    return shape;
  }

  __device__ float support() const { return support_; }
  // The weight, if the method is known to be linear.
  __device__ float linear(float d) const { return __saturatef(fmaf(-fabsf(d), parameter_, 1)); }

  // Calls `body` with the function from a distance to its weight, so a loop picks it only once.
  // Without kForResizing, the code of the methods that only resizing has is left out.
  template <bool kForResizing = true, class Body>
  __device__ __forceinline__ void with_function(Body body) const {
    const float k = parameter_;
    if (method_ == Method::kLinear) {
      body([this](float d) { return linear(d); });
    } else if (!kForResizing || method_ <= Method::kCubicPytorch) {
      const float a = cubic_a();
      body([=](float d) {
        const float x = fminf(fabsf(d) * k, 2), t = x - 1;
        return t * (x < 1 ? fmaf(fmaf(a + 2, x, -1), x, -1) : a * (t - 1) * (t - 1));
      });
    } else if (method_ == Method::kArea) {
      body([=](float d) { return fmaxf(fminf(d + 0.5f, k) - fmaxf(d - 0.5f, -k), 0); });
    } else {
      const float radius = radius_of(method_), gain = radius / (kPi * kPi), shrink = 1 / radius;
      body([=](float d) {
        const float x = fminf(fabsf(d) * k, radius);
        return x < kNearZero ? 1 : __fdividef(gain * sinpif(x) * sinpif(x * shrink), x * x);
      });
    }
  }

  // For -support < d <= support. At a kink, the derivatives are for a centre that moves up.
  template <bool kForResizing = true>
  __device__ __forceinline__ Weight weigh(float d) const {
    const float k = parameter_, x = fabsf(d) * k;
    float value, slope = -1;
    with_function<kForResizing>([&](auto function) { value = function(d); });
    if (kForResizing && method_ == Method::kArea) {
      const float high_moves = d + 0.5f <= k, low_moves = d - 0.5f > -k;
      return {value, low_moves - high_moves, 1 - (low_moves + high_moves) / 2};
    }
    if (kForResizing && method_ > Method::kCubicPytorch) {
      const float radius = radius_of(method_), y = x / radius;
      const float waves = radius * cospif(x) * sinpif(y) + sinpif(x) * cospif(y);
      slope = x < kNearZero ? 0 : (waves / (kPi * x) - 2 * value) / x;
    } else if (method_ != Method::kLinear) {
      const float a = cubic_a();
      slope = x < 1 ? (3 * (a + 2) * x - 2 * (a + 3)) * x : a * (3 * x - 4) * (x - 2);
    }
    return {value, d > 0 ? -slope * k : slope * k, -slope * x * k};
  }

 private:
  static constexpr float kPi = 3.14159265f, kNearZero = 1e-3f;

  __device__ float cubic_a() const { return method_ == Method::kCubic ? -0.5f : -0.75f; }

  Method method_;
  float parameter_, support_;
};

}  // namespace jaxgpu
