// Samples points whose taps are all in a window in shared memory.
#pragma once

#include "device/window.cuh"
#include "ops/sample/byte_interpolator.cuh"

namespace jaxgpu {

// Splits coordinates along one axis of a window. Whole parts come with some constant added.
template <class Sampler>
struct WindowAxis {
  using Fraction = float;
  using Reach = Footprint<Sampler::kTaps>;
  static constexpr int kLongest = INT32_MAX;
  uint32_t first;  // The whole part of a coordinate whose taps begin the window.

  __device__ explicit WindowAxis(int start) : first(start + Reach::kBefore) {}
  __device__ __forceinline__ uint32_t whole(float x, Fraction& fraction) const {
    return split(x - Reach::kShift, fraction);
  }
};

// One addition makes a fixed-point number of a coordinate.
template <int kChannels>
struct WindowAxis<ByteInterpolator<2, kChannels>> {
  using Fraction = uint32_t;
  static constexpr int kLongest = kFixedPointZero;
  static constexpr uint32_t first = std::bit_cast<uint32_t>(kFixedPointZero) / kFixedPointOne;
  float offset;

  __device__ explicit WindowAxis(int start) : offset(kFixedPointZero - 0.5f - start) {}
  __device__ __forceinline__ uint32_t whole(float x, Fraction& fraction) const {
    fraction = __float_as_uint(x + offset) % kFixedPointOne;
    return __float_as_uint(x + offset) / kFixedPointOne;
  }
};

template <class Sampler>
class StagedTaps {
 public:
  __device__ __forceinline__ StagedTaps(Rows staged, const Window& window)
      : across_(window.x),
        down_(window.y),
        columns_(clamp(window.width - Sampler::kTaps + 1, 0, int{Axis::kLongest})),
        rows_(clamp(window.height - Sampler::kTaps + 1, 0, int{Axis::kLongest})),
        pitch_(staged.pitch),
        origin_(staged.origin - down_.first * pitch_ - across_.first * kBytes + base()) {
    // Hidden from the compiler, which would take it apart again for every point.
    asm("" : "+r"(origin_));
  }

  __device__ __forceinline__ bool cover(Point<2> point) const {
    typename Axis::Fraction unused;
    return (across_.whole(point[0], unused) - across_.first < columns_) &
           (down_.whole(point[1], unused) - down_.first < rows_);
  }

  __device__ __forceinline__ auto sample(const SamplingParams& p, Point<2> point) const {
    Values<typename Axis::Fraction, 2> fraction;
    const Shared first = origin_ + down_.whole(point[1], fraction[1]) * pitch_ +
                         across_.whole(point[0], fraction[0]) * kBytes;
    if constexpr (Sampler::kTaps == 1) {
      return *shared<typename Sampler::Value>(first);
    } else {
      return Sampler::blend(p, fraction, [&](int row) {
        return read_bytes<Sampler::kTaps * kBytes, kBytes, Sampler::kTaps == 2>(
            first + row * pitch_ - base());
      });
    }
  }

 private:
  using Axis = WindowAxis<Sampler>;
  static constexpr int kBytes = Sampler::kBytes;

  // Where read_bytes steps, it adds this to every address. Adding it once to `origin_`, and taking
  // it off just before that, leaves no instruction for either.
  static __device__ uint32_t base() {
    return Sampler::kTaps == 2 && kBytes % 4 ? shared_address(0) : 0;
  }

  Axis across_, down_;
  uint32_t columns_, rows_;  // How many first taps leave room for the rest.
  int pitch_;
  uint32_t origin_;  // Where whole parts of 0 would lie, in wrapping arithmetic.
};

}  // namespace jaxgpu
