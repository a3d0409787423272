// The antialiased linear resize of bytes, at the mild ratios of a training crop.
//
// There, moving floats through shared memory is what limits separable.cu. A triangle filter needs
// none: a source row counts towards two results at most. So a thread keeps its pixel's few weights
// in registers, walks down the source filtering each row across, and carries two running sums.
#include "kernels/triangle.h"

#include "kernels/filters.cuh"
#include "kernels/launch.cuh"
#include "kernels/pixels.cuh"

namespace jaxgpu {
namespace {

constexpr int kMaxThreads = 256, kMaxRegisterTaps = 8;

__device__ __forceinline__ float triangle(float distance, float slope) {
  return __saturatef(fmaf(-fabsf(distance), slope, 1));
}

// Filters one pixel of each row in turn, with kTaps weights in registers and the next row loading.
template <int kChannels, int kTaps>
class ShortRows {
 public:
  // The image is at least kTaps wide, and small enough for 32-bit offsets.
  __device__ __forceinline__ ShortRows(const Image& image, const Reach& reach, float slope, int row)
      : base_(image.data - (misalignment(image.data) & 3)), pitch_(image.pitch) {
    const int first = min(reach.first, image.width - kTaps);
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      weights_[i] =
          triangle(first + i - reach.whole - reach.fraction, slope) * kWeightGain<uint8_t>;
    }
    const uint32_t top = (misalignment(image.data) & 3) + first * kChannels;
    at_ = top + row * pitch_, bottom_ = top + (image.height - 1) * pitch_;
    load();
  }

  __device__ __forceinline__ Values<float, kChannels> next() {
    Words<kWords> bytes;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      bytes.word[i] = __funnelshift_r(loaded_[i], loaded_[i + 1], 8 * at_);
    }
    at_ = min(at_ + pitch_, bottom_);
    load();
    Values<float, kChannels> sum = {};
#pragma unroll
    for (int i = 0; i < kTaps * kChannels; ++i) {
      sum[i % kChannels] =
          fmaf(weights_[i / kChannels], unpack<uint8_t>(bytes, i), sum[i % kChannels]);
    }
    return sum;
  }

 private:
  static constexpr int kWords = ceil_div(kTaps * kChannels, 4), kRowsAhead = 2;

  // Only words that hold a wanted byte are read. A prefetch may lie beyond the buffer.
  __device__ __forceinline__ void load() {
    const auto* words = reinterpret_cast<const uint32_t*>(base_ + (at_ & ~3u));
#pragma unroll
    for (int i = 0; i < kWords; ++i) loaded_[i] = __ldg(words + i);
    if (at_ % 4 + kTaps * kChannels > 4 * kWords) loaded_[kWords] = __ldg(words + kWords);
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(words + pitch_ / 4 * kRowsAhead));
#endif
  }

  const uint8_t* base_;
  uint32_t pitch_, at_, bottom_;
  float weights_[kTaps];
  uint32_t loaded_[kWords + 1] = {};
};

// The same for any number of taps: for the odd sample that is much wider than guessed, tiny or
// huge, and for the pixels in a buffer's last word where that is not whole.
template <int kChannels>
struct LongRows {
  const Image& image;
  const Reach& reach;
  float slope;
  int row;

  __device__ __forceinline__ Values<float, kChannels> next() {
    const uint8_t* at = image.data + row++ * image.pitch + reach.first * kChannels;
    Values<float, kChannels> sum = {};
    float distance = reach.first - reach.whole;
#pragma unroll 4
    for (int taps = reach.last - reach.first + 1; taps > 0;
         --taps, distance += 1, at += kChannels) {
      const float weight = triangle(distance - reach.fraction, slope) * kWeightGain<uint8_t>;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum[c] = fmaf(weight, __uint_as_float(at[c]), sum[c]);
    }
    return sum;
  }
};

// Where one thread's results go, from the top of the source to its bottom.
template <int kChannels>
struct Column {
  uint8_t* to;
  int64_t pitch;
  PixelType type;
  Values<Levels, kChannels> levels;

  __device__ __forceinline__ void write(const Values<float, kChannels>& values) {
    with_pixel_type(type, [&]<class Result>(Result) {
      Elements<Result, kChannels> pixel;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) pixel.values[c] = narrow<Result>(values[c]);
      *reinterpret_cast<decltype(pixel)*>(to) = pixel;
    });
    to += pitch;
  }

  __device__ __forceinline__ void write_fill(int count) {
    Values<float, kChannels> fill;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) fill[c] = levels[c].fill;
#pragma unroll 1
    for (; count > 0; --count) write(fill);
  }
};

// One result row's taps, counted from a source row near the tile so that floats hold them well.
struct alignas(16) ResultRow {
  float first, last, centre;
  float gain;  // Normalises the weights. 0 marks a row of `fill`.
};

// Makes the results of the live rows from `rows` to `end`, whose centres go down the source. In
// enlarging, a source row counts towards many results, but each result needs only the last two.
template <bool kEnlarging, int kChannels, class SourceRows>
__device__ __forceinline__ void walk_down(SourceRows source, const ResultRow* rows,
                                          const ResultRow* end, float slope,
                                          Column<kChannels>& column) {
  Values<float, kChannels> older = {}, newer = {};
  float y = rows->first;
#pragma unroll 1
  do {
    const ResultRow row = rows[0];
    const float next_centre = rows[1].centre;
    Values<float, kChannels> sum;
    if constexpr (kEnlarging) {
#pragma unroll 1
      for (; y <= row.last; y += 1) older = newer, newer = source.next();
      const float upper = triangle(row.last - 1 - row.centre, 1),
                  lower = triangle(row.last - row.centre, 1);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum[c] = fmaf(upper, older[c], lower * newer[c]);
    } else {
      sum = newer, newer = {};
#pragma unroll 1
      for (; y <= row.last; y += 1) {
        const auto across = source.next();
        const float weight = triangle(y - row.centre, slope),
                    next_weight = triangle(y - next_centre, slope);
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          sum[c] = fmaf(weight, across[c], sum[c]);
          newer[c] = fmaf(next_weight, across[c], newer[c]);
        }
      }
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      sum[c] = fmaf(sum[c] * row.gain, column.levels[c].gain, column.levels[c].bias);
    }
    column.write(sum);
  } while (++rows != end);
}

