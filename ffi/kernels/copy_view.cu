#include "kernels/copy_view.h"
#include "kernels/launch.cuh"
#include "kernels/staging.cuh"

namespace jaxgpu {
namespace {

constexpr int kThreads = 256, kUnitsPerThread = 4;

template <class Unit>
__global__ __launch_bounds__(kThreads) void copy_view(const __grid_constant__ CopyViewParams p) {
  const uint64_t count = p.result_bytes / sizeof(Unit);
  const uint64_t first = uint64_t{blockIdx.x} * (kThreads * kUnitsPerThread) + threadIdx.x;
  uint64_t rest[kUnitsPerThread];
  const uint8_t* from[kUnitsPerThread];
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    rest[i] = first + i * kThreads, from[i] = p.anchor + p.plan->offset;
  }
#pragma unroll 1
  for (int index = 0; index < p.plan->axis_count; ++index) {
    const GatherPlan::Axis axis = p.plan->axes[index];
#pragma unroll
    for (int i = 0; i < kUnitsPerThread; ++i) {
      from[i] += static_cast<int64_t>(axis.extent.peel(rest[i])) * axis.stride;
    }
  }
  // An index past the end has wrapped around to a real unit, so all can be loaded at once.
  Unit units[kUnitsPerThread];
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) units[i] = *reinterpret_cast<const Unit*>(from[i]);
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    if (first + i * kThreads < count) static_cast<Unit*>(p.result)[first + i * kThreads] = units[i];
  }
}

}  // namespace

cudaError_t launch_copy_view(const CopyViewParams& p, cudaStream_t stream) {
  return with_widest_unit(p.unit_bytes, [&]<class Unit>(Unit) {
    const int64_t count = p.result_bytes / sizeof(Unit);
    const Grid grid = {ceil_div<int64_t>(count, kThreads * kUnitsPerThread), kThreads};
    return launch(copy_view<Unit>, grid, stream, p);
  });
}

}  // namespace jaxgpu
