// Flips pixels of 1, 2, 3, 4, 6, 8 or 12 bytes, which are smaller than a 16-byte vector.
//
// A block takes one tile of a plane through shared memory, so that global accesses are whole,
// aligned vectors:
// 1. It loads the source rows of the tile.
// 2. Each thread copies groups of pixels into the result rows, reversing them for a horizontal flip
//    and zeroing padding.
// 3. It stores the result rows.
#include "device/staging.cuh"
#include "ops/flip/plans.h"
#include "ops/flip/source_plane.cuh"

namespace jaxgpu {

constexpr int kThreads = FlipTilesPolicy::kThreads;

// A group is what one thread moves at once: whole pixels that are also whole words. Threads that
// are three words apart have no bank conflicts.
template <int kPixelBytes>
constexpr int kGroupBytes = 12 % kPixelBytes == 0 ? 12 : 24;

template <int kPixelBytes, int kCount>
__device__ Words<kCount> reverse_pixels(const Words<kCount>& in) {
  const auto origin = [](int byte) {
    return 4 * kCount - (byte / kPixelBytes + 1) * kPixelBytes + byte % kPixelBytes;
  };
  const auto pair = [&](int byte) {
    const int a = origin(byte), b = origin(byte + 1);
    return __byte_perm(in.word[a / 4], in.word[b / 4], a % 4 | (4 + b % 4) << 4);
  };
  Words<kCount> out;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    out.word[i] = kPixelBytes % 4 == 0 ? in.word[origin(4 * i) / 4]
                                       : __byte_perm(pair(4 * i), pair(4 * i + 2), 0x5410);
  }
  return out;
}

// Zeroes all but the first `count` bytes.
template <int kCount>
__device__ void keep_first_bytes(Words<kCount>& words, int count) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int kept = count - 4 * i;
    if (kept < 4) words.word[i] &= kept > 0 ? (1u << 8 * kept) - 1 : 0;
  }
}

template <int kPixelBytes>
__global__ __launch_bounds__(kThreads) void flip_tiles(const __grid_constant__ FlipParams p,
                                                       const __grid_constant__ FlipTilesPlan plan) {
  constexpr int kGroup = kGroupBytes<kPixelBytes>;
  const Tile tile = plan.tiling[blockIdx.x];
  uint32_t sample = tile.plane;
  const int z = plan.depth.peel(sample);
  const Image plane = source_plane(p, sample, z);
  const bool mirrored = *p.horizontal[sample];

  // Step 1: load the source rows.
  const int columns = clamp(plane.width - tile.x, 0, tile.width);
  const int rows = columns ? clamp(plane.height - tile.y, 0, tile.height) : 0;
  const int valid_bytes = columns * kPixelBytes, row_bytes = tile.width * kPixelBytes;
  const int64_t x = mirrored ? plane.width - tile.x - columns : tile.x;
  const SharedRows source =
      start_loading_rows(plan.source_offset, {plane.data + tile.y * plane.pitch + x * kPixelBytes,
                                              plane.pitch, rows, valid_bytes, plane.end()});
  wait_for_copies();

  // Step 2: reorder the pixels in shared memory.
  const SharedRows result = {0, plan.result_pitch};
  const RowTeams team(tile.height);
  for (int row = team.first_row; row < tile.height; row += team.kRowStep) {
#pragma unroll 1
    for (int at = team.lane * kGroup; at < row_bytes; at += team.lanes * kGroup) {
      const int left = row < rows ? valid_bytes - at : 0;
      Words<kGroup / 4> group = {};
      if (left > 0) {
        group =
            read_shared_bytes<kGroup, kPixelBytes>(source[row] + (mirrored ? left - kGroup : at));
        if (mirrored) group = reverse_pixels<kPixelBytes>(group);
        if (left < kGroup) keep_first_bytes(group, left);
      }
      write_words(shared<uint8_t>(result[row] + at), group);
    }
  }

  // Step 3: store the result rows.
  __syncthreads();
  store_rows(p.target.at(tile.plane, tile.y, tile.x), p.target.pitch(), result, tile.height,
             row_bytes);
}

}  // namespace jaxgpu
