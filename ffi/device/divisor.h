// Fast integer division by a number that the host knows before the launch.
#pragma once

#include "device/std.h"

namespace jaxgpu {

// Divides by a multiplication and a shift, because a GPU has no integer divider. The top bit of a
// dividend must be clear.
template <class T>
class Divisor {
 public:
  Divisor() = default;

  // A divisor of 0 is treated as 1: an empty extent launches nothing, but its plan is still made.
  explicit Divisor(T value) : value_(value ? value : 1) {
    while ((T{1} << shift_) < value_) ++shift_;
    const auto excess = static_cast<__uint128_t>((T{1} << shift_) - value_);
    multiplier_ = static_cast<T>((excess << kBits) / value_ + 1);
  }

  // Returns the remainder and leaves the quotient in `index`, to peel one axis off a flat index.
  T peel(T& index) const {
    const T quotient = divide(index);
    const T remainder = index - quotient * value_;
    index = quotient;
    return remainder;
  }

  T divide(T index) const { return (high_product(index) + index) >> shift_; }

 private:
  static constexpr int kBits = 8 * sizeof(T);

  T high_product(T index) const {
    if constexpr (kBits == 32) {
      return static_cast<uint64_t>(index) * multiplier_ >> kBits;
    } else {
      return static_cast<__uint128_t>(index) * multiplier_ >> kBits;
    }
  }

  T value_ = 1;
  T multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace jaxgpu
