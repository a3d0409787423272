#include "kernels/draws.h"

#include <algorithm>

#include "handlers/call.h"

namespace jaxgpu {
namespace {

ffi::Error uniform(cudaStream_t stream, Buffer keys, ffi::Result<Buffer> result,
                   ffi::Span<const int32_t> parts) {
  const int batch_rank = static_cast<int>(keys.dimensions().size()) - 1;
  Call call(*result, static_cast<int>(result->dimensions().size()) - batch_rank);
  DrawParams p = {};
  p.keys = call.per_sample<uint32_t>(keys, ffi::U32, {2}).data;
  p.result = static_cast<float*>(result->untyped_data());
  p.samples = keys.element_count() / 2, p.count = 1;
  for (const int64_t extent : call.sample_shape(*result)) p.count *= extent;
  p.splits = std::min<size_t>(parts.size(), DrawParams::kMaxSplits);
  std::copy_n(parts.begin(), p.splits, p.parts);
  call.require(parts.size() <= DrawParams::kMaxSplits, "a key was split too often");
  call.require(result->element_type() == ffi::F32 &&
                   static_cast<int64_t>(result->element_count()) == p.samples * p.count,
               "draws are float32, and each sample has its own key");
  return call.run(launch_draws, p, stream);
}

JAXGPU_HANDLER("jaxgpu_uniform", uniform,
               bind_stream().Arg<Buffer>().Ret<Buffer>().Attr<ffi::Span<const int32_t>>("parts"));

}  // namespace
}  // namespace jaxgpu
