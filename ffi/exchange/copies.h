// Copies of GPU tensors, queued on any stream. No call waits for the stream.
#pragma once

#include "exchange/driver.h"
#include "exchange/view.h"

namespace jaxgpu {

// Memory from the driver's pool, for work that is queued on `stream` from now on.
uintptr_t allocate_async(int64_t bytes, Stream stream);
void free_async(uintptr_t address, Stream stream);

// Copies `source` to `address`, a multiple of 16, and describes the copy. A compact source keeps
// its order of axes, and any other becomes row-major.
View copy_async(const View& source, uintptr_t address, Stream stream);

}  // namespace jaxgpu
