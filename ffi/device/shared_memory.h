// How shared memory is addressed and sized. Launchers plan it, and kernels use it.
#pragma once

#include "device/indexing.h"

namespace jaxgpu {

constexpr int kWarpSize = 32;

// The shared memory that every supported card allows a block.
constexpr int kSharedLimit = 64 << 10;

// The widest load or store of one thread.
constexpr int kVectorBytes = 16;

// A place in shared memory, in bytes from its start. Unlike a pointer, it takes one register and
// shows its alignment without a conversion.
using Shared = int;

// Rows in shared memory.
struct Rows {
  Shared origin;
  int pitch;

  Shared operator[](int row) const { return origin + row * pitch; }
};

// Loaded rows keep their global alignment, so that aligned vectors land on aligned vectors. An
// odd number of vectors a row spreads a column over the banks.
inline int loaded_pitch(int row_bytes, int64_t global_pitch) {
  return (((row_bytes + 30) & -kVectorBytes) | kVectorBytes) + static_cast<int>(global_pitch & 15);
}

// The most that `loaded_pitch` gives for any global pitch.
inline int widest_loaded_pitch(int row_bytes) { return loaded_pitch(row_bytes, kVectorBytes - 1); }

// Room for loaded rows at any alignment, and for what read_bytes touches past the last.
inline int loaded_bytes(int rows, int pitch) {
  return round_up(rows * pitch, kVectorBytes) + 2 * kVectorBytes;
}

}  // namespace jaxgpu
