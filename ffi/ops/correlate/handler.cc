#include "ops/correlate/params.h"
#include "ops/handlers.h"
#include "runtime/batch.h"

namespace jaxgpu {

void handle_correlate(const Call& call) {
  const Batch batch(call.result(0), 3);
  const Buffer& weights = call.operand(1);
  const Size window = {batch.extent(weights, 0), batch.extent(weights, 1)};
  const CorrelateParams p = {
      .source = batch.source(call, call.operand(0)),
      .target = batch.target(),
      .weights = batch.per_sample<float>(weights, kFloat32, {window.height, window.width}),
      .window = window,
      .border = call.option("border", Border::kWrap)};
  require(p.source.format.type != PixelType::kOpaque, "this dtype cannot be filtered");
  require(p.source.buffer == p.target.size && p.source.format == p.target.format,
          "this op keeps the size and the dtype");
  dispatch(p, call.gpu);
}

}  // namespace jaxgpu
