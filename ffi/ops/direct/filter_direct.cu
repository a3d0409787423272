// A resize or a blur that has few taps, or the transpose of a resize, which is its image's
// gradient.
//
// With few taps, the general kernels spend more on handing values through shared memory than on
// filtering them. Here threads share only the weights. A block takes one tile:
// 1. It leaves the sample to resize_strips, if its box has too many taps after all.
// 2. It puts the TapWindow of each row and column in shared memory.
// 3. Each thread walks down a few channels of one column. It filters each input row horizontally
//    once, straight from global memory, and keeps the last kTaps of those to filter vertically.
#include "ops/direct/plans.h"
#include "ops/direct/tap_window.cuh"
#include "ops/filter/gaussian_filter.cuh"
#include "ops/resize/resize_filter.cuh"

namespace jaxgpu {

using Policy = DirectPolicy;

// Filters kCount adjacent channels across pixels of kChannels. A tap with no weight is not loaded,
// so it may be outside the image, and a NaN there does not spread.
template <class T, int kChannels, int kCount, int kTaps>
__device__ __forceinline__ Values<float, kCount> filter_across(
    const uint8_t* last_tap, const Values<float, kTaps>& weights) {
#ifdef __CUDA_ARCH__
  // The empty asm stops the compiler from working out this address again for each tap.
  asm("" : "+l"(last_tap));
#endif
  constexpr int64_t kPixelBytes = kChannels * sizeof(T);
  Values<LoadedElements<T, kCount>, kTaps> taps = {};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    if (weights[tap] != 0) taps[tap].load(last_tap - (kTaps - 1 - tap) * kPixelBytes);
  }
  Values<float, kCount> sums;
#pragma unroll
  for (int c = 0; c < kCount; ++c) {
    sums[c] = weights[0] * taps[0][c];
#pragma unroll
    for (int tap = 1; tap < kTaps; ++tap) sums[c] = fmaf(weights[tap], taps[tap][c], sums[c]);
  }
  return sums;
}

// The last kTaps input rows that a thread has filtered horizontally.
template <int kCount, int kTaps>
class RecentRows {
 public:
  // Makes the last row that of `window`. `filter` takes a row's index, and returns its sums.
  template <class Horizontal>
  __device__ __forceinline__ void move_to(const TapWindow<kTaps>& window, Horizontal filter) {
    const Interval wanted = {window.first, window.last + 1};
    if (wanted.begin < run_.begin || wanted.begin > run_.end || wanted.end < run_.end)
      run_ = {wanted.begin, wanted.begin};
#pragma unroll 1
    for (; run_.end < wanted.end; ++run_.end) {
#pragma unroll
      for (int tap = 1; tap < kTaps; ++tap) rows_[tap - 1] = rows_[tap];
      rows_[kTaps - 1] = filter(run_.end);
    }
  }

  // T is the type of the input's elements.
  template <class T>
  __device__ __forceinline__ float filter_down(const TapWindow<kTaps>& window, int channel) const {
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) add_tap<T>(sum, window.weights[tap], rows_[tap][channel]);
    return sum;
  }

 private:
  Values<Values<float, kCount>, kTaps> rows_ = {};
  Interval run_ = {0, 0};  // The rows that were filtered one after the other, up to the last.
};

// T is the type of the input's elements. A thread takes kCount of the kChannels.
template <class Filter, bool kTransposed, class T, class Result, bool kSaturates, int kChannels,
          int kCount, int kTaps>
