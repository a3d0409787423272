// Batches of images as kernels see them.
#pragma once

#include "kernels/indexing.h"

namespace jaxgpu {

// kOpaque stands for every dtype that is only ever copied.
enum class PixelType : int32_t { kUint8, kUint16, kFloat16, kBfloat16, kFloat32, kOpaque };

// One sample's valid pixels.
struct Image {
  const uint8_t* data;
  int64_t pitch;  // Bytes from a row to the next.
  int height;
  int width;
};

struct PixelFormat {
  PixelType type;
  int element_bytes;
  int channels;

  JAXGPU_INLINE int bytes() const { return element_bytes * channels; }
  bool operator==(const PixelFormat&) const = default;
};

// A dense or padded batch to read.
struct Source {
  PerSample<uint8_t> pixels;
  PerSample<int32_t> sizes;  // (height, width) of each sample; null in a dense batch.
  Size buffer;
  PixelFormat format;

  // Sizes are traced values, so they are clamped here and trusted everywhere else.
  JAXGPU_INLINE Size size(uint32_t sample) const {
    if (!sizes.data) return buffer;
    const int32_t* given = sizes[sample];
    return {clamp(given[0], 0, buffer.height), clamp(given[1], 0, buffer.width)};
  }

  JAXGPU_INLINE Image operator[](uint32_t sample) const {
    const Size valid = size(sample);
    return {pixels[sample], int64_t{buffer.width} * format.bytes(), valid.height, valid.width};
  }
};

// A dense batch to write.
struct Target {
  uint8_t* data;
  int64_t samples;
  Size size;
  PixelFormat format;

  JAXGPU_INLINE int64_t pitch() const { return int64_t{size.width} * format.bytes(); }
  JAXGPU_INLINE int64_t pixels() const { return samples * size.height * size.width; }

  JAXGPU_INLINE uint8_t* at(int64_t sample, int y, int x) const {
    return data + (sample * size.height + y) * pitch() + int64_t{x} * format.bytes();
  }
};

}  // namespace jaxgpu
