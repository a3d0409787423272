// Colour conversion in three stages: read, convert, write. Each stage picks its variant by a branch
// that the whole grid takes alike, so the code grows with the sum of the variants, not the product.
#pragma once

#include "device/color_math.cuh"
#include "device/pixels.cuh"
#include "ops/color/conversion.h"
#include "ops/color/plans.h"

namespace jaxgpu {

template <int kCount>
struct Colors {
  Color color[kCount];

  template <class Formula>
  __device__ __forceinline__ void map(Formula formula) {
#pragma unroll
    for (Color& c : color) c = formula(c);
  }
};

struct Pixels : Colors<kPixels> {
  float alpha[kPixels];
};

template <int kIn, int kOut, int kCount>
__device__ __forceinline__ void convert(Colors<kCount>& pixels, const Conversion& how) {
  const auto swap = [](Color c) { return Color{c.z, c.y, c.x}; };
  if constexpr (kIn != kAnyFormat) {
    if (kIn >= 3 && kOut == 3 && how.to == Model::kHsv) {
      if (how.from == Model::kBgr) pixels.map(swap);
      pixels.map([](Color c) {
        constexpr float kGain = kWeightGain<uint8_t>;
        return bytes_to_hsv({c.x * kGain, c.y * kGain, c.z * kGain}, 1 / kSumGain<uint8_t>);
      });
    } else {
      pixels.map([&](Color c) { return how.of_bytes(c); });
    }
  } else {
    if (how.from != Model::kRgb) {
      if (how.from == Model::kYcbcr) pixels.map([&](Color c) { return how.to_rgb(c); });
      if (how.from == Model::kBgr) pixels.map(swap);
      if (how.from == Model::kHsv) pixels.map([](Color c) { return hsv_to_rgb(c); });
      if (how.from == Model::kLab) pixels.map([](Color c) { return lab_to_rgb(c); });
    }
    if (how.to == Model::kHsv) {
      pixels.map([&](Color c) { return rgb_to_hsv(c, how.hue_limit); });
    } else if (how.to == Model::kGray || how.to == Model::kYcbcr) {
      pixels.map([&](Color c) { return how.from_rgb(c); });
    } else if (how.to == Model::kLab) {
      pixels.map([](Color c) { return rgb_to_lab(c); });
    } else if (how.to == Model::kBgr) {
      pixels.map(swap);
    }
  }
}

template <int kLayout, class Body>
__device__ __forceinline__ void with_element(PixelType type, Body body) {
  if constexpr (kLayout == kAnyFormat) {
    with_pixel_type(type, body);
  } else {
    body(uint8_t{});
  }
}

template <int kLayout, class Body>
__device__ __forceinline__ void with_format(PixelFormat format, Body body) {
  const int channels = kLayout == kAnyFormat ? format.channels : kLayout;
  with_element<kLayout>(format.type, [&](auto element) {
    if (channels == 3) return body(element, std::integral_constant<int, 3>());
    if (channels == 4) return body(element, std::integral_constant<int, 4>());
    body(element, std::integral_constant<int, 1>());
  });
}

// Reads kCount elements as `convert` takes them. kAligned promises an address that their size
// divides.
template <int kLayout, class T, int kCount, bool kAligned>
__device__ __forceinline__ Values<float, kCount> read_elements(Shared address) {
  constexpr int kBytes = kCount * sizeof(T);
  const auto words = read_bytes<kBytes, kAligned ? kBytes : sizeof(T)>(address);
  Values<float, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = kLayout == kAnyFormat ? unpack_unit<T>(words, i) : unpack<T>(words, i);
  }
  return values;
}

// From what `convert` gives to the stored scale.
template <int kLayout, class T>
constexpr float kResultGain = kLayout == kAnyFormat ? full_scale(kPixelType<T>) : kSumGain<T>;

// Reads a group at `first`, and another `apart` bytes on. Grey fills all three channels.
template <int kLayout, bool kAligned>
__device__ __forceinline__ void read_pixels(Pixels& pixels, PixelFormat format, Shared first,
                                            int apart) {
  with_format<kLayout>(format, [&]<class T, class Channels>(T, Channels) {
    constexpr int kChannels = Channels::value;
    constexpr float kOpaque = full_scale(kPixelType<T>) / kResultGain<kLayout, T>;
    constexpr float kAlphaGain = kLayout == kAnyFormat ? 1 : kWeightGain<T>;
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      const auto values =
          read_elements<kLayout, T, kGroup * kChannels, kAligned>(first + group * apart);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const float* v = &values[i * kChannels];
        pixels.color[group * kGroup + i] = {v[0], v[1 % kChannels], v[2 % kChannels]};
        pixels.alpha[group * kGroup + i] = kChannels == 4 ? v[3 % kChannels] * kAlphaGain : kOpaque;
      }
    }
  });
}

template <int kLayout>
__device__ __forceinline__ void write_pixels(const Pixels& pixels, PixelFormat format, Shared first,
                                             int apart) {
  with_format<kLayout>(format, [&]<class T, class Channels>(T, Channels) {
    constexpr int kChannels = Channels::value;
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      Values<float, kGroup * kChannels> values;
#pragma unroll
      for (int i = 0; i < kGroup * kChannels; ++i) {
        const int pixel = group * kGroup + i / kChannels;
        const Color c = pixels.color[pixel];
        const float channels[] = {c.x, c.y, c.z, pixels.alpha[pixel]};
        values[i] = channels[i % kChannels] * kResultGain<kLayout, T>;
      }
      write_words(shared<uint8_t>(first + group * apart), pack<T>(values));
    }
  });
}

}  // namespace jaxgpu
