// Gives the source point of each target pixel. jaxgpu/_ops/mapping.py defines a matrix's points.
#pragma once

#include "device/pixels.cuh"
#include "ops/sample/params.h"

namespace jaxgpu {

// x, y and, in a volume, z.
template <int kDims>
using Point = Values<float, kDims>;

// The centre of a target pixel. `row` counts through all the slices of a volume.
template <int kDims>
__device__ __forceinline__ Point<kDims> pixel_centre(const SamplingParams& p, int row, int x) {
  if constexpr (kDims == 2) {
    return {{x + 0.5f, row + 0.5f}};
  } else {
    const int z = row / p.slice_height;
    return {{x + 0.5f, row - z * p.slice_height + 0.5f, z + 0.5f}};
  }
}

// An affine or perspective map from target points to source points.
template <int kDims>
class Mapping {
 public:
  using Matrix = Values<Values<float, kDims + 1>, kDims + 1>;
  // Four times the longest side of an image. It keeps the offsets of taps within 32 bits.
  static constexpr float kMaxShrink = 4.0f * kMaxSampledSide;

  Mapping() = default;
  __device__ __forceinline__ Mapping(const SamplingParams& p, const float* matrix) {
#pragma unroll
    for (int k = 0; k <= kDims; ++k) {
#pragma unroll
      for (int r = 0; r < kDims; ++r) m_[r][k] = matrix[r * (kDims + 1) + k];
      m_[kDims][k] = k == kDims;
    }
    if (p.matrix_rows == kDims) return;
#pragma unroll
    for (int k = 0; k <= kDims; ++k) {
      m_[kDims][k] = matrix[kDims * (kDims + 1) + k];
      perspective_ |= m_[kDims][k] != (k == kDims);
    }
  }

  __device__ bool has_perspective() const { return perspective_; }

