// Filters one pixel of a resize across, in each of many staged rows.
//
// Taps come in groups that fill a word for each channel. A thread keeps its groups' weights in
// shared memory, so their number is free.
#pragma once

#include "device/short_weights.cuh"
#include "ops/resize/box_filter.cuh"

namespace jaxgpu {

template <class T, int kChannelCount>
struct FloatWeights {
  static constexpr int kChannels = kChannelCount, kTaps = 4 / sizeof(T), kMaxTaps = 1024;
  static constexpr float kSumGain = jaxgpu::kSumGain<T>;
  using Element = T;
  using Sums = Values<float, kChannels>;
  using Group = Elements<float, kTaps>;

  // Also adds the weights to `total`.
  static __device__ __forceinline__ Group group(Values<float, kTaps> weights, float& total) {
#pragma unroll
    for (float& weight : weights.value) total += weight, weight *= kWeightGain<T>;
    return {weights};
  }

  static __device__ __forceinline__ void add(Sums& sums, const Group& group,
                                             const Words<kChannels>& words) {
#pragma unroll
    for (int i = 0; i < kTaps * kChannels; ++i) {
      add_tap<T>(sums[i % kChannels], group.values[i / kChannels], unpack<T>(words, i));
    }
  }
};

template <int kChannelCount>
struct ShortWeights {
  // More taps could overflow a sum.
  static constexpr int kChannels = kChannelCount, kTaps = 4, kMaxTaps = 256;
  static constexpr float kSumGain = 1;
  using Element = uint8_t;
  using Sums = Values<int, kChannels>;
  using Group = Elements<uint32_t, 2>;

  // The total is of the rounded weights, so a flat image stays exactly as it is.
  static __device__ __forceinline__ Group group(Values<float, kTaps> weights, float& total) {
    constexpr uint32_t kOnes = 0x0101;
    Group group;
    int sum = 0;
#pragma unroll
    for (int i = 0; i < kTaps / 2; ++i) {
      group.values[i] =
          pair_of_shorts(short_weight(weights[2 * i]), short_weight(weights[2 * i + 1]));
      sum = add_products(sum, group.values[i], kOnes, false);
    }
    total += sum;
    return group;
  }

  static __device__ __forceinline__ void add(Sums& sums, const Group& group,
                                             const Words<kChannels>& words) {
    add_pairs_of_taps(sums, group.values, words);
  }
};

template <class Weights>
class RowFilter {
 public:
  using Group = typename Weights::Group;
  static constexpr int kChannels = Weights::kChannels, kGroupBytes = 4 * kChannels;
  static constexpr int kPixelBytes = kChannels * sizeof(typename Weights::Element);

  // The block's `pixels` have their taps in the source columns from `left` to `right`.
  __device__ __forceinline__ RowFilter(const BoxFilter& filter, int left, int right, int pixels)
      : left_(left),
        right_(right),
        pixels_(pixels),
        taps_(min(filter.most_taps(), right - left + 1)),
        on_grid_((right - left + 1) * kPixelBytes >= kFarBytes * pixels),
        groups_(ceil_div(min(taps_, int{Weights::kMaxTaps}) + on_grid_ * (Weights::kTaps - 1),
                         int{Weights::kTaps})) {}

  __device__ bool has_too_many_taps() const { return taps_ > Weights::kMaxTaps; }
  __device__ int bytes_of_weights() const {
    return round_up<int>(groups_ * pixels_ * sizeof(Group), kVectorBytes);
  }
  // Taps that weigh nothing may lie this far beyond a row.
  __device__ int bytes_of_taps() const { return groups_ * kGroupBytes; }

