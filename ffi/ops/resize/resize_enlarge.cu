// Enlarges integers by a linear or area filter, which has two taps an axis.
//
// There is so little to compute that a thread's stores and its walk down the rows would be most of
// resize_columns.cu's time. Here a thread takes several adjacent elements, whatever their pixels.
#include "ops/resize/direct_filter.cuh"
#include "ops/resize/plans.h"

namespace jaxgpu {

using Policy = ResizeEnlargePolicy;
constexpr int kElements = Policy::kElements;

using Run = Values<float, kElements>;

// The taps of one output: a pixel, and the next if the axis has more than one.
struct alignas(8) Pair {
  int key;         // The first tap, or its complement if the output is `fill`.
  float fraction;  // The weight of the second.

  __device__ bool is_live() const { return key >= 0; }
  __device__ int first() const { return is_live() ? key : ~key; }
};

__device__ __forceinline__ Pair pair_of(const BoxFilter& filter, int output) {
  const Reach reach = filter.reach(output);
  const int first = max(min(reach.first, filter.extent - 2), 0);
  if (!reach.live) return {~first, 0};
  if (reach.first == reach.last) return {first, static_cast<float>(reach.first - first)};
  float weights[2];
  filter.with_shape([&](auto shape) {
    for (int i = 0; i < 2; ++i) weights[i] = shape(first + i - reach.whole - reach.fraction);
  });
  return {first, __fdividef(weights[1], weights[0] + weights[1])};
}

// The source pixels under the outputs from `one` to `other`. Rounding may set the taps of an output
// back from those of an earlier one that all but coincides.
struct Span {
  int first, count;

  __device__ __forceinline__ Span(Pair one, Pair other, int extent)
      : first(max(min(one.first(), other.first()) - 1, 0)),
        count(min(max(one.first(), other.first()) + 3, extent) - first) {}
};

// The start of a block's shared memory. The pairs of its columns follow, and then the stage.
struct alignas(16) Tables {
  Levels levels[Policy::kMaxChannels];
  Pair rows[Policy::kMaxTileRows + 1];
};

static_assert(sizeof(Tables) == Policy::kTableBytes && sizeof(Pair) == Policy::kPairBytes);

// Filters a thread's elements across.
template <class T>
class RunFilter {
 public:
  Run fill;

  // The tile's pixels begin at `left`, and the staged ones at `staged_left`.
  __device__ __forceinline__ RunFilter(const ResizeEnlargePlan& plan, const Pair* columns, int left,
                                       int staged_left, int first, int pixel_bytes)
      : pixel_bytes_(pixel_bytes) {
#pragma unroll
    for (int e = 0; e < kElements; ++e) {
      uint32_t x = first + e;
      const int channel = plan.channels.peel(x);
      const Levels levels = shared<Tables>(0)->levels[channel];
      const Pair pair = columns[x - left];
      offset_[e] = (pair.first() - staged_left) * pixel_bytes + channel * sizeof(T);
      weights_[0][e] = (1 - pair.fraction) * kWeightGain<T>;
      weights_[1][e] = pair.fraction * kWeightGain<T>;
      gain_[e] = pair.is_live() ? levels.gain : 0;
      bias_[e] = pair.is_live() ? levels.bias : levels.fill;
      fill[e] = levels.fill;
    }
  }

  // Taps that weigh nothing may lie a pixel or a row beyond the image's, as any bits are a number.
  __device__ __forceinline__ Run operator()(Shared row) const {
    Run line;
#pragma unroll
    for (int e = 0; e < kElements; ++e) {
      const float sum = fmaf(weights_[1][e], unpack(read_at<T>(row + pixel_bytes_, offset_[e])),
                             weights_[0][e] * unpack(read_at<T>(row, offset_[e])));
      line[e] = fmaf(sum, gain_[e], bias_[e]);
    }
    return line;
  }

