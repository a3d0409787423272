#include "kernels/flip.h"

#include <algorithm>

#include "kernels/launch.cuh"
#include "kernels/staging.cuh"

namespace jaxgpu {
namespace {

constexpr int kThreads = 128;

// The valid pixels of the plane that lands on plane `z`, with rows in the order that they land in.
__device__ Image source_plane(const FlipParams& p, uint32_t sample, int z) {
  Image plane = p.source[sample];
  if (*p.depthwise[sample]) z = p.depth - 1 - z;
  plane.data += plane.pitch * p.source.buffer.height * z;
  if (*p.vertical[sample]) {
    plane.data += plane.pitch * (plane.height - 1);
    plane.pitch = -plane.pitch;
  }
  return plane;
}

// A group is the whole pixels, in whole words, that one thread moves. Threads three words apart
// meet no bank conflict.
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

template <int kCount>
__device__ void keep_first_bytes(Words<kCount>& words, int count) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int kept = count - 4 * i;
    if (kept < 4) words.word[i] &= kept > 0 ? (1u << 8 * kept) - 1 : 0;
  }
}

struct TilePlan {
  Tiling tiling;
  Divisor<uint32_t> depth;
  int result_pitch;
  int source_offset;
};

// For pixels smaller than a vector: loads a tile, reorders it in shared memory and stores it.
template <int kPixelBytes>
__global__ __launch_bounds__(kThreads) void flip_tiles(const __grid_constant__ FlipParams p,
                                                       const __grid_constant__ TilePlan plan) {
  constexpr int kGroup = kGroupBytes<kPixelBytes>;
  const Tile tile = plan.tiling[blockIdx.x];
  uint32_t sample = tile.plane;
  const int z = plan.depth.peel(sample);
  const Image plane = source_plane(p, sample, z);
  const bool mirrored = *p.horizontal[sample];

  const int columns = clamp(plane.width - tile.x, 0, tile.width);
  const int rows = columns ? clamp(plane.height - tile.y, 0, tile.height) : 0;
  const int valid_bytes = columns * kPixelBytes, row_bytes = tile.width * kPixelBytes;
  const int64_t x = mirrored ? plane.width - tile.x - columns : tile.x;
  const Rows source =
      start_loading_rows(plan.source_offset, {plane.data + tile.y * plane.pitch + x * kPixelBytes,
                                              plane.pitch, rows, valid_bytes, plane.end()});
  finish_copies();

  const Rows result = {0, plan.result_pitch};
  const RowTeams team(tile.height);
  for (int row = team.first_row; row < tile.height; row += team.kRowStep) {
#pragma unroll 1
    for (int at = team.lane * kGroup; at < row_bytes; at += team.lanes * kGroup) {
      const int left = row < rows ? valid_bytes - at : 0;
      Words<kGroup / 4> group = {};
      if (left > 0) {
        group = read_bytes<kGroup, kPixelBytes>(source[row] + (mirrored ? left - kGroup : at));
        if (mirrored) group = reverse_pixels<kPixelBytes>(group);
        if (left < kGroup) keep_first_bytes(group, left);
      }
      write_words(shared<uint8_t>(result[row] + at), group);
    }
  }
  __syncthreads();
  store_rows(p.target.at(tile.plane, tile.y, tile.x), p.target.pitch(), result, tile.height,
             row_bytes);
}

template <int kPixelBytes>
cudaError_t launch_tiles(const FlipParams& p, cudaStream_t stream) {
  constexpr int kTileBytes = 6 << 10, kMaxRows = 128;
  // Widths are multiples of 48 bytes: whole pixels, groups and vectors.
  const int width = even_split(p.target.size.width, kTileBytes / kPixelBytes, 48 / kPixelBytes);
  const int row_bytes = width * kPixelBytes;
  const int height =
      even_split(p.target.size.height, std::min(kTileBytes / row_bytes, kMaxRows), 1);
  // A mirrored row's last group begins before the row does.
  const int source_offset = height * row_bytes + 2 * kVectorBytes;
  const TilePlan plan = {Tiling(p.target.samples * p.depth, p.target.size, {height, width}),
                         Divisor<uint32_t>(p.depth), row_bytes, source_offset};
  const int shared_bytes = source_offset + loaded_bytes(height, loaded_pitch(row_bytes, 15));
  return launch(flip_tiles<kPixelBytes>, {plan.tiling.count(), kThreads, shared_bytes}, stream, p,
                plan);
}

struct UnitPlan {
  uint64_t count;
  Divisor<uint64_t> per_pixel, width, height, depth;
};

constexpr int kUnitsPerThread = 4;

// For every other pixel size, and for tiny images: copies each unit straight from its mirror image.
template <class Unit>
__global__ __launch_bounds__(kThreads) void flip_units(const __grid_constant__ FlipParams p,
                                                       const __grid_constant__ UnitPlan plan) {
  const uint64_t first = uint64_t{blockIdx.x} * (kThreads * kUnitsPerThread) + threadIdx.x;
  // All loads come before any store, to have several in flight.
  Unit units[kUnitsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    uint64_t index = first + i * kThreads;
    if (index >= plan.count) break;
    const int part = plan.per_pixel.peel(index);
    const int x = plan.width.peel(index), y = plan.height.peel(index), z = plan.depth.peel(index);
    const Image plane = source_plane(p, index, z);
    if (x >= plane.width || y >= plane.height) continue;
    const int64_t column = *p.horizontal[index] ? plane.width - 1 - x : x;
    const uint8_t* pixel = plane.data + y * plane.pitch + column * p.source.format.bytes();
    units[i] = reinterpret_cast<const Unit*>(pixel)[part];
  }
#pragma unroll
  for (int i = 0; i < kUnitsPerThread; ++i) {
    const uint64_t index = first + i * kThreads;
    if (index < plan.count) reinterpret_cast<Unit*>(p.target.data)[index] = units[i];
  }
}

template <class Unit>
cudaError_t launch_units(const FlipParams& p, cudaStream_t stream) {
  using By = Divisor<uint64_t>;
  const int per_pixel = p.target.format.bytes() / sizeof(Unit);
  const int64_t count = p.target.pixels() * p.depth * per_pixel;
  const UnitPlan plan = {static_cast<uint64_t>(count), By(per_pixel), By(p.target.size.width),
                         By(p.target.size.height), By(p.depth)};
  return launch(flip_units<Unit>, {ceil_div<int64_t>(count, kThreads * kUnitsPerThread), kThreads},
                stream, p, plan);
}

}  // namespace

cudaError_t launch_flip(const FlipParams& p, cudaStream_t stream) {
  // A tile holds rows of one plane, so smaller planes or rows would leave most of its block idle.
  constexpr int kMinRowBytes = 16, kMinPlaneBytes = 512;
  const int pixel_bytes = p.target.format.bytes();
  if (p.target.pitch() >= kMinRowBytes &&
      p.target.pitch() * p.target.size.height >= kMinPlaneBytes) {
    switch (pixel_bytes) {
      case 1:
        return launch_tiles<1>(p, stream);
      case 2:
        return launch_tiles<2>(p, stream);
      case 3:
        return launch_tiles<3>(p, stream);
      case 4:
        return launch_tiles<4>(p, stream);
      case 6:
        return launch_tiles<6>(p, stream);
      case 8:
        return launch_tiles<8>(p, stream);
      case 12:
        return launch_tiles<12>(p, stream);
    }
  }
  return with_widest_unit(pixel_bytes,
                          [&]<class Unit>(Unit) { return launch_units<Unit>(p, stream); });
}

}  // namespace jaxgpu
