// The taps and weights of a blur along one axis.
#pragma once

#include "ops/filter/params.h"
#include "ops/separable/taps.cuh"

namespace jaxgpu {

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
    sigma_ = sigma, exponent_ = -0.72134752f / (sigma * sigma);
  }

  __device__ int most_taps() const { return 2 * radius_ + 1; }
  template <bool = false>
  __device__ Reach reach(int output) const {
    return {output - radius_, output + radius_, output, 0, output < extent};
  }

  template <class Body>
  __device__ __forceinline__ void with_shape(Body body) const {
    body([&](float d) { return exp2f(exponent_ * d * d); });
  }

  __device__ Weight weigh(float d) const {
    const float value = exp2f(exponent_ * d * d);
    return {value, 0, __fdividef(value * d * d, sigma_ * sigma_ * sigma_)};
  }

  // A weight, and its derivative by sigma.
  __device__ Values<float, 3> by_parameters(int, Weight weight) const {
    return {{weight.value, weight.by_width, 0}};
  }

 private:
  int radius_;
  float sigma_, exponent_;
};

__device__ inline Levels levels_of(const BlurParams&, uint32_t, int, float gain) {
  return {0, gain, 0};
}

}  // namespace jaxgpu
