// Colour conversion to or from a 4:2:0 layout: NV12 or I420.
//
// A block takes one tile of a frame:
// 1. It loads the tile's part of each source plane into shared memory.
// 2. Each thread converts 4 x 2 pixels at a time, which share two chroma samples. Chroma is
//    repeated when it is read, and averaged when it is written.
// 3. It stores the tile's part of each result plane.
#include "ops/color/plans.h"
#include "ops/color/stages.cuh"

namespace jaxgpu {

constexpr int kThreads = ColorPolicy::kThreads;

// Sets channels y and z to the chroma of the two 2 x 2 blocks of group `column` in chroma row
// `row`.
template <int kLayout>
__device__ __forceinline__ void read_chroma(ThreadPixels& pixels, const ColorParams& p,
                                            const SharedRows (&planes)[3], int row, int column) {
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
    for (int i = 0; i < kThreadPixels; ++i)
      pixels.color[i].y = uv[i & 2], pixels.color[i].z = uv[(i & 2) + 1];
  });
}

// Writes the mean chroma of each of the two 2 x 2 blocks.
template <int kLayout>
__device__ __forceinline__ void write_chroma(const ThreadPixels& pixels, const ColorParams& p,
                                             const SharedRows (&planes)[3], int row, int column) {
  with_element<kLayout>(p.target.format.type, [&]<class T>(T) {
    const bool interleaved = p.to.space == ColorSpace::kNv12;
    T* u = shared<T>(planes[1][row]) + column * (interleaved ? 4 : 2);
    T* v = interleaved ? u + 1 : shared<T>(planes[2][row]) + column * 2;
    constexpr float kGain = kResultGain<kLayout, T> / 4;
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      const Color *top = pixels.color + 2 * block, *bottom = top + kGroupPixels;
      const int at = block * (interleaved ? 2 : 1);
      u[at] = downcast<T>(((top[0].y + top[1].y) + (bottom[0].y + bottom[1].y)) * kGain);
      v[at] = downcast<T>(((top[0].z + top[1].z) + (bottom[0].z + bottom[1].z)) * kGain);
    }
  });
}

template <int kIn, int kOut>
__global__ __launch_bounds__(kThreads, ColorPolicy::kMinBlocksPerSm) void convert_yuv420(
    const __grid_constant__ ColorParams p, const __grid_constant__ Conversion conversion,
    const __grid_constant__ Yuv420Plan plan) {
  // Step 1: load the source planes.
  const Tile tile = plan.tiling[blockIdx.x];
  const uint8_t* const end = p.source.pixels.data + p.target.samples * plan.in.sample_bytes;
  SharedRows in[3] = {}, out[3];
  plan.in.for_each(tile, [&](int i, int64_t offset, int rows, int row_bytes) {
    const FramePlane& plane = plan.in.plane[i];
    in[i] = start_loading_rows(plane.shared_offset,
                               {p.source.pixels.data + offset, plane.pitch, rows, row_bytes, end});
  });
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    out[i] = {plan.out.plane[i].shared_offset, plan.out.plane[i].shared_pitch};
  }
  wait_for_copies();

  // Step 2: convert.
  const int in_group_bytes = kGroupPixels * p.source.format.bytes();
  const int out_group_bytes = kGroupPixels * p.target.format.bytes();
#pragma unroll 1
  for (int item = threadIdx.x; item < tile.height / 2 * plan.groups; item += blockDim.x) {
    uint32_t row = item;
    const int column = plan.groups_divisor.peel(row);
    ThreadPixels pixels;
    read_pixels<kIn, false>(pixels, p.source.format, in[0][2 * row] + column * in_group_bytes,
                            in[0].pitch);
    if (plan.in.has_chroma<kIn>()) read_chroma<kIn>(pixels, p, in, row, column);
    convert_pixels<kIn, kOut>(pixels, conversion);
    write_pixels<kOut>(pixels, p.target.format, out[0][2 * row] + column * out_group_bytes,
                       out[0].pitch);
    if (plan.out.has_chroma<kOut>()) write_chroma<kOut>(pixels, p, out, row, column);
  }

  // Step 3: store the result planes.
  __syncthreads();
  plan.out.for_each(tile, [&](int i, int64_t offset, int rows, int row_bytes) {
    store_rows(p.target.data + offset, plan.out.plane[i].pitch, out[i], rows, row_bytes);
  });
}

}  // namespace jaxgpu
