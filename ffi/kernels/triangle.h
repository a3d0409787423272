#pragma once

#include "kernels/separable.h"

namespace jaxgpu {

// `scale` is a guess at the source pixels across from one output to the next. It affects only
// speed.
bool suits_triangle_kernel(const ResizeParams& params, float scale);
cudaError_t launch_triangle(const ResizeParams& params, cudaStream_t stream);

}  // namespace jaxgpu
