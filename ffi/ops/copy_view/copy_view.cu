// Copies a strided view of another library's tensor into a dense array.
//
// The result is one flat array of units, where a Unit is the widest type that the view's alignment
// allows. Each thread works out the source addresses of a few units, one axis at a time, loads them
// all, and then stores them.
#include "ops/copy_view/params.h"

namespace jaxgpu {

constexpr int kThreads = CopyViewPolicy::kThreads;
constexpr int kUnitsPerThread = CopyViewPolicy::kUnitsPerThread;

template <class Unit>
__global__ __launch_bounds__(kThreads) void copy_view(const __grid_constant__ CopyViewParams p) {
  const uint64_t count = p.result_bytes / sizeof(Unit);
  const uint64_t first = uint64_t{blockIdx.x} * (kThreads * kUnitsPerThread) + threadIdx.x;
  uint64_t rest[kUnitsPerThread];
  const uint8_t* from[kUnitsPerThread];
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    rest[i] = first + i * kThreads, from[i] = p.layout.first_unit;
  }
#pragma unroll 1
  for (int index = 0; index < p.layout.axis_count; ++index) {
    const StridedLayout::Axis axis = p.layout.axes[index];
#pragma unroll
    for (int i = 0; i < kUnitsPerThread; ++i) {
      from[i] += static_cast<int64_t>(axis.extent.peel(rest[i])) * axis.stride;
    }
  }
  // An index past the end has wrapped around to a real unit, so the loads need no guard.
  Unit units[kUnitsPerThread];
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) units[i] = *reinterpret_cast<const Unit*>(from[i]);
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    if (first + i * kThreads < count) static_cast<Unit*>(p.result)[first + i * kThreads] = units[i];
  }
}

}  // namespace jaxgpu
