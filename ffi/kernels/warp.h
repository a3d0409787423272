#pragma once

#include "kernels/images.h"
#include "kernels/options.h"

namespace jaxgpu {

struct WarpParams {
  Source source;
  Target target;
  PerSample<float> matrix;  // Target to source, `matrix_rows` rows of 3.
  int matrix_rows;
  PerSample<uint8_t> fill;  // A value a channel: of the source's type if `copy_bits`, else float.
  Method method;
  Border border;
  bool copy_bits;  // Nearest, with no change of type.
  bool keep_size;  // Each result has its source's size, with zeros around it.
};

cudaError_t launch_warp(const WarpParams& params, cudaStream_t stream);

}  // namespace jaxgpu
