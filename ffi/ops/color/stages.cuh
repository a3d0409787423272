// Colour conversion in three stages: read, convert, write. Each stage picks its variant by a branch
// that the whole grid takes alike, so the code grows with the sum of the variants, not the product.
#pragma once

#include "device/color_math.cuh"
#include "device/pixels.cuh"
#include "ops/color/conversion.h"
#include "ops/color/plans.h"

namespace jaxgpu {

// The two groups of pixels that a thread holds in registers.
struct ThreadPixels {
  Color color[kThreadPixels];
  float alpha[kThreadPixels];

  template <class Formula>
  __device__ __forceinline__ void map(Formula formula) {
#pragma unroll
    for (Color& c : color) c = formula(c);
  }
};

// Converts in place. With kAnyFormat, colours are in the 0..1 scale and pass through RGB. With
// fixed layouts, they come in as unpacked bytes and go out as results divided by kSumGain.
template <int kIn, int kOut>
__device__ __forceinline__ void convert_pixels(ThreadPixels& pixels, const Conversion& conversion) {
  const auto swap = [](Color c) { return Color{c.z, c.y, c.x}; };
  if constexpr (kIn != kAnyFormat) {
    if (kIn >= 3 && kOut == 3 && conversion.to == ColorModel::kHsv) {
      if (conversion.from == ColorModel::kBgr) pixels.map(swap);
      pixels.map([](Color c) {
        constexpr float kGain = kWeightGain<uint8_t>;
        return bytes_to_hsv({c.x * kGain, c.y * kGain, c.z * kGain}, 1 / kSumGain<uint8_t>);
      });
    } else {
      pixels.map([&](Color c) { return conversion.uint8_matrix(c); });
    }
  } else {
    if (conversion.from != ColorModel::kRgb) {
      if (conversion.from == ColorModel::kYcbcr)
        pixels.map([&](Color c) { return conversion.to_rgb(c); });
      if (conversion.from == ColorModel::kBgr) pixels.map(swap);
      if (conversion.from == ColorModel::kHsv) pixels.map([](Color c) { return hsv_to_rgb(c); });
      if (conversion.from == ColorModel::kLab) pixels.map([](Color c) { return lab_to_rgb(c); });
    }
    if (conversion.to == ColorModel::kHsv) {
      pixels.map([&](Color c) { return rgb_to_hsv(c, conversion.hue_limit); });
    } else if (conversion.to == ColorModel::kGray || conversion.to == ColorModel::kYcbcr) {
      pixels.map([&](Color c) { return conversion.from_rgb(c); });
    } else if (conversion.to == ColorModel::kLab) {
      pixels.map([](Color c) { return rgb_to_lab(c); });
    } else if (conversion.to == ColorModel::kBgr) {
      pixels.map(swap);
    }
  }
}

// Calls `body` with a value of the element type, which is uint8_t if the layout is fixed.
template <int kLayout, class Body>
__device__ __forceinline__ void with_element(PixelType type, Body body) {
  if constexpr (kLayout == kAnyFormat) {
    with_pixel_type(type, body);
  } else {
    body(uint8_t{});
  }
}

// Calls `body` with a value of the element type, and the channel count as a constant.
template <int kLayout, class Body>
__device__ __forceinline__ void with_format(PixelFormat format, Body body) {
  const int channels = kLayout == kAnyFormat ? format.channels : kLayout;
  with_element<kLayout>(format.type, [&](auto element) {
    if (channels == 3) return body(element, std::integral_constant<int, 3>());
    if (channels == 4) return body(element, std::integral_constant<int, 4>());
    body(element, std::integral_constant<int, 1>());
  });
}

// Reads kCount elements, in the scale that convert_pixels takes. kAligned promises that the address
// is a multiple of their total size.
template <int kLayout, class T, int kCount, bool kAligned>
__device__ __forceinline__ Values<float, kCount> read_elements(SharedOffset address) {
  constexpr int kBytes = kCount * sizeof(T);
  const auto words = read_shared_bytes<kBytes, kAligned ? kBytes : sizeof(T)>(address);
  Values<float, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = kLayout == kAnyFormat ? unpack_unit<T>(words, i) : unpack<T>(words, i);
  }
  return values;
}

// The factor from the scale that convert_pixels gives to the stored scale.
template <int kLayout, class T>
constexpr float kResultGain = kLayout == kAnyFormat ? full_scale(kPixelType<T>) : kSumGain<T>;

// Reads one group at `first`, and another `apart` bytes later. Grey fills all three channels.
template <int kLayout, bool kAligned>
__device__ __forceinline__ void read_pixels(ThreadPixels& pixels, PixelFormat format,
                                            SharedOffset first, int apart) {
  with_format<kLayout>(format, [&]<class T, class Channels>(T, Channels) {
    constexpr int kChannels = Channels::value;
    constexpr float kOpaque = full_scale(kPixelType<T>) / kResultGain<kLayout, T>;
    constexpr float kAlphaGain = kLayout == kAnyFormat ? 1 : kWeightGain<T>;
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      const auto values =
          read_elements<kLayout, T, kGroupPixels * kChannels, kAligned>(first + group * apart);
#pragma unroll
      for (int i = 0; i < kGroupPixels; ++i) {
        const float* v = &values[i * kChannels];
        pixels.color[group * kGroupPixels + i] = {v[0], v[1 % kChannels], v[2 % kChannels]};
        pixels.alpha[group * kGroupPixels + i] =
            kChannels == 4 ? v[3 % kChannels] * kAlphaGain : kOpaque;
      }
    }
  });
}

// Writes one group at `first`, and another `apart` bytes later.
template <int kLayout>
__device__ __forceinline__ void write_pixels(const ThreadPixels& pixels, PixelFormat format,
                                             SharedOffset first, int apart) {
  with_format<kLayout>(format, [&]<class T, class Channels>(T, Channels) {
    constexpr int kChannels = Channels::value;
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      Values<float, kGroupPixels * kChannels> values;
#pragma unroll
      for (int i = 0; i < kGroupPixels * kChannels; ++i) {
        const int pixel = group * kGroupPixels + i / kChannels;
        const Color c = pixels.color[pixel];
        const float channels[] = {c.x, c.y, c.z, pixels.alpha[pixel]};
        values[i] = channels[i % kChannels] * kResultGain<kLayout, T>;
      }
      write_words(shared<uint8_t>(first + group * apart), pack<T>(values));
    }
  });
}

}  // namespace jaxgpu
