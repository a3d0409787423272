// Takes tensors out of DLPack capsules, and lends them on in new ones.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <mutex>
#include <utility>

#include "exchange/bindings.h"
#include "exchange/copies.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jaxgpu {
namespace {

// A view and its owner. Until it is lent, nothing has used the memory, so closing releases at once.
class Tensor {
 public:
  Tensor(View view, Owner owner) : view(std::move(view)), owner_(owner) {}
  Tensor(const Tensor&) = delete;
  ~Tensor() { close(); }

  void close() {
    const nb::error_scope pending_exception;
    if (const auto owner = std::exchange(owner_, std::nullopt)) owner->release(owner->context);
  }

  template <class Managed>
  nb::object lend(const std::vector<uintptr_t>& streams, nb::handle keep, uint64_t flags);

  View view;

 private:
  std::optional<Owner> owner_;
};

template <class Managed>
void call_deleter(void* context) {
  auto* managed = static_cast<Managed*>(context);
  if (managed->deleter) managed->deleter(managed);
}

template <class Managed>
Tensor* consume(nb::handle capsule, void (*release)(void*) = call_deleter<Managed>) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  if (!managed) throw nb::python_error();
  const Owner owner = {release, managed};
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  try {
    if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
      if (managed->major != 1) {
        throw std::invalid_argument("version must be DLPack 1.x; got major version " +
                                    std::to_string(managed->major));
      }
    }
    return new Tensor(View::of(managed->tensor), owner);
  } catch (...) {
    owner.release(owner.context);
    throw;
  }
}

Tensor* from_capsule(nb::handle capsule) {
  using dlpack::Legacy, dlpack::Versioned;
  const auto named = [&](const char* name) { return PyCapsule_IsValid(capsule.ptr(), name); };
  if (named(Versioned::kName)) return consume<Versioned>(capsule);
  if (named(Legacy::kName)) return consume<Legacy>(capsule);
  if (named(Versioned::kUsedName) || named(Legacy::kUsedName)) {
    throw std::invalid_argument("this DLPack capsule has been consumed, and can be only once");
  }
  throw nb::type_error("expected a DLPack capsule, named dltensor or dltensor_versioned");
}

// jaxlib's function that drops the Python objects which XLA has finished with.
nb::handle collect_jax_garbage;

// XLA's GPU plugin counts a buffer's exports with no lock, and JAX lets go of the GIL to add one.
// Two threads at once lose count, and XLA later aborts the process. The caller holds the GIL.
std::unique_lock<std::recursive_mutex> lock_export_counts() {
  static auto& mutex = *new std::recursive_mutex;
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) {
    const nb::gil_scoped_release no_gil;
    lock.lock();
  }
  return lock;
}

// Takes a hold on the memory of a JAX array. On a GPU, it makes `stream` wait for the values.
Tensor* from_jax(nb::handle array, std::optional<uintptr_t> stream) {
  const auto lock = lock_export_counts();
  return consume<dlpack::Legacy>(array.attr("__dlpack__")("stream"_a = stream), [](void* managed) {
    {
      const auto lock = lock_export_counts();
      call_deleter<dlpack::Legacy>(managed);
    }
    // The deleter only queues its reference to the array for the next JAX call, which may be stuck
    // waiting for this very memory.
    collect_jax_garbage();
  });
}

// What a capsule of ours points to.
template <class Managed>
struct Loan {
  Managed managed = {};
  std::vector<int64_t> shape, strides;
  Lease* lease = nullptr;

  static void end(Managed* managed) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(managed->context));
    if (loan->lease) ReleaseQueue::drop(loan->lease);
  }

  // A consumer renames the capsule, and ends the loan itself.
  static void end_if_unused(PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::kName)) return;
    end(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName)));
  }
};

template <class Managed>
nb::object Tensor::lend(const std::vector<uintptr_t>& streams, nb::handle keep, uint64_t flags) {
  if (!owner_) throw std::logic_error("this tensor has been lent or closed");
  auto unattached = std::make_unique<Loan<Managed>>();
  Loan<Managed>& loan = *unattached;
  loan.shape = view.shape;
  for (const int64_t stride : view.strides) loan.strides.push_back(stride / view.item_bytes());
  loan.managed.context = &loan;
  loan.managed.deleter = Loan<Managed>::end;
  loan.managed.tensor = {reinterpret_cast<void*>(view.address),
                         view.device,
                         static_cast<int32_t>(view.shape.size()),
                         view.dtype,
                         loan.shape.data(),
                         loan.strides.data(),
                         0};
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    loan.managed.major = 1, loan.managed.minor = 1, loan.managed.flags = flags;
  }
  const nb::object capsule =
      nb::steal(PyCapsule_New(&loan.managed, Managed::kName, Loan<Managed>::end_if_unused));
  if (!capsule) throw nb::python_error();
  unattached.release();

  Lease lease = {.owners = {*owner_, python_owner(keep)},
                 .begin = view.begin,
                 .bytes = view.span,
                 .streams = {}};
  for (const uintptr_t handle : streams) lease.streams.push_back({view.device.id, handle});
  loan.lease = queue().lend(std::move(lease));
  owner_.reset();
  return capsule;
}