  // Stores the weights of the thread's pixel, and returns the gain that makes values of its sums.
  // Threads beyond the last pixel share its weights, so a barrier must come before `sums`.
  __device__ __forceinline__ float weigh(const BoxFilter& filter, const Reach& reach, Shared to) {
    int first_tap = clamp(reach.first, left_, right_);
    if (on_grid_) {
      const uint32_t place = (first_tap - left_) / Weights::kTaps;
      first_tap = left_ + place * Weights::kTaps;
      first_at_ = (groups_ - 1 - (place + groups_ - 1) % groups_) * kGroupBytes;
    }
    offset_ = (first_tap - left_) * kPixelBytes, second_at_ = following(first_at_);
    const int last_tap = reach.live ? min(reach.last, right_) : -1;
    const int thread = threadIdx.x;
    weights_ = shared<Group>(to) + min(thread, pixels_ - 1);
    // Any shape weighs nothing there, which spares a branch for each tap.
    constexpr float kOutOfReach = 1e30f;
    float total = 0;
    filter.with_shape([&](auto shape) {
#pragma unroll 1
      for (int g = 0, at = first_at_; g < groups_; ++g, at = following(at)) {
        Values<float, Weights::kTaps> weights;
        const int tap = first_tap + static_cast<uint32_t>(at) / kPixelBytes;
        const float from_whole = tap - reach.whole;
#pragma unroll
        for (int i = 0; i < Weights::kTaps; ++i) {
          const bool counts = i >= reach.first - tap && i <= last_tap - tap;
          weights[i] = shape(counts ? from_whole + i - reach.fraction : kOutOfReach);
        }
        const Group group = Weights::group(weights, total);
        if (g == 0) first_group_ = group;
        if (thread < pixels_) weights_[g * pixels_] = group;
      }
    });
    return quotient(Weights::kSumGain, total);
  }

  // The sums of the first kRows of `rows`, which begin at the column `left`.
  template <int kRows>
  __device__ __forceinline__ auto sums(Rows rows) const {
    typename Weights::Sums sums[kRows] = {};
    const auto add_group = [&](Group weights, int at) {
      constexpr int kAlign = kPixelBytes & -kPixelBytes;
      Words<kChannels> words[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        words[r] = read_bytes<kGroupBytes, kAlign, true>(rows[r] + offset_ + at);
#pragma unroll
      for (int r = 0; r < kRows; ++r) Weights::add(sums[r], weights, words[r]);
    };
    if (kPixelBytes == 1 && in_step(!on_grid_)) {
      if constexpr (kPixelBytes == 1) add_words(sums, rows);
    } else {
      add_group(first_group_, first_at_);
      const Group* group = weights_;
#pragma unroll 1
      for (int at = second_at_; in_step(at != first_at_); at = following(at)) {
        add_group(*(group += pixels_), at);
      }
    }
    Values<Values<float, kChannels>, kRows> floats;
#pragma unroll
    for (int i = 0; i < kRows * kChannels; ++i) {
      floats[i / kChannels][i % kChannels] = sums[i / kChannels][i % kChannels];
    }
    return floats;
  }

 private:
  // Threads whose taps lie this far apart would meet in few banks. So their groups lie on a grid,
  // and each begins with the one whose place on it is a multiple of their number. Then neighbours
  // read the same words, and the rest are evenly spaced.
  static constexpr int kFarBytes = 14;

  // A group of single bytes ends in the word that the next begins in, which is loaded once.
  template <int kRows>
  __device__ __forceinline__ void add_words(typename Weights::Sums (&sums)[kRows],
                                            Rows rows) const {
    const uint32_t* words[kRows];
    uint32_t low[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      words[r] = shared<uint32_t>((rows[r] + offset_) & -4), low[r] = *words[r];
    const auto add_group = [&](Group weights, int number) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const uint32_t high = words[r][number + 1];
        Weights::add(sums[r], weights, {word_at(low[r], high, rows[r] + offset_)});
        low[r] = high;
      }
    };
    add_group(first_group_, 0);
#pragma unroll 1
    for (int number = 1; in_step(number < groups_); ++number)
      add_group(weights_[number * pixels_], number);
  }

  __device__ int following(int at) const {
    return at + kGroupBytes < bytes_of_taps() ? at + kGroupBytes : 0;
  }

  int left_, right_, pixels_, taps_;
  bool on_grid_;
  int groups_;
  // In bytes: of the first tap in a row, and of two groups from there.
  int offset_ = 0, first_at_ = 0, second_at_ = 0;
  Group* weights_ = nullptr;
  Group first_group_ = {};
};

}  // namespace jaxgpu
