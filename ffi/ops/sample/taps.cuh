// Enumerates the taps of a filter at one point, with their weights and derivatives.
// jaxgpu/_ops/point_sampling.py defines them.
#pragma once

#include "device/borders.cuh"
#include "device/filter_shapes.cuh"
#include "ops/sample/antialiasing.cuh"

namespace jaxgpu {

// One sample's valid pixels, with extents and strides in the order of a Point's axes.
template <int kDims>
struct SourceView {
  const uint8_t* data;
  Values<int, kDims> extent;
  Values<int64_t, kDims> stride;  // In bytes.

  __device__ __forceinline__ SourceView(const Source& source, const Image& image)
      : data(image.data) {
    extent[0] = image.width, stride[0] = source.format.bytes();
    extent[1] = image.height, stride[1] = image.pitch;
    if constexpr (kDims == 3) extent[2] = source.depth, stride[2] = image.pitch * image.height;
  }

  // Returns false where the result is certainly `fill`: the image is empty, the point is not
  // finite, or it lies more than `radius` outside a constant border, or at all outside a trimmed
  // one.
  __device__ __forceinline__ bool may_have_source(Point<kDims> point, float radius,
                                                  Border border) const {
    if (border != Border::kConstant) radius = border == Border::kTrim ? 0 : FLT_MAX;
    bool near = true;
#pragma unroll
    for (int a = 0; a < kDims; ++a) {
      near &= extent[a] > 0 && point[a] >= -radius && point[a] < extent[a] + radius;
    }
    return near;
  }
};

// The radius of the cubic filter, which is the widest, before antialiasing stretches it.
constexpr float kMaxRadius = 2;

// One tap along one axis.
struct AxisTap {
  int index;  // The source pixel, or kOutside.
  TapWeight weight;
};

// A filter of kCount taps along an axis has its first tap at floor(x - kShift) - kBefore.
template <int kCount>
struct TapAlignment {
  static constexpr float kShift = kCount == 1 ? 0.0f : 0.5f;
  static constexpr int kBefore = (kCount - 1) / 2;
};

// The weights of the nearest, linear or cubic taps of a point whose fraction is `t`.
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

// The kCount taps along one axis of a filter that is not widened, with the border applied. The
// derivatives are right only for the linear filter.
template <int kCount>
class Taps {
 public:
  static constexpr int kUnrolled = kCount;
  bool any_inside = false;

  Taps() = default;
  __device__ __forceinline__ Taps(float x, float, int, int extent, const SamplingParams& p) {
    const float shifted = x - TapAlignment<kCount>::kShift, whole = floorf(shifted);
    const int first = equivalent_index(whole, extent, p.border) - TapAlignment<kCount>::kBefore;
    weight_ = tap_weights<kCount>(shifted - whole, p.method);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      index_[i] = fold_index(first + i, extent, p.border);
      any_inside |= index_[i] != kOutside;
    }
  }

  __device__ static constexpr int count() { return kCount; }
  __device__ __forceinline__ AxisTap operator[](int i) const {
    return {index_[i], {weight_[i], i ? 1.0f : -1.0f, 0}};
  }

 private:
  Values<int, kCount> index_;
  Values<float, kCount> weight_;
};

// The taps along one axis for any method and width. Their number is known only at run time, so
// loops over them are not unrolled. The interface is that of Taps.
class WideTaps {
 public:
  static constexpr int kUnrolled = 1;
  bool any_inside;

  WideTaps() = default;
  __device__ __forceinline__ WideTaps(float x, float width, int stride, int extent,
                                      const SamplingParams& p)
      : shape_(p.method, width),
        stride_(stride),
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
    if (stride > 1) {
      // Taps lie at multiples of the stride, so that they do not jump as the point moves.
      const int past = (static_cast<int>(fmodf(whole, stride)) + first_) % stride;
      const int skipped = past > 0 ? stride - past : -past;
      first_ += skipped, count_ = (count_ - 1 - skipped) / stride + 1;
    }
#pragma unroll 1
    for (int i = 0; i < count_; ++i) total_ += weigh(i);
  }

  __device__ int count() const { return count_; }
  __device__ __forceinline__ AxisTap operator[](int i) const {
    return {fold_index(whole_ + offset(i), extent_, border_), weigh(i).normalized_by(total_)};
  }

 private:
  __device__ int offset(int i) const { return first_ + i * stride_; }
  __device__ __forceinline__ TapWeight weigh(int i) const {
    return nearest_ ? TapWeight{1, 0, 0} : shape_.weigh<false>(offset(i) - fraction_);
  }

  FilterShape shape_;
  int stride_, extent_;
  Border border_;
  bool nearest_;
  int whole_, first_, count_;
  float fraction_;
  TapWeight total_ = {};
};

