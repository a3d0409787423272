#include "exchange/view.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

namespace jaxgpu {
namespace {

struct NamedType {
  const char* name;
  uint8_t code, bits;
};

constexpr NamedType kTypes[] = {
    {"int8", 0, 8},
    {"int16", 0, 16},
    {"int32", 0, 32},
    {"int64", 0, 64},
    {"uint8", 1, 8},
    {"uint16", 1, 16},
    {"uint32", 1, 32},
    {"uint64", 1, 64},
    {"float16", 2, 16},
    {"float32", 2, 32},
    {"float64", 2, 64},
    {"bfloat16", 4, 16},
    {"complex64", 5, 64},
    {"complex128", 5, 128},
    {"bool", 6, 8},
    {"float8_e3m4", 7, 8},
    {"float8_e4m3", 8, 8},
    {"float8_e4m3b11fnuz", 9, 8},
    {"float8_e4m3fn", 10, 8},
    {"float8_e4m3fnuz", 11, 8},
    {"float8_e5m2", 12, 8},
    {"float8_e5m2fnuz", 13, 8},
    {"float8_e8m0fnu", 14, 8},
};

[[noreturn]] void refuse(const std::string& message) { throw std::invalid_argument(message); }

// No address space is larger, and sums of a few such sizes cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 56;

int64_t checked_product(int64_t a, int64_t b, const char* field) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxBytes || product < -kMaxBytes) {
    refuse(std::string(field) + " would overflow the address space");
  }
  return product;
}

void check_rank(int64_t rank, const char* field) {
  if (rank < 0 || rank > View::kMaxRank) {
    refuse(std::string(field) + " must give 0 to 32 axes; got " + std::to_string(rank));
  }
}

}  // namespace

const char* View::dtype_name() const {
  for (const NamedType& type : kTypes) {
    if (dtype.lanes == 1 && type.code == dtype.code && type.bits == dtype.bits) return type.name;
  }
  refuse("dtype is not one that JAX can take: code " + std::to_string(dtype.code) + ", " +
         std::to_string(dtype.bits) + " bits, " + std::to_string(dtype.lanes) + " lanes");
}

dlpack::DataType View::dtype_named(const char* name) {
  for (const NamedType& type : kTypes) {
    if (std::strcmp(type.name, name) == 0) return {type.code, type.bits, 1};
  }
  refuse(std::string("dtype is not one that can be exchanged: ") + name);
}

View::View(uintptr_t address, dlpack::Device device, dlpack::DataType dtype,
           std::vector<int64_t> extents, std::optional<std::vector<int64_t>> given)
    : address(address), device(device), dtype(dtype), shape(std::move(extents)), begin(address) {
  using enum dlpack::DeviceType;
  const bool known = device.type == kCpu || device.type == kCuda || device.type == kCudaHost ||
                     device.type == kCudaManaged;
  if (!known || (device.id < 0 && device.type != kCpu)) {
    refuse("device must be a CPU or a CUDA GPU; got type " + std::to_string(device.type) + ", id " +
           std::to_string(device.id));
  }
  dtype_name();
  check_rank(shape.size(), "shape");
  if (given && given->size() != shape.size()) refuse("strides must have an entry for each axis");

  strides.resize(shape.size());
  int64_t row_major = item_bytes();
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] < 0) refuse("shape has a negative extent, " + std::to_string(shape[axis]));
    strides[axis] = row_major;
    row_major = checked_product(row_major, std::max<int64_t>(shape[axis], 1), "shape");
  }
  if (std::count(shape.begin(), shape.end(), 0)) return;

  int64_t below = 0;
  span = item_bytes();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (given && shape[axis] > 1) strides[axis] = (*given)[axis];
    const int64_t reach = checked_product(strides[axis], shape[axis] - 1, "strides");
    below += std::max<int64_t>(-reach, 0);
    span += std::abs(reach);
  }
  if (address == 0) refuse("data is null, but the tensor is not empty");
  begin = address - below;
  if (begin > address || begin + span < begin) refuse("strides reach outside the address space");
}

View View::of(const dlpack::Tensor& tensor) {
  check_rank(tensor.ndim, "ndim");
  if (tensor.ndim > 0 && !tensor.shape) refuse("shape is null");
  std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  std::optional<std::vector<int64_t>> strides;
  if (tensor.strides && !std::count(shape.begin(), shape.end(), 0)) {
    strides.emplace(tensor.ndim);
    for (int axis = 0; axis < tensor.ndim; ++axis) {
      if (shape[axis] == 1) continue;
      (*strides)[axis] = checked_product(tensor.strides[axis], tensor.dtype.bits / 8, "strides");
    }
  }
  const auto data = reinterpret_cast<uintptr_t>(tensor.data);
  if (data + tensor.byte_offset < data) refuse("byte_offset would overflow the address space");
  return View(data ? data + tensor.byte_offset : 0, tensor.device, tensor.dtype, std::move(shape),
              std::move(strides));
}

int64_t View::dense_bytes() const {
  int64_t bytes = item_bytes();
  for (const int64_t extent : shape) bytes *= extent;
  return bytes;
}

bool View::is_row_major() const {
  return strides == View(address, device, dtype, shape, std::nullopt).strides;
}

bool View::is_compact() const {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(strides[axis], shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t expected = item_bytes();
  for (const auto& [stride, extent] : axes) {
    if (stride != expected) return false;
    expected *= extent;
  }
  return true;
}

}  // namespace jaxgpu
