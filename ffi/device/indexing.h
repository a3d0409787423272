// Index arithmetic that the host prepares and kernels use.
#pragma once

#include "device/divisor.h"

namespace jaxgpu {

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
constexpr T clamp(T value, T low, T high) {
  return value < low ? low : value > high ? high : value;
}

// Where each sample's item lies in an operand that broadcasts against the result's batch axes.
struct BatchMap {
  // A run is a stretch of adjacent batch axes along which the operand varies.
  struct Run {
    Divisor<uint32_t> inner;
    Divisor<uint32_t> extent;
    int64_t stride;
  };
  static constexpr int kMaxRuns = 4;

  int64_t stride = 0;  // Used when no run is needed: the operand has every axis, or none.
  int run_count = 0;
  Run runs[kMaxRuns];

  int64_t operator()(uint32_t sample) const {
    int64_t offset = sample * stride;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int i = 0; i < run_count; ++i) {
      uint32_t outer = runs[i].inner.divide(sample);
      offset += runs[i].extent.peel(outer) * runs[i].stride;
    }
    return offset;
  }
};

// An operand that has one item for each sample, after broadcasting.
template <class T>
struct PerSample {
  const T* data = nullptr;
  BatchMap map;

  const T* operator[](uint32_t sample) const { return data + map(sample); }

  // True if the operand has every batch axis or none. at_single_stride is then a cheaper `[]`.
  bool has_single_stride() const { return map.run_count == 0; }
  const T* at_single_stride(uint32_t sample) const { return data + sample * map.stride; }
};

struct Size {
  int height;
  int width;

  bool operator==(const Size&) const = default;
};

// The rectangle of pixels that one block works on. A plane is a sample, or a slice of a volume.
struct Tile {
  uint32_t plane;
  int y;
  int x;
  int height;
  int width;
};

// Covers each of a stack of planes with tiles, one for each block.
class Tiling {
 public:
  Tiling(int64_t planes, Size plane, Size tile)
      : plane_(plane),
        tile_(tile),
        down_(ceil_div<int64_t>(plane.height, tile.height)),
        across_(ceil_div<int64_t>(plane.width, tile.width)),
        count_(planes * ceil_div<int64_t>(plane.height, tile.height) *
               ceil_div<int64_t>(plane.width, tile.width)) {}

  int64_t count() const { return count_; }

  Tile operator[](uint32_t block) const {
    const int x = across_.peel(block) * tile_.width;
    const int y = down_.peel(block) * tile_.height;
    const int below = plane_.height - y, beside = plane_.width - x;
    return {block, y, x, below < tile_.height ? below : tile_.height,
            beside < tile_.width ? beside : tile_.width};
  }

 private:
  Size plane_;
  Size tile_;
  Divisor<uint32_t> down_;
  Divisor<uint32_t> across_;
  int64_t count_;
};

// Cuts `extent` into as few parts of about `limit` as possible, all of nearly one size. Returns
// that size, rounded up to a multiple of `step`.
inline int even_split(int extent, int limit, int step) {
  if (extent == 0) return step;
  const int64_t parts = ceil_div<int64_t>(extent, limit < step ? step : limit);
  return round_up<int64_t>(ceil_div<int64_t>(extent, parts), step);
}

}  // namespace jaxgpu
