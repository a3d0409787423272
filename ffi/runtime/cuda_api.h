// Calls into the CUDA driver by symbol name. The build then needs no CUDA headers or libraries, and
// one binary serves every driver from CUDA 12.0 on. Handles are pointers, and enums are ints.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace jaxgpu {

struct DriverError : std::runtime_error {
  using runtime_error::runtime_error;
};

constexpr const char* kDriverLibrary = "libcuda.so.1";

// Null unless the process has loaded the driver.
inline void* loaded_driver() { return dlopen(kDriverLibrary, RTLD_NOW | RTLD_NOLOAD); }

template <class... Args>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name) : name_(name) {
    void* library = loaded_driver();
    if (library) address_ = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
    if (!address_) throw DriverError(std::string("no loaded CUDA driver has ") + name);
  }

  // Returns whether the call succeeded, or gave the one other result that the caller expects.
  bool unless(int expected, Args... args) const {
    const int result = address_(args...);
    if (result == 0 || result == expected) return result == 0;
    const char* reason = nullptr;
    DriverFunction<int, const char**>("cuGetErrorName").address()(result, &reason);
    throw DriverError(std::string(name_) + " failed with " +
                      (reason ? reason : "an unknown error"));
  }

  void operator()(Args... args) const { unless(0, args...); }
  auto address() const { return address_; }

 private:
  const char* name_;
  int (*address_)(Args...) = nullptr;
};

}  // namespace jaxgpu
