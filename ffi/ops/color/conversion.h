#pragma once

#include "device/color_matrix.h"
#include "ops/color/params.h"

namespace jaxgpu {

// What the three colour channels mean, whatever their layout. Those before kHsv are linear.
enum class Model { kRgb, kBgr, kGray, kYcbcr, kHsv, kLab };

struct Conversion {
  Model from, to;  // Both kRgb when the channels pass through.
  ColorMatrix to_rgb, from_rgb;
  float hue_limit;
  // All of a linear conversion of bytes: from unpacked ones to the result over kSumGain.
  ColorMatrix of_bytes;
};

Conversion plan_conversion(const ColorParams& params);

}  // namespace jaxgpu
