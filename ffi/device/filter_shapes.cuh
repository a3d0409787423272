// Interpolation filters: the weight of a tap as a function of its distance from the filter's
// centre. jaxgpu/_ops/taps.py defines them.
#pragma once

#include "device/options.h"
#include "device/quotient.cuh"

namespace jaxgpu {

// A tap's weight, and its derivatives with respect to the filter's centre and width.
struct TapWeight {
  float value, d_centre, d_width;

  __device__ void operator+=(const TapWeight& other) {
    value += other.value, d_centre += other.d_centre, d_width += other.d_width;
  }

  // Divides by the `total` of the filter's weights. The derivatives follow the quotient rule.
  __device__ TapWeight normalized_by(const TapWeight& total) const {
    const float gain = __fdividef(1.0f, total.value), share = value * gain;
    return {share, (d_centre - share * total.d_centre) * gain,
            (d_width - share * total.d_width) * gain};
  }
};

// The filter of a method, stretched by `width` for antialiasing. Method::kNearest has one tap, at
// distance 0, where the linear filter serves.
class FilterShape {
 public:
  FilterShape() = default;
  __device__ __forceinline__ FilterShape(Method method, float width)
      : method_(method),
        parameter_(method == Method::kArea ? width / 2 : quotient(1, width)),
        support_(method == Method::kArea ? parameter_ + 0.5f : radius_of(method) * width) {}

  // Returns a copy whose method is a compile-time constant of the caller, so that the compiler can
  // drop the code of the other methods.
  __device__ FilterShape with_known_method(Method method) const {
    FilterShape shape = *this;
    shape.method_ = method;
    return shape;
  }

  // The distance from the centre beyond which weights are 0.
  __device__ float support() const { return support_; }
  // Returns the weight at distance `d`. The method must be linear.
  __device__ float linear(float d) const { return __saturatef(fmaf(-fabsf(d), parameter_, 1)); }

  // Calls `body` with a function from a distance to its weight, so that a loop in `body` does not
  // branch on the method for each tap. If kForResizing is false, Lanczos and area are compiled out.
  template <bool kForResizing = true, class Body>
  __device__ __forceinline__ void with_weight_function(Body body) const {
    const float k = parameter_;
    if (method_ <= Method::kLinear) {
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
      const float radius = radius_of(method_), shrink = reciprocal(radius);
      body([=](float d) {
        // sin(pi x) is sin(pi rest), with the other sign if `whole` is odd.
        const float x = fminf(fabsf(d) * k, radius), whole = rintf(x), rest = x - whole;
        const float decay = whole == 0 ? 1 : rest * reciprocal(x);
        return sinc(x * shrink) * sinc(rest) * (static_cast<int>(whole) & 1 ? -decay : decay);
      });
    }
  }

  // Returns the weight at distance `d` with its derivatives, for -support < d <= support. At a
  // kink, the derivatives are one-sided, for a centre that increases.
  template <bool kForResizing = true>
  __device__ __forceinline__ TapWeight weigh(float d) const {
    const float k = parameter_, x = fabsf(d) * k;
    float value, slope = -1;
    with_weight_function<kForResizing>([&](auto function) { value = function(d); });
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

  // sin(pi x) / (pi x) for x from -1 to 1, by a least-squares fit that is within 4e-9 of it.
  __device__ static float sinc(float x) {
    constexpr float kCoefficients[] = {0.00219011679f, -0.0239376873f, 0.166807353f, -0.644933999f,
                                       1};
    const float square = x * x;
    float sum = -0.000125825653f;
#pragma unroll
    for (const float coefficient : kCoefficients) sum = fmaf(sum, square, coefficient);
    return fmaf(-square, sum, sum);
  }

  __device__ float cubic_a() const { return method_ == Method::kCubic ? -0.5f : -0.75f; }

  Method method_;
  // `parameter_` is half the width for the area filter, and 1 / width for the others.
  float parameter_, support_;
};

}  // namespace jaxgpu
