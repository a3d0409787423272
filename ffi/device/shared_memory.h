// How shared memory is addressed and sized. Launchers plan it, and kernels use it.
#pragma once

#include "device/indexing.h"

namespace jaxgpu {

constexpr int kWarpSize = 32;

// The shared memory that every supported card allows a block.
constexpr int kSharedLimit = 64 << 10;

// The widest load or store of one thread.
constexpr int kVectorBytes = 16;

// A byte offset into the block's shared memory. Unlike a pointer, it takes one register, and its
// alignment can be read without a conversion.
using SharedOffset = int;

// Evenly spaced rows in shared memory. Indexing gives the offset of a row.
struct SharedRows {
  SharedOffset origin;
  int pitch;

  SharedOffset operator[](int row) const { return origin + row * pitch; }
};

// The pitch in shared memory of rows loaded from global memory. Each row keeps its global
// alignment, so that aligned vectors land on aligned vectors. An odd number of vectors a row avoids
// bank conflicts down a column.
inline int loaded_pitch(int row_bytes, int64_t global_pitch) {
  return (((row_bytes + 30) & -kVectorBytes) | kVectorBytes) + static_cast<int>(global_pitch & 15);
}

// The most that `loaded_pitch` gives for any global pitch.
inline int widest_loaded_pitch(int row_bytes) { return loaded_pitch(row_bytes, kVectorBytes - 1); }

// The bytes to reserve for loaded rows at any alignment, including those that read_shared_bytes
// touches past the last row.
inline int loaded_bytes(int rows, int pitch) {
  return round_up(rows * pitch, kVectorBytes) + 2 * kVectorBytes;
}

}  // namespace jaxgpu
