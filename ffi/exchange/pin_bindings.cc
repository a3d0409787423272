#include <nanobind/stl/vector.h>
#include <pthread.h>

#include "exchange/bindings.h"
#include "exchange/pins.h"

namespace nb = nanobind;

namespace jaxgpu {
namespace {

// Never destroyed, like the queue. The child of a fork starts anew.
Pins* running_pins = nullptr;

// Returns an object that keeps the memory pinned, and `owner` alive, for as long as it lives.
nb::capsule pin(int device, uintptr_t address, int64_t item_bytes,
                const std::vector<int64_t>& shape, const std::vector<int64_t>& strides,
                nb::handle owner) {
  if (shape.size() != strides.size()) throw nb::value_error("every axis needs a stride");
  if (!running_pins) running_pins = new Pins(cuda_driver(), queue());
  const std::vector<Range> hunks = hunks_of(address, item_bytes, shape, strides);
  const Owner reference = python_owner(owner);
  Lease* lease;
  {
    const nb::gil_scoped_release no_gil;
    lease = running_pins->pin(device, hunks, reference);
  }
  return nb::capsule(lease, [](void* lease) noexcept { ReleaseQueue::drop(lease); });
}

}  // namespace

void bind_pins(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { running_pins = nullptr; });
  module.def("pin", pin);
}

}  // namespace jaxgpu
