// The pixels under a filter at one point. jaxgpu/_ops/point_sampling.py defines them.
#pragma once

#include "device/borders.cuh"
#include "device/filter_shapes.cuh"
#include "ops/sample/mapping.cuh"

namespace jaxgpu {

// One sample's valid pixels, by axis of a point.
template <int kDims>
struct Field {
  const uint8_t* data;
  Values<int, kDims> extent;
  Values<int64_t, kDims> stride;  // In bytes.

  __device__ __forceinline__ Field(const Source& source, const Image& image) : data(image.data) {
    extent[0] = image.width, stride[0] = source.format.bytes();
    extent[1] = image.height, stride[1] = image.pitch;
    if constexpr (kDims == 3) extent[2] = source.depth, stride[2] = image.pitch * image.height;
  }

  // False where the result is plainly `fill`: no pixels, no finite point, or one beyond `reach`.
  __device__ __forceinline__ bool may_reach(Point<kDims> point, float reach, Border border) const {
    if (border != Border::kConstant) reach = border == Border::kTrim ? 0 : FLT_MAX;
    bool near = true;
#pragma unroll
    for (int a = 0; a < kDims; ++a) {
      near &= extent[a] > 0 && point[a] >= -reach && point[a] < extent[a] + reach;
    }
    return near;
  }
};

struct Tap {
  int index;  // Or kOutside.
  Weight weight;
};

// kCount pixels along an axis start at floor(x - kShift) - kBefore.
template <int kCount>
struct Footprint {
  static constexpr float kShift = kCount == 1 ? 0.0f : 0.5f;
  static constexpr int kBefore = (kCount - 1) / 2;
};

template <int kCount>
__device__ __forceinline__ Values<float, kCount> tap_weights(float t, Method method) {
  if constexpr (kCount == 1) {
    return {{1}};
  } else if constexpr (kCount == 2) {
    return {{1 - t, t}};
  } else {
    // Keys' kernel, factored so that whole pixels get weights of exactly 0 and 1.
    const float s = 1 - t, ats = (method == Method::kCubic ? -0.5f : -0.75f) * t * s;
    return {{ats * s, s * s * (1 + 2 * t) - ats * t, t * t * (1 + 2 * s) - ats * s, ats * t}};
  }
}

// The taps along one axis, for a filter that is not widened. Only linear ones have derivatives.
template <int kCount>
class Taps {
 public:
  static constexpr int kUnrolled = kCount;
  static constexpr float kReach = 2;
  bool any_inside = false;

  Taps() = default;
  __device__ __forceinline__ Taps(float x, float, int extent, const SamplingParams& p) {
    const float shifted = x - Footprint<kCount>::kShift, whole = floorf(shifted);
    const int first = equivalent_index(whole, extent, p.border) - Footprint<kCount>::kBefore;
    weight_ = tap_weights<kCount>(shifted - whole, p.method);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      index_[i] = fold_index(first + i, extent, p.border);
      any_inside |= index_[i] != kOutside;
    }
  }

  __device__ static constexpr int count() { return kCount; }
  __device__ __forceinline__ Tap operator[](int i) const {
    return {index_[i], {weight_[i], i ? 1.0f : -1.0f, 0}};
  }

 private:
  Values<int, kCount> index_;
  Values<float, kCount> weight_;
};

// The same for any method and width, in a loop.
class WideTaps {
 public:
  static constexpr int kUnrolled = 1;
  static constexpr float kReach = 2 * Mapping<2>::kMaxShrink;
  bool any_inside;

  WideTaps() = default;
  __device__ __forceinline__ WideTaps(float x, float width, int extent, const SamplingParams& p)
      : shape_(p.method, width),
        extent_(extent),
        border_(p.border),
        nearest_(p.method == Method::kNearest) {
    const float shifted = nearest_ ? x : x - 0.5f, whole = floorf(shifted);
    fraction_ = shifted - whole;
    whole_ = equivalent_index(whole, extent, border_);
    first_ = nearest_ ? 0 : floorf(fraction_ - shape_.support()) + 1;
    count_ = nearest_ ? 1 : floorf(fraction_ + shape_.support()) - first_ + 1;
    // PyTorch's cubic repeats the edge instead.
    if (border_ == Border::kTrim && p.method != Method::kCubicPytorch) {
      const int end = min(first_ + count_, extent - whole_);
      first_ = max(first_, -whole_), count_ = end - first_;
    }
    any_inside =
        border_ != Border::kConstant || (whole_ + first_ + count_ > 0 && whole_ + first_ < extent);
#pragma unroll 1
    for (int i = 0; i < count_; ++i) total_ += weigh(i);
  }

