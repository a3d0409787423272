// The taps of a run of an op's results along one axis, in shared memory.
#pragma once

#include "ops/separable/plans.h"
#include "ops/separable/tap_range.cuh"

namespace jaxgpu {

// A weight, and its derivatives with respect to a filter's two parameters.
using WeightAndDerivatives = Values<float, 3>;

// Returns the largest power of two up to `wanted`, from one lane to a whole warp.
__device__ inline int power_of_two_lanes(float wanted) {
  return 1 << (31 - __clz(static_cast<int>(fminf(fmaxf(wanted, 1), kWarpSize))));
}

// Returns the sum of `value` over an aligned run of `lanes`. The whole warp calls this.
__device__ __forceinline__ float sum_over_lanes(float value, int lanes) {
#pragma unroll 1
  for (int mask = lanes / 2; mask; mask /= 2) value += __shfl_xor_sync(kFullWarpMask, value, mask);
  return value;
}

// The weights of one result. It leaves out the taps that are a constant border's zeros.
struct alignas(kVectorBytes) OutputWeights {
  Interval taps;
  float centre;      // From the first tap.
  float normalizer;  // The reciprocal of the weights' sum.

  OutputWeights() = default;
  // An aligned run of `lanes` shares the sum over the range, and the whole warp calls this.
  template <class Filter>
  __device__ __forceinline__ OutputWeights(const Filter& filter, TapRange range, int lanes)
      : taps{range.first, range.last + 1}, centre(range.whole - range.first + range.fraction) {
    float sum = 0;
    filter.with_weight_function([&](auto weight_at) {
#pragma unroll 1
      for (int place = threadIdx.x & (lanes - 1); place < taps.size(); place += lanes)
        sum += weight_at(place - centre);
    });
    sum = sum_over_lanes(sum, lanes);
    normalizer = sum == 0 ? 0 : quotient(1, sum);
  }

  __device__ void move_by(int pixels) { taps = {taps.begin + pixels, taps.end + pixels}; }
  __device__ void keep(Interval some) { centre -= some.begin - taps.begin, taps = some; }

  // `weight_at` comes from the filter's `with_weight_function`.
  template <class Function>
  __device__ __forceinline__ float weight(int tap, Function weight_at) const {
    const int place = tap - taps.begin;
    const float weight = weight_at(place - centre) * normalizer;
    return static_cast<uint32_t>(place) < static_cast<uint32_t>(taps.size()) ? weight : 0;
  }
};

// The same with their derivatives. The centre stays exact, as it decides the side of a kink.
struct OutputDerivatives {
  Interval taps;
  int whole;
  float fraction;
  TapWeight sum;

  OutputDerivatives() = default;
  template <class Filter>
  __device__ __forceinline__ OutputDerivatives(const Filter& filter, TapRange range, int lanes)
      : taps{range.first, range.last + 1}, whole(range.whole), fraction(range.fraction), sum{} {
#pragma unroll 1
    for (int tap = taps.begin + (threadIdx.x & (lanes - 1)); tap < taps.end; tap += lanes)
      sum += filter.weigh(tap - whole - fraction);
    sum = {sum_over_lanes(sum.value, lanes), sum_over_lanes(sum.d_centre, lanes),
           sum_over_lanes(sum.d_width, lanes)};
  }

  __device__ void move_by(int pixels) {
    taps = {taps.begin + pixels, taps.end + pixels}, whole += pixels;
  }
  __device__ void keep(Interval some) { taps = some; }

  // `result` is the index of this result, and `tap` must be one of its `taps`.
  template <class Filter>
  __device__ __forceinline__ WeightAndDerivatives weigh(const Filter& filter, int result,
                                                        int tap) const {
    return filter.parameter_derivatives(result,
                                        filter.weigh(tap - whole - fraction).normalized_by(sum));
  }
};

template <Product kProduct>
using OutputTaps =
    std::conditional_t<kProduct == Product::kParameters, OutputDerivatives, OutputWeights>;

template <Product kProduct>
class TapTable {
 public:
  using Entry = OutputTaps<kProduct>;
  static_assert(sizeof(Entry) == StripsPolicy::tap_bytes(kProduct));

  __device__ explicit TapTable(SharedOffset entries) : entries_(entries) {}

  __device__ const Entry& operator[](int result) const {
    return shared<Entry>(entries_)[result - held_.begin];
  }
  __device__ const Entry& first() const { return *shared<Entry>(entries_); }

  // The source pixels that `some` of the held results read.
  __device__ __forceinline__ Interval taps_of(Interval some) const {
    Interval all = (*this)[some.begin].taps;
#pragma unroll 1
    for (int result = some.begin + 1; result < some.end; ++result) all = all | (*this)[result].taps;
    return all;
  }

  // Makes the table hold `results`, from the next barrier on, and returns whether that changes it.
  // The whole block calls this, once no thread reads the old ones.
  template <class Filter>
  __device__ __forceinline__ bool cover(const Filter& filter, Interval results) {
    if (held_.contains(results)) return false;
    held_ = results;
    fill(filter, results, entries_);
    return true;
  }

 private:
  template <class Filter>
  __device__ __noinline__ static void fill(const Filter& shared_filter, Interval results,
                                           SharedOffset entries) {
    constexpr float kTapsPerLane = 8;
    const Filter filter = shared_filter;
    const int lanes = power_of_two_lanes(filter.max_taps() / kTapsPerLane);
    const auto entry_of = [&](int result) {
      return Entry(filter, filter.template tap_range<kProduct != Product::kForward>(result), lanes);
    };
    // Each result has `lanes` threads, unless one sum serves them all.
    const int shift = Filter::kIsUniform ? 0 : 31 - __clz(lanes);
    const int warp_first = (threadIdx.x & -kWarpSize) >> shift;
#pragma unroll 1
    for (int first = 0; first + warp_first < results.size(); first += blockDim.x >> shift) {
      const int index = first + (threadIdx.x >> shift);
      const int result = min(results.begin + index, results.end - 1);
      Entry entry = entry_of(Filter::kIsUniform ? 0 : result);
      if (Filter::kIsUniform) entry.move_by(result);
      if (filter.border == Border::kConstant) {
        const Interval inside = entry.taps & Interval{0, filter.extent};
        entry.keep({inside.begin, max(inside.begin, inside.end)});
      }
      const bool is_first_lane = (threadIdx.x & ((1 << shift) - 1)) == 0;
      if (is_first_lane && index < results.size()) shared<Entry>(entries)[index] = entry;
    }
  }

  SharedOffset entries_;
  Interval held_ = {0, 0};
};

}  // namespace jaxgpu
