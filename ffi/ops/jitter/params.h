// Colour jitter: brightness, contrast, saturation and hue. jaxgpu/_ops/jitter.py defines it.
#pragma once

#include "device/images.h"

namespace jaxgpu {

class Gpu;

// Exported modules store this layout, and the numbers of the steps.
struct JitterRecipe {
  enum JitterStep { kBrightness, kContrast, kSaturation, kHue, kSteps };

  float amount[kSteps];
  float order[kSteps];
  float gray;  // If this is not 0, the result is converted to grey.
  // A mean for each channel follows, and then a std for each.
};

struct JitterParams {
  Source source;  // It has one or three channels.
  Target target;  // It has the size of the source's buffer.
  PerSample<float> recipe;
  // Scratch for the mean: `parts` for each sample, a multiple of kJitterWarps.
  float* partial_sums;
  int parts;
};

constexpr int kJitterWarps = 4;

void dispatch(const JitterParams& params, const Gpu& gpu);

}  // namespace jaxgpu
