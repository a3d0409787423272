// The inputs and the weights of one output of filter_direct, along one axis.
#pragma once

#include "ops/separable/tap_range.cuh"

namespace jaxgpu {

// Whether every result reads at most `taps` pixels along each axis.
template <class Filter>
__device__ __forceinline__ bool fits_windows(const Filter& horizontal, const Filter& vertical,
                                             int taps) {
  return min(horizontal.max_taps(), horizontal.extent) <= taps &&
         min(vertical.max_taps(), vertical.extent) <= taps;
}

// kTaps adjacent inputs that end at `last`. Those before `first` have no weight, and may lie
// outside the image. Taps beyond the border are added to the pixels that they fold onto, which are
// in the window unless the border wraps around.
template <int kTaps>
struct alignas(kVectorBytes) TapWindow {
  int first, last;
  Values<float, kTaps> weights;

  // True for a result that is `fill`, and for a source pixel that no result reads.
  __device__ bool is_empty() const { return first > last; }

  // Sets the window to the source pixels that `result` reads. The weights add up to `gain`.
  template <class Filter>
  __device__ __forceinline__ void set_to_taps(const Filter& filter, int result, float gain) {
    const TapRange range = filter.tap_range(result);
    *this = {0, -1, {}};
    if (!range.has_source) return;
    first = max(range.first, 0), last = min(range.last, filter.extent - 1);
    const float normalizer = weigh_taps(filter, range, [&](int pixel, float weight) {
      if (pixel != kOutside) weight_of(pixel) += weight;
    });
#pragma unroll
    for (float& weight : weights.value) weight = weight * normalizer * gain;
  }

  // Sets the window to the results that read the source's `pixel`. All must have a source.
  template <class Filter>
  __device__ __forceinline__ void set_to_readers(const Filter& filter, int pixel) {
    const Interval results = filter.outputs_reading({pixel, pixel + 1});
    *this = {0, -1, {}};
#pragma unroll 1
    for (int result = results.end - 1; result >= results.begin; --result) {
      const TapRange range = filter.template tap_range<true>(result);
      float share = 0;
      const float normalizer = weigh_taps(filter, range, [&](int other, float weight) {
        if (other == pixel) share += weight;
      });
      if (share == 0) continue;
      if (is_empty()) last = result;
      if (last - result >= kTaps) break;
      first = result, weight_of(result) = share * normalizer;
    }
  }

 private:
  __device__ float& weight_of(int input) { return weights[kTaps - 1 - (last - input)]; }

  // Calls `body` with the pixel and the weight of each tap. Returns the reciprocal of their sum.
  template <class Filter, class Body>
  __device__ __forceinline__ static float weigh_taps(const Filter& filter, TapRange range,
                                                     Body body) {
    float sum = 0;
    filter.with_weight_function([&](auto weight_at) {
#pragma unroll 1
      for (int tap = range.first; tap <= range.last; ++tap) {
        const float weight = weight_at(tap - range.whole - range.fraction);
        sum += weight;
        body(filter.pixel_of(tap), weight);
      }
    });
    return sum == 0 ? 0 : quotient(1, sum);
  }
};

}  // namespace jaxgpu
