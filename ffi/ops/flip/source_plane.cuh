// The depthwise and vertical flips, which both flip kernels do by addressing alone.
#pragma once

#include "ops/flip/params.h"

namespace jaxgpu {

// Returns the valid pixels of the source plane for result plane `z`. A vertical flip gives it a
// negative pitch, so that its rows are in the result's order.
__device__ inline Image source_plane(const FlipParams& p, uint32_t sample, int z) {
  Image plane = p.source[sample];
  if (*p.depthwise[sample]) z = p.depth - 1 - z;
  plane.data += plane.pitch * p.source.buffer.height * z;
  if (*p.vertical[sample]) {
    plane.data += plane.pitch * (plane.height - 1);
    plane.pitch = -plane.pitch;
  }
  return plane;
}

}  // namespace jaxgpu
