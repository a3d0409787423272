// The copy of a strided view, which exchange/copies.cc queues on the stream of the view's producer.
#pragma once

#include "ops/copy_view/strided_layout.h"

namespace jaxgpu {

class Gpu;

struct CopyViewParams {
  StridedLayout layout;
  void* result;
  int64_t result_bytes;
};

struct CopyViewPolicy {
  // Four loads in flight for each thread hide the latency of memory.
  static constexpr int kThreads = 256, kUnitsPerThread = 4;
};

void dispatch(const CopyViewParams& params, const Gpu& gpu);

}  // namespace jaxgpu
