// The numbers of jax.random.uniform, for a Threefry key or for one split from it.
// jaxgpu/_augment/keys.py defines them.
#pragma once

#include "device/indexing.h"

namespace jaxgpu {

class Gpu;

struct UniformParams {
  static constexpr int kMaxSplits = 4;

  const uint32_t* keys;  // Two words a sample.
  float* result;
  int64_t samples, count;  // Each sample has `count` draws.
  // The key is split `splits` times in a row, and split i keeps its subkey number `parts[i]`.
  int splits;
  uint32_t parts[kMaxSplits];
};

struct UniformPolicy {
  static constexpr int kThreads = 128;
};

void dispatch(const UniformParams& params, const Gpu& gpu);

}  // namespace jaxgpu
