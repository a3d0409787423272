// Brightness, contrast, saturation and hue. jaxgpu/_ops/jitter.py defines them.
//
// Contrast needs the mean grey of the image as the steps before it leave it. A first kernel runs
// those steps and keeps only sums, which costs less than storing that image would.
#include "kernels/jitter.h"

#include "kernels/color_math.cuh"
#include "kernels/launch.cuh"
#include "kernels/pixels.cuh"

namespace jaxgpu {
namespace {

using Step = JitterRecipe::Step;

constexpr int kThreads = kJitterWarps * kWarpSize;
// Four colours are three aligned accesses. A thread takes two such groups through each step at
// once. In a grey image, three adjacent pixels stand in for a colour.
constexpr int kGroup = 4, kGroups = 2, kColors = kGroup * kGroups, kGroupElements = 3 * kGroup;
constexpr int kTurnElements = 3 * kThreads * kColors, kTurns = 4;

using Colors = Values<Color, kColors>;

struct Plan {
  int64_t elements;  // Of one sample's buffer.
  bool gray;
  int blocks;
  Divisor<uint32_t> by_blocks;
  Divisor<uint64_t> by_width;
};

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
#pragma unroll
      for (Color& c : colors.value) c = turn_hue(c, amount);
    } else {
      const float factor = step == Step::kHue ? 1 : amount,
                  other = step == Step::kContrast ? mean : 0;
#pragma unroll
      for (Color& c : colors.value) c = blend(c, factor, other);
    }
  }
}

// The elements that one thread takes in a turn.
class Share {
 public:
  __device__ __forceinline__ Share(const Plan& plan, int64_t turn)
      : group_(turn * kGroups * kThreads + threadIdx.x),
        left_(min(plan.elements - turn * kTurnElements, int64_t{kTurnElements}) -
              threadIdx.x * kGroupElements),
        whole_(plan.elements % kGroup == 0) {}

  // Makes zeros of what is not part of an image of `size`.
  __device__ __forceinline__ void clear_rest(Colors& colors, const JitterParams& p,
                                             const Plan& plan, Size size) const {
    if (!p.source.sizes.data && has(kGroups - 1, kGroupElements - 1)) return;
    const int pixels = plan.gray ? kGroupElements : kGroup;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      uint64_t y = (group_ + g * kThreads) * pixels;
      uint32_t valid = 0;
#pragma unroll 1
      for (int x = plan.by_width.peel(y), i = 0;
           i < pixels && static_cast<int64_t>(y) < size.height; x = 0, ++y) {
        valid |= ((1u << clamp(size.width - x, 0, pixels - i)) - 1) << i;
        i += p.source.buffer.width - x;
      }
      if (valid == (1u << pixels) - 1) continue;
#pragma unroll
      for (int k = 0; k < kGroup; ++k) {
        const auto kept = [&](float value, int c) {
          return valid >> (plan.gray ? 3 * k + c : k) & 1 ? value : 0;
        };
        Color& c = colors[g * kGroup + k];
        c = {kept(c.x, 0), kept(c.y, 1), kept(c.z, 2)};
      }
    }
  }

  // In the 0..1 scale, with 0 for NaN.
  template <class T>
  __device__ __forceinline__ Colors read(const uint8_t* image) const {
    Colors colors;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const T* const from = reinterpret_cast<const T*>(image) + first(g);
      Elements<T, kGroup> stored[3] = {};
      if (whole_) {
#pragma unroll
        for (int k = 0; k < 3; ++k) {
          if (has(g, k * kGroup)) stored[k] = reinterpret_cast<const Elements<T, kGroup>*>(from)[k];
        }
      } else {
#pragma unroll
        for (int e = 0; e < kGroupElements; ++e) {
          if (has(g, e)) stored[e / kGroup].values[e % kGroup] = from[e];
        }
      }
      Words<3 * sizeof(T)> words;
      memcpy(&words, stored, sizeof(words));
      const auto element = [&](int e) {
        const float value = unpack_unit<T>(words, e);
        return std::is_integral_v<T> || value == value ? value : 0;
      };
#pragma unroll
      for (int k = 0; k < kGroup; ++k) {
        colors[g * kGroup + k] = {element(3 * k), element(3 * k + 1), element(3 * k + 2)};
      }
    }
    return colors;
  }

  template <class T>
  __device__ __forceinline__ void write(uint8_t* image, const Colors& colors) const {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      T* const to = reinterpret_cast<T*>(image) + first(g);
      Values<float, kGroupElements> values;
      memcpy(&values, &colors[g * kGroup], sizeof(values));
      const auto words = pack<T>(values);
      Elements<T, kGroup> stored[3];
      memcpy(stored, &words, sizeof(words));
      if (whole_) {
#pragma unroll
        for (int k = 0; k < 3; ++k) {
          if (has(g, k * kGroup)) reinterpret_cast<Elements<T, kGroup>*>(to)[k] = stored[k];
        }
      } else {
#pragma unroll
        for (int e = 0; e < kGroupElements; ++e) {
          if (has(g, e)) to[e] = stored[e / kGroup].values[e % kGroup];
        }
      }
    }
  }

 private:
  __device__ int64_t first(int group) const { return (group_ + group * kThreads) * kGroupElements; }
  __device__ bool has(int group, int element) const {
    return group * kThreads * kGroupElements + element < left_;
  }

  int64_t group_;
  int left_;    // Elements of the turn, from the thread's first on.
  bool whole_;  // Whether every sample is whole accesses, which are then aligned.
};

