// Division of floats, without the call that `/` keeps ready for tiny and huge ones. That call is
// rarely made, but it costs branches and ties up registers.
#pragma once

#include "device/std.h"

namespace jaxgpu {

// Within 1 ulp, if it and `x` are normal numbers.
__device__ __forceinline__ float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

// Likewise, and exact where it can be.
__device__ __forceinline__ float quotient(float dividend, float divisor) {
  const float gain = reciprocal(divisor), estimate = dividend * gain;
  return fmaf(fmaf(-divisor, estimate, dividend), gain, estimate);
}

}  // namespace jaxgpu
