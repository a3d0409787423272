#include "kernels/jitter.h"

#include "handlers/call.h"

namespace jaxgpu {
namespace {

ffi::Error adjust_color(cudaStream_t stream, Buffer pixels, Buffer recipe, ffi::RemainingArgs sizes,
                        ffi::Result<Buffer> result, ffi::Result<Buffer> scratch) {
  Call call(*result, 3);
  const int parts = call.extent(*scratch, 0);
  const int channels = call.extent(*result, 2);
  const int entries = sizeof(JitterRecipe) / sizeof(float) + 2 * channels;
  const JitterParams p = {.source = call.source(pixels, sizes),
                          .target = call.target(),
                          .recipe = call.per_sample<float>(recipe, ffi::F32, {entries}),
                          .partial_sums = call.scratch<float>(*scratch, ffi::F32, parts),
                          .parts = parts};
  call.require(parts > 0 && parts % kJitterWarps == 0, "the scratch has the wrong shape");
  call.require(
      p.source.format.type != PixelType::kOpaque && p.target.format.type != PixelType::kOpaque,
      "this dtype has no colours");
  call.require((channels == 1 || channels == 3) && p.source.format.channels == channels &&
                   p.source.buffer == p.target.size,
               "this op keeps the size, and one or three channels");
  return call.run(launch_jitter, p, stream);
}

JAXGPU_HANDLER(
    "jaxgpu_adjust_color", adjust_color,
    bind_stream().Arg<Buffer>().Arg<Buffer>().RemainingArgs().Ret<Buffer>().Ret<Buffer>());

}  // namespace
}  // namespace jaxgpu
