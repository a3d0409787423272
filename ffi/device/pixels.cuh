// Conversions between stored elements and float32.
#pragma once

#include "device/elements.h"
#include "device/float16.cuh"
#include "device/staging.cuh"

namespace jaxgpu {

// A fixed-size array that can be passed and returned by value. NVRTC has no std::array.
template <class T, int kCount>
struct Values {
  T value[kCount];

  __device__ T& operator[](int i) { return value[i]; }
  __device__ const T& operator[](int i) const { return value[i]; }
};

// Adjacent elements in memory, aligned so that a power of two of them move as one vector.
template <class T, int kCount>
struct alignas(kCount == 3 ? sizeof(T) : clamp<size_t>(kCount * sizeof(T), 1, 16)) Elements {
  Values<T, kCount> values;
};

template <int kCount, class T>
__device__ __forceinline__ Values<T, kCount> splat(T value) {
  Values<T, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = value;
  return values;
}

// Loads adjacent elements and converts them to floats, without rescaling them.
template <class T, int kCount>
__device__ __forceinline__ Values<float, kCount> load_as_floats(const void* address) {
  const auto elements = *static_cast<const Elements<T, kCount>*>(address);
  Values<float, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>(elements.values[i]);
  return values;
}

template <class T>
constexpr PixelType kPixelType = std::is_same_v<T, uint8_t>    ? PixelType::kUint8
                                 : std::is_same_v<T, uint16_t> ? PixelType::kUint16
                                 : std::is_same_v<T, Float16>  ? PixelType::kFloat16
                                 : std::is_same_v<T, BFloat16> ? PixelType::kBfloat16
                                                               : PixelType::kFloat32;

// Calls `body` with a value of the C++ type that stores `type`.
template <class Body>
__device__ __forceinline__ auto with_pixel_type(PixelType type, Body body) {
  switch (type) {
    case PixelType::kUint8:
      return body(uint8_t{});
    case PixelType::kUint16:
      return body(uint16_t{});
    case PixelType::kFloat16:
      return body(Float16{});
    case PixelType::kBfloat16:
      return body(BFloat16{});
    default:
      return body(float{});
  }
}

// Returns element `index` of a word as a float. An integer comes out multiplied by 2^-149.
//
// An integer's bits, read as a float, are the denormal integer * 2^-149. Arithmetic on denormals is
// exact and runs at full speed, whereas the int-to-float instruction is slow.
template <class T>
__device__ __forceinline__ float unpack(uint32_t word, int index) {
  if constexpr (sizeof(T) == 4) {
    return __uint_as_float(word);
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return __uint_as_float(__byte_perm(word, 0, 0x4440 + index));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __uint_as_float(__byte_perm(word, 0, 0x1044 + 0x2200 * index));
  } else {
    const uint32_t bits = __byte_perm(word, 0, 0x4410 + 0x22 * index);
    return std::is_integral_v<T> ? __uint_as_float(bits) : float(Float16::from_bits(bits));
  }
}

template <class T, int kCount>
__device__ __forceinline__ float unpack(const Words<kCount>& words, int index) {
  constexpr int kPerWord = 4 / sizeof(T);
  const uint32_t word = words.word[index / kPerWord];
  // `index` is a constant here, so the conversion instruction selects its half at no cost.
  if constexpr (std::is_same_v<T, Float16>) return Float16::from_bits(word >> index % 2 * 16);
  return unpack<T>(word, index % kPerWord);
}

template <class T>
__device__ __forceinline__ float unpack(T element) {
  if constexpr (std::is_integral_v<T>) {
    return __uint_as_float(element);
  } else {
    return static_cast<float>(element);
  }
}

// Adjacent elements as they come from global memory. Indexing unpacks one. If kIsVector, they must
// be aligned to their whole size, of 4, 8 or 16 bytes, and are loaded in one access.
template <class T, int kCount, bool kIsVector = (kCount >= 4)>
struct LoadedElements {
  Words<kIsVector ? kCount * sizeof(T) / 4 : kCount> words;

  // Unless they are a vector, only the first `valid` elements need exist. The others become zeros.
  __device__ __forceinline__ void load(const uint8_t* from, int valid = kCount) {
    if constexpr (kIsVector) {
      using Vector = std::conditional_t<sizeof(words) == 4, uint32_t,
                                        std::conditional_t<sizeof(words) == 8, uint2, uint4>>;
      words = std::bit_cast<decltype(words)>(__ldg(reinterpret_cast<const Vector*>(from)));
    } else {
      const auto* const elements = reinterpret_cast<const Unsigned<sizeof(T)>*>(from);
#pragma unroll
      for (int i = 0; i < kCount; ++i) words.word[i] = i < valid ? __ldg(elements + i) : 0;
    }
  }

