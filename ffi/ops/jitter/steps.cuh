// Brightness, contrast, saturation and hue, on the colours that one thread holds.
#pragma once

#include "device/color_math.cuh"
#include "device/pixels.cuh"
#include "ops/jitter/plans.h"

namespace jaxgpu {

using Step = JitterRecipe::Step;

constexpr int kThreads = JitterPolicy::kThreads, kTurnElements = JitterPolicy::kTurnElements;
constexpr int kGroup = JitterPolicy::kGroup, kGroups = JitterPolicy::kGroups;
constexpr int kColors = kGroup * kGroups, kGroupElements = 3 * kGroup;

using Colors = Values<Color, kColors>;

__device__ __forceinline__ const JitterRecipe& recipe_of(const JitterParams& p, uint32_t sample) {
  return *reinterpret_cast<const JitterRecipe*>(p.recipe[sample]);
}

__device__ __forceinline__ float gray_of(Color c) {
  return fmaf(0.2989f, c.x, fmaf(0.587f, c.y, 0.114f * c.z));
}

__device__ __forceinline__ float blend(float value, float factor, float other) {
  return __saturatef(fmaf(value, factor, other * (1 - factor)));
}

__device__ __forceinline__ Color blend(Color c, float factor, float other) {
  return {blend(c.x, factor, other), blend(c.y, factor, other), blend(c.z, factor, other)};
}

// The steps to take, four bits each from the lowest, and 1 more than their numbers.
__device__ __forceinline__ uint32_t steps_of(const JitterRecipe& recipe, bool stop_at_contrast) {
  uint32_t steps = 0, seen = 0, place = 0;
#pragma unroll
  for (const float named : recipe.order) {
    if (!(named >= 0 && named < float{Step::kSteps})) continue;
    const uint32_t step = named;
    if (stop_at_contrast && step == Step::kContrast) break;
    if (seen >> step & 1) continue;
    seen |= 1 << step, steps |= (step + 1) << place, place += 4;
  }
  return steps;
}

__device__ __forceinline__ void take_steps(Colors& colors, uint32_t steps,
                                           const JitterRecipe& recipe, bool gray, float mean) {
#pragma unroll 1
  for (; steps; steps >>= 4) {
    const int step = (steps & 15) - 1;
    const float amount = recipe.amount[step];
    if (step == Step::kSaturation && gray) {
#pragma unroll
      for (Color& c : colors.value)
        c = {blend(c.x, amount, c.x), blend(c.y, amount, c.y), blend(c.z, amount, c.z)};
    } else if (step == Step::kSaturation) {
#pragma unroll
      for (Color& c : colors.value) c = blend(c, amount, gray_of(c));
    } else if (step == Step::kHue && amount != 0 && !gray) {
      const HueTurn turn(amount);
#pragma unroll
      for (Color& c : colors.value) c = turn(c);
    } else {
      const float factor = step == Step::kHue ? 1 : amount,
                  other = step == Step::kContrast ? mean : 0;
#pragma unroll
      for (Color& c : colors.value) c = blend(c, factor, other);
    }
  }
}

}  // namespace jaxgpu
