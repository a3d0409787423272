// Samples points whose taps are all in a window in shared memory.
#pragma once

#include "device/window.cuh"
#include "ops/sample/byte_interpolator.cuh"

namespace jaxgpu {

// Splits coordinates along one axis of a window into a whole part and a fraction. Whole parts may
// have a constant added, so only their difference from `first` means anything.
template <class Sampler>
struct WindowAxis {
  using Fraction = float;
  using Alignment = TapAlignment<Sampler::kTaps>;
  static constexpr int kLongest = INT32_MAX;
  // The whole part of a coordinate whose first tap is the window's first pixel.
  uint32_t first;

  __device__ explicit WindowAxis(int start) : first(start + Alignment::kBefore) {}
  __device__ __forceinline__ uint32_t whole(float x, Fraction& fraction) const {
    return split_floor(x - Alignment::kShift, fraction);
  }
};

// For linear sampling of uint8, one float addition turns a coordinate into fixed point. That limits
// the window to kLongest pixels.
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
  __device__ __forceinline__ StagedTaps(SharedRows staged, const Window& window)
      : x_axis_(window.x),
        y_axis_(window.y),
        columns_(clamp(window.width - Sampler::kTaps + 1, 0, int{Axis::kLongest})),
        rows_(clamp(window.height - Sampler::kTaps + 1, 0, int{Axis::kLongest})),
        pitch_(staged.pitch),
        origin_(staged.origin - y_axis_.first * pitch_ - x_axis_.first * kBytes + base()) {
    // The empty asm stops the compiler from recomputing the parts of this sum for every point.
    asm("" : "+r"(origin_));
  }

  // Returns whether the window holds all the taps of `point`, which `sample` requires.
  __device__ __forceinline__ bool covers(Point<2> point) const {
    typename Axis::Fraction unused;
    return (x_axis_.whole(point[0], unused) - x_axis_.first < columns_) &
           (y_axis_.whole(point[1], unused) - y_axis_.first < rows_);
  }

  __device__ __forceinline__ auto sample(const SamplingParams& p, Point<2> point) const {
    Values<typename Axis::Fraction, 2> fraction;
    const SharedOffset first = origin_ + y_axis_.whole(point[1], fraction[1]) * pitch_ +
                               x_axis_.whole(point[0], fraction[0]) * kBytes;
    if constexpr (Sampler::kTaps == 1) {
      return *shared<typename Sampler::Value>(first);
    } else {
      return Sampler::interpolate(p, fraction, [&](int row) {
        return read_shared_bytes<Sampler::kTaps * kBytes, kBytes, Sampler::kTaps == 2>(
            first + row * pitch_ - base());
      });
    }
  }

 private:
  using Axis = WindowAxis<Sampler>;
  static constexpr int kBytes = Sampler::kBytes;

  // With kStepping, read_shared_bytes adds this base to every address. It is added once to
  // `origin_` and subtracted just before that call, so the two cancel and cost no instruction.
  static __device__ uint32_t base() {
    return Sampler::kTaps == 2 && kBytes % 4 ? shared_address(0) : 0;
  }

  Axis x_axis_, y_axis_;
  // How many positions of the first tap leave room for the others.
  uint32_t columns_, rows_;
  int pitch_;
  // The offset of the taps whose whole parts are 0, in wrapping arithmetic.
  uint32_t origin_;
};

}  // namespace jaxgpu
