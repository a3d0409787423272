#pragma once

#include <cuda_runtime_api.h>

#include "kernels/gather_plan.h"

namespace jaxgpu {

// The plan is on the device, so that a new offset or stride needs no new XLA program.
struct CopyViewParams {
  const uint8_t* anchor;
  const GatherPlan* plan;
  void* result;
  int64_t result_bytes;
  int unit_bytes;
};

cudaError_t launch_copy_view(const CopyViewParams& params, cudaStream_t stream);

}  // namespace jaxgpu
