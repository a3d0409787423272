// The only part of the exchange that knows of Python.
#pragma once

#include <nanobind/nanobind.h>

#include "exchange/release_queue.h"

namespace jaxgpu {

void bind_pins(nanobind::module_& module);
void bind_queue(nanobind::module_& module);
void bind_tensor(nanobind::module_& module);

// The process's queue, started on first use. The caller holds the GIL.
ReleaseQueue& queue();

// A new reference to `object`, to be released under the GIL.
inline Owner python_owner(nanobind::handle object) {
  return {[](void* context) { Py_DecRef(static_cast<PyObject*>(context)); },
          object.inc_ref().ptr()};
}

}  // namespace jaxgpu