__global__ __launch_bounds__(Policy::kMaxThreads, Policy::kMinBlocksPerSm) void filter_direct(
    const __grid_constant__ typename Filter::Params p, const __grid_constant__ DirectPlan plan) {
  constexpr DirectSplit kSplit(kChannels, kCount);
  using Window = TapWindow<kTaps>;
  static_assert(sizeof(Window) == Policy::window_bytes(kTaps) &&
                sizeof(OutputTransform) == Policy::kTransformBytes);
  const Tile tile = plan.tiling[blockIdx.x / kSplit.slabs];
  const Interval slab =
      Interval{0, kChannels}.part(blockIdx.x % kSplit.slabs, kSplit.slab_parts * kCount);
  const Image source = p.source[tile.plane];
  const Image input = kTransposed ? p.target[tile.plane] : source;
  const Filter horizontal(p, tile.plane, 0, source.width);
  const Filter vertical(p, tile.plane, 1, source.height);

  // Step 1: leave a sample that has too many taps, and rows of a gradient that have none.
  if (kTransposed ? vertical.outputs_reading({tile.y, tile.y + tile.height}).size() <= 0
                  : !fits_windows(horizontal, vertical, kTaps))
    return;

  // Step 2: fill the tables. The rows' windows come first, and the channels' transforms last.
  Window* const windows = shared<Window>(0);
  auto* const transforms = reinterpret_cast<OutputTransform*>(windows + tile.height + tile.width);
#pragma unroll 1
  for (int i = threadIdx.x; i < tile.height + tile.width; i += blockDim.x) {
    const bool is_row = i < tile.height;
    const Filter filter = is_row ? vertical : horizontal;
    const int output = is_row ? tile.y + i : tile.x + i - tile.height;
    if constexpr (kTransposed) {
      windows[i].set_to_readers(filter, output);
    } else {
      windows[i].set_to_taps(filter, output, is_row ? kSumGain<T> : kWeightGain<T>);
    }
  }
#pragma unroll 1
  for (int c = blockDim.x - 1 - threadIdx.x; c < slab.size(); c += blockDim.x) {
    transforms[c] =
        kTransposed ? OutputTransform{0, gradient_transform(p, tile.plane, slab.begin + c).gain, 0}
                    : output_transform_for_sums(p, tile.plane, slab.begin + c, 1);
  }
  __syncthreads();

  // Step 3: walk down. A tile that is narrower than a warp is cut into several bands of rows.
  uint32_t band = threadIdx.x;
  const uint32_t part = plan.threads_across.peel(band);
  const int x = part / kSplit.slab_parts, in_slab = part % kSplit.slab_parts * kCount;
  const Interval rows = Interval{0, tile.height}.part(band, plan.band_rows);
  if (rows.size() <= 0 || x >= tile.width || in_slab >= slab.size()) return;
  const Window column = windows[tile.height + x];
  Values<OutputTransform, kCount> own;
#pragma unroll
  for (int c = 0; c < kCount; ++c) {
    own[c] = transforms[in_slab + c];
    if (column.is_empty()) own[c].gain = 0, own[c].bias = own[c].fill;
  }
  const int channel = slab.begin + in_slab;
  const uint8_t* const last_tap =
      input.data + (int64_t{column.last} * kChannels + channel) * int{sizeof(T)};
  uint8_t* to =
      plan.output.at(tile.plane, tile.y + rows.begin, tile.x + x) + channel * sizeof(Result);
  const auto store = [&](auto value_of) {
    Elements<Result, kCount> elements;
#pragma unroll
    for (int c = 0; c < kCount; ++c) elements.values[c] = downcast<Result>(value_of(c));
    *reinterpret_cast<decltype(elements)*>(to) = elements;
  };
  const int last_prefetch =
      plan.prefetches && !column.is_empty() ? input.height - Policy::kPrefetchRows - 1 : -1;
  RecentRows<kCount, kTaps> recent;
  const Window* row = windows + rows.begin;
#pragma unroll 1
  for (int left = rows.size(); left > 0; --left, ++row, to += plan.output.pitch()) {
    if (row->is_empty()) {
      // The launcher has zeroed a gradient, which is faster where most of it has no taps.
      if (!kTransposed) store([&](int c) { return own[c].fill; });
      continue;
    }
    recent.move_to(*row, [&](int y) {
      const uint8_t* const from = last_tap + static_cast<uint32_t>(y) * input.pitch;
      if (y <= last_prefetch) prefetch_line(from + Policy::kPrefetchRows * input.pitch);
      return filter_across<T, kChannels, kCount>(from, column.weights);
    });
    store([&](int c) {
      const float sum = recent.template filter_down<T>(*row, c);
      return fmaf(kSaturates ? saturate(sum, full_scale(kPixelType<T>)) : sum, own[c].gain,
                  own[c].bias);
    });
  }
}

}  // namespace jaxgpu
