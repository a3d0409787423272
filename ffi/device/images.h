// Batches of images as kernels see them.
#pragma once

#include "device/indexing.h"

namespace jaxgpu {

// kOpaque stands for every dtype that is only ever copied.
enum class PixelType : int32_t { kUint8, kUint16, kFloat16, kBfloat16, kFloat32, kOpaque };

// One sample's valid pixels.
struct Image {
  const uint8_t* data;
  int64_t pitch;  // Bytes from a row to the next.
  int height;
  int width;

  Size size() const { return {height, width}; }
  // One past the image's highest byte. A vertically flipped image has a negative pitch.
  const uint8_t* end() const { return data + (pitch < 0 ? -1 : height) * pitch; }
};

struct PixelFormat {
  PixelType type;
  int element_bytes;
  int channels;

  int bytes() const { return element_bytes * channels; }
  bool operator==(const PixelFormat&) const = default;
};

// The longest side that can be sampled. Coordinates are float32, and beyond this one they have too
// few fraction bits to interpolate with.
constexpr int kMaxSampledSide = 1 << 22;

// How the images of a batch lie in its buffer. Exported modules store these numbers.
enum class Layout : int32_t {
  kDense = 0,   // Each fills a slot of one size.
  kPadded = 1,  // Each has its own size, and lies in the top-left corner of its slot.
  kPacked = 2,  // Each has its own size and offset, in one long row of pixels.
};

// A batch to read. Sizes and offsets are traced values that the host never sees, so they are
// clamped here and trusted everywhere else.
struct Source {
  PerSample<uint8_t> pixels;
  PerSample<int32_t> sizes;  // Height, width and, if packed, offset in pixels. Null if dense.
  Size buffer;               // If packed, one row that holds many images.
  PixelFormat format;
  Layout layout;
  int depth;  // The slices of a volume. Indexing a Source gives the first slice.

  bool has_sizes() const { return layout != Layout::kDense; }
  bool is_packed() const { return layout == Layout::kPacked; }

  // The valid size of a sample. The batch must not be packed.
  Size size(uint32_t sample) const {
    if (!has_sizes()) return buffer;
    const int32_t* given = sizes[sample];
    return {clamp(given[0], 0, buffer.height), clamp(given[1], 0, buffer.width)};
  }

  Image operator[](uint32_t sample) const {
    const int64_t pixel_bytes = format.bytes();
    if (!is_packed()) {
      const Size valid = size(sample);
      return {pixels[sample], buffer.width * pixel_bytes, valid.height, valid.width};
    }
    const int32_t* given = sizes[sample];
    const int offset = clamp(given[2], 0, buffer.width), room = buffer.width - offset;
    const int width = clamp(given[1], 0, clamp(room, 0, kMaxSampledSide));
    const int height = clamp(given[0], 0, clamp(width ? room / width : 0, 0, kMaxSampledSide));
    return {pixels[sample] + offset * pixel_bytes, width * pixel_bytes, height, width};
  }
};

// A dense batch to write.
struct Target {
  uint8_t* data;
  int64_t samples;
  Size size;
  PixelFormat format;

  int64_t pitch() const { return int64_t{size.width} * format.bytes(); }
  int64_t pixels() const { return samples * size.height * size.width; }

  uint8_t* at(int sample, int y, uint32_t x) const {
    // Unsigned factors need no sign extension, which saves instructions.
    const uint32_t width = size.width, pixel_bytes = format.bytes();
    return data + ((int64_t{sample} * size.height + y) * width + x) * pixel_bytes;
  }

  // A sample to read, for a batch that is a cotangent.
  Image operator[](uint32_t sample) const {
    return {at(sample, 0, 0), pitch(), size.height, size.width};
  }
};

}  // namespace jaxgpu
