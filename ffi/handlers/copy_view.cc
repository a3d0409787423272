#include "kernels/copy_view.h"

#include "handlers/call.h"

namespace jaxgpu {
namespace {

// Reads foreign memory around `anchor`, as only the exchange can vouch for. No op lowers to it.
ffi::Error copy_view(cudaStream_t stream, Buffer anchor, Buffer plan, ffi::Result<Buffer> result,
                     int32_t unit_bytes) {
  Call call(*result, result->dimensions().size());
  call.require(plan.size_bytes() == sizeof(GatherPlan), "the plan has the wrong size");
  const CopyViewParams p = {static_cast<const uint8_t*>(anchor.untyped_data()),
                            static_cast<const GatherPlan*>(plan.untyped_data()),
                            result->untyped_data(), static_cast<int64_t>(result->size_bytes()),
                            unit_bytes};
  return call.run(launch_copy_view, p, stream);
}

JAXGPU_HANDLER("jaxgpu_copy_view", copy_view,
               bind_stream().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>().Attr<int32_t>("unit_bytes"));

}  // namespace
}  // namespace jaxgpu
