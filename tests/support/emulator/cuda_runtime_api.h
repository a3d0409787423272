// The host side of the CUDA runtime, as far as the kernels' launchers use it.
#pragma once

#include <cstddef>

#define __host__
#define __device__

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration };
using cudaStream_t = struct EmulatedStream*;

enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerMultiprocessor };

inline void cudaGetDevice(int* device) { *device = 0; }
// As on Hopper, so that launchers choose the tiles that they do there.
inline void cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? 132 : 228 << 10;
}

inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidValue ? "invalid argument" : "invalid configuration argument";
}
