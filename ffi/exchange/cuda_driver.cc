#include <atomic>

#include "exchange/context.h"
#include "exchange/driver.h"

namespace jaxgpu {
namespace {

constexpr int kHostMemory = 1;
constexpr int kMemoryType = 2, kDeviceOrdinal = 9, kRangeStart = 11, kRangeSize = 12;
constexpr int kInvalidValue = 1, kNotInitialized = 3, kInvalidContext = 201, kNotReady = 600,
              kCaptureImplicit = 906;

// Asking the loader takes microseconds, and a driver that is loaded stays so.
bool has_driver() {
  static std::atomic<bool> is_loaded = false;
  return is_loaded || (is_loaded = loaded_driver() != nullptr);
}

class CudaDriver final : public Driver {
  int exchange_capture_mode(int mode) override {
    // Where CUDA is not running there is no capture to protect.
    if (!has_driver()) return mode;
    static const DriverFunction<int*> exchange("cuThreadExchangeStreamCaptureMode");
    exchange.unless(kNotInitialized, &mode);
    return mode;
  }

  bool is_capturing(Stream stream) override {
    static const DriverFunction<uintptr_t, int*> ask("cuStreamIsCapturing");
    const OnDevice scope(stream.device);
    int status = 0;
    return !ask.unless(kCaptureImplicit, stream.handle, &status) || status != 0;
  }

  bool is_idle(Stream stream) override {
    static const DriverFunction<uintptr_t> query("cuStreamQuery");
    const OnDevice scope(stream.device);
    return query.unless(kNotReady, stream.handle);
  }

  Stream create_stream(int device, bool blocking) override {
    static const DriverFunction<uintptr_t*, unsigned> create("cuStreamCreate");
    constexpr unsigned kNonBlocking = 1;
    const OnDevice scope(device);
    Stream stream = {device, 0};
    create(&stream.handle, blocking ? 0 : kNonBlocking);
    return stream;
  }

  Event create_event(int device) override {
    static const DriverFunction<void**, unsigned> create("cuEventCreate");
    constexpr unsigned kDisableTiming = 2;
    const OnDevice scope(device);
    Event event = {device, nullptr};
    create(&event.handle, kDisableTiming);
    return event;
  }

  void record(Event event, Stream stream) override {
    static const DriverFunction<void*, uintptr_t> record("cuEventRecord");
    const OnDevice scope(stream.device);
    record(event.handle, stream.handle);
  }

  bool is_done(Event event) override {
    static const DriverFunction<void*> query("cuEventQuery");
    const OnDevice scope(event.device);
    return query.unless(kNotReady, event.handle);
  }

  void wait(Stream stream, Event event) override {
    static const DriverFunction<uintptr_t, void*, unsigned> wait("cuStreamWaitEvent");
    const OnDevice scope(stream.device);
    wait(stream.handle, event.handle, 0);
  }

  void* create_user_object(int device, Owner owner) override {
    static const DriverFunction<void**, void*, void (*)(void*), unsigned, unsigned> create(
        "cuUserObjectCreate");
    constexpr unsigned kNoDestructorSync = 1;
    const OnDevice scope(device);
    void* object;
    create(&object, owner.context, owner.release, 1, kNoDestructorSync);
    return object;
  }

  void move_to_captured_graph(void* user_object, Stream stream) override {
    static const DriverFunction<uintptr_t, int*, void*, void**, void*, void*> describe(
        "cuStreamGetCaptureInfo_v2");
    static const DriverFunction<void*, void*, unsigned, unsigned> retain("cuGraphRetainUserObject");
    constexpr unsigned kMove = 1;
    const OnDevice scope(stream.device);
    int status = 0;
    void* graph = nullptr;
    describe(stream.handle, &status, nullptr, &graph, nullptr, nullptr);
    if (!graph) throw DriverError("the stream's capture has ended or been invalidated");
    retain(graph, user_object, 1, kMove);
  }

  void release_user_object(int device, void* user_object) override {
    static const DriverFunction<void*, unsigned> release("cuUserObjectRelease");
    const OnDevice scope(device);
    release(user_object, 1);
  }

  void pin(int device, Range range) override {
    static const DriverFunction<uintptr_t, size_t, unsigned> pin("cuMemHostRegister_v2");
    constexpr unsigned kPortable = 1, kReadOnly = 8;
    const OnDevice scope(device);
    const size_t bytes = range.end - range.begin;
    // Pages that cannot be written, such as a mapped file's, need to be declared so.
    if (!pin.unless(kInvalidValue, range.begin, bytes, kPortable)) {
      pin(range.begin, bytes, kPortable | kReadOnly);
    }
  }

  void unpin(int device, uintptr_t begin) override {
    static const DriverFunction<uintptr_t> unpin("cuMemHostUnregister");
    const OnDevice scope(device);
    unpin(begin);
  }

  std::optional<Range> pinned_range(int device, uintptr_t address) override {
    static const DriverFunction<unsigned, const int*, void**, uintptr_t> ask(
        "cuPointerGetAttributes");
    const OnDevice scope(device);
    const int attributes[] = {kMemoryType, kRangeStart, kRangeSize};
    int type = 0;
    uintptr_t begin = 0, bytes = 0;
    void* values[] = {&type, &begin, &bytes};
    ask(3, attributes, values, address);
    if (type == 0 || address - begin >= bytes) return std::nullopt;
    return Range{begin, begin + bytes};
  }

  int device_of(uintptr_t stream) override {
    static const DriverFunction<uintptr_t, void**> context_of("cuStreamGetCtx");
    static const DriverFunction<void**> current_context("cuCtxGetCurrent");
    static const DriverFunction<int*> current_device("cuCtxGetDevice");
    void* context = nullptr;
    // A call that names the legacy stream may disturb the capture of a blocking one.
    if (stream <= Stream::kPerThread) {
      current_context(&context);
    } else {
      context_of.unless(kInvalidContext, stream, &context);
    }
    if (!context) return 0;
    const OnDevice scope(context);
    int device;
    current_device(&device);
    return device;
  }

  std::optional<int> locate(uintptr_t address) override {
    static const DriverFunction<unsigned, const int*, void**, uintptr_t> ask(
        "cuPointerGetAttributes");
    const int attributes[] = {kMemoryType, kDeviceOrdinal};
    int type = 0, device = 0;
    void* values[] = {&type, &device};
    ask(2, attributes, values, address);
    if (type == 0) throw DriverError("CUDA does not know this address");
    return type == kHostMemory ? std::nullopt : std::optional(device);
  }

  bool is_mapped(uintptr_t address) override {
    if (!has_driver()) return false;
    static const DriverFunction<unsigned, const int*, void**, uintptr_t> ask(
        "cuPointerGetAttributes");
    int type = 0;
    void* values[] = {&type};
    // Whatever keeps CUDA from answering also keeps it from writing.
    return ask.address()(1, &kMemoryType, values, address) == 0 && type != 0;
  }

  void synchronize(Event event) override {
    static const DriverFunction<void*> synchronize("cuEventSynchronize");
    const OnDevice scope(event.device);
    synchronize(event.handle);
  }
};

}  // namespace

Driver& cuda_driver() {
  // Never destroyed: threads of XLA and CUDA may outlive static destructors.
  static Driver& driver = *new CudaDriver;
  return driver;
}

}  // namespace jaxgpu