  // Maps kCount points that lie kStep rows apart, from `top` down. They share one branch on
  // perspective.
  template <int kCount, int kStep = 1>
  __device__ __forceinline__ Values<Point<kDims>, kCount> column(Point<kDims> top) const {
    Values<Point<kDims>, kCount> points;
    const auto below = [&](int i) {
      Point<kDims> centre = top;
      if (i) centre[1] += i * kStep;
      return centre;
    };
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int r = 0; r < kDims; ++r) points[i][r] = row(r, below(i));
    }
    if (!perspective_) return points;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // One Newton step makes the fast quotient as accurate as a true division. The point is NaN
      // where w is 0 or not finite, and a NaN point gives `fill`.
      const float w = row(kDims, below(i)), reciprocal = __fdividef(1.0f, w);
#pragma unroll
      for (int r = 0; r < kDims; ++r) {
        const float quotient = points[i][r] * reciprocal;
        points[i][r] = fmaf(fmaf(-quotient, w, points[i][r]), reciprocal, quotient);
      }
    }
    return points;
  }

  __device__ __forceinline__ Point<kDims> operator()(Point<kDims> centre) const {
    return column<1>(centre)[0];
  }

  // Returns how far each coordinate of `point` moves for a step of one pixel from `centre`, limited
  // to 1..kMaxShrink. These are the widths of the antialiasing filter.
  __device__ __forceinline__ Point<kDims> shrink_factors(Point<kDims> centre,
                                                         Point<kDims> point) const {
    const float reciprocal = reciprocal_of_w(centre);
    Point<kDims> factors;
#pragma unroll
    for (int r = 0; r < kDims; ++r) {
      float squared = 0;
#pragma unroll
      for (int k = 0; k < kDims; ++k) {
        const float move = jacobian(r, k, point, reciprocal);
        squared = fmaf(move, move, squared);
      }
      // The margin keeps the rounding of a rotation from counting as a shrink.
      factors[r] = squared > 1 + 0x1p-16f ? fminf(squared * rsqrtf(squared), kMaxShrink) : 1;
    }
    return factors;
  }

  // Returns whether the box of the antialiasing filter, which follows the source's axes, is at most
  // `times` as large as the source of the pixel at `centre`.
  __device__ __forceinline__ bool filter_is_within(float times, Point<kDims> centre,
                                                   Point<kDims> point) const {
    const float reciprocal = reciprocal_of_w(centre);
    // An image's Jacobian is the corner of a volume's.
    float j[3][3] = {{}, {}, {0, 0, 1}}, box = 1;
#pragma unroll
    for (int r = 0; r < kDims; ++r) {
      float squared = 0;
#pragma unroll
      for (int k = 0; k < kDims; ++k) {
        j[r][k] = fminf(fmaxf(jacobian(r, k, point, reciprocal), -kMaxShrink), kMaxShrink);
        squared = fmaf(j[r][k], j[r][k], squared);
      }
      box *= sqrtf(squared);
    }
    const float determinant = j[2][0] * (j[0][1] * j[1][2] - j[0][2] * j[1][1]) -
                              j[2][1] * (j[0][0] * j[1][2] - j[0][2] * j[1][0]) +
                              j[2][2] * (j[0][0] * j[1][1] - j[0][1] * j[1][0]);
    return box <= times * fabsf(determinant);
  }

  __device__ __forceinline__ bool may_shrink() const {
    const Point<kDims> factors = shrink_factors({}, {});
    bool shrinks = perspective_;
#pragma unroll
    for (const float factor : factors.value) shrinks |= factor > 1;
    return shrinks;
  }

  // Adds one pixel's share to the matrix's `gradient`, given the gradients of its source point and
  // of its shrink factors.
  __device__ __forceinline__ void add_matrix_gradient(Matrix& gradient, Point<kDims> centre,
                                                      Point<kDims> point, Point<kDims> factors,
                                                      Point<kDims> grad_point,
                                                      Point<kDims> grad_factors) const {
    const float reciprocal = reciprocal_of_w(centre);
    Values<float, kDims + 1> grad_row = {};
#pragma unroll
    for (int r = 0; r < kDims; ++r) {
      if (factors[r] > 1 && factors[r] < kMaxShrink) {
#pragma unroll
        for (int k = 0; k < kDims; ++k) {
          const float move = jacobian(r, k, point, reciprocal);
          const float grad_entry = grad_factors[r] * move / factors[r] * reciprocal;
          gradient[r][k] += grad_entry, gradient[kDims][k] -= grad_entry * point[r];
          grad_point[r] -= grad_entry * m_[kDims][k], grad_row[kDims] -= grad_entry * move;
        }
      }
      grad_row[r] = grad_point[r] * reciprocal;
      grad_row[kDims] -= grad_row[r] * point[r];
    }
#pragma unroll
    for (int r = 0; r <= kDims; ++r) {
#pragma unroll
      for (int k = 0; k < kDims; ++k) gradient[r][k] = fmaf(grad_row[r], centre[k], gradient[r][k]);
      gradient[r][kDims] += grad_row[r];
    }
  }

 private:
  __device__ __forceinline__ float row(int r, Point<kDims> centre) const {
    float sum = m_[r][kDims];
#pragma unroll
    for (int k = 0; k < kDims; ++k) sum = fmaf(m_[r][k], centre[k], sum);
    return sum;
  }

  __device__ __forceinline__ float reciprocal_of_w(Point<kDims> centre) const {
    return perspective_ ? __fdividef(1.0f, row(kDims, centre)) : 1;
  }

  // The derivative of source coordinate `r` by target coordinate `k`.
  __device__ __forceinline__ float jacobian(int r, int k, Point<kDims> point,
                                            float reciprocal) const {
    return fmaf(-point[r], m_[kDims][k], m_[r][k]) * reciprocal;
  }

  Matrix m_;
  bool perspective_ = false;
};

// Gives the source point of a target pixel, from the matrix or from the array.
template <int kDims>
struct PointLocator {
  const SamplingParams& p;
  const Elements<float, kDims>* coords = nullptr;
  Mapping<kDims> mapping = {};

  __device__ __forceinline__ PointLocator(const SamplingParams& p, uint32_t sample) : p(p) {
    if (!p.from_matrix) {
      coords = reinterpret_cast<const Elements<float, kDims>*>(p.coords[sample]);
    } else {
      mapping = Mapping<kDims>(p, p.matrix[sample]);
    }
  }

  // Returns the points of kCount pixels, from row `top` down, in a target of `width`.
  template <int kCount>
  __device__ __forceinline__ Values<Point<kDims>, kCount> column(int top, int x, int width) const {
    Values<Point<kDims>, kCount> points;
    if (!p.from_matrix) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) points[i] = coords[int64_t{top + i} * width + x].values;
    } else if constexpr (kDims == 2) {
      points = mapping.template column<kCount>(pixel_centre<2>(p, top, x));
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) points[i] = mapping(pixel_centre<3>(p, top + i, x));
    }
    return points;
  }
};

}  // namespace jaxgpu
