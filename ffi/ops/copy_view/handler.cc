#include "ops/copy_view/params.h"
#include "ops/handlers.h"

namespace jaxgpu {

// Copies a view of the operand, given by `offset` and `strides` in bytes. The exchange launches the
// kernel directly, and no op lowers to this handler. It is how the emulator reaches the kernel.
void handle_copy_view(const Call& call) {
  const Buffer &source = call.operand(0), &result = call.result(0);
  const auto given = call.attribute<std::span<const int32_t>>("strides");
  require(given.size() == result.shape.size() && result.rank() < StridedLayout::kMaxAxes,
          "strides must have an entry for each axis");
  if (result.elements == 0) return;
  const std::vector<int64_t> strides(given.begin(), given.end());
  const int64_t offset = call.attribute<int32_t>("offset");
  int64_t begin = offset, end = offset + result.element_bytes;
  for (int axis = 0; axis < result.rank(); ++axis) {
    (strides[axis] < 0 ? begin : end) += strides[axis] * (result.shape[axis] - 1);
  }
  require(begin >= 0 && end <= source.bytes(), "the view reaches outside its operand");
  const StridedLayout layout(reinterpret_cast<uintptr_t>(source.data) + offset,
                             result.element_bytes, result.rank(), result.shape.data(),
                             strides.data());
  dispatch(CopyViewParams{layout, result.data, result.bytes()}, call.gpu);
}

}  // namespace jaxgpu
