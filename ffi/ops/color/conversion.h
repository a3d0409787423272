// The constants of a colour conversion, which the host works out for the kernels.
#pragma once

#include "device/color_matrix.h"
#include "ops/color/params.h"

namespace jaxgpu {

// What the three colour channels mean, whatever their layout. Those before kHsv are linear.
enum class ColorModel { kRgb, kBgr, kGray, kYcbcr, kHsv, kLab };

struct Conversion {
  ColorModel from, to;  // Both kRgb when the channels pass through.
  ColorMatrix to_rgb, from_rgb;
  // Hues from this one up would round to 1, and wrap to 0.
  float hue_limit;
  // A whole linear conversion of uint8: from unpacked bytes to the result divided by kSumGain.
  ColorMatrix uint8_matrix;
};

Conversion plan_conversion(const ColorParams& params);

}  // namespace jaxgpu
