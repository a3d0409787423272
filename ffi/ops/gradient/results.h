// The calling convention of the gradient handlers.
//
// - Operands: the cotangent of the op's result, and then the op's own operands.
// - Attributes: the op's own; `wanted`, whose bit i asks for the gradient by the op's operand i;
//   and `exact_sums`, which asks for a repeatable gradient of the image.
// - Results: a float32 gradient for each wanted operand, in order. That of the image, operand 0, is
//   complete. Those of the others are partial sums, [batch, parts, ...], which XLA adds up.
// - With `exact_sums`, a last result is scratch: two uint32 for each element of the image.
// - With the attribute `gathered_taps`, the image's gradient is a GatheredGradient instead.
#pragma once

#include "ops/gradient/params.h"
#include "runtime/batch.h"

namespace jaxgpu {

class GradientResults {
 public:
  GradientResults(const Call& call, const Batch& batch, const Source& source,
                  const Target& cotangent);

  ImageGradient image() const;
  GatheredGradient gathered_image() const;
  // Room for each sample's `parts` partial sums for the op's operand `place`, or null if unwanted.
  float* parameter(int place, int64_t parts) const;
  // The same, for a kernel that adds to some of them.
  float* zeroed_parameter(int place, int64_t parts) const;

 private:
  // The result that follows those of the wanted operands before `place`.
  const Buffer& result_at(int place, DataType dtype) const;

  const Call& call_;
  const Batch& batch_;
  uint32_t wanted_;
  bool gathers_;
};

}  // namespace jaxgpu
