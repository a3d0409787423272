// Moves pixels through the stages of a colour conversion, in runs or in tiles of 4:2:0 frames.
#include "kernels/color.h"

#include <algorithm>
#include <bit>

#include "kernels/color_stages.cuh"
#include "kernels/launch.cuh"
#include "kernels/pixels.cuh"

namespace jaxgpu {
namespace {

// Many small blocks keep the memory busier than a few large ones, which load and store in bursts.
constexpr int kThreads = 64, kBlockBytes = 12 << 10;

// ---- Interleaved layouts: the batch is one long run of pixels.

struct RunPlan {
  int64_t pixels;
  int block_pixels;
  Divisor<uint64_t> width, height;
  int lane_shift;  // A power of two of threads clear the padding of a row.
};

// Makes zeros of the padding among the `count` results at `out`, which begin with pixel `first`.
__device__ __forceinline__ void clear_padding(const ColorParams& p, const RunPlan& plan,
                                              int64_t first, int count, Shared out) {
  const int width = p.source.buffer.width, bytes = p.target.format.bytes();
  const int lanes = 1 << plan.lane_shift, lane = threadIdx.x & (lanes - 1);
  uint64_t top = first;
  const int skipped = plan.width.peel(top);
#pragma unroll 1
  for (int64_t row = threadIdx.x >> plan.lane_shift; row * width < skipped + count;
       row += kThreads >> plan.lane_shift) {
    uint64_t sample = top + row;
    const int y = plan.height.peel(sample), start = row * width - skipped;
    const Size size = p.source.size(sample);
    const Shared end = out + min(start + width, count) * bytes;
    const Shared begin = out + clamp(start + (y < size.height ? size.width : 0), 0, count) * bytes;
#pragma unroll 1
    for (Shared word = (begin & -4) + 4 * lane; word < end; word += 4 * lanes) {
      if (word >= begin && word + 4 <= end) {
        *shared<uint32_t>(word) = 0;
      } else {
#pragma unroll 1
        for (Shared at = max(word, begin); at < min(word + 4, end); ++at) *shared<uint8_t>(at) = 0;
      }
    }
  }
}

template <int kIn, int kOut>
__global__ __launch_bounds__(kThreads, 12) void convert_run(const __grid_constant__ ColorParams p,
                                                            const __grid_constant__ Conversion how,
                                                            const __grid_constant__ RunPlan plan) {
  const int in_bytes = p.source.format.bytes(), out_bytes = p.target.format.bytes();
  const int64_t first = int64_t{blockIdx.x} * plan.block_pixels;
  const int count = min(plan.pixels - first, int64_t{plan.block_pixels});
  const Shared in = 0, out = plan.block_pixels * in_bytes;
  start_loading_span(in, p.source.pixels.data + first * in_bytes, count * in_bytes);
  finish_copies();

  const int apart = plan.block_pixels / 2;
#pragma unroll 1
  for (int at = threadIdx.x * kGroup; at < min(apart, count); at += blockDim.x * kGroup) {
    Pixels pixels;
    read_pixels<kIn, true>(pixels, p.source.format, in + at * in_bytes, apart * in_bytes);
    convert<kIn, kOut>(pixels, how);
    write_pixels<kOut>(pixels, p.target.format, out + at * out_bytes, apart * out_bytes);
  }
  __syncthreads();
  if (p.source.sizes.data) {
    clear_padding(p, plan, first, count, out);
    __syncthreads();
  }
  store_span(p.target.data + first * out_bytes, out, count * out_bytes);
}

template <int kIn, int kOut>
cudaError_t launch_run(const ColorParams& p, const Conversion& how, cudaStream_t stream) {
  constexpr int kRound = kThreads * kPixels;
  const int pixel_bytes = p.source.format.bytes() + p.target.format.bytes();
  const int block_pixels = std::max(kBlockBytes / pixel_bytes / kRound, 1) * kRound;
  const int lanes =
      clamp<int64_t>(int64_t{kThreads} * p.target.size.width / block_pixels, 1, kWarpSize);
  const RunPlan plan = {p.target.pixels(), block_pixels, Divisor<uint64_t>(p.target.size.width),
                        Divisor<uint64_t>(p.target.size.height),
                        std::countr_zero(std::bit_floor<uint32_t>(lanes))};
  const Grid grid = {ceil_div<int64_t>(plan.pixels, block_pixels), kThreads,
                     block_pixels * pixel_bytes};
  return launch(convert_run<kIn, kOut>, grid, stream, p, how, plan);
}

// So many bytes a pixel move at the pace of a copy only if a block is one warp, of a group a
// thread.
constexpr PixelFormat kThreeFloats = {PixelType::kFloat32, sizeof(float), 3};
constexpr int kGroupBytes = sizeof(Colors<kGroup>), kWarpBytes = kWarpSize * kGroupBytes;

__global__ __maxnreg__(64) void convert_floats(const uint8_t* source, uint8_t* target,
                                               int64_t bytes,
                                               const __grid_constant__ Conversion how) {
  const int64_t first = int64_t{blockIdx.x} * kWarpBytes;
  const int count = min(bytes - first, int64_t{kWarpBytes});
  start_loading_span(0, source + first, count);
  finish_copies();
  const Shared own = threadIdx.x * kGroupBytes;
  auto pixels = std::bit_cast<Colors<kGroup>>(read_bytes<kGroupBytes, kGroupBytes>(own));
  convert<kAnyFormat, kAnyFormat>(pixels, how);
  write_words(shared<uint8_t>(own), std::bit_cast<Words<kGroupBytes / 4>>(pixels));
  __syncthreads();
  store_span(target + first, 0, count);
}

cudaError_t launch_floats(const ColorParams& p, const Conversion& how, cudaStream_t stream) {
  const int64_t bytes = p.target.pixels() * kThreeFloats.bytes();
  return launch(convert_floats, {ceil_div<int64_t>(bytes, kWarpBytes), kWarpSize, kWarpBytes},
                stream, p.source.pixels.data, p.target.data, bytes, how);
}

// ---- 4:2:0 on either side: a thread's two groups lie one above the other and share their chroma.

// Where one plane of a frame lies in its sample, and where its part of a tile is staged.
struct Plane {
  int64_t offset;
  int64_t pitch;
  int pair_bytes;  // Bytes for two pixels across.
  int shared_offset;
  int shared_pitch;
};

// The first plane is the pixels, or their luma. NV12 has one of chroma after it, I420 two.
struct Planes {
  int count;
  int64_t sample_bytes;
  Plane plane[3];

