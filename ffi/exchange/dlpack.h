// The memory layout of DLPack's structures, versions 0.x and 1.x.
#pragma once

#include <cstdint>

namespace jaxgpu::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };
enum Flags : uint64_t { kReadOnly = 1, kIsCopied = 2 };

struct Device {
  int32_t type;
  int32_t id;
};

struct DataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
};

struct Tensor {
  void* data;
  Device device;
  int32_t ndim;
  DataType dtype;
  int64_t* shape;
  int64_t* strides;  // In elements; null for row-major.
  uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";

  // Under another major version, only the fields up to the deleter may be read.
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

}  // namespace jaxgpu::dlpack
