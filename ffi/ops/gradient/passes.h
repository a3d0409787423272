// Runs a gradient kernel, once or in the two passes of a repeatable sum.
#pragma once

#include "ops/gradient/params.h"
#include "runtime/launch.h"

namespace jaxgpu {

// Zeroes the image's gradient, and launches the first match in `table` for each Pass.
template <class Params, size_t kRows>
void launch_gradient(const KernelChoice<Params> (&table)[kRows], Params params, const Gpu& gpu) {
  ImageGradient& image = params.image;
  gpu.zero(image.data, image.elements);
  if (!image.exact_sums) return launch_first_match(table, params, gpu);
  gpu.zero(image.exact_sums, image.elements);
  for (const Pass pass : {Pass::kFindLargest, Pass::kAddExactly}) {
    image.pass = pass;
    launch_first_match(table, params, gpu);
  }
  constexpr int kThreads = FinishExactSumsPolicy::kThreads;
  gpu.launch("finish_exact_sums", {ceil_div<int64_t>(image.elements, kThreads), kThreads}, image);
}

}  // namespace jaxgpu
