// A linear filter with weights for each sample. jaxgpu/_analysis/correlation.py defines it.
#pragma once

#include "device/images.h"
#include "device/options.h"

namespace jaxgpu {

class Gpu;

// Each result has its source's size and dtype, with zeros around it.
struct CorrelateParams {
  Source source;
  Target target;
  PerSample<float> weights;
  Size window;
  Border border;
};

void dispatch(const CorrelateParams& params, const Gpu& gpu);

}  // namespace jaxgpu