// Returns the address of new memory for work on `handle`, and an object that frees it when it is
// collected. The queue must hold that object until the work is done.
std::pair<uintptr_t, nb::capsule> allocate(int64_t bytes, int device, uintptr_t handle) {
  struct Block {
    Stream idle;
    uintptr_t address;
  };
  Markers& markers = queue().markers();
  auto* block = new Block{markers.private_stream(device, "free"),
                          allocate_async(bytes, markers.safe_to_work_on({device, handle}))};
  return {block->address, nb::capsule(block, [](void* pointer) noexcept {
            const std::unique_ptr<Block> block(static_cast<Block*>(pointer));
            try {
              free_async(block->address, block->idle);
            } catch (const DriverError&) {
              // CUDA has failed or shut down, and its pool with it.
            }
          })};
}

// Queues a copy to `address`, which is memory of `owner`, and returns the copy.
Tensor* copy_to(const Tensor& source, uintptr_t address, nb::handle owner, uintptr_t handle) {
  const Stream stream = queue().markers().safe_to_work_on({source.view.device.id, handle});
  View copy = [&] {
    const nb::gil_scoped_release no_gil;
    return copy_async(source.view, address, stream);
  }();
  return new Tensor(std::move(copy), python_owner(owner));
}

}  // namespace

void bind_tensor(nb::module_& module) {
  collect_jax_garbage =
      nb::getattr(nb::module_::import_("jaxlib._jax"), "collect_garbage").release();
  module.def("allocate", allocate);
  const auto tuple_of = [](const std::vector<int64_t>& values) {
    return nb::tuple(nb::cast(values));
  };
  nb::class_<Tensor>(module, "Tensor")
      .def(
          "__init__",
          [](Tensor* self, uintptr_t address, std::pair<int, int> device, const char* dtype,
             std::vector<int64_t> shape, std::optional<std::vector<int64_t>> strides,
             nb::handle owner) {
            View view(address, {device.first, device.second}, View::dtype_named(dtype),
                      std::move(shape), std::move(strides));
            new (self) Tensor(std::move(view), python_owner(owner));
          },
          "address"_a, "device"_a, "dtype"_a, "shape"_a, "strides"_a.none(), "owner"_a)
      .def_static("from_capsule", from_capsule, "capsule"_a.none())
      .def_static("from_jax", from_jax, "array"_a, "stream"_a.none())
      .def_prop_ro("address", [](const Tensor& self) { return self.view.address; })
      .def_prop_ro("dtype", [](const Tensor& self) { return self.view.dtype_name(); })
      .def_prop_ro("shape", [=](const Tensor& self) { return tuple_of(self.view.shape); })
      .def_prop_ro("strides", [=](const Tensor& self) { return tuple_of(self.view.strides); })
      .def_prop_ro("nbytes", [](const Tensor& self) { return self.view.dense_bytes(); })
      .def_prop_ro("is_empty", [](const Tensor& self) { return self.view.span == 0; })
      .def_prop_ro("is_row_major", [](const Tensor& self) { return self.view.is_row_major(); })
      .def_prop_ro("is_compact", [](const Tensor& self) { return self.view.is_compact(); })
      .def_prop_rw(
          "device",
          [](const Tensor& self) { return std::pair(self.view.device.type, self.view.device.id); },
          [](Tensor& self, std::pair<int, int> device) {
            self.view.device = {device.first, device.second};
          })
      .def("close", &Tensor::close)
      .def("copy_to", copy_to)
      .def("lend", &Tensor::lend<dlpack::Legacy>, "streams"_a, "keep"_a.none(), "flags"_a = 0)
      .def("lend_versioned", &Tensor::lend<dlpack::Versioned>, "streams"_a, "keep"_a.none(),
           "flags"_a);
}

}  // namespace jaxgpu
