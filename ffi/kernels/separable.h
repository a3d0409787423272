#pragma once

#include "kernels/images.h"
#include "kernels/options.h"

namespace jaxgpu {

struct ResizeParams {
  Source source;
  Target target;
  PerSample<float> box;     // x0, y0, x1, y1.
  PerSample<uint8_t> flip;  // Swaps x0 and x1.
  PerSample<float> levels;  // Three rows of a value a channel: fill, mean and std.
  Method method;            // Not kNearest.
  bool antialias;
};

// Each result has its source's size, with zeros around it.
struct BlurParams {
  Source source;
  Target target;
  PerSample<float> sigma;
  int radius;
  Border border;
};

cudaError_t launch_resize(const ResizeParams& params, cudaStream_t stream);
cudaError_t launch_blur(const BlurParams& params, cudaStream_t stream);

}  // namespace jaxgpu
