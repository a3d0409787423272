// The antialiased linear filter of warp_tiles, with a short loop for points that need no border.
#pragma once

#include "ops/sample/samplers.cuh"

namespace jaxgpu {

// The filter takes this many adjacent taps of a row at once, so that their loads overlap.
constexpr int kRunTaps = 4;
// load_run may touch this many pixels past those that it is asked for.
constexpr int kRunMargin = 2 * kRunTaps;

// Returns the unpacked values of `count` pixels, up to kRunTaps, and then finite ones.
template <class T, int kChannels>
__device__ __forceinline__ auto load_run(const uint8_t* first, int count) {
  constexpr int kBytes = kChannels * sizeof(T);
  Values<float, kRunTaps * kChannels> values = {};
  if constexpr (std::is_integral_v<T> && kBytes % 4 != 0) {
    // Aligned words take a third of the cache's look-ups that single bytes would.
    const int lead = misalignment(first) % 4;
    const auto* const aligned = reinterpret_cast<const uint32_t*>(first - lead);
    Words<kRunTaps * kBytes / 4> words;
#pragma unroll
    for (int i = 0; i < kRunTaps * kBytes / 4; ++i)
      words.word[i] = unaligned_word(aligned[i], aligned[i + 1], lead);
#pragma unroll
    for (int i = 0; i < kRunTaps * kChannels; ++i) values[i] = unpack<T>(words, i);
  } else {
#pragma unroll
    for (int tap = 0; tap < kRunTaps; ++tap) {
      if (tap >= count) break;
      const auto stored = reinterpret_cast<const Elements<T, kChannels>*>(first)[tap];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) values[tap * kChannels + c] = unpack(stored.values[c]);
    }
  }
  return values;
}

// Applies a triangle filter of `widths` at `point`. The result is in the scale of a plain
// Interpolator's Value. Points whose taps meet a border other than Border::kTrim take the general
// sampler, and so do those with strided taps, too many for one sum, or any at the image's end.
template <class T, int kChannels>
__device__ __forceinline__ Values<float, kChannels> sample_antialiased_linear(
    const SamplingParams& p, const SourceView<2>& view, Point<2> point, const Widening<2>& widening,
    const Values<float, kChannels>& fill) {
  using General = Interpolator<T, WideTaps, kChannels>;
  const Point<2> widths = widening.widths;
  bool interior = view.may_have_source(point, 0, Border::kTrim) &
                  (4 * widths[0] * widths[1] <= kTapsPerSum) &
                  ((widening.strides[0] | widening.strides[1]) == 1);
  Values<int, 2> first, last;
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    const float centre = interior ? point[a] - 0.5f : 0;
    first[a] = floorf(centre - widths[a]) + 1, last[a] = ceilf(centre + widths[a]) - 1;
    interior &= p.border == Border::kTrim || (first[a] >= 0 && last[a] < view.extent[a]);
    first[a] = max(first[a], 0), last[a] = min(last[a], view.extent[a] - 1);
  }
  interior &= int64_t{view.extent[1] - last[1]} * view.extent[0] - last[0] > kRunMargin;
  if (!interior) return General::sample_with_border(p, view, point, widening, fill);

  const Point<2> slope = {reciprocal(widths[0]), reciprocal(widths[1])};
  const uint8_t* top = view.data + first[1] * view.stride[1] + first[0] * General::kBytes;
  Values<float, kChannels> sum = {};
  float total = 0;
#pragma unroll 1
  for (int x = first[0]; x <= last[0]; x += kRunTaps, top += kRunTaps * General::kBytes) {
    Values<float, kRunTaps> weights;
    float across = 0, down = 0, dy = first[1] + 0.5f - point[1];
#pragma unroll
    for (int i = 0; i < kRunTaps; ++i) {
      const float weight = fmaf(-fabsf(x + 0.5f - point[0] + i), slope[0], 1) * kWeightGain<T>;
      across += weights[i] = x + i <= last[0] ? weight : 0;
    }
    const uint8_t* row = top;
#pragma unroll 2
    for (int y = first[1]; y <= last[1]; ++y, dy += 1, row += view.stride[1]) {
      const auto values = load_run<T, kChannels>(row, last[0] - x + 1);
      const float row_weight = fmaf(-fabsf(dy), slope[1], 1);
      down += row_weight;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        float line = weights[0] * values[c];
#pragma unroll
        for (int i = 1; i < kRunTaps; ++i) line = fmaf(weights[i], values[i * kChannels + c], line);
        sum[c] = fmaf(row_weight, line, sum[c]);
      }
    }
    total = fmaf(across, down, total);
  }
#pragma unroll
  for (int c = 0; c < kChannels; ++c) sum[c] *= kWeightGain<T> * reciprocal(total);
  return sum;
}

}  // namespace jaxgpu