  template <int kLayout>
  __device__ bool has_chroma() const {
    return kLayout == kAnyFormat ? count > 1 : kLayout == kBytes420;
  }

  // Calls `move(index, offset, rows, row_bytes)` with each plane's part of `tile`.
  template <class Move>
  __device__ __forceinline__ void for_each(const Tile& tile, Move move) const {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (i == count) break;
      const int halved = i > 0;
      const int64_t offset = tile.plane * sample_bytes + plane[i].offset +
                             (tile.y >> halved) * plane[i].pitch +
                             int64_t{tile.x / 2} * plane[i].pair_bytes;
      move(i, offset, tile.height >> halved, tile.width / 2 * plane[i].pair_bytes);
    }
  }
};

struct FramePlan {
  Tiling tiling;
  Planes in, out;
  int groups;  // Across a tile.
  Divisor<uint32_t> by_groups;
};

// Replaces channels y and z by the chroma of the two 2 x 2 blocks of group `column` in `row`.
template <int kLayout>
__device__ __forceinline__ void read_chroma(Pixels& pixels, const ColorParams& p,
                                            const Rows (&planes)[3], int row, int column) {
  with_element<kLayout>(p.source.format.type, [&]<class T>(T) {
    Values<float, 4> uv;
    if (p.from.space == ColorSpace::kNv12) {
      uv = read_elements<kLayout, T, 4, false>(planes[1][row] + column * 4 * sizeof(T));
    } else {
      const auto u = read_elements<kLayout, T, 2, false>(planes[1][row] + column * 2 * sizeof(T));
      const auto v = read_elements<kLayout, T, 2, false>(planes[2][row] + column * 2 * sizeof(T));
      uv = {{u[0], v[0], u[1], v[1]}};
    }
#pragma unroll
    for (int i = 0; i < kPixels; ++i)
      pixels.color[i].y = uv[i & 2], pixels.color[i].z = uv[(i & 2) + 1];
  });
}

template <int kLayout>
__device__ __forceinline__ void write_chroma(const Pixels& pixels, const ColorParams& p,
                                             const Rows (&planes)[3], int row, int column) {
  with_element<kLayout>(p.target.format.type, [&]<class T>(T) {
    const bool interleaved = p.to.space == ColorSpace::kNv12;
    T* u = shared<T>(planes[1][row]) + column * (interleaved ? 4 : 2);
    T* v = interleaved ? u + 1 : shared<T>(planes[2][row]) + column * 2;
    constexpr float kGain = kResultGain<kLayout, T> / 4;
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      const Color *top = pixels.color + 2 * block, *bottom = top + kGroup;
      const int at = block * (interleaved ? 2 : 1);
      u[at] = narrow<T>(((top[0].y + top[1].y) + (bottom[0].y + bottom[1].y)) * kGain);
      v[at] = narrow<T>(((top[0].z + top[1].z) + (bottom[0].z + bottom[1].z)) * kGain);
    }
  });
}

