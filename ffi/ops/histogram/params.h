// The histograms of a grid of tiles, for CLAHE. jaxgpu/_analysis/clahe.py defines them.
#pragma once

#include "device/elements.h"

namespace jaxgpu {

class Gpu;

struct HistogramParams {
  Source source;            // Of uint8.
  PerSample<int32_t> tile;  // The height and width of a sample's tiles.
  Size grid;
  int64_t samples;
  int32_t* counts;  // [samples, grid rows, grid columns, channels, kLevels]
};

struct HistogramPolicy {
  // A thread for each level. A block counts about kBlockPixels, which outweighs adding them up.
  static constexpr int kThreads = kLevels, kBlockPixels = 1 << 14;
};

void dispatch(const HistogramParams& params, const Gpu& gpu);

}  // namespace jaxgpu
