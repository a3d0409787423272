#pragma once

#include "ops/flip/params.h"

namespace jaxgpu {

// The valid pixels of the plane that lands on plane `z`, with rows in the order that they land in.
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
