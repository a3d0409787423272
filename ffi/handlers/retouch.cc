#include "kernels/retouch.h"

#include "handlers/call.h"

namespace jaxgpu {
namespace {

ffi::Error retouch(cudaStream_t stream, Buffer pixels, Buffer choice, Buffer amount, Buffer matrix,
                   Buffer fill, ffi::RemainingArgs sizes, ffi::Result<Buffer> result,
                   ffi::Result<Buffer> scratch, int32_t method) {
  Call call(*result, 3);
  RetouchParams p = {};
  SamplingParams& warp = p.warp;
  warp.source = call.sampled_source(pixels, sizes);
  warp.target = call.sampled_target();
  const int channels = warp.source.format.channels;
  warp.dimensions = warp.matrix_rows = 2;
  warp.matrix = call.per_sample<float>(matrix, ffi::F32, {2, 3});
  warp.fill = call.per_sample<uint8_t>(fill, ffi::F32, {channels});
  warp.method = call.option(method, Method::kLinear);
  p.choice = call.per_sample<int32_t>(choice, ffi::S32, {});
  p.amount = call.per_sample<float>(amount, ffi::F32, {});
  p.tables = call.scratch<uint32_t>(*scratch, ffi::U32, int64_t{channels} * kLevels);
  call.require(warp.source.format.type == PixelType::kUint8 && (channels == 1 || channels == 3),
               "this kernel takes bytes of one or three channels");
  call.require(!warp.source.packed && warp.source.buffer == warp.target.size &&
                   warp.source.format == warp.target.format,
               "this op keeps the size and the dtype");
  return call.run(launch_retouch, p, stream);
}

JAXGPU_HANDLER("jaxgpu_retouch", retouch,
               bind_stream()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Ret<Buffer>()
                   .Ret<Buffer>()
                   .Attr<int32_t>("method"));

}  // namespace
}  // namespace jaxgpu
