// Makes a device's CUDA context current for a while. Unlike the runtime API, the driver's can
// restore a thread's context exactly, so PyTorch and CuPy find their current device as they left
// it.
#pragma once

#include <map>
#include <mutex>

#include "runtime/cuda_api.h"

namespace jaxgpu {

inline void* primary_context(int device) {
  static const DriverFunction<int*, int> get_device("cuDeviceGet");
  static const DriverFunction<void**, int> retain("cuDevicePrimaryCtxRetain");
  static auto& mutex = *new std::mutex;
  static auto& contexts = *new std::map<int, void*>;
  const std::lock_guard lock(mutex);
  void*& context = contexts[device];
  if (!context) {
    int handle;
    get_device(&handle, device);
    retain(&context, handle);
  }
  return context;
}

class OnDevice {
 public:
  explicit OnDevice(int device) : OnDevice(primary_context(device)) {}
  explicit OnDevice(void* context) {
    static const DriverFunction<void**> pop("cuCtxPopCurrent_v2");
    static const DriverFunction<void*> push("cuCtxPushCurrent_v2");
    pop_ = pop.address();
    push(context);
  }
  ~OnDevice() {
    void* popped;
    pop_(&popped);
  }

 private:
  int (*pop_)(void**);
};

}  // namespace jaxgpu
