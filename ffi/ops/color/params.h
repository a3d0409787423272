// Colour conversion. jaxgpu/_ops/color.py defines it.
#pragma once

#include "device/images.h"

namespace jaxgpu {

class Gpu;

// Exported modules store these numbers.
enum class ColorSpace : int32_t {
  kRgb = 0,
  kBgr = 1,
  kRgba = 2,
  kBgra = 3,
  kGray = 4,
  kYcbcr = 5,
  kHsv = 6,
  kLab = 7,
  kNv12 = 8,
  kI420 = 9,
};

inline bool is_subsampled(ColorSpace space) {
  return space == ColorSpace::kNv12 || space == ColorSpace::kI420;
}

struct ColorCoding {
  ColorSpace space;
  bool full_range;
};

// A 4:2:0 source or target is stored as one channel, with 3 / 2 as many rows as the picture. The
// source does not broadcast.
struct ColorParams {
  Source source;
  Target target;
  ColorCoding from;
  ColorCoding to;
  // The weights of red and blue in luma, which define the YCbCr standard.
  double red_weight;
  double blue_weight;
};

void dispatch(const ColorParams& params, const Gpu& gpu);

}  // namespace jaxgpu