// One tap in all dimensions: a source pixel, its weight, and the weight's derivatives with respect
// to the point and to the filter's widths.
template <int kDims>
struct SourceTap {
  // In bytes. A tap outside the image gets the offset of a real pixel, so that loads need no branch
  // and several can be in flight.
  int64_t offset = 0;
  bool outside = false;
  float weight = 1;
  Point<kDims> d_point = splat<kDims>(1.0f), d_width = splat<kDims>(1.0f);
};

// Loops over the taps of axis kAxis, and recursively over those of the axes below it.
template <int kAxis, class Axis, int kDims, class Visit>
__device__ __forceinline__ void visit_axis(const SourceView<kDims>& view,
                                           const Values<Axis, kDims>& axes,
                                           const SourceTap<kDims>& outer, Visit& visit) {
#pragma unroll Axis::kUnrolled
  for (int i = 0; i < axes[kAxis].count(); ++i) {
    const auto [index, weight] = axes[kAxis][i];
    SourceTap<kDims> tap = outer;
    tap.offset += max(index, 0) * view.stride[kAxis];
    tap.outside |= index == kOutside;
    tap.weight *= weight.value;
#pragma unroll
    for (int a = 0; a < kDims; ++a) {
      tap.d_point[a] *= a == kAxis ? weight.d_centre : weight.value;
      tap.d_width[a] *= a == kAxis ? weight.d_width : weight.value;
    }
    if constexpr (kAxis == 0) {
      visit(tap);
    } else {
      visit_axis<kAxis - 1>(view, axes, tap, visit);
    }
  }
}

// Calls `visit` with each SourceTap of a point. If the point has no source, so that the result is
// `fill`, it makes no call and returns false.
template <class Axis, int kDims, class Visit>
__device__ __forceinline__ bool visit_taps(const SamplingParams& p, const SourceView<kDims>& view,
                                           Point<kDims> point, const Widening<kDims>& widening,
                                           Visit visit) {
  const float radius = kMaxRadius * (std::is_same_v<Axis, WideTaps> ? widening.widest() : 1);
  if (!view.may_have_source(point, radius, p.border)) return false;
  Values<Axis, kDims> axes;
  bool touches = true;
#pragma unroll
  for (int a = 0; a < kDims; ++a) {
    axes[a] = Axis(point[a], widening.widths[a], widening.strides[a], view.extent[a], p);
    touches &= axes[a].any_inside;
  }
  if (touches) visit_axis<kDims - 1>(view, axes, {}, visit);
  return touches;
}

// Splits x into floor(x) and a fraction without the slow conversion instructions. Beyond
// kMaxSampledSide, and for NaN, the whole part is wrong but outside every image.
__device__ __forceinline__ uint32_t split_floor(float x, float& fraction) {
  const float whole = __fadd_rd(x, kRoundingBias);
  fraction = x - (whole - kRoundingBias);
  return __float_as_uint(whole) - __float_as_uint(kRoundingBias);
}

// The linear taps of a point, with no border handling and no branch. They are right only if
// `inside` is true.
template <int kDims>
class InteriorTaps {
 public:
  bool inside = true;

  // Taps outside the image are clamped into it, so they are safe to load if `fit` is true.
  __device__ __forceinline__ InteriorTaps(const SourceView<kDims>& view, Point<kDims> point) {
#pragma unroll
    for (int a = 0; a < kDims; ++a) {
      const int first = split_floor(point[a] - 0.5f, axes_[a].fraction);
      const int moved = min(max(first, 0), view.extent[a] - 2);
      inside &= moved == first && first >= 0;
      origin_ += moved * view.stride[a];
    }
  }

  __device__ static bool fit(const SourceView<kDims>& view) {
    bool room = true;
#pragma unroll
    for (int a = 0; a < kDims; ++a) room &= view.extent[a] >= 2;
    return room;
  }

  template <class Visit>
  __device__ __forceinline__ void visit(const SourceView<kDims>& view, Visit visit) const {
    visit_axis<kDims - 1>(view, axes_, {origin_}, visit);
  }

 private:
  struct Axis {
    static constexpr int kUnrolled = 2;
    float fraction;

    __device__ static constexpr int count() { return 2; }
    __device__ AxisTap operator[](int i) const {
      return {i, {i ? fraction : 1 - fraction, i ? 1.0f : -1.0f, 0}};
    }
  };

  Values<Axis, kDims> axes_;
  int64_t origin_ = 0;
};

}  // namespace jaxgpu
