// Staging: copies between global and shared memory, and reads of unaligned bytes from either.
//
// Pixels of 3, 6 or 12 bytes, in rows of any length, fit no vector access. Passing them through
// shared memory lets all global traffic be whole, aligned 16-byte vectors. The whole block must
// call the functions that load or store a span or rows, and wait_for_copies.
#pragma once

#include "device/lanes.cuh"
#include "device/shared_memory.h"

namespace jaxgpu {

extern __shared__ uint4 dynamic_shared[];

template <class T>
__device__ inline T* shared(SharedOffset address) {
  return reinterpret_cast<T*>(reinterpret_cast<uint8_t*>(dynamic_shared) + address);
}

// Converts an offset to the 32-bit shared-space address that PTX instructions take.
__device__ inline uint32_t shared_address(SharedOffset address) {
#if __CUDA_ARCH__ >= 800
  return __cvta_generic_to_shared(dynamic_shared) + address;
#else
  return address;
#endif
}

// The inverse of shared_address, as a pointer.
template <class T>
__device__ inline const T* from_shared_address(uint32_t address) {
#if __CUDA_ARCH__ >= 800
  return static_cast<const T*>(__cvta_shared_to_generic(address));
#else
  return shared<T>(address);
#endif
}

// Reads shared memory at the sum of a warp-uniform base and a lane's own offset. The load
// instruction adds the two at no cost.
template <class T>
__device__ inline T read_at_uniform_base(SharedOffset uniform_base, int lane_offset) {
  uint32_t address = shared_address(uniform_base);
  // The empty asm stops the compiler from reassociating the sum.
  asm("" : "+r"(address));
  return *from_shared_address<T>(address + lane_offset);
}

template <int kCount>
struct Words {
  uint32_t word[kCount];
};

template <int kBytes>
using Unsigned =
    std::conditional_t<kBytes == 1, uint8_t, std::conditional_t<kBytes == 2, uint16_t, uint32_t>>;

__device__ inline int misalignment(const void* address) {
  return reinterpret_cast<uintptr_t>(address) & (kVectorBytes - 1);
}

// Returns the four bytes that begin `address % 4` bytes into the two words.
__device__ inline uint32_t unaligned_word(uint32_t low, uint32_t high, uint32_t address) {
#ifdef __CUDA_ARCH__
  asm("prmt.b32.f4e %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(address));
  return low;
#else
  return __funnelshift_r(low, high, 8 * address);
#endif
}

// Packs two elements of kBytes each into words.
template <int kBytes>
__device__ inline Words<ceil_div(kBytes, 2)> join_elements(uint32_t first, uint32_t second) {
  if constexpr (kBytes == 4) {
    return {{first, second}};
  } else {
    return {{first + (second << 8 * kBytes)}};
  }
}

// Reads kBytes of shared memory at any multiple of kAlign. It may touch up to 7 bytes past them.
// kStepping aligns the hardware address instead of the offset. That saves an addition where the
// address is a step from an earlier one, and costs one elsewhere.
template <int kBytes, int kAlign, bool kStepping = false>
__device__ inline Words<ceil_div(kBytes, 4)> read_shared_bytes(SharedOffset address) {
  constexpr int kCount = ceil_div(kBytes, 4);
  Words<kCount> result;
  if constexpr (kAlign % 16 == 0 && kBytes % 16 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const uint4 vector = shared<uint4>(address)[i / 4];
      result.word[i] = vector.x, result.word[i + 1] = vector.y;
      result.word[i + 2] = vector.z, result.word[i + 3] = vector.w;
    }
  } else if constexpr (kAlign % 8 == 0 && kBytes % 8 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const uint2 vector = shared<uint2>(address)[i / 2];
      result.word[i] = vector.x, result.word[i + 1] = vector.y;
    }
  } else if constexpr (kAlign % 4 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) result.word[i] = shared<uint32_t>(address)[i];
  } else if constexpr (kBytes == 2 * kAlign && kAlign <= 2) {
    const auto* const halves = kStepping
                                   ? from_shared_address<Unsigned<kAlign>>(shared_address(address))
                                   : shared<Unsigned<kAlign>>(address);
    result = join_elements<kAlign>(halves[0], halves[1]);
  } else {
    constexpr int kTouched = ceil_div(kBytes + (kAlign % 2 == 0 ? 2 : 3), 4);
    uint32_t loaded[kCount + 1] = {};
    if constexpr (kStepping) address = shared_address(address);
    const uint32_t* const words =
        kStepping ? from_shared_address<uint32_t>(address & ~3u) : shared<uint32_t>(address & -4);
#pragma unroll
    for (int i = 0; i < kTouched; ++i) loaded[i] = words[i];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      result.word[i] = unaligned_word(loaded[i], loaded[i + 1], address);
  }
  return result;
}

