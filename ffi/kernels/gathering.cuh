// Which samples have their gradient gathered. Only the device sees the matrices, so each kernel
// asks.
#pragma once

#include "kernels/gradients.h"
#include "kernels/mapping.cuh"

namespace jaxgpu {

// The linear part of an affine matrix.
struct Linear {
  Values<Point<2>, 2> rows;

  __device__ static Linear of(const float* matrix) {
    return {{Point<2>{matrix[0], matrix[1]}, Point<2>{matrix[3], matrix[4]}}};
  }

  // Every kernel must round it alike.
  __device__ float determinant() const {
    return fmaf(rows[0][0], rows[1][1], -__fmul_rn(rows[0][1], rows[1][0]));
  }

  __device__ Linear adjugate(float gain = 1) const {
    return {{Point<2>{gain * rows[1][1], -gain * rows[0][1]},
             Point<2>{-gain * rows[1][0], gain * rows[0][0]}}};
  }

  // How far coordinate `axis` moves, at most, for steps of up to 1.
  __device__ float reach(int axis) const { return fabsf(rows[axis][0]) + fabsf(rows[axis][1]); }

  __device__ Point<2> operator()(Point<2> step, Point<2> start) const {
    return {fmaf(rows[0][1], step[1], fmaf(rows[0][0], step[0], start[0])),
            fmaf(rows[1][1], step[1], fmaf(rows[1][0], step[0], start[1]))};
  }
};

// The most that a gathered sample's inverse reaches. It allows any turn, enlarged by a fifth.
constexpr float kMaxReach = 1.75f;

// Whether warp_gather.cu makes this sample's gradient. It leaves out a matrix that has perspective,
// enlarges much, or shrinks so much that its inverse may not be precise.
__device__ __forceinline__ bool is_gathered(const ImageGradient& gradient, uint32_t sample) {
  if (!gradient.gather.matrix.data) return false;
  constexpr float kMaxStep = 4;
  const float* const matrix = gradient.gather.matrix[sample];
  const Linear linear = Linear::of(matrix);
  const float limit = kMaxReach * fabsf(linear.determinant());
  bool suits =
      gradient.gather.rows == 2 || ((matrix[6] == 0) & (matrix[7] == 0) & (matrix[8] == 1));
#pragma unroll
  for (int a = 0; a < 2; ++a) {
    suits &= (linear.adjugate().reach(a) < limit) & (linear.reach(a) <= kMaxStep) &
             (fabsf(matrix[3 * a + 2]) <= kMaxSampledSide);
  }
  return suits;
}

}  // namespace jaxgpu