 private:
  int pixel_bytes_;
  Values<int, kElements> offset_;
  Run weights_[2], gain_, bias_;
};

// Writes the tile's rows from `y` on, until it has passed `stop`, and returns the next. `to` is a
// row before the first to write.
template <class Result, class T>
__device__ __forceinline__ int descend(const RunFilter<T>& filter, Rows source, int y, int stop,
                                       uint8_t* to, uint32_t pitch) {
  const Pair* const rows = shared<Tables>(0)->rows;
  const auto write = [&](const Run& values) {
    const auto words = pack<Result>(values);
    Elements<uint32_t, sizeof(Result)> packed;
    memcpy(&packed, &words, sizeof(packed));
    *reinterpret_cast<decltype(packed)*>(to += pitch) = packed;
  };
  Pair pair = rows[y];
#pragma unroll 1
  while (y < stop) {
    if (!pair.is_live()) {
      write(filter.fill);
      pair = rows[++y];
      continue;
    }
    // Each row is filtered once, as long as results move down the source.
    int key = in_common(pair.key);
    Run upper = filter(source[key]);
#pragma unroll 2
    do {
      const Run lower = filter(source[key + 1]);
#pragma unroll 1
      do {
        Run values;
#pragma unroll
        for (int e = 0; e < kElements; ++e)
          values[e] = fmaf(pair.fraction, lower[e] - upper[e], upper[e]);
        write(values);
        pair = rows[++y];
      } while (pair.key == key);
      upper = lower;
    } while (pair.key == ++key && y < stop);
  }
  return y;
}

template <class T>
__global__ __maxnreg__(Policy::kRegisters) void resize_enlarge(
    const __grid_constant__ ResizeParams p, const __grid_constant__ ResizeEnlargePlan plan) {
  const Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  const BoxFilter across(p, tile.plane, 0, image.width, linear_or_area(p));
  const BoxFilter down(p, tile.plane, 1, image.height, linear_or_area(p));
  const int end = tile.x + tile.width, pixel_bytes = p.source.format.bytes();
  bool is_odd = max(across.most_taps(), down.most_taps()) > 2 ||
                fmaxf(across.scale(), down.scale()) > Policy::kMaxScale;
  // An infinite fill would not come through the difference of two rows.
  const float* const fill = p.levels[tile.plane];
#pragma unroll
  for (int c = 0; c < Policy::kMaxChannels; ++c) {
    is_odd |= c < (p.has_one_fill ? 1 : p.source.format.channels) && fabsf(fill[c]) == INFINITY;
  }
  if (is_odd) return filter_tile_directly<T>(p, tile);

  Tables& tables = *shared<Tables>(0);
  Pair* const columns = shared<Pair>(sizeof(Tables));
  const int left = plan.channels.divide(tile.x), pixels = plan.channels.divide(end - 1) + 1 - left;
#pragma unroll 1
  for (int i = threadIdx.x; i < pixels; i += blockDim.x) columns[i] = pair_of(across, left + i);
  // Counted from the last thread, as the first ones had the most to do above.
#pragma unroll 1
  for (int i = blockDim.x - 1 - threadIdx.x; i < tile.height; i += blockDim.x) {
    tables.rows[i] = pair_of(down, tile.y + i);
  }
  if (const int c = threadIdx.x; c < p.source.format.channels) {
    tables.levels[c] = levels_of_sums(p, tile.plane, c, kSumGain<T>);
    if (c == 0) tables.rows[tile.height].key = INT32_MAX;
  }
  __syncthreads();

  const Span wide(columns[0], columns[pixels - 1], image.width);
  const int row_bytes = wide.count * pixel_bytes;
  // All rows at once, unless the box is larger than was guessed.
  const float room = __fdividef(plan.stage_bytes, loaded_pitch(row_bytes, image.pitch));
  const int rows_at_once = fminf(__fdividef(room - Policy::kHalo, down.scale()), tile.height);
#pragma unroll 1
  for (int y = 0;; __syncthreads()) {
    const int stop = min(y + rows_at_once, tile.height);
    const Span tall(tables.rows[y], tables.rows[stop - 1], image.height);
    const uint8_t* const origin = image.data + tall.first * image.pitch + wide.first * pixel_bytes;
    const Rows staged =
        start_loading_rows(plan.stage, {origin, image.pitch, tall.count, row_bytes, image.end()});
    // Threads beyond the tile repeat its last elements, which spares the rest a test.
    const int first = min(tile.x + static_cast<int>(threadIdx.x) * kElements, end - kElements);
    const RunFilter<T> filter(plan, columns, left, wide.first, first, pixel_bytes);
    uint8_t* const to =
        p.target.at(tile.plane, tile.y, 0) + int64_t{first} * p.target.format.element_bytes;
    finish_copies();
    y = with_pixel_type(p.target.format.type, [&]<class Result>(Result) {
      return descend<Result>(filter, {in_common(staged[-tall.first]), in_common(staged.pitch)},
                             in_common(y), in_common(stop), to + (y - 1) * p.target.pitch(),
                             p.target.pitch());
    });
    if (y == tile.height) return;
  }
}

}  // namespace jaxgpu
