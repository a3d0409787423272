// The two 16-bit float types, for storage only. CUDA's own headers for them would have to be found
// on the user's machine, and take longer to compile than most kernels. Both round to nearest even.
#pragma once

#include "device/std.h"

namespace jaxgpu {

struct Float16 {
  uint16_t bits;

  Float16() = default;
  __device__ static Float16 from_bits(uint16_t bits) { return std::bit_cast<Float16>(bits); }

#ifdef __CUDA_ARCH__
  __device__ explicit Float16(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  explicit Float16(float value) : bits(std::bit_cast<uint16_t>(_Float16(value))) {}
  operator float() const { return std::bit_cast<_Float16>(bits); }
#endif
};

// A bfloat16 is the upper half of a float32.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  __device__ explicit BFloat16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    constexpr uint16_t kNan = 0x7fff;
    const uint32_t wide = __float_as_uint(value);
    bits = value == value ? (wide + 0x7fff + (wide >> 16 & 1)) >> 16 : kNan;
#endif
  }
  __device__ operator float() const { return __uint_as_float(uint32_t{bits} << 16); }
};

}  // namespace jaxgpu
