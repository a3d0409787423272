// Stages a window of an image in shared memory together with its border, so that the taps read from
// it need no bounds checks.
#pragma once

#include "device/borders.cuh"
#include "device/images.h"
#include "device/staging.cuh"

namespace jaxgpu {

// A rectangle of pixels, which may reach beyond the image.
struct Window {
  int y, x, height, width;

  // Returns the part that lies in the image, or within `margin` of it.
  __device__ __forceinline__ Window clipped_to(const Image& image, int margin = 0) const {
    const auto row = [&](int i) { return clamp(i, -margin, image.height + margin); };
    const auto column = [&](int i) { return clamp(i, -margin, image.width + margin); };
    return {row(y), column(x), row(y + height) - row(y), column(x + width) - column(x)};
  }

  __device__ __forceinline__ bool lies_in(const Image& image) const {
    return min(y, x) >= 0 && y + height <= image.height && x + width <= image.width;
  }
};

// Overwrites the bytes of one vector that lie outside [begin, end) with those of `word`.
__device__ __forceinline__ void fill_around(SharedOffset vector, SharedOffset begin,
                                            SharedOffset end, uint32_t word) {
  auto words = read_shared_bytes<kVectorBytes, kVectorBytes>(vector);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto from = [&](SharedOffset at) {
      return __funnelshift_lc(0, UINT32_MAX, 8 * max(at - vector - 4 * i, 0));
    };
    const uint32_t kept = from(begin) & ~from(end);
    words.word[i] = (words.word[i] & kept) | (word & ~kept);
  }
  write_words(shared<uint8_t>(vector), words);
}

// Repeats `word` over a staged row of `bytes`, except from `begin` to `end`.
__device__ __forceinline__ void fill_row(SharedOffset row, int bytes, SharedOffset begin,
                                         SharedOffset end, uint32_t word) {
  const auto fill = [&](SharedOffset at, SharedOffset stop) {
#pragma unroll 1
    for (at &= -kVectorBytes; at < stop; at += kVectorBytes) {
      *shared<uint4>(at) = {word, word, word, word};
    }
  };
  if (begin == end) return fill(row, row + bytes);
  fill(row, begin & -kVectorBytes);
  if (begin > row) fill_around(begin & -kVectorBytes, begin, end, word);
  if (end < row + bytes) {
    fill_around(end & -kVectorBytes, begin, end, word);
    fill(end + kVectorBytes, row + bytes);
  }
}

// Loads `window` at about `to`, fills in its border, and returns its rows ready to read. The whole
// block must call it. A pixel is `units` values of type Unit. For a constant border, `fill(u)`
// gives the first four units of a pixel, and any others repeat them. The image may be empty only if
// the window is.
template <class Unit, class Fill>
__device__ __forceinline__ SharedRows stage_window(SharedOffset to, const Image& image,
                                                   const Window& window, int units, Border border,
                                                   Fill fill) {
  const int bytes = units * sizeof(Unit);
  const auto pixel_at = [&](int y, int x) {
    return image.data + y * image.pitch + int64_t{x} * bytes;
  };
  const SharedRows staged = {to + misalignment(pixel_at(window.y, window.x)),
                             loaded_pitch(window.width * bytes, image.pitch)};
  Window inner = window.clipped_to(image);
  if (!inner.width || !inner.height) inner = {window.y, window.x, 0, 0};
  const int above = inner.y - window.y, before = inner.x - window.x;
  start_loading_rows(
      SharedRows{staged[above] + before * bytes, staged.pitch},
      {pixel_at(inner.y, inner.x), image.pitch, inner.height, inner.width * bytes, image.end()});
  wait_for_copies();
  if (inner.height == window.height && inner.width == window.width) return staged;

  // The border is filled after the copies end, because they are whole vectors that overrun the ends
  // of their rows. kLanes adjacent threads share a row of the border.
  constexpr int kLanes = 8;
  Unit constant[4] = {};
#pragma unroll
  for (int u = 0; u < 4; ++u) {
    if (u < units) constant[u] = fill(u);
  }
  if constexpr (sizeof(Unit) <= 4) {
    // Most fills are the same in every channel, and those are written as whole vectors.
    bool is_uniform_fill = border == Border::kConstant;
#pragma unroll
    for (int u = 1; u < 4; ++u) is_uniform_fill &= u >= units || constant[u] == constant[0];
    if (is_uniform_fill) {
      const uint32_t word = constant[0] * (UINT32_MAX / Unit(-1));
#pragma unroll 1
      for (int row = threadIdx.x; row < window.height; row += blockDim.x) {
        const int kept = row >= above && row < above + inner.height ? inner.width : 0;
        const SharedOffset begin = staged[row] + before * bytes;
        fill_row(staged[row], window.width * bytes, begin, begin + kept * bytes, word);
      }
      __syncthreads();
      return staged;
    }
  }
#pragma unroll 1
  for (int row = threadIdx.x / kLanes; row < window.height; row += blockDim.x / kLanes) {
    const int skipped = row >= above && row < above + inner.height ? inner.width : 0;
    const auto for_each_outside = [&](auto set) {
#pragma unroll 1
      for (int i = threadIdx.x % kLanes; i < window.width - skipped; i += kLanes) {
        const int column = i < before ? i : i + skipped;
        set(shared<Unit>(staged[row] + column * bytes), window.x + column);
      }
    };
    if (border == Border::kConstant) {
      for_each_outside([&](Unit* pixel, int) {
        for (int u = 0; u < units; ++u) pixel[u] = constant[u % 4];
      });
    } else {
      const int y = fold_index(window.y + row, image.height, border);
      const bool row_is_staged = y >= inner.y && y < inner.y + inner.height;
      for_each_outside([&](Unit* pixel, int outside) {
        const int x = fold_index(outside, image.width, border);
        const auto copy = [&](const void* from) {
#pragma unroll 1
          for (int u = 0; u < units; ++u) pixel[u] = static_cast<const Unit*>(from)[u];
        };
        if (row_is_staged && x >= inner.x && x < inner.x + inner.width) {
          copy(shared<Unit>(staged[y - window.y] + (x - window.x) * bytes));
        } else {
          copy(pixel_at(y, x));
        }
      });
    }
  }
  __syncthreads();
  return staged;
}

}  // namespace jaxgpu
