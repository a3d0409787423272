#include "ops/flip/params.h"
#include "ops/handlers.h"
#include "runtime/batch.h"

namespace jaxgpu {

void handle_flip(const Call& call) {
  const Buffer &pixels = call.operand(0), &result = call.result(0);
  const bool volume = call.attribute<bool>("volume");
  const Batch batch(result, volume ? 4 : 3);
  const auto flags = [&](int index) {
    return batch.per_sample<uint8_t>(call.operand(index), kBool, {});
  };
  const FlipParams p = {.source = batch.source(call, pixels),
                        .target = batch.target(),
                        .depth = volume ? batch.extent(result, 0) : 1,
                        .depthwise = flags(1),
                        .vertical = flags(2),
                        .horizontal = flags(3)};
  require(p.source.buffer == p.target.size && p.source.format == p.target.format &&
              p.source.depth == p.depth,
          "flip keeps the shape and dtype");
  dispatch(p, call.gpu);
}

}  // namespace jaxgpu
