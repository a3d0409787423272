// Enough of CUDA C++ for the host compiler to build the kernels. See runtime.cc.
#pragma once

#include <math.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#include "cuda_runtime_api.h"

#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __maxnreg__(...)
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ thread_local
// Turns the declaration of the shared array into one of a pointer, to memory of the launch's size.
#define dynamic_shared (*emulated_shared)

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct dim3 {
  uint32_t x, y, z;
};
extern thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
void __syncthreads();
inline void __barrier_sync(int) { __syncthreads(); }
bool __syncthreads_or(bool vote);
// Kernels use it only for speed.
inline void __syncwarp() {}
// The value of another lane of the warp.
double shuffle(double value, uint32_t lane);
inline float __shfl_up_sync(uint32_t, float value, int delta) {
  return shuffle(value, threadIdx.x % 32 - delta);
}
inline float __shfl_down_sync(uint32_t, float value, int delta) {
  return shuffle(value, threadIdx.x % 32 + delta);
}
template <class T>
T __shfl_xor_sync(uint32_t, T value, int mask) {
  return shuffle(value, threadIdx.x % 32 ^ mask);
}

template <class... Params>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               const Params&... params) {
  return run_grid(*config, [&] { kernel(params...); });
}

// Refuses any limit but the oldest card's, as one launch's would also bind the others in flight.
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, int, int shared_bytes) {
  return shared_bytes == 64 << 10 ? cudaSuccess : cudaErrorInvalidValue;
}

inline cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t) {
  memset(data, value, bytes);
  return cudaSuccess;
}

using std::max;
using std::min;

// A block's threads take turns, so these need no atomics.
inline void atomicMin(int* address, int value) { *address = min(*address, value); }
template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}
inline uint32_t atomicExch(uint32_t* address, uint32_t value) {
  return std::exchange(*address, value);
}
inline void atomicOr(uint32_t* address, uint32_t value) { *address |= value; }
inline void atomicMax(int* address, int value) { *address = max(*address, value); }

template <class T>
T __ldg(const T* address) {
  return *address;
}
inline float sinpif(float x) { return x == floorf(x) ? 0 : sin(M_PI * x); }
inline float cospif(float x) { return sinpif(x + 0.5f); }
inline int __clz(uint32_t x) { return std::countl_zero(x); }
inline int __ffsll(uint64_t x) { return __builtin_ffsll(x); }
inline int __ffs(uint32_t x) { return __builtin_ffs(x); }
inline float __uint_as_float(uint32_t x) { return std::bit_cast<float>(x); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
#define __powf powf

inline float __fadd_rd(float a, float b) {
  const float sum = a + b;
  return double{sum} - b > a ? nextafterf(sum, -INFINITY) : sum;
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> (shift & 31);
}

inline uint32_t __funnelshift_lc(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) << (shift < 32 ? shift : 32) >> 32;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
