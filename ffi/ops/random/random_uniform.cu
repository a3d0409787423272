// Gives the numbers of jax.random.uniform, bit for bit.
//
// Each thread makes one draw. It hashes its sample's key once for each split, hashes the result
// with the index of the draw, and converts the bits to a float.
#include "ops/random/params.h"

namespace jaxgpu {

constexpr int kThreads = UniformPolicy::kThreads;

// Threefry-2x32 with 20 rounds, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
__device__ __forceinline__ uint2 threefry(uint2 key, uint64_t counter) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t keys[] = {key.x, key.y, key.x ^ key.y ^ 0x1bd11bda};
  uint32_t x = key.x + static_cast<uint32_t>(counter >> 32);
  uint32_t y = key.y + static_cast<uint32_t>(counter);
#pragma unroll
  for (int round = 0; round < 20; ++round) {
    const int rotation = kRotations[round % 8], injection = round / 4 + 1;
    x += y;
    y = (y << rotation | y >> (32 - rotation)) ^ x;
    if (round % 4 == 3) x += keys[injection % 3], y += keys[(injection + 1) % 3] + injection;
  }
  return {x, y};
}

__global__ void random_uniform(const __grid_constant__ UniformParams p,
                               const __grid_constant__ Divisor<uint64_t> count) {
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (at >= p.samples * p.count) return;
  uint64_t sample = at;
  const uint64_t index = count.peel(sample);
  uint2 state = {p.keys[2 * sample], p.keys[2 * sample + 1]};
#pragma unroll 1
  for (int i = 0; i <= p.splits; ++i) state = threefry(state, i < p.splits ? p.parts[i] : index);
  // The high bits become the fraction of a float from 1 to 2.
  p.result[at] = __uint_as_float((state.x ^ state.y) >> 9 | __float_as_uint(1.0f)) - 1;
}

}  // namespace jaxgpu
