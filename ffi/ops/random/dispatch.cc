// Launches the kernel of uniform draws.
#include "ops/random/params.h"
#include "runtime/launch.h"

namespace jaxgpu {

namespace {

void launch_uniform(const char* kernel, const UniformParams& p, const Gpu& gpu) {
  constexpr int kThreads = UniformPolicy::kThreads;
  const Grid grid = {ceil_div<int64_t>(p.samples * p.count, kThreads), kThreads};
  gpu.launch(kernel, grid, p, Divisor<uint64_t>(p.count));
}

constexpr KernelChoice<UniformParams> kKernels[] = {
    {"random_uniform", any_call, launch_uniform},
};

}  // namespace

void dispatch(const UniformParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

}  // namespace jaxgpu
