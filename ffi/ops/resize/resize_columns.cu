// Resizes pixels of up to four channels by a linear, area or cubic filter.
//
// Moving floats through shared memory is what limits separable.cu, and these filters need none. A
// thread walks down one column of the result, filters each staged source row across, and filters
// those down in its registers.
#include "ops/resize/direct_filter.cuh"
#include "ops/resize/horizontal_filter.cuh"
#include "ops/resize/plans.h"
#include "ops/resize/row_loader.cuh"
#include "ops/resize/vertical_filter.cuh"

namespace jaxgpu {

// The start of a block's shared memory. What follows is laid out by the sample's scale.
struct alignas(16) Tables {
  RowLoader::State loader;
  ResultRow rows[kMaxDescentRows + 1];
  int end_columns[2][2];  // The first and last taps of the tile's first and last pixels.
  Levels levels[4];
  Shape down;
  bool enlarges, reversed;
};

static_assert(sizeof(Tables) == ResizeColumnsPolicy::kTableBytes);
constexpr Shared kLoaderState = 0;  // Where Tables::loader lies.

// Where one thread's results go, in the order of the tables' rows.
template <class T, int kChannels>
class Column {
 public:
  using Pixel = Values<float, kChannels>;

  __device__ __forceinline__ Column(const Target& target, const Tables& tables, const Tile& tile,
                                    int x)
      : tables_(tables),
        last_(target.at(tile.plane, tile.y + (tables.reversed ? tile.height : -1), x)),
        pitch_(tables.reversed ? -target.pitch() : target.pitch()),
        type_(target.format.type) {}

  // `gain` makes values of sums. A column that is not live has sums of 0, and becomes `fill`.
  __device__ __forceinline__ void set_gain(float gain, bool live) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const Levels levels = tables_.levels[c];
      gain_[c] = live ? levels.gain * gain : 0, bias_[c] = live ? levels.bias : levels.fill;
    }
  }

  __device__ __forceinline__ void write_sums(const Pixel& sums) { write(values_of(sums)); }

  // Calls `body` with a function that does as `write_sums`. Choosing a type costs about as much as
  // writing it, so the usual ones are chosen only once.
  template <class Body>
  __device__ __forceinline__ void with_writer(Body body) {
    if (type_ == kPixelType<T>)
      return body([&](const Pixel& sums) { write_as<T>(values_of(sums)); });
    if constexpr (sizeof(T) == 1) {
      if (type_ == PixelType::kBfloat16)
        return body([&](const Pixel& sums) { write_as<BFloat16>(values_of(sums)); });
    }
    body([&](const Pixel& sums) { write_sums(sums); });
  }

  __device__ __forceinline__ void write_fill(int count) {
#pragma unroll 1
    for (; count > 0; --count) {
      Pixel fill;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) fill[c] = tables_.levels[c].fill;
      write(fill);
    }
  }

 private:
  __device__ __forceinline__ Pixel values_of(Pixel sums) const {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) sums[c] = fmaf(sums[c], gain_[c], bias_[c]);
    return sums;
  }

  template <class Result>
  __device__ __forceinline__ void write_as(const Pixel& values) {
    Elements<Result, kChannels> pixel;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) pixel.values[c] = narrow<Result>(values[c]);
    *reinterpret_cast<decltype(pixel)*>(last_ += pitch_) = pixel;
  }

  __device__ __forceinline__ void write(const Pixel& values) {
    with_pixel_type(type_, [&]<class Result>(Result) { write_as<Result>(values); });
  }

  const Tables& tables_;
  uint8_t* last_;  // A row before the next to write.
  int64_t pitch_;
  PixelType type_;
  Pixel gain_ = {}, bias_ = {};
};

// The last threads work out the rows, and those in the middle the levels. The first will load.
__device__ __forceinline__ void fill_tables(Tables& tables, const ResizeParams& p, const Tile& tile,
                                            int source_height, Method method) {
  if (const int i = blockDim.x - 1 - threadIdx.x; i < tile.height) {
    const BoxFilter down(p, tile.plane, 1, source_height, method);
    tables.rows[i] = ResultRow::of(down, tile.y + (down.is_reversed() ? tile.height - 1 - i : i));
    if (i == 0) {
      tables.down = down.shape();
      tables.enlarges = down.enlarges(), tables.reversed = down.is_reversed();
    }
  }
  if (const int c = threadIdx.x - blockDim.x / 2; c >= 0 && c < p.source.format.channels) {
    tables.levels[c] = levels_of_sums(p, tile.plane, c, 1);
  }
}

