#include "kernels/flip.h"

#include "handlers/call.h"

namespace jaxgpu {
namespace {

ffi::Error flip(cudaStream_t stream, Buffer pixels, Buffer depthwise, Buffer vertical,
                Buffer horizontal, ffi::RemainingArgs sizes, ffi::Result<Buffer> result,
                bool volume) {
  Call call(*result, volume ? 4 : 3);
  const auto flag = [&](Buffer flags) { return call.per_sample<uint8_t>(flags, ffi::PRED, {}); };
  const FlipParams p = {.source = call.source(pixels, sizes),
                        .target = call.target(),
                        .depth = volume ? call.extent(*result, 0) : 1,
                        .depthwise = flag(depthwise),
                        .vertical = flag(vertical),
                        .horizontal = flag(horizontal)};
  call.require(p.source.buffer == p.target.size && p.source.format == p.target.format &&
                   (!volume || call.extent(pixels, 0) == p.depth),
               "flip keeps the shape and dtype");
  return call.run(launch_flip, p, stream);
}

JAXGPU_HANDLER("jaxgpu_flip", flip,
               bind_stream()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Ret<Buffer>()
                   .Attr<bool>("volume"));

}  // namespace
}  // namespace jaxgpu
