// The numbers of jax.random.uniform, for a Threefry key or one that was split off it.
#pragma once

#include "kernels/indexing.h"

namespace jaxgpu {

struct DrawParams {
  static constexpr int kMaxSplits = 4;

  const uint32_t* keys;  // Two words a sample.
  float* result;
  int64_t samples, count;  // Each sample has `count` draws.
  // Which part of each split is taken, from the key on.
  int splits;
  uint32_t parts[kMaxSplits];
};

cudaError_t launch_draws(const DrawParams& params, cudaStream_t stream);

}  // namespace jaxgpu
