// What the gradient kernels share. jaxgpu/_core/kernel.py states the convention of their handlers.
#pragma once

#include <functional>

#include "kernels/images.h"

namespace jaxgpu {

// A thread takes one column of a strip of the result, and writes one partial sum for a parameter.
constexpr int kStripRows = 16;

inline int64_t columns_of_strips(const Target& result) {
  return int64_t{ceil_div(result.size.height, kStripRows)} * result.size.width;
}

// Float additions give other sums in another order, and integer ones do not. So an exact sum runs
// its kernel twice: to find each element's largest term, and to add in units far below that.
enum class Pass : int32_t { kAdd, kFindLargest, kAddExactly };

// The float32 gradient of a batch of images, laid out as the images are.
struct ImageGradient {
  float* data = nullptr;  // Null if not wanted.
  BatchMap map;
  int64_t elements = 0;
  unsigned long long* exact_sums = nullptr;  // Scratch, if the sum is to be repeatable.
  // A float16 or bfloat16 result, which is not shared. `data` is then scratch for some samples.
  void* narrow = nullptr;
  PixelType narrow_type = PixelType::kOpaque;

  // In a large batch, the end of the scratch has a flag for each sample. If a gather comes first,
  // it sets those of the samples that it leaves to be added up, and zeroes their float32 results.
  uint32_t* left_over = nullptr;
  bool follows_gather = false;

  // What one launch does. `data` begins with its first sample.
  Pass pass = Pass::kAdd;
  uint32_t first_sample = 0;
  int64_t samples = 0;
};

// Zeroes the sums that no gather has written, and calls `launch_terms` for each launch, which it
// describes in `gradient`.
cudaError_t add_up(ImageGradient& gradient, int64_t samples, cudaStream_t stream,
                   const std::function<cudaError_t()>& launch_terms);

}  // namespace jaxgpu