  __device__ __forceinline__ float operator[](int i) const {
    if constexpr (kIsVector) return unpack<T>(words, i);
    return std::is_integral_v<T> ? __uint_as_float(words.word[i]) : unpack<T>(words.word[i], 0);
  }
};

// 2^149 is no float32, so an unpacked integer is restored in two steps: weights are multiplied by
// kWeightGain, which makes their products normal numbers, and the weighted sum by kSumGain.
template <class T>
constexpr float kWeightGain = std::is_integral_v<T> ? kIntegerWeightGain : 1.0f;
template <class T>
constexpr float kSumGain = std::is_integral_v<T> ? kIntegerSumGain : 1.0f;

// Adds one tap to a sum. A tap of zero weight is skipped, so that a NaN or an infinity does not
// spread to its neighbours.
template <class T>
__device__ __forceinline__ void add_tap(float& sum, float weight, float value) {
  if (std::is_integral_v<T> || weight != 0) sum = fmaf(weight, value, sum);
}

// Clips a filtered value to 0..`white`. A `fill` that is not finite stays as it is.
__device__ __forceinline__ float saturate(float value, float white) {
  return fabsf(value) <= FLT_MAX ? fminf(fmaxf(value, 0), white) : value;
}

// Floats near this one have no fraction bits, so adding it to a small number rounds that number and
// leaves the integer in the low bits of the sum.
constexpr float kRoundingBias = 0x1.8p23f;

// Returns element `index` of packed words, in the 0..1 scale.
template <class T, int kCount>
__device__ __forceinline__ float unpack_unit(const Words<kCount>& words, int index) {
  if constexpr (std::is_integral_v<T>) {
    // Placing an integer in the low bits of kZero gives the float kZero + integer. One fma then
    // subtracts kZero and scales.
    constexpr int kPerWord = 4 / sizeof(T);
    constexpr float kZero = 0x1p23f, kGain = 1 / full_scale(kPixelType<T>);
    const int at = index % kPerWord;
    const uint32_t bits = __byte_perm(words.word[index / kPerWord], __float_as_uint(kZero),
                                      sizeof(T) == 1 ? 0x7640 + at : 0x7610 + 0x22 * at);
    return fmaf(__uint_as_float(bits), kGain, -kZero * kGain);
  } else {
    return unpack<T>(words, index);
  }
}

// Converts to T, rounding to nearest with ties to even. Integers saturate, and NaN becomes 0.
template <class T>
__device__ __forceinline__ T downcast(float value) {
  if constexpr (std::is_integral_v<T>) {
#ifdef __CUDA_ARCH__
    uint32_t result;
    if constexpr (sizeof(T) == 1) {
      asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(result) : "f"(value));
    } else {
      asm("cvt.rni.sat.u16.f32 %0, %1;" : "=r"(result) : "f"(value));
    }
    return result;
#else
    return rintf(fminf(fmaxf(value, 0.0f), full_scale(kPixelType<T>)));
#endif
  } else {
    return T(value);
  }
}

// Downcasts as many values as fill one word, and packs them into it.
template <class T>
__device__ __forceinline__ uint32_t pack_word(const float* values) {
  T elements[4 / sizeof(T)];
#pragma unroll
  for (int i = 0; i < static_cast<int>(4 / sizeof(T)); ++i) elements[i] = downcast<T>(values[i]);
  uint32_t word;
  memcpy(&word, elements, 4);
  return word;
}

#if __CUDA_ARCH__ >= 720
// This compiles to two instructions, each of which rounds, saturates and packs two values.
// The V100 (sm_70) has no cvt.pack, and takes the general version above.
template <>
__device__ __forceinline__ uint32_t pack_word<uint8_t>(const float* values) {
  uint32_t word = 0;
#pragma unroll
  for (int i = 2; i >= 0; i -= 2) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
        : "+r"(word)
        : "r"(__float2int_rn(values[i + 1])), "r"(__float2int_rn(values[i])));
  }
  return word;
}
#endif

template <class T, int kCount>
__device__ __forceinline__ auto pack(const Values<float, kCount>& values) {
  constexpr int kPerWord = 4 / sizeof(T);
  static_assert(kCount % kPerWord == 0);
  Words<kCount / kPerWord> words;
#pragma unroll
  for (int i = 0; i < kCount / kPerWord; ++i) words.word[i] = pack_word<T>(&values[i * kPerWord]);
  return words;
}

}  // namespace jaxgpu
