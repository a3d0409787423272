// The launchers of the general separable kernels, which resizing and blur share.
#pragma once

#include "ops/separable/plans.h"
#include "runtime/launch.h"

namespace jaxgpu {

// The channels that a Column holds: see columns.cuh.
inline int column_channels(const Target& target) {
  constexpr int kVector = StripsPolicy::kLoadElements;
  return target.format.channels % kVector == 0 ? kVector : 1;
}

// Names the instance of a forward kernel.
inline std::string strips_instance(const char* kernel, const Source& source, const Target& target) {
  return instance(kernel, element_type(source.format.type), element_type(target.format.type),
                  column_channels(target));
}

struct StripsLaunch {
  Grid grid;
  StripsPlan plan;
};

// `horizontal` is that of the op itself, whatever the product. `registers` are a thread's.
StripsLaunch plan_strips(Product product, const Source& source, const Target& target,
                         TapEstimate horizontal, int registers = StripsPolicy::kRegisters);

// Launches the kernel once for the image's gradient, and once for those of the parameters.
template <class GradientParams>
void launch_strips_gradient(const char* kernel, const GradientParams& g, TapEstimate horizontal,
                            const Gpu& gpu) {
  const Source& source = g.op.source;
  const Target& cotangent = g.op.target;
  if (g.image.elements) {
    auto [grid, plan] = plan_strips(Product::kTransposed, source, cotangent, horizontal);
    // Splits need no scratch here, as each adds to the gradient.
    plan.max_splits = StripsPolicy::kMaxSplits;
    gpu.launch(
        instance(kernel, element_type(cotangent.format.type), column_channels(cotangent), false),
        grid, g, plan);
  }
  if (g.wants_parameters() && g.image.pass != Pass::kFindLargest) {
    auto [grid, plan] = plan_strips(Product::kParameters, source, cotangent, horizontal);
    plan.wants_levels = g.wants_levels();
    gpu.launch(instance(kernel, element_type(source.format.type), 1, true), grid, g, plan);
  }
}

}  // namespace jaxgpu
