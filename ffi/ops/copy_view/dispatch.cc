// Launches the kernel that copies a strided view.
#include "ops/copy_view/params.h"
#include "runtime/launch.h"

namespace jaxgpu {

namespace {

void launch_copy(const char* kernel, const CopyViewParams& p, const Gpu& gpu) {
  using Policy = CopyViewPolicy;
  const int64_t units = p.result_bytes / p.layout.unit_bytes;
  const Grid grid = {ceil_div<int64_t>(units, Policy::kThreads * Policy::kUnitsPerThread),
                     Policy::kThreads};
  gpu.launch(instance(kernel, unit_type(p.layout.unit_bytes)), grid, p);
}

constexpr KernelChoice<CopyViewParams> kKernels[] = {
    {"copy_view", any_call, launch_copy},
};

}  // namespace

void dispatch(const CopyViewParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

}  // namespace jaxgpu
