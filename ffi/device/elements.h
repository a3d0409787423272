// Facts about pixel dtypes that both launchers and kernels need.
#pragma once

#include "device/images.h"

namespace jaxgpu {

// The values that a uint8 can have.
constexpr int kLevels = 256;

// The stored value that stands for 1.
constexpr float full_scale(PixelType type) {
  return type == PixelType::kUint8 ? 255.0f : type == PixelType::kUint16 ? 65535.0f : 1.0f;
}

// Kernels unpack an integer as the denormal float with the same bits, which is 2^-149 times the
// integer. The product of these two factors undoes that. See `unpack` in pixels.cuh.
constexpr float kIntegerWeightGain = 0x1p100f, kIntegerSumGain = 0x1p49f;

// Whether the result is too coarse to show the error of the 16-bit weights of short_weights.cuh.
inline bool allows_short_weights(PixelType source, PixelType result) {
  return source == PixelType::kUint8 && result != PixelType::kUint16 &&
         result != PixelType::kFloat32;
}

}  // namespace jaxgpu