template <class Weights, int kSlots>
__global__ __maxnreg__(ResizeColumnsPolicy::registers(kSlots)) void resize_columns(
    const __grid_constant__ ResizeParams p, const __grid_constant__ ResizeColumnsPlan plan) {
  using T = typename Weights::Element;
  using SlotWeights = Elements<float, kSlots>;
  constexpr int kChannels = Weights::kChannels, kPixelBytes = kChannels * sizeof(T);
  constexpr int kRows = ResizeColumnsPolicy::rows_at_once(kChannels);
  const Method method = kSlots == 4                                        ? Method::kCubic
                        : std::is_same_v<Weights, ShortWeights<kChannels>> ? Method::kLinear
                                                                           : linear_or_area(p);
  Tables& tables = *shared<Tables>(0);
  Tile tile = plan.tiling[blockIdx.x];
  const Image image = p.source[tile.plane];
  if (p.source.is_packed()) {
    const float scale = BoxFilter(p, tile.plane, 0, image.width, method).scale();
    if (scale > plan.slicing.fair_scale) tile = plan.slicing(tile, scale, p.target.size.height);
    if (tile.height <= 0 || tile.width <= 0) return;
    tile = {tile.plane, in_common(tile.y), in_common(tile.x), in_common(tile.height),
            in_common(tile.width)};
  }
  RowLoader::prepare(kLoaderState);
  fill_tables(tables, p, tile, image.height, method);
  // Threads beyond the tile repeat its last pixel, which spares the rest a test.
  const int x = tile.x + min(static_cast<int>(threadIdx.x), tile.width - 1);
  const BoxFilter across(p, tile.plane, 0, image.width, method);
  const Reach reach = across.reach(x);
#pragma unroll
  for (int end = 0; end < 2; ++end) {
    if (static_cast<int>(threadIdx.x) != end * (tile.width - 1)) continue;
    tables.end_columns[end][0] = reach.first, tables.end_columns[end][1] = reach.last;
  }
  __syncthreads();

  const int left = min(tables.end_columns[0][0], tables.end_columns[1][0]);
  const int right = max(tables.end_columns[0][1], tables.end_columns[1][1]);
  int first = 0, end = left <= right ? tile.height : 0;
  while (first < end && tables.rows[first].gain == 0) ++first;
  while (first < end && tables.rows[end - 1].gain == 0) --end;
  Column<T, kChannels> column(p.target, tables, tile, x);
  column.write_fill(first);
  if (first == end) return column.write_fill(tile.height - end);

  ResultRow* const rows = tables.rows + first;
  const bool enlarges = tables.enlarges;
  // In enlarging, an earlier row may be due one later than the last.
  const int count = end - first, bottom = min(rows[count - 1].last + enlarges, image.height - 1);
  const int entries = enlarges ? count : round_up(bottom + 1 - rows->first, kRows);
  const int row_bytes = (right - left + 1) * kPixelBytes;
  const int pitch = loaded_pitch(row_bytes, image.pitch);

  // Two stages take what the weights leave. Taps past the rows of one must not reach the other.
  RowFilter<Weights> filter(across, left, right, tile.width);
  const Shared table = sizeof(Tables) + filter.bytes_of_weights();
  const Shared stages = table + round_up<int>(entries * sizeof(SlotWeights), kVectorBytes);
  const int stage_bytes = (plan.shared_bytes - stages) / 2 & -kVectorBytes;
  const int room = stage_bytes - filter.bytes_of_taps() - 2 * kVectorBytes;
  const int stage_rows = static_cast<int>(__fdividef(room, pitch)) & -kRows;
  if (stage_rows < kRows || filter.has_too_many_taps()) {
    if (static_cast<int>(threadIdx.x) >= tile.width) return;
    column.set_gain(1, reach.live);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      column.write_sums(filter_directly<T, kChannels>(image, kChannels, across, reach,
                                                      tables.down.known_as(method), rows[i]));
    }
    return column.write_fill(tile.height - end);
  }
  const RowLoader loader(kLoaderState,
                         {image.data + left * kPixelBytes, image.end(), image.pitch, row_bytes});
  const auto start_stage = [&](int y, bool odd) {
    loader.start(stages + odd * stage_bytes, y, min(bottom + 1 - y, stage_rows));
  };
  start_stage(rows->first, false);
  column.set_gain(filter.weigh(across, reach, sizeof(Tables)), reach.live);
  plan_descent(tables.down.known_as(method), enlarges, rows, count, shared<SlotWeights>(table),
               entries);
  loader.finish(false);

  const auto descend = [&](auto descent, auto write) {
#pragma unroll 1
    for (bool odd = false;; loader.finish(odd = !odd)) {
      Rows staged = loader.rows_in(stages + odd * stage_bytes, descent.y());
      const int stop = min(descent.y() + stage_rows, bottom + 1);
      if (stop <= bottom) start_stage(stop, !odd);
#pragma unroll 1
      for (; in_step(descent.y() < stop); staged.origin = staged[kRows]) {
        const auto pixels = filter.template sums<kRows>(staged);
#pragma unroll
        for (int r = 0; r < kRows; ++r) descent.take(pixels[r], write);
      }
      if (stop > bottom) return;
    }
  };
  column.with_writer([&](auto write) {
    if (enlarges) {
      descend(Descent<T, kChannels, kSlots, true>(rows, shared<SlotWeights>(table)), write);
    } else {
      descend(Descent<T, kChannels, kSlots, false>(rows, shared<SlotWeights>(table)), write);
    }
  });
  column.write_fill(tile.height - end);
}

}  // namespace jaxgpu
