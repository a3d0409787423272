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

template <class T>
struct PerSample {
  const T* data = nullptr;
  BatchMap map;

  const T* operator[](uint32_t sample) const { return data + map(sample); }

  // In a plain batch, an operand has every axis or none.
  bool is_plain() const { return map.run_count == 0; }
  const T* in_plain_batch(uint32_t sample) const { return data + sample * map.stride; }
};

struct Size {
  int height;
  int width;

  bool operator==(const Size&) const = default;
};

// The rectangle of one plane's pixels that a block works on.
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

// The largest multiple of `step`, near `limit`, that cuts `extent` into parts of nearly one size.
inline int even_split(int extent, int limit, int step) {
  if (extent == 0) return step;
  const int64_t parts = ceil_div<int64_t>(extent, limit < step ? step : limit);
  return round_up<int64_t>(ceil_div<int64_t>(extent, parts), step);
}

}  // namespace jaxgpu
