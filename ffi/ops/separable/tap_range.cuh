// What resizing and blur share: the tap range of one output, and how a sum becomes a result.
//
// A Filter describes one axis, and is a ResizeFilter or a GaussianFilter. It has:
// - `extent` and `border`: the source's length along the axis, and what lies beyond it.
// - `tap_range(output)` and `max_taps()`: which pixels an output reads.
// - `with_weight_function(body)`: the weight of a tap from its distance, not yet normalised.
// - `weigh(distance)` and `parameter_derivatives(output, weight)`: derivatives, for gradients.
//
// Each op also has an overload of `output_transform`, and `saturates()` in its parameters.
#pragma once

#include "device/borders.cuh"
#include "device/filter_shapes.cuh"
#include "device/pixels.cuh"

namespace jaxgpu {

// The source pixels that one output reads, from `first` to `last` inclusive. They may lie outside
// the image, where the border mode applies.
struct TapRange {
  int first, last;
  // The output's centre lies `fraction` past the centre of source pixel `whole`.
  int whole;
  float fraction;
  bool has_source;  // False for an output that is `fill`.
};

// How a filtered value, in the source's scale, becomes a result: value * gain + bias. An output
// that has no source takes the value `fill`.
struct OutputTransform {
  float fill, gain, bias;
};

// Returns the transform in the form that forward kernels apply: `fill` is already a result, and the
// gain includes `to_value`, the factor from a raw sum of taps to a filtered value.
template <class Params>
__device__ __forceinline__ OutputTransform output_transform_for_sums(const Params& p,
                                                                     uint32_t sample, int channel,
                                                                     float to_value) {
  const float gain = full_scale(p.target.format.type) / full_scale(p.source.format.type);
  const OutputTransform transform = output_transform(p, sample, channel, gain);
  return {fmaf(transform.fill, transform.gain, transform.bias), transform.gain * to_value,
          transform.bias};
}

// Returns an output's tap range, without the taps that read a constant border's zeros. `total`
// becomes the sum of the weights, including those taps.
template <class Filter>
__device__ __forceinline__ TapRange find_taps(const Filter& filter, int output, float& total) {
  TapRange tap_range = filter.tap_range(output);
  total = 0;
  if (!tap_range.has_source) return tap_range;
  filter.with_weight_function([&](auto weight_at) {
#pragma unroll 1
    for (int tap = tap_range.first; tap <= tap_range.last; ++tap)
      total += weight_at(tap - tap_range.whole - tap_range.fraction);
  });
  if (filter.border == Border::kConstant) {
    tap_range.first = max(tap_range.first, 0),
    tap_range.last = min(tap_range.last, filter.extent - 1);
  }
  return tap_range;
}

}  // namespace jaxgpu
