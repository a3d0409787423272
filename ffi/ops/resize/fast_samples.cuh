// Which samples the fast resize kernels take. They leave the others to resize_strips.
#pragma once

#include "ops/direct/tap_window.cuh"
#include "ops/resize/plans.h"
#include "ops/resize/resize_filter.cuh"

namespace jaxgpu {

// Whether `kernel` has surely written the whole of a sample.
__device__ __forceinline__ bool has_taken(const FastKernel& kernel, const ResizeParams& p,
                                          uint32_t sample) {
  if (kernel.name == FastKernel::kNone) return false;
  const Image image = p.source[sample];
  const ResizeFilter horizontal(p, sample, 0, image.width), vertical(p, sample, 1, image.height);
  if (kernel.name == FastKernel::kDirect) return fits_windows(horizontal, vertical, kernel.taps);
  return columns_bytes(p, horizontal.scale(), vertical.scale(), kernel.tile) <=
         kernel.shared_bytes + ResizeColumnsPolicy::kSpareBytes;
}

}  // namespace jaxgpu
