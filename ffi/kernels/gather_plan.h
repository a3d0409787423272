// How to find each unit of a strided view. It needs no CUDA, so the exchange can make it anywhere.
#pragma once

#include <vector>

#include "kernels/divisor.h"

namespace jaxgpu {

struct GatherPlan {
  struct Axis {
    Divisor<uint64_t> extent;
    int64_t stride;
  };
  static constexpr int kMaxAxes = 33;

  int64_t offset;  // Of the first unit, from an address that is a multiple of 16.
  int32_t unit_bytes;
  int32_t axis_count = 0;
  Axis axes[kMaxAxes] = {};  // The innermost first.

  // Merges axes that follow on from each other, and picks the widest unit that alignment allows.
  GatherPlan(int64_t first, int item_bytes, const std::vector<int64_t>& shape,
             const std::vector<int64_t>& byte_strides)
      : offset(first) {
    std::vector<int64_t> extents = {item_bytes}, strides = {1};
    int64_t alignment = first | 16;
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      if (byte_strides[axis] == strides.back() * extents.back()) {
        extents.back() *= shape[axis];
      } else {
        extents.push_back(shape[axis]), strides.push_back(byte_strides[axis]);
        alignment |= byte_strides[axis];
      }
    }
    alignment |= extents[0];
    unit_bytes = alignment & -alignment;
    extents[0] /= unit_bytes, strides[0] = unit_bytes;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (extents[axis] > 1) axes[axis_count++] = {Divisor<uint64_t>(extents[axis]), strides[axis]};
    }
  }
};

}  // namespace jaxgpu