// Reads kBytes of global memory with as few loads as possible, because in a gather each load costs
// a cache lookup for each line that the warp touches. `base` is a multiple of 16, and `at` a
// multiple of kAlign. It may touch up to 3 bytes past them, or 8 if kAlign is 4.
template <int kBytes, int kAlign>
  requires(kBytes > 2 * kAlign)
__device__ __forceinline__ Words<ceil_div(kBytes, 4)> load_global_bytes(const uint8_t* base,
                                                                        uint32_t at) {
  using Unit = std::conditional_t<kAlign == 4, uint4, uint32_t>;
  constexpr int kCount = ceil_div(kBytes, 4), kUnitBytes = sizeof(Unit);
  constexpr int kUnits = ceil_div(kBytes, kUnitBytes), kWords = kUnits * kUnitBytes / 4;
  static_assert(kBytes + kUnitBytes - kAlign <= 4 * (kWords + 1));
  const uint32_t skipped = at % kUnitBytes;
  const Unit* const units = reinterpret_cast<const Unit*>(base) + at / kUnitBytes;
  uint32_t loaded[kWords + 1] = {};
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    const Unit unit = __ldg(units + i);
    memcpy(&loaded[i * kUnitBytes / 4], &unit, kUnitBytes);
  }
  if (skipped + kBytes > 4 * kWords)
    loaded[kWords] = __ldg(reinterpret_cast<const uint32_t*>(units + kUnits));
  Words<kCount> result;
  if constexpr (kAlign == 4) {
#pragma unroll
    for (int i = 0; i <= kCount; ++i) loaded[i] = skipped & 8 ? loaded[i + 2] : loaded[i];
#pragma unroll
    for (int i = 0; i < kCount; ++i) result.word[i] = skipped & 4 ? loaded[i + 1] : loaded[i];
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) result.word[i] = unaligned_word(loaded[i], loaded[i + 1], at);
  }
  return result;
}

template <int kBytes, int kAlign>
  requires(kBytes == 2 * kAlign)
__device__ __forceinline__ Words<ceil_div(kBytes, 4)> load_global_bytes(const uint8_t* base,
                                                                        uint32_t at) {
  const auto* const halves = reinterpret_cast<const Unsigned<kAlign>*>(base + at);
  return join_elements<kAlign>(__ldg(halves), __ldg(halves + 1));
}

// Starts to bring the line that holds `address` into the L2 cache.
__device__ __forceinline__ void prefetch_line([[maybe_unused]] const uint8_t* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// Writes words. `address` must be a multiple of 16 if their size is, and otherwise of 4.
template <int kCount>
__device__ inline void write_words(uint8_t* address, const Words<kCount>& words) {
  const uint32_t* word = words.word;
  if constexpr (kCount % 4 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      reinterpret_cast<uint4*>(address)[i / 4] = {word[i], word[i + 1], word[i + 2], word[i + 3]};
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) reinterpret_cast<uint32_t*>(address)[i] = word[i];
  }
}

// Starts to copy one aligned vector to shared memory. Before Ampere, the copy is synchronous.
__device__ inline void start_async_copy(SharedOffset to, const uint8_t* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(global)
               : "memory");
#else
  *shared<uint4>(to) = *reinterpret_cast<const uint4*>(global);
#endif
}

// Starts to copy the part of an aligned vector that lies before `end`. cp.async can be told to stop
// early, but compute-sanitizer then still reports a read of the whole vector.
__device__ inline void start_async_copy(SharedOffset to, const uint8_t* global,
                                        const uint8_t* end) {
  if (global + kVectorBytes <= end) return start_async_copy(to, global);
#pragma unroll 1
  while (global < end) *shared<uint8_t>(to++) = *global++;
}

// Waits until every copy that the block has started is visible to all its threads.
__device__ inline void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// Starts to load contiguous bytes. Both addresses are multiples of 16.
__device__ inline void start_loading_span(SharedOffset to, const uint8_t* global, int bytes) {
  const int whole = bytes & -kVectorBytes;
#pragma unroll 1
  for (int at = threadIdx.x * kVectorBytes; at < whole; at += blockDim.x * kVectorBytes) {
    start_async_copy(to + at, global + at);
  }
  if (const int at = whole + threadIdx.x; at < bytes) *shared<uint8_t>(to + at) = global[at];
}

// Stores contiguous bytes. Both addresses are multiples of 16.
__device__ inline void store_span(uint8_t* global, SharedOffset from, int bytes) {
  const int whole = bytes & -kVectorBytes;
#pragma unroll 1
  for (int at = threadIdx.x * kVectorBytes; at < whole; at += blockDim.x * kVectorBytes) {
    *reinterpret_cast<uint4*>(global + at) = *shared<uint4>(from + at);
  }
  if (const int at = whole + threadIdx.x; at < bytes) global[at] = *shared<uint8_t>(from + at);
}

// Divides the block into up to 16 teams of `lanes` threads, a power of two, and gives each team
// every 16th row. Rows that are 16 apart have the same alignment at any pitch, so a thread computes
// its alignment once for all of its rows.
struct RowTeams {
  static constexpr int kRowStep = 16;
  int lanes, lane, first_row;
  bool has_rows;

