#pragma once

#include "kernels/images.h"

namespace jaxgpu {

// Exported modules store this layout, and the numbers of the steps.
struct JitterRecipe {
  enum Step { kBrightness, kContrast, kSaturation, kHue, kSteps };

  float amount[kSteps];
  float order[kSteps];
  float gray;  // Not 0 to end in grey.
  float mean[3], std[3];
};

struct JitterParams {
  Source source;  // Of three channels.
  Target target;  // Of the size of the source's buffer.
  PerSample<float> recipe;
  // Scratch for the mean: `parts` for each sample, a multiple of kJitterWarps.
  float* partial_sums;
  int parts;
};

constexpr int kJitterWarps = 4;

cudaError_t launch_jitter(const JitterParams& params, cudaStream_t stream);

}  // namespace jaxgpu
