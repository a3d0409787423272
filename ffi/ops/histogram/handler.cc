#include "ops/handlers.h"
#include "ops/histogram/params.h"
#include "runtime/batch.h"

namespace jaxgpu {

void handle_tile_histograms(const Call& call) {
  const Buffer& counts = call.result(0);
  const Batch batch(counts, 4, 3);
  const HistogramParams p = {.source = batch.source(call, call.operand(0)),
                             .tile = batch.per_sample<int32_t>(call.operand(1), kInt32, {2}),
                             .grid = {batch.extent(counts, 0), batch.extent(counts, 1)},
                             .samples = batch.samples(),
                             .counts = static_cast<int32_t*>(counts.data)};
  require(p.source.format.type == PixelType::kUint8, "this kernel takes pixels of bytes");
  require(counts.dtype == kInt32 && batch.extent(counts, 2) == p.source.format.channels &&
              batch.extent(counts, 3) == kLevels,
          "the histograms have the wrong type");
  dispatch(p, call.gpu);
}

}  // namespace jaxgpu
