#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <pthread.h>

#include <memory>
#include <utility>

#include "exchange/bindings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jaxgpu {
namespace {

// Never destroyed: a consumer may drop a lease at any time until the process ends.
ReleaseQueue* running_queue = nullptr;
std::optional<int64_t> max_pending_bytes;
std::atomic<bool> exiting = false;

Clock::time_point after(double seconds) {
  constexpr double kAsGoodAsForever = 1e9;
  const std::chrono::duration<double> wait(std::min(seconds, kAsGoodAsForever));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(wait);
}

void run_with_gil(const std::function<void()>& release) {
  if (exiting) return;
  const nb::gil_scoped_acquire gil;
  if (!exiting) release();
}

void shut_down(double timeout) {
  if (running_queue) {
    const nb::gil_scoped_release no_gil;
    running_queue->flush(after(timeout));
    running_queue->shut_down(after(timeout));
  }
  exiting = true;
}

nb::dict stats() {
  const ReleaseQueue::Stats now = running_queue ? running_queue->stats() : ReleaseQueue::Stats{};
  nb::dict fields;
  fields["live"] = now.live;
  fields["live_bytes"] = now.live_bytes;
  fields["pending"] = now.pending;
  fields["pending_bytes"] = now.pending_bytes;
  fields["parked"] = now.parked;
  fields["failing"] = now.failing;
  fields["released"] = now.released;
  fields["errors"] = now.errors;
  fields["last_error"] = now.errors ? nb::cast(now.last_error) : nb::none();
  return fields;
}

bool flush(std::optional<double> timeout) {
  if (!running_queue) return true;
  const nb::gil_scoped_release no_gil;
  return running_queue->flush(timeout ? std::optional(after(*timeout)) : std::nullopt, [] {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals()) throw nb::python_error();
  });
}

bool record_stream(uintptr_t address, int device, uintptr_t handle, nb::handle keep) {
  const Stream stream = {device, handle};
  const bool capturing = cuda_driver().is_captured(stream);
  std::vector<std::unique_ptr<Lease, void (*)(void*)>> held;
  for (Lease* lease : queue().add_stream(address, stream, [&] { return python_owner(keep); })) {
    held.emplace_back(lease, ReleaseQueue::drop);
  }
  for (const auto& lease : held) {
    if (capturing) queue().attach_to_capture(lease.get(), stream);
  }
  return !held.empty();
}

}  // namespace

ReleaseQueue& queue() {
  if (!running_queue) {
    running_queue = new ReleaseQueue(cuda_driver(), run_with_gil);
    if (max_pending_bytes) running_queue->set_max_pending_bytes(*max_pending_bytes);
  }
  return *running_queue;
}

void bind_queue(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] {
    if (running_queue) std::exchange(running_queue, nullptr)->abandon();
  });

  module.def("stats", stats);
  module.def("flush", flush, "timeout"_a.none());
  module.def("shut_down", shut_down);
  module.def("record_stream", record_stream);
  module.def("keep_alive", [](nb::handle object, int device, uintptr_t stream) {
    queue().keep_alive(python_owner(object), {device, stream});
  });
  module.def("device_of", [](uintptr_t stream) { return cuda_driver().device_of(stream); });
  module.def("set_max_pending_bytes", [](int64_t bytes) {
    max_pending_bytes = bytes;
    if (running_queue) running_queue->set_max_pending_bytes(bytes);
  });
  module.def("catch_up", [] {
    if (running_queue) running_queue->catch_up();
  });
  module.def("make_room", [] {
    if (!running_queue) return;
    running_queue->catch_up();
    if (!running_queue->is_over_limit()) return;
    const nb::gil_scoped_release no_gil;
    running_queue->wait_for_room();
  });

  module.def("exchange_capture_mode",
             [](int mode) { return cuda_driver().exchange_capture_mode(mode); });
  module.def("is_capturing", [](int device, uintptr_t stream) {
    return cuda_driver().is_captured({device, stream});
  });
  module.def("order", [](int device, uintptr_t producer, uintptr_t consumer) {
    return queue().markers().order({device, producer}, {device, consumer});
  });
  module.def("private_stream", [](int device, const std::string& purpose) {
    return queue().markers().private_stream(device, purpose).handle;
  });
  module.def("safe_to_record_on", [](int device, uintptr_t stream) {
    return queue().markers().safe_to_record_on({device, stream}).handle;
  });
  module.def("declare_uncaptured", [](int device, uintptr_t stream) {
    queue().markers().declare_uncaptured({device, stream});
  });
  module.def("synchronize", [](int device, uintptr_t stream) {
    Markers& markers = queue().markers();
    const nb::gil_scoped_release no_gil;
    markers.synchronize({device, stream});
  });
  module.def("locate", [](uintptr_t address) { return cuda_driver().locate(address); });
  module.def("is_mapped", [](uintptr_t address) { return cuda_driver().is_mapped(address); });
}

}  // namespace jaxgpu
