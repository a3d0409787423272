// A colour, and an affine map of colours.
#pragma once

#include "device/std.h"

namespace jaxgpu {

struct Color {
  float x, y, z;
};

struct ColorMatrix {
  float rows[3][4];

  float row(int i, Color c) const {
    return fmaf(rows[i][0], c.x, fmaf(rows[i][1], c.y, fmaf(rows[i][2], c.z, rows[i][3])));
  }
  Color operator()(Color c) const { return {row(0, c), row(1, c), row(2, c)}; }
};

}  // namespace jaxgpu
