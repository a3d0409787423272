// What all gradient kernels share. results.h has the calling convention of their handlers.
#pragma once

#include "device/images.h"

namespace jaxgpu {

// Each column of each strip of this many rows of the cotangent has one partial sum for each
// parameter. Exported modules store shapes that follow from it.
constexpr int kStripRows = 16;

// The number of those partial sums for one sample.
inline int64_t columns_of_strips(const Target& cotangent) {
  return int64_t{ceil_div(cotangent.size.height, kStripRows)} * cotangent.size.width;
}

// A float sum depends on the order of its terms, and an integer sum does not. So a repeatable
// gradient runs its kernel twice: to find each element's largest term, and then to add the terms in
// fixed point, in units far below that largest one.
enum class Pass : int32_t { kAdd, kFindLargest, kAddExactly };

struct FinishExactSumsPolicy {
  static constexpr int kThreads = 256;
};

// The float32 gradient of a batch of images, laid out as the images are. Kernels scatter-add to it.
struct ImageGradient {
  float* data = nullptr;  // Null if not wanted.
  BatchMap map;
  int64_t elements = 0;
  unsigned long long* exact_sums = nullptr;  // Scratch, or null if the sum need not be repeatable.
  Pass pass = Pass::kAdd;
};

// The gradient of a batch of images that no samples share, in the images' own dtype. A kernel
// writes each element once, from at most `taps` of the cotangent along each axis.
struct GatheredGradient {
  Target target = {};
  int taps = 0;  // 0 if the gradient is an ImageGradient, or is not wanted.
};

}  // namespace jaxgpu
