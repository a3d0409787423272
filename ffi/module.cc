#include <nanobind/nanobind.h>

#include "exchange/bindings.h"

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

  // Users hold shared arrays in globals until the process ends.
  nb::set_leak_warnings(false);
  nb::module_ exchange = module.def_submodule("exchange");
  jaxgpu::bind_pins(exchange);
  jaxgpu::bind_queue(exchange);
  jaxgpu::bind_tensor(exchange);
}
