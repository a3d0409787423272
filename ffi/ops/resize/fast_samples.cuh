// Which samples the fast resize kernels take. They leave the others to resize_strips.
#pragma once

#include "ops/direct/tap_window.cuh"
#include "ops/resize/plans.h"
#include "ops/resize/resize_filter.cuh"

namespace jaxgpu {

// Whether `kernel` has surely written the whole of the sample that has these filters.
__device__ __forceinline__ bool has_taken(const FastKernel& kernel, const ResizeParams& p,
                                          const ResizeFilter& horizontal,
                                          const ResizeFilter& vertical) {
  if (kernel.name == FastKernel::kNone) return false;
  if (kernel.name == FastKernel::kDirect) return fits_windows(horizontal, vertical, kernel.taps);
  return columns_bytes(p, horizontal.scale(), vertical.scale(), kernel.tile) <=
         kernel.shared_bytes + ResizeColumnsPolicy::kSpareBytes;
}

}  // namespace jaxgpu
