// Resizes pixels of up to four channels by a linear, area or cubic filter.
//
// Moving floats through shared memory is what limits separable.cu, and these filters need none. A
// thread walks down one column of the result, filters each staged source row across, and filters
// those down in its registers.
#include <algorithm>
#include <cstddef>

#include "kernels/descent.cuh"
#include "kernels/direct_filter.cuh"
#include "kernels/launch.cuh"
#include "kernels/row_filter.cuh"
#include "kernels/row_loader.cuh"
#include "kernels/slicing.cuh"

namespace jaxgpu {
namespace {

constexpr int kMaxThreads = 256;
// Source rows that share the load of a weight.
constexpr int rows_at_once(int channels) { return channels == 1 ? 4 : 2; }

struct Plan {
  // The last samples have low tiles, so that all SMs finish together.
  Tiling tall, low;
  uint32_t tall_samples;
  // A warp beyond them only works out the rows, while they work out their columns.
  uint32_t threads;
  int shared_bytes;
  Slicing slicing;

  __device__ __forceinline__ Tile operator[](uint32_t block) const {
    const uint32_t tall_blocks = tall.count();
    if (block < tall_blocks) return tall[block];
    Tile tile = low[block - tall_blocks];
    tile.plane += tall_samples;
    return tile;
  }
};

// The start of a block's shared memory. What follows is laid out by the sample's scale.
struct alignas(16) Tables {
  RowLoader::State loader;
  ResultRow rows[kMaxDescentRows + 1];
  int end_columns[2][2];  // The first and last taps of the tile's first and last pixels.
  Levels levels[4];
  Shape down;
  bool enlarges, reversed;
};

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
        return body([&](const Pixel& sums) { write_as<__nv_bfloat16>(values_of(sums)); });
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
__global__ __maxnreg__(kSlots == 2 ? 56
                                   : 64) void resize_columns(const __grid_constant__ ResizeParams p,
                                                             const __grid_constant__ Plan plan) {
  using T = typename Weights::Element;
  using SlotWeights = Elements<float, kSlots>;
  constexpr int kChannels = Weights::kChannels, kPixelBytes = kChannels * sizeof(T);
  constexpr int kRows = rows_at_once(kChannels);
  const Method method = kSlots == 4                                        ? Method::kCubic
                        : std::is_same_v<Weights, ShortWeights<kChannels>> ? Method::kLinear
                                                                           : linear_or_area(p);
  Tables& tables = *shared<Tables>(0);
  Tile tile = plan[blockIdx.x];
  const Image image = p.source[tile.plane];
  if (p.source.packed) {
    const float scale = BoxFilter(p, tile.plane, 0, image.width, method).scale();
    if (scale > plan.slicing.fair_scale) tile = plan.slicing(tile, scale, p.target.size.height);
    if (tile.height <= 0 || tile.width <= 0) return;
    tile = {tile.plane, in_common(tile.y), in_common(tile.x), in_common(tile.height),
            in_common(tile.width)};
  }
  RowLoader::prepare(offsetof(Tables, loader));
  fill_tables(tables, p, tile, image.height, method);
  // Unlike __syncthreads, this barrier may be reached in two places.
  if (in_step(threadIdx.x >= plan.threads)) return __barrier_sync(0);
  // Threads beyond the tile repeat its last pixel, which spares the rest a test.
  const int x = tile.x + min(static_cast<int>(threadIdx.x), tile.width - 1);
  const BoxFilter across(p, tile.plane, 0, image.width, method);
  const Reach reach = across.reach(x);
#pragma unroll
  for (int end = 0; end < 2; ++end) {
    if (static_cast<int>(threadIdx.x) != end * (tile.width - 1)) continue;
    tables.end_columns[end][0] = reach.first, tables.end_columns[end][1] = reach.last;
  }
  __barrier_sync(0);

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
  const RowLoader loader(offsetof(Tables, loader),
                         {image.data + left * kPixelBytes, image.end(), image.pitch, row_bytes},
                         plan.threads);
  const auto start_stage = [&](int y, bool odd) {
    loader.start(stages + odd * stage_bytes, y, min(bottom + 1 - y, stage_rows));
  };
  start_stage(rows->first, false);
  column.set_gain(filter.weigh(across, reach, sizeof(Tables)), reach.live);
  plan_descent(tables.down.known_as(method), enlarges, rows, count, shared<SlotWeights>(table),
               entries, plan.threads);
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

// With less, stages are too short to be worth a barrier. With more, an SM holds too few blocks.
constexpr int kLeastBytesPerThread = 192, kRoomyBytes = 48 << 10;

// The height of the tile for which a width is chosen.
constexpr int kUsualRows = 32;

int slots_of(Method method) { return method == Method::kCubic ? 4 : 2; }

// The weights of an area filter can all be tiny.
bool has_short_weights(const ResizeParams& p) {
  return allows_short_weights(p.source.format.type, p.target.format.type) &&
         p.method != Method::kArea;
}

// The shared memory that a tile needs, if the guesses are right.
float bytes_for(const ResizeParams& p, Guess across, Guess down, Size tile) {
  const float taps = across.taps + 8;
  const float row_bytes = (tile.width * across.scale + taps) * p.source.format.bytes() + 64;
  const float weights =
      taps * (tile.width * (has_short_weights(p) ? 2 : 4) + 2 * p.source.format.bytes());
  const float entries = std::max<float>(tile.height * down.scale + down.taps + 2, tile.height);
  return sizeof(Tables) + weights + entries * slots_of(p.method) * sizeof(float) +
         2 * rows_at_once(p.source.format.channels) * row_bytes;
}

int tallest_tile(const ResizeParams& p, Guess down) {
  // The tiles of a packed batch's largest image must not finish long after the rest.
  if (p.source.packed) return clamp(p.target.size.height / 22, 8, 24);
  if (down.scale >= 1) return p.source.format.channels == 1 ? kMaxDescentRows : 48;
  // Enlarging wide pixels waits on memory, which prefers blocks to write close together.
  return p.target.format.bytes() > 8 ? 24 : kMaxDescentRows;
}

Slicing plan_slicing(const ResizeParams& p, Guess across, Guess down, Size tile, int bytes) {
  const int rows = p.target.size.height;
  Slicing slicing = {across.scale, tile.height, ceil_div(rows, tile.height)};
  for (; bytes_for(p, across, down, tile) <= bytes; across = across * 1.1f, down = down * 1.1f) {
    slicing.fair_scale = across.scale;
  }
  while (slicing.most_slices < slicing.tiles && slicing.height_of(slicing.most_slices + 1, rows) <=
                                                    std::min(kMaxDescentRows, tile.width)) {
    ++slicing.most_slices;
  }
  return slicing;
}

template <class Weights>
cudaError_t launch_by_weights(const ResizeParams& p, Guess across, Guess down,
                              cudaStream_t stream) {
  const Size size = p.target.size;
  int width = even_split(size.width, kMaxThreads, kWarpSize);
  while (width > kWarpSize && bytes_for(p, across, down, {kUsualRows, width}) > kRoomyBytes) {
    width = even_split(size.width, width - kWarpSize, kWarpSize);
  }

  // Tall tiles share the set-up, but a batch should give each SM several. A small batch gets no
  // more than run at once, as a few left over would take as long again.
  constexpr int kManyBlocks = 1024, kLowBlocks = 800;
  constexpr int kFairRows = 12, kMostRowsOfSmall = 16;
  // The more that a resize shrinks, the fewer rows are worth a set-up.
  const int least_rows = down.scale > 4 ? 1 : down.scale > 1 ? 2 : 4;
  const int64_t strips = p.target.samples * ceil_div(size.width, width);
  // Tiles of a row or two that shrink much would read most source rows twice.
  const int sms = count_sms(),
            blocks_per_sm = down.scale > 4 && strips * size.height <= 8 * sms ? 2 : 4;
  const int at_once = blocks_per_sm * sms / std::max<int64_t>(strips, 1);
  const bool small = at_once && size.height <= at_once * kMostRowsOfSmall;
  const int64_t wanted = small ? std::max(ceil_div(size.height, at_once), least_rows)
                               : std::max<int64_t>(strips * size.height / kManyBlocks, kFairRows);
  // Each row takes a thread to set up.
  const int height =
      even_split(size.height, std::min<int64_t>({wanted, tallest_tile(p, down), width}), 1);
  const Size low = {even_split(size.height, height / 3, 1), width};
  const bool ends_low = !small && !p.source.packed && height > kFairRows && down.scale >= 1 &&
                        p.source.format.channels > 1;
  const int64_t low_blocks = ends_low ? kLowBlocks : 0;
  const int64_t low_samples =
      std::min(low_blocks / std::max<int64_t>(Tiling(1, size, low).count(), 1), p.target.samples);
  const uint32_t tall_samples = p.target.samples - low_samples;

  // A small batch has no other blocks to work while one waits, so its stages fill an SM.
  const int least = small             ? std::min(shared_bytes_of_each(blocks_per_sm), kSharedLimit)
                    : p.source.packed ? kRoomyBytes
                                      : kLeastBytesPerThread * width;
  const int bytes = clamp<float>(bytes_for(p, across, down, {height, width}), least, kSharedLimit);
  const Plan plan = {
      Tiling(tall_samples, size, {height, width}),
      Tiling(low_samples, size, low),
      tall_samples,
      static_cast<uint32_t>(width),
      bytes,
      p.source.packed ? plan_slicing(p, across, down, {height, width}, bytes) : Slicing{}};
  // Nor do other blocks hide its set-up, so a spare warp shortens that.
  const int threads = std::min(width + small * kWarpSize, kMaxThreads);
  return launch(slots_of(p.method) == 2 ? resize_columns<Weights, 2> : resize_columns<Weights, 4>,
                {plan.tall.count() + plan.low.count(), threads, bytes}, stream, p, plan);
}

template <int kChannels>
cudaError_t launch_by_type(const ResizeParams& p, Guess across, Guess down, cudaStream_t stream) {
  if (has_short_weights(p)) {
    return launch_by_weights<ShortWeights<kChannels>>(p, across, down, stream);
  }
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    return launch_by_weights<FloatWeights<T, kChannels>>(p, across, down, stream);
  });
}

}  // namespace

bool suits_columns(const ResizeParams& p, Guess across, Guess down) {
  return has_channels(p.source.format.channels) &&
         (p.method == Method::kLinear || p.method == Method::kCubic || p.method == Method::kArea) &&
         bytes_for(p, across, down, {kUsualRows, kWarpSize}) <= kRoomyBytes;
}

cudaError_t launch_columns(const ResizeParams& p, Guess across, Guess down, cudaStream_t stream) {
  return with_channels(p.source.format.channels, [&](auto channels) {
    return launch_by_type<channels.value>(p, across, down, stream);
  });
}

}  // namespace jaxgpu
