#include <nanobind/nanobind.h>

#ifdef JAXGPU_CUDA
#include "handlers/registry.h"
#endif

namespace nb = nanobind;

NB_MODULE(_native, module) {
  nb::dict targets;
#ifdef JAXGPU_CUDA
  for (const auto& [name, handler] : jaxgpu::handlers()) {
    targets[name.c_str()] = nb::capsule(reinterpret_cast<void*>(handler));
  }
  module.attr("ffi_version") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
#endif
  module.attr("handlers") = targets;
}
