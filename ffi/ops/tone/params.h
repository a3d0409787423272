#pragma once

#include "ops/sample/params.h"

namespace jaxgpu {

class Gpu;

// Exported modules store these numbers. Any other is the identity.
enum class ToneOp : int32_t {
  kAffine = 1,
  kBrightness = 2,
  kSaturation = 3,
  kContrast = 4,
  kSharpness = 5,
  kPosterize = 6,
  kSolarize = 7,
  kAutocontrast = 8,
  kEqualize = 9,
  kInvert = 10,
};

constexpr int kLevels = 256;

struct ToneParams {
  // Bytes of one or three channels, which keep their size. The rest is for ToneOp::kAffine.
  SamplingParams warp;
  PerSample<int32_t> choice;
  PerSample<float> amount;
  uint32_t* tables;  // Scratch: kLevels for each channel of each sample.
};

void dispatch(const ToneParams& params, const Gpu& gpu);

}  // namespace jaxgpu
