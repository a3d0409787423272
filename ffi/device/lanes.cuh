// Operations across the lanes of a warp.
#pragma once

#include "device/shared_memory.h"

namespace jaxgpu {

constexpr uint32_t kWholeWarp = 0xffffffff;

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int mask = kWarpSize / 2; mask; mask /= 2) value += __shfl_xor_sync(kWholeWarp, value, mask);
  return value;
}

// A condition that all lanes agree on. Knowing that, the compiler does not prepare for them to
// part.
__device__ __forceinline__ bool in_step(bool condition) {
#ifdef __CUDA_ARCH__
  return __any_sync(kWholeWarp, condition);
#else
  return condition;
#endif
}

// A number that all lanes agree on. Knowing that, the compiler keeps it out of their own registers.
__device__ __forceinline__ int in_common(int number) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, number);
#else
  return number;
#endif
}

}  // namespace jaxgpu
