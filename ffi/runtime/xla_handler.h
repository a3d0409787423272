// Turns a function of a Call into a handler of XLA's foreign function interface (FFI).
#pragma once

#include <functional>

#include "runtime/call.h"

namespace jaxgpu {

// The result serves both the initialise and the execute stage.
std::function<XLA_FFI_Handler> to_xla_handler(const std::function<void(Call&)>& handler);

}  // namespace jaxgpu
