// A packed image may be far wider than was guessed. The blocks that resize it then take narrower
// and taller tiles, whose source rows fit in shared memory.
#pragma once

#include "device/indexing.h"

namespace jaxgpu {

struct Slicing {
  float fair_scale = INFINITY;  // The most for which the usual tile fits.
  int height = 0, tiles = 0;    // Of the usual tile, and how many lie one below the other.
  int most_slices = 1;

  int height_of(int slices, int rows) const { return ceil_div(rows, tiles / slices); }

  // The result may be empty.
  Tile operator()(Tile tile, float scale, int rows) const {
    // A quarter more, as a taller tile also has more weights.
    const int slices = fminf(ceilf(1.25f * scale / fair_scale), most_slices);
    const int number = tile.y / height, tall = height_of(slices, rows);
    const int narrow = ceil_div(tile.width, slices);
    const int y = number / slices * tall, x = number % slices * narrow;
    return {tile.plane, y, tile.x + x, clamp(rows - y, 0, tall), clamp(tile.width - x, 0, narrow)};
  }
};

}  // namespace jaxgpu
