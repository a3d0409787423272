// Reductions across a warp, and hints that a value is warp-uniform.
#pragma once

#include "device/shared_memory.h"

namespace jaxgpu {

constexpr uint32_t kFullWarpMask = 0xffffffff;

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int mask = kWarpSize / 2; mask; mask /= 2)
    value += __shfl_xor_sync(kFullWarpMask, value, mask);
  return value;
}

// Returns `condition`, which must be the same in all lanes. The vote shows the compiler that a
// branch on it is warp-uniform, so it emits no code for divergence and reconvergence.
__device__ __forceinline__ bool warp_uniform_condition(bool condition) {
#ifdef __CUDA_ARCH__
  return __any_sync(kFullWarpMask, condition);
#else
  return condition;
#endif
}

// Returns `number`, which must be the same in all lanes. The reduction shows the compiler that it
// is warp-uniform, so it can live in a uniform register instead of one in each lane.
__device__ __forceinline__ int warp_uniform_value(int number) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kFullWarpMask, number);
#else
  return number;
#endif
}

}  // namespace jaxgpu
