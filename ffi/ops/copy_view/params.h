// The copy of a strided view, which jaxgpu/_exchange/importing.py uses to import tensors.
#pragma once

#include "ops/copy_view/strided_layout.h"

namespace jaxgpu {

class Gpu;

struct CopyViewParams {
  const uint8_t* anchor;
  // On the device, so that a new offset or stride needs no new XLA program.
  const StridedLayout* layout;
  void* result;
  int64_t result_bytes;
  int unit_bytes;
};

struct CopyViewPolicy {
  // Four loads in flight for each thread hide the latency of memory.
  static constexpr int kThreads = 256, kUnitsPerThread = 4;
};

void dispatch(const CopyViewParams& params, const Gpu& gpu);

}  // namespace jaxgpu
