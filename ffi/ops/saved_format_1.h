// Lets today's handlers run the modules that jaxgpu 0.1 saved with jax.export.
#pragma once

#include <string_view>
#include "runtime/call.h"

namespace jaxgpu {

// A call of format 1 has no attribute `layout`, and says by its target and by its operands' shapes
// what later calls say by name. This adds those attributes. It leaves any other call alone.
void upgrade_from_format_1(std::string_view target, Call& call);

}  // namespace jaxgpu
