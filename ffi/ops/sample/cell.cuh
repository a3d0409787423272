// The four linear taps of a point, for kernels that load them from global memory a row at a time.
#pragma once

#include "ops/sample/taps.cuh"

namespace jaxgpu {

__device__ __forceinline__ float weight_of(Point<2> fraction, int tap) {
  return (tap % 2 ? fraction[0] : 1 - fraction[0]) * (tap / 2 ? fraction[1] : 1 - fraction[1]);
}

// It is of use only if it is `inside`, with room for loads that reach into the pixel after it.
struct Cell {
  Values<int, 2> first;
  Point<2> fraction;
  bool inside;

  Cell() = default;
  __device__ __forceinline__ Cell(Size image, Point<2> point) {
    const uint32_t x = split(point[0] - 0.5f, fraction[0]), y = split(point[1] - 0.5f, fraction[1]);
    inside = fits(image) && x < image.width - 2u && y < image.height - 1u;
    first[0] = x, first[1] = y;
  }

  __device__ static bool fits(Size image) { return image.width > 2 && image.height > 1; }
  __device__ float weight(int tap) const { return weight_of(fraction, tap); }
};

}  // namespace jaxgpu
