// Colour formulas on one pixel, in the 0..1 scale. jaxgpu/_ops/color_math.py defines them.
#pragma once

#include "device/color_matrix.h"
#include "device/quotient.cuh"

namespace jaxgpu {

// A hue of `hue_limit` or more would round to 1 in the result's dtype, so it wraps to 0.
__device__ inline Color rgb_to_hsv(Color c, float hue_limit) {
  // fmaxf drops a NaN, which has to show in the result. Adding 0 times each channel brings it back.
  const float value = fmaf(0, c.x, fmaf(0, c.y, fmaf(0, c.z, fmaxf(c.x, fmaxf(c.y, c.z)))));
  const float chroma = value - fminf(c.x, fminf(c.y, c.z));
  // Every case is computed and one is selected, as neighbouring pixels would take both sides of a
  // branch.
  const float if_red = c.y - c.z, if_green = c.z - c.x, if_blue = c.x - c.y;
  float rise = if_blue, sector = 4;
  if (value == c.y) rise = if_green, sector = 2;
  if (value == c.x) rise = if_red, sector = 0;
  float hue = (sector + __fdividef(rise, chroma == 0 ? 1 : chroma)) * (1.0f / 6);
  if (hue < 0) hue += 1;
  if (hue >= hue_limit) hue = 0;
  return {hue, __fdividef(chroma, value <= 0 ? INFINITY : value), value};
}

__device__ inline Color hsv_to_rgb(Color c) {
  const float sector = 6 * (c.x - floorf(c.x)), chroma = c.y * c.z;
  // Adding `sector - sector` propagates a NaN hue, which __saturatef would turn into 0.
  const float value = c.z + (sector - sector);
  return {value - chroma * __saturatef(2 - fabsf(sector - 3)),
          value - chroma * __saturatef(fabsf(sector - 2) - 1),
          value - chroma * __saturatef(fabsf(sector - 4) - 1)};
}

// Returns the hue times the chroma, with the hue in sixths of a turn from -3 to 3. Each sixth of
// the way from red moves one channel by the chroma, so the formula needs no cases. It loses
// precision by cancellation for a float colour that is nearly grey.
__device__ __forceinline__ float hue_times_chroma(Color c, float least, float chroma) {
  return copysignf((chroma - least) + (c.y - c.x + c.z), c.y - c.z);
}

// A faster rgb_to_hsv for uint8 colours. Channels and results are in a scale where one uint8 level
// is `level`, and every channel is an exact multiple of it.
__device__ __forceinline__ Color bytes_to_hsv(Color c, float level) {
  const float value = fmaxf(c.x, fmaxf(c.y, c.z)), least = fminf(c.x, fminf(c.y, c.z));
  const float chroma = value - least, full = 255 * level;
  const float hue = hue_times_chroma(c, least, chroma) * (full / 6) * reciprocal(chroma + 1e-30f);
  return {hue < -level / 2 ? hue + full : hue, chroma * full * reciprocal(value + 1e-30f), value};
}

// Rotates the hue as a trip through HSV would, and clips the result to 0..1. Inside the class, hues
// are in sixths of a turn, from -3 to 3.
class HueRotation {
 public:
  __device__ explicit HueRotation(float turns) {
    const auto sixths = [](float x) { return 6 * (x - rintf(x)); };
    turns -= rintf(turns);
    from_primary_ = {sixths(turns), sixths(turns - 1.0f / 3), sixths(turns + 1.0f / 3)};
  }

  __device__ __forceinline__ Color operator()(Color c) const {
    const float value = fmaxf(c.x, fmaxf(c.y, c.z)), least = fminf(c.x, fminf(c.y, c.z));
    const float chroma = value - least, scaled_hue = hue_times_chroma(c, least, chroma);
    const float gain = reciprocal(chroma + 1e-30f);
    const auto channel = [&](float offset) {
      const float from_opposite = fabsf(fabsf(fmaf(scaled_hue, gain, offset)) - 3);
      return __saturatef(fmaf(-chroma, __saturatef(2 - from_opposite), value));
    };
    return {channel(from_primary_.x), channel(from_primary_.y), channel(from_primary_.z)};
  }

 private:
  Color from_primary_;  // The rotated hue of red, measured from red, green and blue.
};

__device__ inline Color rgb_to_lab(Color c) {
  const auto linear = [](float v) {
    return v > 0.04045f ? __powf((v + 0.055f) * (1 / 1.055f), 2.4f) : v * (1 / 12.92f);
  };
  const auto compress = [](float v) {
    return v > 216.0f / 24389 ? __powf(v, 1.0f / 3) : v * (841.0f / 108) + 4.0f / 29;
  };
  constexpr ColorMatrix kToXyz = {{{0.43395275f, 0.37621941f, 0.18982783f, 0},
                                   {0.212671f, 0.71516f, 0.072169f, 0},
                                   {0.01775791f, 0.10947652f, 0.87276557f, 0}}};
  const Color xyz = kToXyz({linear(c.x), linear(c.y), linear(c.z)});
  const float x = compress(xyz.x), y = compress(xyz.y), z = compress(xyz.z);
  return {116 * y - 16, 500 * (x - y), 200 * (y - z)};
}

__device__ inline Color lab_to_rgb(Color c) {
  const auto expand = [](float v) {
    return v > 6.0f / 29 ? v * v * v : (v - 4.0f / 29) * (108.0f / 841);
  };
  const auto gamma = [](float v) {
    return v > 0.0031308f ? 1.055f * __powf(v, 1 / 2.4f) - 0.055f : v * 12.92f;
  };
  constexpr ColorMatrix kFromXyz = {{{3.07993494f, -1.53715152f, -0.54278342f, 0},
                                     {-0.92123418f, 1.87599000f, 0.04524418f, 0},
                                     {0.05288968f, -0.20404134f, 1.15115166f, 0}}};
  const float y = (c.x + 16) * (1.0f / 116);
  const Color rgb =
      kFromXyz({expand(y + c.y * (1.0f / 500)), expand(y), expand(y - c.z * (1.0f / 200))});
  return {gamma(rgb.x), gamma(rgb.y), gamma(rgb.z)};
}

}  // namespace jaxgpu
