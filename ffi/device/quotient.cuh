// Fast float division. The `/` operator keeps a slow path for tiny and huge operands, which is
// rarely taken but costs branches and registers.
#pragma once

#include "device/std.h"

namespace jaxgpu {

// Returns 1 / x within 1 ulp, if both `x` and the result are normal numbers.
__device__ __forceinline__ float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

// Divides with one Newton step. The result is within 1 ulp for normal numbers, and exact where the
// true quotient is a float.
__device__ __forceinline__ float quotient(float dividend, float divisor) {
  const float gain = reciprocal(divisor), estimate = dividend * gain;
  return fmaf(fmaf(-divisor, estimate, dividend), gain, estimate);
}

}  // namespace jaxgpu
