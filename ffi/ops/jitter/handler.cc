#include "ops/handlers.h"
#include "ops/jitter/params.h"
#include "runtime/batch.h"

namespace jaxgpu {

void handle_adjust_color(const Call& call) {
  const Buffer &result = call.result(0), &scratch = call.result(1);
  const Batch batch(result, 3);
  const int parts = batch.extent(scratch, 0), channels = batch.extent(result, 2);
  const int entries = sizeof(JitterRecipe) / sizeof(float) + 2 * channels;
  const JitterParams p = {.source = batch.source(call, call.operand(0)),
                          .target = batch.target(),
                          .recipe = batch.per_sample<float>(call.operand(1), kFloat32, {entries}),
                          .partial_sums = batch.scratch<float>(scratch, kFloat32, parts),
                          .parts = parts};
  require(parts > 0 && parts % kJitterWarps == 0, "the scratch has the wrong shape");
  require(p.source.format.type != PixelType::kOpaque && p.target.format.type != PixelType::kOpaque,
          "this dtype has no colours");
  require((channels == 1 || channels == 3) && p.source.format.channels == channels &&
              p.source.buffer == p.target.size,
          "this op keeps the size, and one or three channels");
  dispatch(p, call.gpu);
}

}  // namespace jaxgpu
