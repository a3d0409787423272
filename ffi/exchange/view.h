// A checked description of a tensor in someone else's memory.
#pragma once

#include <optional>
#include <vector>

#include "exchange/dlpack.h"

namespace jaxgpu {

struct View {
  static constexpr int kMaxRank = 32;

  // Both throw std::invalid_argument, naming the field at fault. `strides` count bytes.
  View(uintptr_t address, dlpack::Device device, dlpack::DataType dtype, std::vector<int64_t> shape,
       std::optional<std::vector<int64_t>> strides);
  static View of(const dlpack::Tensor& tensor);

  int item_bytes() const { return dtype.bits / 8; }
  // The size of a copy.
  int64_t dense_bytes() const;
  // The name of the dtype in NumPy and JAX.
  const char* dtype_name() const;
  static dlpack::DataType dtype_named(const char* name);

  bool is_row_major() const;
  // Whether it is row-major once its axes are permuted.
  bool is_compact() const;

  uintptr_t address;
  dlpack::Device device;
  dlpack::DataType dtype;
  std::vector<int64_t> shape;
  // An axis of size 1, and every axis of an empty view, gets its row-major stride.
  std::vector<int64_t> strides;
  // The bytes that it touches lie in [begin, begin + span). An empty view has a span of 0.
  uintptr_t begin;
  int64_t span = 0;
};

}  // namespace jaxgpu
