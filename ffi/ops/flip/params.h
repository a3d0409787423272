// Flips of images and volumes. jaxgpu/_ops/flip.py defines them.
#pragma once

#include "device/images.h"

namespace jaxgpu {

class Gpu;

// A sample of `source` holds `depth` planes, and so does one of `target`. An image has one.
struct FlipParams {
  Source source;
  Target target;
  int depth;
  // Whether each sample is flipped along each axis.
  PerSample<uint8_t> depthwise;
  PerSample<uint8_t> vertical;
  PerSample<uint8_t> horizontal;
};

void dispatch(const FlipParams& params, const Gpu& gpu);

}  // namespace jaxgpu