__device__ __forceinline__ const JitterRecipe& recipe_of(const JitterParams& p, uint32_t sample) {
  return *reinterpret_cast<const JitterRecipe*>(p.recipe[sample]);
}

template <class T>
__global__ __launch_bounds__(kThreads) void sum_grays(const __grid_constant__ JitterParams p,
                                                      const __grid_constant__ Plan plan) {
  uint32_t sample = blockIdx.x;
  const int block = plan.by_blocks.peel(sample);
  const JitterRecipe& recipe = recipe_of(p, sample);
  if (recipe.amount[Step::kContrast] == 1) return;
  const uint32_t steps = steps_of(recipe, true);
  const uint8_t* const image = p.source.pixels[sample];
  const Size size = p.source.size(sample);
  float sum = 0;
#pragma unroll 1
  for (int64_t turn = block; turn * kTurnElements < plan.elements; turn += plan.blocks) {
    const Share share(plan, turn);
    Colors colors = share.read<T>(image);
    take_steps(colors, steps, recipe, plan.gray, 0);
    share.clear_rest(colors, p, plan, size);
    Color some = colors[0];
#pragma unroll
    for (int i = 1; i < kColors; ++i)
      some = {some.x + colors[i].x, some.y + colors[i].y, some.z + colors[i].z};
    sum += plan.gray ? some.x + some.y + some.z : gray_of(some);
  }
  sum = warp_sum(sum);
  if (threadIdx.x % kWarpSize == 0) {
    p.partial_sums[int64_t{blockIdx.x} * kJitterWarps + threadIdx.x / kWarpSize] = sum;
  }
}

template <class T>
__global__ __launch_bounds__(kThreads, 6) void adjust(const __grid_constant__ JitterParams p,
                                                      const __grid_constant__ Plan plan) {
  // From the last block on, as the cache still holds what the first kernel read last.
  uint32_t sample = gridDim.x - 1 - blockIdx.x;
  const int block = plan.by_blocks.peel(sample);
  const JitterRecipe& recipe = recipe_of(p, sample);
  const uint32_t steps = steps_of(recipe, false);
  const uint8_t* const image = p.source.pixels[sample];
  const Size size = p.source.size(sample);
  float mean = 0;
  if (recipe.amount[Step::kContrast] != 1) {
#pragma unroll 1
    for (int part = threadIdx.x % kWarpSize; part < p.parts; part += kWarpSize) {
      mean += p.partial_sums[int64_t{sample} * p.parts + part];
    }
    mean = __fdividef(warp_sum(mean), static_cast<float>(size.height) * size.width);
  }
  Values<float, 3> gain, bias;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const float* const level = reinterpret_cast<const float*>(&recipe + 1) + (plan.gray ? 0 : c);
    gain[c] = __fdividef(full_scale(p.target.format.type), level[p.source.format.channels]);
    bias[c] = -*level * gain[c];
  }
  const bool turns_gray = recipe.gray != 0 && !plan.gray;

#pragma unroll 1
  for (int64_t turn = block; turn * kTurnElements < plan.elements; turn += plan.blocks) {
    const Share share(plan, turn);
    Colors colors = share.read<T>(image);
    take_steps(colors, steps, recipe, plan.gray, mean);
    if (turns_gray) {
#pragma unroll
      for (Color& c : colors.value) c.x = c.y = c.z = gray_of(c);
    }
#pragma unroll
    for (Color& c : colors.value) {
      c = {fmaf(c.x, gain[0], bias[0]), fmaf(c.y, gain[1], bias[1]), fmaf(c.z, gain[2], bias[2])};
    }
    if (p.source.sizes.data) share.clear_rest(colors, p, plan, size);
    with_pixel_type(p.target.format.type, [&]<class Result>(Result) {
      share.write<Result>(p.target.at(sample, 0, 0), colors);
    });
  }
}

}  // namespace

cudaError_t launch_jitter(const JitterParams& p, cudaStream_t stream) {
  const int channels = p.source.format.channels;
  const int64_t elements = int64_t{p.target.size.height} * p.target.size.width * channels;
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    const auto run = [&](auto kernel, int64_t blocks) {
      if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
      const Plan plan = {elements, channels == 1, static_cast<int>(blocks),
                         Divisor<uint32_t>(blocks), Divisor<uint64_t>(p.target.size.width)};
      return launch(kernel, {elements ? p.target.samples * blocks : 0, kThreads}, stream, p, plan);
    };
    if (const cudaError_t error = run(sum_grays<T>, p.parts / kJitterWarps)) return error;
    return run(adjust<T>, ceil_div<int64_t>(elements, kTurns * kTurnElements));
  });
}

}  // namespace jaxgpu
