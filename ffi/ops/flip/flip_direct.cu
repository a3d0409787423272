// The general flip, for the pixel sizes and small images that flip_tiles does not take.
//
// The result is one flat array of units, where a Unit is the widest type that divides a pixel. Each
// thread loads a few units straight from their mirrored places, and then stores them. Padding
// becomes zeros.
#include "ops/flip/plans.h"
#include "ops/flip/source_plane.cuh"

namespace jaxgpu {

constexpr int kThreads = FlipDirectPolicy::kThreads;
constexpr int kUnitsPerThread = FlipDirectPolicy::kUnitsPerThread;

template <class Unit>
__global__ __launch_bounds__(kThreads) void flip_direct(
    const __grid_constant__ FlipParams p, const __grid_constant__ FlipDirectPlan plan) {
  const uint64_t first = uint64_t{blockIdx.x} * (kThreads * kUnitsPerThread) + threadIdx.x;
  // All loads come before any store, to have several in flight.
  Unit units[kUnitsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    uint64_t index = first + i * kThreads;
    if (index >= plan.count) break;
    const int part = plan.per_pixel.peel(index);
    const int x = plan.width.peel(index), y = plan.height.peel(index), z = plan.depth.peel(index);
    const Image plane = source_plane(p, index, z);
    if (x >= plane.width || y >= plane.height) continue;
    const int64_t column = *p.horizontal[index] ? plane.width - 1 - x : x;
    const uint8_t* pixel = plane.data + y * plane.pitch + column * p.source.format.bytes();
    units[i] = reinterpret_cast<const Unit*>(pixel)[part];
  }
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    const uint64_t index = first + i * kThreads;
    if (index < plan.count) reinterpret_cast<Unit*>(p.target.data)[index] = units[i];
  }
}

}  // namespace jaxgpu
