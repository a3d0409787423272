#pragma once

#include "cuda_runtime.h"

using __half = _Float16;

inline float __half2float(__half x) { return x; }
inline __half __ushort_as_half(uint16_t bits) { return std::bit_cast<__half>(bits); }
