// The bilinear footprint of a point, for kernels that load each row of it from global memory at
// once.
#pragma once

#include "ops/sample/taps.cuh"

namespace jaxgpu {

// The 2 x 2 pixels around a point. `inside` says that all four lie in the image with a column to
// spare on the right, because a wide load may reach into the next pixel.
struct BilinearFootprint {
  // The x and y of the top-left tap.
  Values<int, 2> first;
  Point<2> fraction;
  bool inside;

  BilinearFootprint() = default;
  __device__ __forceinline__ BilinearFootprint(Size image, Point<2> point) {
    const uint32_t x = split_floor(point[0] - 0.5f, fraction[0]),
                   y = split_floor(point[1] - 0.5f, fraction[1]);
    inside = fits(image) && x < image.width - 2u && y < image.height - 1u;
    first[0] = x, first[1] = y;
  }

  __device__ static bool fits(Size image) { return image.width > 2 && image.height > 1; }
  // Taps 0 and 1 are the upper row, and 2 and 3 the lower.
  __device__ float weight(int tap) const {
    return (tap % 2 ? fraction[0] : 1 - fraction[0]) * (tap / 2 ? fraction[1] : 1 - fraction[1]);
  }
};

}  // namespace jaxgpu
