// Brightness, contrast, saturation and hue, on the colours that one thread holds.
#pragma once

#include "device/color_math.cuh"
#include "device/pixels.cuh"
#include "ops/jitter/plans.h"

namespace jaxgpu {

using JitterStep = JitterRecipe::JitterStep;

constexpr int kThreads = JitterPolicy::kThreads, kChunkElements = JitterPolicy::kChunkElements;
constexpr int kGroupColors = JitterPolicy::kGroupColors, kGroups = JitterPolicy::kGroups;
constexpr int kColors = kGroupColors * kGroups, kGroupElements = 3 * kGroupColors;

using ThreadColors = Values<Color, kColors>;

__device__ __forceinline__ const JitterRecipe& recipe_of(const JitterParams& p, uint32_t sample) {
  return *reinterpret_cast<const JitterRecipe*>(p.recipe[sample]);
}

__device__ __forceinline__ float gray_of(Color c) {
  return fmaf(0.2989f, c.x, fmaf(0.587f, c.y, 0.114f * c.z));
}

// Returns factor * value + (1 - factor) * other, clipped to 0..1.
__device__ __forceinline__ float blend_and_clip(float value, float factor, float other) {
  return __saturatef(fmaf(value, factor, other * (1 - factor)));
}

__device__ __forceinline__ Color blend_and_clip(Color c, float factor, float other) {
  return {blend_and_clip(c.x, factor, other), blend_and_clip(c.y, factor, other),
          blend_and_clip(c.z, factor, other)};
}

// Packs the recipe's order into four bits a step, with the first step lowest. Each is stored as its
// number plus 1, so 0 ends the list. Steps that are invalid, repeated or off are dropped, so they
// do not clip. A grey image has no saturation or hue.
__device__ __forceinline__ uint32_t encode_steps(const JitterRecipe& recipe, bool gray,
                                                 bool stop_at_contrast) {
  uint32_t steps = 0, position = 0;
  uint32_t dropped = (recipe.amount[JitterStep::kBrightness] == 1) << JitterStep::kBrightness |
                     (recipe.amount[JitterStep::kContrast] == 1) << JitterStep::kContrast |
                     (gray || recipe.amount[JitterStep::kSaturation] == 1)
                         << JitterStep::kSaturation |
                     (gray || recipe.amount[JitterStep::kHue] == 0) << JitterStep::kHue;
#pragma unroll
  for (const float named : recipe.order) {
    if (!(named >= 0 && named < float{JitterStep::kSteps})) continue;
    const uint32_t step = named;
    if (stop_at_contrast && step == JitterStep::kContrast) break;
    if (dropped >> step & 1) continue;
    dropped |= 1 << step, steps |= (step + 1) << position, position += 4;
  }
  return steps;
}

__device__ __forceinline__ void apply_steps(ThreadColors& colors, uint32_t steps,
                                            const JitterRecipe& recipe, float mean) {
#pragma unroll 1
  for (; steps; steps >>= 4) {
    const int step = (steps & 15) - 1;
    const float amount = recipe.amount[step];
    if (step == JitterStep::kSaturation) {
#pragma unroll
      for (Color& c : colors.value) c = blend_and_clip(c, amount, gray_of(c));
    } else if (step == JitterStep::kHue) {
      const HueRotation rotate(amount);
#pragma unroll
      for (Color& c : colors.value) c = rotate(c);
    } else {
      const float other = step == JitterStep::kContrast ? mean : 0;
#pragma unroll
      for (Color& c : colors.value) c = blend_and_clip(c, amount, other);
    }
  }
}

}  // namespace jaxgpu
