#pragma once

#include "device/images.h"

namespace jaxgpu {

class Gpu;

// Exported modules store this layout, and the numbers of the steps.
struct JitterRecipe {
  enum Step { kBrightness, kContrast, kSaturation, kHue, kSteps };

  float amount[kSteps];
  float order[kSteps];
  float gray;  // Not 0 to end in grey.
  // A mean for each channel follows, and then a std for each.
};

struct JitterParams {
  Source source;  // Of one or three channels.
  Target target;  // Of the size of the source's buffer.
  PerSample<float> recipe;
  // Scratch for the mean: `parts` for each sample, a multiple of kJitterWarps.
  float* partial_sums;
  int parts;
};

constexpr int kJitterWarps = 4;

void dispatch(const JitterParams& params, const Gpu& gpu);

}  // namespace jaxgpu
