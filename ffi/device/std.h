// The parts of the standard library that kernels use. NVRTC has no standard headers, so it gets
// them from here, and a user needs nothing of CUDA but that one library.
#pragma once

#ifndef __CUDACC_RTC__

#include <math.h>

#include <bit>
#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#else

using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

#define INT32_MAX 0x7fffffff
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 0xffffffffu
#define FLT_MAX 0x1.fffffep127f
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)

namespace std {

template <class T, T kValue>
struct integral_constant {
  static constexpr T value = kValue;
};

template <class T, class U>
constexpr bool is_same_v = false;
template <class T>
constexpr bool is_same_v<T, T> = true;

template <class T>
constexpr bool is_unsigned_v = is_same_v<T, uint8_t> || is_same_v<T, uint16_t> ||
                               is_same_v<T, uint32_t> || is_same_v<T, uint64_t>;
template <class T>
constexpr bool is_integral_v =
    is_unsigned_v<T> || is_same_v<T, int16_t> || is_same_v<T, int32_t> || is_same_v<T, int64_t>;

template <bool kCondition, class T, class U>
struct conditional {
  using type = T;
};
template <class T, class U>
struct conditional<false, T, U> {
  using type = U;
};
template <bool kCondition, class T, class U>
using conditional_t = typename conditional<kCondition, T, U>::type;

template <class To, class From>
constexpr To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

}  // namespace std

#endif