template <int kIn, int kOut>
__global__ __launch_bounds__(kThreads,
                             12) void convert_frames(const __grid_constant__ ColorParams p,
                                                     const __grid_constant__ Conversion how,
                                                     const __grid_constant__ FramePlan plan) {
  const Tile tile = plan.tiling[blockIdx.x];
  const uint8_t* const end = p.source.pixels.data + p.target.samples * plan.in.sample_bytes;
  Rows in[3] = {}, out[3];
  plan.in.for_each(tile, [&](int i, int64_t offset, int rows, int row_bytes) {
    const Plane& plane = plan.in.plane[i];
    in[i] = start_loading_rows(plane.shared_offset,
                               {p.source.pixels.data + offset, plane.pitch, rows, row_bytes, end});
  });
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    out[i] = {plan.out.plane[i].shared_offset, plan.out.plane[i].shared_pitch};
  }
  finish_copies();

  const int in_group_bytes = kGroup * p.source.format.bytes();
  const int out_group_bytes = kGroup * p.target.format.bytes();
#pragma unroll 1
  for (int item = threadIdx.x; item < tile.height / 2 * plan.groups; item += blockDim.x) {
    uint32_t row = item;
    const int column = plan.by_groups.peel(row);
    Pixels pixels;
    read_pixels<kIn, false>(pixels, p.source.format, in[0][2 * row] + column * in_group_bytes,
                            in[0].pitch);
    if (plan.in.has_chroma<kIn>()) read_chroma<kIn>(pixels, p, in, row, column);
    convert<kIn, kOut>(pixels, how);
    write_pixels<kOut>(pixels, p.target.format, out[0][2 * row] + column * out_group_bytes,
                       out[0].pitch);
    if (plan.out.has_chroma<kOut>()) write_chroma<kOut>(pixels, p, out, row, column);
  }
  __syncthreads();
  plan.out.for_each(tile, [&](int i, int64_t offset, int rows, int row_bytes) {
    store_rows(p.target.data + offset, plan.out.plane[i].pitch, out[i], rows, row_bytes);
  });
}

