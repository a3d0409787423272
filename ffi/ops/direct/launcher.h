// The launcher of filter_direct, which resizing and blur share.
#pragma once

#include "ops/direct/plans.h"
#include "runtime/launch.h"

namespace jaxgpu {

struct DirectCall {
  const char* filter;  // The name of the op's Filter: see separable/tap_range.cuh.
  bool is_transposed = false;
  Target output;           // The op's result or, if transposed, the gradient of its source.
  int taps;                // The most inputs that an output may read along an axis.
  bool prefetches = true;  // See DirectPlan.
};

struct DirectLaunch {
  Grid grid;
  DirectPlan plan;
  int part_channels;
};

// The output must not be empty.
DirectLaunch plan_direct(const DirectCall& call, PixelFormat input);

template <class Params>
void launch_filter_direct(const char* kernel, const DirectCall& call, const Params& p,
                          const Gpu& gpu) {
  const PixelFormat input = call.is_transposed ? p.target.format : p.source.format;
  if (call.output.pixels() == 0 || input.channels == 0) return;
  const auto [grid, plan, part_channels] = plan_direct(call, input);
  gpu.launch(instance(kernel, call.filter, call.is_transposed, element_type(input.type),
                      element_type(call.output.format.type), p.saturates(), input.channels,
                      part_channels, call.taps),
             grid, p, plan);
}

}  // namespace jaxgpu
