#include <algorithm>
#include "ops/handlers.h"
#include "ops/random/params.h"
#include "runtime/batch.h"

namespace jaxgpu {

void handle_uniform(const Call& call) {
  const Buffer &keys = call.operand(0), &result = call.result(0);
  const auto parts = call.attribute<std::span<const int32_t>>("parts");
  require(parts.size() <= UniformParams::kMaxSplits, "a key was split too often");
  const Batch batch(result, result.rank() - (keys.rank() - 1));
  UniformParams p = {.keys = batch.per_sample<uint32_t>(keys, kUint32, {2}).data,
                     .result = static_cast<float*>(result.data),
                     .samples = batch.samples(),
                     .count = batch.sample_elements(result),
                     .splits = static_cast<int>(parts.size()),
                     .parts = {}};
  std::ranges::copy(parts, p.parts);
  require(result.dtype == kFloat32 && keys.elements == 2 * p.samples,
          "draws are float32, and each sample has its own key");
  dispatch(p, call.gpu);
}

}  // namespace jaxgpu