template <int kChannels>
__global__ __launch_bounds__(kMaxThreads,
                             4) void resize_columns(const __grid_constant__ ResizeParams p,
                                                    const __grid_constant__ Tiling tiling,
                                                    const uint8_t* end_of_words) {
  const Tile tile = tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const BoxFilter down(p, tile.plane, 1, image.height);
  const int top_row = tile.y + (down.is_reversed() ? tile.height - 1 : 0);
  int* const origin = shared<int>(0);
  ResultRow* const rows = shared<ResultRow>(sizeof(ResultRow));
  float total;
  // One more than the tile has, for the last to look ahead to.
#pragma unroll 1
  for (int i = threadIdx.x; i <= tile.height; i += blockDim.x) {
    const int from = clamp(down.reach(top_row).whole, 0, image.height);
    const Reach reach = find_taps(down, top_row + (down.is_reversed() ? -i : i), total);
    rows[i] = {static_cast<float>(reach.first - from), static_cast<float>(reach.last - from),
               reach.whole - from + reach.fraction, reach.live ? 1 / total : 0};
    if (i == 0) *origin = from;
  }

  const int x = tile.x + threadIdx.x;
  const BoxFilter across(p, tile.plane, 0, image.width);
  const Reach reach = find_taps(across, x, total);
  Column<kChannels> column = {p.target.at(tile.plane, top_row, x),
                              down.is_reversed() ? -p.target.pitch() : p.target.pitch(),
                              p.target.format.type,
                              {}};
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    column.levels[c] = levels_of(p, tile.plane, c, full_scale(column.type) / 255);
    column.levels[c].apply_to_sums(kSumGain<uint8_t> / total);
  }

  __syncthreads();
  if (static_cast<int>(threadIdx.x) >= tile.width) return;

  int first = 0, end = reach.live ? tile.height : 0;
  while (first < end && rows[first].gain == 0) ++first;
  while (first < end && rows[end - 1].gain == 0) --end;
  column.write_fill(first);
  if (first < end) {
    const int taps = across.most_taps(), top = *origin + static_cast<int>(rows[first].first);
    const auto walk = [&](auto source) {
      if (down.slope() == 1) return walk_down<true>(source, rows + first, rows + end, 1, column);
      walk_down<false>(source, rows + first, rows + end, down.slope(), column);
    };
    const auto walk_short = [&]<int kTaps>() {
      walk(ShortRows<kChannels, kTaps>(image, reach, across.slope(), top));
    };
    // ShortRows loads whole words, one row ahead.
    const int bottom = *origin + static_cast<int>(rows[end - 1].last) + 1;
    const bool overreads = image.data + min(bottom, image.height - 1) * image.pitch +
                               min(reach.first + kMaxRegisterTaps, image.width) * kChannels >
                           end_of_words;
    if (taps > kMaxRegisterTaps || image.width < kMaxRegisterTaps || overreads ||
        image.height * image.pitch > INT32_MAX) {
      walk(LongRows<kChannels>{image, reach, across.slope(), top});
    } else if (taps <= 3) {
      walk_short.template operator()<3>();
    } else if (taps == 4) {
      walk_short.template operator()<4>();
    } else if (taps == 5) {
      walk_short.template operator()<5>();
    } else {
      walk_short.template operator()<kMaxRegisterTaps>();
    }
  }
  column.write_fill(tile.height - end);
}

}  // namespace

bool suits_triangle_kernel(const ResizeParams& p, float scale) {
  const int channels = p.source.format.channels;
  return p.source.format.type == PixelType::kUint8 && p.method == Method::kLinear && p.antialias &&
         (channels == 1 || channels == 3 || channels == 4) && 2 * scale <= kMaxRegisterTaps;
}

cudaError_t launch_triangle(const ResizeParams& p, cudaStream_t stream) {
  constexpr int kEnoughBlocks = 1024;
  const int width = even_split(p.target.size.width, kMaxThreads, kWarpSize);
  // Tall tiles share the set-up, but a small batch needs blocks for every SM, and the tiles of a
  // packed batch's largest image must not finish long after the rest.
  const int64_t rows =
      p.target.samples * ceil_div(p.target.size.width, width) * p.target.size.height;
  const int tallest = p.source.packed ? 4 : 28;
  const int height =
      even_split(p.target.size.height, clamp<int64_t>(rows / kEnoughBlocks, 4, tallest), 1);
  const Tiling tiling(p.target.samples, p.target.size, {height, width});
  const Grid grid = {tiling.count(), width, static_cast<int>((height + 2) * sizeof(ResultRow))};
  const int channels = p.source.format.channels;
  const uint8_t* end = p.source.pixels[std::max<int64_t>(p.target.samples - 1, 0)] +
                       int64_t{p.source.buffer.height} * p.source.buffer.width * channels;
  return launch(channels == 1   ? resize_columns<1>
                : channels == 3 ? resize_columns<3>
                                : resize_columns<4>,
                grid, stream, p, tiling, end - reinterpret_cast<uintptr_t>(end) % 4);
}

}  // namespace jaxgpu
