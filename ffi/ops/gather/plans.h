// The tuning of the kernels that pick.cuh serves, and what their launchers work out for them.
#pragma once

#include "device/images.h"

namespace jaxgpu {

// A row or a column with this index is a result's padding, which is zeros rather than `fill`.
constexpr uint32_t kPaddingIndex = 1u << 31;

struct PickPolicy {
  // A thread works out where its units come from once, for this many rows.
  static constexpr int kThreads = 128, kRows = 16;
  // Smaller units are put together into words of this size, so that stores are efficient.
  static constexpr int kMinWordBytes = 4;
};

// A Unit is the widest type that divides a pixel, and a word is what a thread stores at once.
struct PickPlan {
  // `planes` counts the images, or the slices of volumes, that `target` holds.
  PickPlan(const Target& target, int64_t planes, int unit_bytes)
      : row_units(target.pitch() / unit_bytes), per_pixel(target.format.bytes() / unit_bytes) {
    const int per_word = ceil_div(PickPolicy::kMinWordBytes, unit_bytes);
    while (row_units * phases % per_word) phases *= 2;
    const int64_t row_words =
        ceil_div<int64_t>(row_units + (phases > 1) * (per_word - 1), per_word);
    const int64_t strips = clamp(ceil_div(target.size.height, PickPolicy::kRows * phases) * phases,
                                 0, target.size.height);
    words = Divisor<uint64_t>(row_words), walks = Divisor<uint64_t>(strips);
    threads = row_units ? planes * strips * row_words : 0;
  }

  int64_t blocks() const { return ceil_div<int64_t>(threads, PickPolicy::kThreads); }

  int64_t row_units;
  Divisor<uint64_t> per_pixel;
  // Rows this far apart have the same alignment within a word.
  int phases = 1;
  // The threads across a row, and down a plane.
  Divisor<uint64_t> words, walks;
  uint64_t threads;
};

}  // namespace jaxgpu
