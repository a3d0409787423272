// Reads cotangents, and scatter-adds terms to the gradient of an image, in float or in fixed point.
#pragma once

#include "device/pixels.cuh"
#include "ops/gradient/params.h"

namespace jaxgpu {

// In an exact sum, a term is at most 2^32 units, so an int64 has room for 2^31 terms.
constexpr int kExactBits = 32;

// Returns the exponent of the unit of an exact sum, given its largest term.
__device__ inline int exact_unit(float largest) {
  return static_cast<int>(__float_as_uint(largest) >> 23) - 126 - kExactBits;
}

// Returns where a sample's pixels begin in the gradient, in elements.
__device__ inline int64_t gradient_origin(const ImageGradient& gradient, const Source& source,
                                          uint32_t sample) {
  const int64_t packed_offset = source[sample].data - source.pixels[sample];
  // The shift divides by an element size of 1, 2 or 4.
  return gradient.map(sample) + (packed_offset >> source.format.element_bytes / 2);
}

// Adds a term in either pass of a repeatable gradient. It is not inlined, because it is rarely used
// and every tap would get a copy.
__device__ __noinline__ inline void scatter_add_exactly(const ImageGradient& gradient, int64_t at,
                                                        float term) {
  if (gradient.pass == Pass::kFindLargest) {
    // As integers, magnitudes keep their order, and NaN is above them all.
    atomicMax(reinterpret_cast<int*>(gradient.data + at), __float_as_uint(term) & INT32_MAX);
  } else {
    const float units = scalbnf(term, -exact_unit(gradient.data[at]));
    atomicAdd(gradient.exact_sums + at, static_cast<unsigned long long>(llrintf(units)));
  }
}

// Adds terms to adjacent elements from `at`, which is a multiple of kCount. If kMayBeExact is
// false, the pass must be Pass::kAdd.
template <bool kMayBeExact, int kCount>
__device__ __forceinline__ void scatter_add(const ImageGradient& gradient, int64_t at,
                                            const Values<float, kCount>& terms) {
  if (kMayBeExact && gradient.pass != Pass::kAdd) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) scatter_add_exactly(gradient, at + i, terms[i]);
#if __CUDA_ARCH__ >= 900
  } else if constexpr (kCount == 4) {
    atomicAdd(reinterpret_cast<float4*>(gradient.data + at),
              float4{terms[0], terms[1], terms[2], terms[3]});
#endif
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) atomicAdd(gradient.data + at + i, terms[i]);
  }
}

// Calls `body` with a value of the C++ type that stores `type`, which is a float type.
template <class Body>
__device__ __forceinline__ auto with_float_type(PixelType type, Body body) {
  if (type == PixelType::kFloat32) return body(float{});
  return type == PixelType::kFloat16 ? body(Float16{}) : body(BFloat16{});
}

// Loads adjacent elements of a cotangent, from element `at`.
template <int kCount>
__device__ __forceinline__ Values<float, kCount> read_cotangent(PixelType type, const uint8_t* data,
                                                                int64_t at) {
  return with_float_type(type, [&]<class T>(T) {
    return load_as_floats<T, kCount>(reinterpret_cast<const T*>(data) + at);
  });
}

}  // namespace jaxgpu
