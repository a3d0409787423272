#pragma once

#include "kernels/images.h"

namespace jaxgpu {

// A sample of `source` holds `depth` planes, and so does one of `target`. An image has one.
struct FlipParams {
  Source source;
  Target target;
  int depth;
  PerSample<uint8_t> depthwise;
  PerSample<uint8_t> vertical;
  PerSample<uint8_t> horizontal;
};

cudaError_t launch_flip(const FlipParams& params, cudaStream_t stream);

}  // namespace jaxgpu