// Describes a frame's planes, and reserves room for a tile of each at the end of `shared_bytes`.
Planes lay_out(ColorSpace space, PixelFormat format, Size frame, Size tile, int& shared_bytes) {
  Planes planes = {};
  planes.count = space == ColorSpace::kI420 ? 3 : space == ColorSpace::kNv12 ? 2 : 1;
  for (int i = 0; i < planes.count; ++i) {
    const int halved = i > 0;
    const int pair_bytes = (halved && space == ColorSpace::kI420 ? 1 : 2) * format.bytes();
    const int64_t pitch = int64_t{frame.width / 2} * pair_bytes;
    const int row_bytes = tile.width / 2 * pair_bytes;
    planes.plane[i] = {planes.sample_bytes, pitch, pair_bytes, shared_bytes, row_bytes};
    planes.sample_bytes += pitch * (frame.height >> halved);
    shared_bytes += loaded_bytes(tile.height >> halved, loaded_pitch(row_bytes, pitch));
  }
  return planes;
}

template <int kIn, int kOut>
cudaError_t launch_frames(const ColorParams& p, const Conversion& how, cudaStream_t stream) {
  constexpr int kMaxRowBytes = (kIn == kAnyFormat ? 8 : 3) << 10, kMaxRows = 64;
  Size frame = p.target.size;
  if (is_subsampled(p.to.space)) frame.height = frame.height / 3 * 2;
  const int pixel_bytes = p.source.format.bytes() + p.target.format.bytes();
  // 32 pixels are whole vectors in every plane.
  const int width = even_split(frame.width, kMaxRowBytes / pixel_bytes, 32);
  const Size tile = {
      even_split(frame.height, std::min(kBlockBytes / (width * pixel_bytes), kMaxRows), 2), width};

  int shared_bytes = 0;
  const Planes in = lay_out(p.from.space, p.source.format, frame, tile, shared_bytes);
  const Planes out = lay_out(p.to.space, p.target.format, frame, tile, shared_bytes);
  const FramePlan plan = {Tiling(p.target.samples, frame, tile), in, out, width / kGroup,
                          Divisor<uint32_t>(width / kGroup)};
  return launch(convert_frames<kIn, kOut>, {plan.tiling.count(), kThreads, shared_bytes}, stream, p,
                how, plan);
}

template <class Body>
cudaError_t with_byte_layout(ColorSpace space, int channels, Body body) {
  if (is_subsampled(space)) return body(std::integral_constant<int, kBytes420>());
  if (channels == 1) return body(std::integral_constant<int, 1>());
  if (channels == 3) return body(std::integral_constant<int, 3>());
  return body(std::integral_constant<int, 4>());
}

}  // namespace

cudaError_t launch_convert_color(const ColorParams& p, cudaStream_t stream) {
  const Conversion how = plan_conversion(p);
  if (p.source.format == kThreeFloats && p.target.format == kThreeFloats && !p.source.sizes.data) {
    return launch_floats(p, how, stream);
  }
  const bool bytes =
      p.source.format.type == PixelType::kUint8 && p.target.format.type == PixelType::kUint8;
  const bool linear = std::max(how.from, how.to) < Model::kHsv;
  if (!bytes || !(linear || (how.from <= Model::kBgr && how.to == Model::kHsv))) {
    return is_subsampled(p.from.space) || is_subsampled(p.to.space)
               ? launch_frames<kAnyFormat, kAnyFormat>(p, how, stream)
               : launch_run<kAnyFormat, kAnyFormat>(p, how, stream);
  }
  return with_byte_layout(p.from.space, p.source.format.channels, [&]<class In>(In) {
    return with_byte_layout(p.to.space, p.target.format.channels, [&]<class Out>(Out) {
      if constexpr (In::value == kBytes420 || Out::value == kBytes420) {
        return launch_frames<In::value, Out::value>(p, how, stream);
      } else {
        return launch_run<In::value, Out::value>(p, how, stream);
      }
    });
  });
}

}  // namespace jaxgpu
