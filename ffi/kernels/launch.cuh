// The one routine that launches kernels.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace jaxgpu {

constexpr int kWarpSize = 32;
constexpr uint32_t kWholeWarp = 0xffffffff;
// The shared memory that every card allows a block.
constexpr int kSharedLimit = 64 << 10;

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int mask = kWarpSize / 2; mask; mask /= 2) value += __shfl_xor_sync(kWholeWarp, value, mask);
  return value;
}

__device__ __forceinline__ int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
#pragma unroll
  for (int mask = kWarpSize / 2; mask; mask /= 2)
    value = max(value, __shfl_xor_sync(kWholeWarp, value, mask));
  return value;
#endif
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

// Of the current device. If asking fails, so will the launch.
inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0, value = 1;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

inline int count_sms() { return device_attribute(cudaDevAttrMultiProcessorCount); }

// The shared memory that each of an SM's `blocks` can have, less what the system may take of it.
inline int shared_bytes_of_each(int blocks) {
  constexpr int kReserved = 2 << 10;
  return device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / blocks - kReserved;
}

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

// Allocates nothing and never synchronises, so it is safe while `stream` is being captured.
template <class... Params>
cudaError_t launch(void (*kernel)(Params...), Grid grid, cudaStream_t stream,
                   const Params&... params) {
  if (grid.blocks == 0) return cudaSuccess;
  // Grids are one-dimensional, because the other two dimensions stop at 65,535.
  if (grid.blocks > INT32_MAX) return cudaErrorInvalidConfiguration;

  // The limit belongs to the kernel, not to a launch, so it is always raised to the same value.
  // A lower one would fail another thread's launch, or a captured one.
  constexpr int kDefaultSharedLimit = 48 << 10;
  if (grid.shared_bytes > kDefaultSharedLimit) {
    const cudaError_t error =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedLimit);
    if (error != cudaSuccess) return error;
  }

  cudaLaunchConfig_t config = {};
  config.gridDim.x = grid.blocks;
  config.gridDim.y = config.gridDim.z = 1;
  config.blockDim.x = grid.threads;
  config.blockDim.y = config.blockDim.z = 1;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, params...);
}

template <class T>
cudaError_t zero(T* data, int64_t count, cudaStream_t stream) {
  return data && count ? cudaMemsetAsync(data, 0, count * sizeof(T), stream) : cudaSuccess;
}

}  // namespace jaxgpu
