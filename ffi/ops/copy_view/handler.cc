#include "ops/copy_view/params.h"
#include "ops/handlers.h"

namespace jaxgpu {

// Reads another library's memory around the anchor, which only the exchange can vouch for. No op
// lowers to this handler.
void handle_copy_view(const Call& call) {
  const Buffer &anchor = call.operand(0), &layout = call.operand(1), &result = call.result(0);
  require(layout.bytes() == sizeof(StridedLayout), "the layout has the wrong size");
  const CopyViewParams p = {static_cast<const uint8_t*>(anchor.data),
                            static_cast<const StridedLayout*>(layout.data), result.data,
                            result.bytes(), widest_unit(call.attribute<int32_t>("unit_bytes"))};
  dispatch(p, call.gpu);
}

}  // namespace jaxgpu
