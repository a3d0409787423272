// Point sampling: `sample`, which is given its points, and `warp`, which gets them from a matrix.
// jaxgpu/_ops/sample.py, point_sampling.py and mapping.py define them.
#pragma once

#include "device/options.h"
#include "ops/gradient/params.h"

namespace jaxgpu {

class Gpu;

struct SamplingParams {
  Source source;
  Target target;     // The slices of a volume lie one below the other.
  int slice_height;  // The height of one of the target's slices.
  int dimensions;    // 2 or 3.

  bool from_matrix;         // Which of the next two gives the source points.
  PerSample<float> coords;  // A point for each of the target's pixels.
  PerSample<float> matrix;  // Target to source, `matrix_rows` rows of `dimensions` + 1.
  int matrix_rows;

  PerSample<uint8_t> fill;  // A value a channel: of the source's type if `copy_bits`, else float.
  bool normalize;           // If set, rows of means and of stds follow that of `fill`.
  Method method;
  Border border;
  bool antialias;  // Only with a matrix.
  bool copy_bits;  // Nearest, with no change of type.
  bool keep_size;  // Each result has its source's size, with zeros around it.
};

struct SamplingGradientParams {
  SamplingParams op;  // Its target is the cotangent. It does not normalise.
  ImageGradient image;
  // Null where not wanted. Those of the matrix and the fill are partial sums.
  float* coords;
  float* matrix;
  float* fill;
};

void dispatch(const SamplingParams& params, const Gpu& gpu);
void dispatch(const SamplingGradientParams& params, const Gpu& gpu);

}  // namespace jaxgpu