  __device__ int count() const { return count_; }
  __device__ __forceinline__ Tap operator[](int i) const {
    return {fold_index(whole_ + first_ + i, extent_, border_), weigh(i).over(total_)};
  }

 private:
  __device__ __forceinline__ Weight weigh(int i) const {
    return nearest_ ? Weight{1, 0, 0} : shape_.weigh<false>(first_ + i - fraction_);
  }

  Shape shape_;
  int extent_;
  Border border_;
  bool nearest_;
  int whole_, first_, count_;
  float fraction_;
  Weight total_ = {};
};

// One pixel under a filter.
template <int kDims>
struct FieldTap {
  // In bytes. An outside tap has a stand-in, which keeps loads free of branches, and in flight.
  int64_t offset = 0;
  bool outside = false;
  float weight = 1;
  Point<kDims> by_point = filled<kDims>(1.0f), by_width = filled<kDims>(1.0f);
};

template <int kAxis, class Axis, int kDims, class Visit>
__device__ __forceinline__ void visit_axis(const Field<kDims>& field,
                                           const Values<Axis, kDims>& axes,
                                           const FieldTap<kDims>& outer, Visit& visit) {
#pragma unroll Axis::kUnrolled
  for (int i = 0; i < axes[kAxis].count(); ++i) {
    const auto [index, weight] = axes[kAxis][i];
    FieldTap<kDims> tap = outer;
    tap.offset += max(index, 0) * field.stride[kAxis];
    tap.outside |= index == kOutside;
    tap.weight *= weight.value;
#pragma unroll
    for (int a = 0; a < kDims; ++a) {
      tap.by_point[a] *= a == kAxis ? weight.by_centre : weight.value;
      tap.by_width[a] *= a == kAxis ? weight.by_width : weight.value;
    }
    if constexpr (kAxis == 0) {
      visit(tap);
    } else {
      visit_axis<kAxis - 1>(field, axes, tap, visit);
    }
  }
}

// Calls `visit` with each FieldTap of a point. Returns false, with no call, if it has no source.
template <class Axis, int kDims, class Visit>
__device__ __forceinline__ bool visit_taps(const SamplingParams& p, const Field<kDims>& field,
                                           Point<kDims> point, Point<kDims> widths, Visit visit) {
  if (!field.may_reach(point, Axis::kReach, p.border)) return false;
  Values<Axis, kDims> axes;
  bool touches = true;
#pragma unroll
  for (int a = 0; a < kDims; ++a) {
    axes[a] = Axis(point[a], widths[a], field.extent[a], p);
    touches &= axes[a].any_inside;
  }
  if (touches) visit_axis<kDims - 1>(field, axes, {}, visit);
  return touches;
}

// Splits x into floor(x) and a fraction without the slow conversion instructions. Beyond
// kMaxSampledSide, and for NaN, the whole part is wrong but outside every image.
__device__ __forceinline__ uint32_t split(float x, float& fraction) {
  const float whole = __fadd_rd(x, kOnlyIntegers);
  fraction = x - (whole - kOnlyIntegers);
  return __float_as_uint(whole) - __float_as_uint(kOnlyIntegers);
}

// The linear taps of a point, where they are all inside: no border, and no branch.
template <int kDims>
class InnerTaps {
 public:
  bool inside = true;

  // Taps that are not inside are moved there, if they `fit`.
  __device__ __forceinline__ InnerTaps(const Field<kDims>& field, Point<kDims> point) {
#pragma unroll
    for (int a = 0; a < kDims; ++a) {
      const int first = split(point[a] - 0.5f, axes_[a].fraction);
      const int moved = min(max(first, 0), field.extent[a] - 2);
      inside &= moved == first && first >= 0;
      origin_ += moved * field.stride[a];
    }
  }

  __device__ static bool fit(const Field<kDims>& field) {
    bool room = true;
#pragma unroll
    for (int a = 0; a < kDims; ++a) room &= field.extent[a] >= 2;
    return room;
  }

  template <class Visit>
  __device__ __forceinline__ void visit(const Field<kDims>& field, Visit visit) const {
    visit_axis<kDims - 1>(field, axes_, {origin_}, visit);
  }

 private:
  struct Axis {
    static constexpr int kUnrolled = 2;
    float fraction;

    __device__ static constexpr int count() { return 2; }
    __device__ Tap operator[](int i) const {
      return {i, {i ? fraction : 1 - fraction, i ? 1.0f : -1.0f, 0}};
    }
  };

  Values<Axis, kDims> axes_;
  int64_t origin_ = 0;
};

}  // namespace jaxgpu
