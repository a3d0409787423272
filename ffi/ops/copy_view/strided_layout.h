// How to find each unit of a strided view. The exchange makes it on the host.
#pragma once

#include "device/divisor.h"

namespace jaxgpu {

struct StridedLayout {
  struct Axis {
    Divisor<uint64_t> extent;
    int64_t stride;
  };
  static constexpr int kMaxAxes = 33;

  const uint8_t* first_unit;
  int32_t unit_bytes;
  int32_t axis_count = 0;
  Axis axes[kMaxAxes] = {};  // The innermost first.

  // Merges axes that follow on from each other, and picks the widest unit that alignment allows.
  // `rank` is below kMaxAxes.
  StridedLayout(uint64_t address, int item_bytes, int rank, const int64_t* shape,
                const int64_t* byte_strides)
      : first_unit(reinterpret_cast<const uint8_t*>(address)) {
    // The bytes of an item are the innermost axis.
    int64_t extents[kMaxAxes] = {item_bytes}, strides[kMaxAxes] = {1};
    int64_t alignment = address | 16;
    int last = 0;
    for (int axis = rank; axis-- > 0;) {
      if (shape[axis] == 1) continue;
      if (byte_strides[axis] == strides[last] * extents[last]) {
        extents[last] *= shape[axis];
      } else {
        ++last, extents[last] = shape[axis], strides[last] = byte_strides[axis];
        alignment |= byte_strides[axis];
      }
    }
    alignment |= extents[0];
    unit_bytes = alignment & -alignment;
    extents[0] /= unit_bytes, strides[0] = unit_bytes;
    for (int axis = 0; axis <= last; ++axis) {
      if (extents[axis] > 1) axes[axis_count++] = {Divisor<uint64_t>(extents[axis]), strides[axis]};
    }
  }
};

}  // namespace jaxgpu
