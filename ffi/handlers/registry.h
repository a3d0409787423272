// The FFI targets of this library. Each handler's file adds its own.
#pragma once

#include <map>
#include <string>

#include "xla/ffi/api/c_api.h"

namespace jaxgpu {

inline std::map<std::string, XLA_FFI_Handler*>& handlers() {
  static std::map<std::string, XLA_FFI_Handler*> by_target;
  return by_target;
}

}  // namespace jaxgpu