  __device__ explicit RowTeams(int rows) {
    const int teams = min(rows, int{kRowStep});
    const int shift = __clz(max(teams, 1) - 1) - __clz(blockDim.x) - 1;
    lanes = 1 << shift;
    lane = threadIdx.x & (lanes - 1);
    first_row = threadIdx.x >> shift;
    has_rows = first_row < teams;
  }
};

// Rows of bytes in a global buffer that begins at a multiple of 16. The pitch may be negative.
struct GlobalRows {
  const uint8_t* origin;
  int64_t pitch;
  int rows, row_bytes;
  const uint8_t* end;  // Loads read up to 15 bytes past a row, but never from here on.
};

// Starts to load `area` into `loaded`, whose rows must have the same alignments as those of `area`.
__device__ inline void start_loading_rows(SharedRows loaded, const GlobalRows& area) {
  const RowTeams team(area.rows);
  const uint8_t* const first = area.origin + team.first_row * area.pitch;
  const int stop = team.has_rows ? area.row_bytes : INT32_MIN;
  const auto for_each_vector = [&](auto copy) {
#pragma unroll 1
    for (int at = team.lane * kVectorBytes - misalignment(first); at < stop;
         at += team.lanes * kVectorBytes) {
      const uint8_t* from = first + at;
      SharedOffset into = loaded[team.first_row] + at;
      int row = team.first_row;
#pragma unroll 1
      do {
        copy(into, from);
        from += team.kRowStep * area.pitch, into += team.kRowStep * loaded.pitch;
      } while ((row += team.kRowStep) < area.rows);
    }
  };
  const uint8_t* const last = area.origin + (area.pitch > 0 ? area.rows - 1 : 0) * area.pitch;
  if (last + area.row_bytes <= area.end - misalignment(area.end)) {
    for_each_vector([](SharedOffset into, const uint8_t* from) { start_async_copy(into, from); });
  } else {
    for_each_vector(
        [&](SharedOffset into, const uint8_t* from) { start_async_copy(into, from, area.end); });
  }
}

// Starts to load `area` at about `to`, and returns where its rows will lie.
__device__ inline SharedRows start_loading_rows(SharedOffset to, const GlobalRows& area) {
  const SharedRows loaded = {to + misalignment(area.origin),
                             loaded_pitch(area.row_bytes, area.pitch)};
  start_loading_rows(loaded, area);
  return loaded;
}

// Stores a rectangle at any alignment, from shared rows that each begin at a multiple of 16.
__device__ inline void store_rows(uint8_t* origin, int64_t pitch, SharedRows staged, int rows,
                                  int row_bytes) {
  const RowTeams team(rows);
  uint8_t* const first = origin + team.first_row * pitch;
  const int last = team.has_rows ? row_bytes - kVectorBytes : -1;
  const auto store_vectors = [&](int head, auto read) {
#pragma unroll 1
    for (int at = head + team.lane * kVectorBytes; at <= last; at += team.lanes * kVectorBytes) {
      uint8_t* to = first + at;
      SharedOffset from = staged[team.first_row] + at;
      int row = team.first_row;
#pragma unroll 1
      do {
        write_words(to, read(from));
        to += team.kRowStep * pitch, from += team.kRowStep * staged.pitch;
      } while ((row += team.kRowStep) < rows);
    }
  };
  if (((misalignment(origin) | pitch | row_bytes) & 15) == 0) {
    return store_vectors(0, [](SharedOffset from) { return read_shared_bytes<16, 16>(from); });
  }
  store_vectors(-misalignment(first) & 15,
                [](SharedOffset from) { return read_shared_bytes<16, 1>(from); });

  // The unaligned ends of the rows get a pass of their own, so that they do not stall every warp
  // above. A small store costs the L2 cache as much as a whole vector, so the ends are written in
  // the largest aligned pieces.
#pragma unroll 1
  for (int row = threadIdx.x; row < rows; row += blockDim.x) {
    uint8_t* const to = origin + row * pitch;
    int at = 0;
    const auto store = [&]<class Piece>(Piece piece) {
      if (at + int{sizeof(Piece)} > row_bytes) return;
      const auto words = read_shared_bytes<sizeof(Piece), 1>(staged[row] + at);
      memcpy(&piece, &words, sizeof(Piece));
      *reinterpret_cast<Piece*>(to + at) = piece;
      at += sizeof(Piece);
    };
    const auto align = [&](auto piece) {
      if (misalignment(to + at) & sizeof(piece)) store(piece);
    };
    align(uint8_t{}), align(uint16_t{}), align(uint32_t{}), align(uint64_t{});
    at += (row_bytes - at) & -kVectorBytes;
    store(uint64_t{}), store(uint32_t{}), store(uint16_t{}), store(uint8_t{});
  }
}

}  // namespace jaxgpu
