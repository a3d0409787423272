#include "kernels/warp.h"

#include "handlers/call.h"

namespace jaxgpu {
namespace {

ffi::Error warp(cudaStream_t stream, Buffer pixels, Buffer matrix, Buffer fill,
                ffi::RemainingArgs sizes, ffi::Result<Buffer> result, int32_t method,
                int32_t border, bool keep_size) {
  Call call(*result, 3);
  WarpParams p = {};
  p.source = call.sampled_source(pixels, sizes);
  p.target = call.target();
  p.method = call.option(method, Method::kCubicPytorch);
  p.border = call.option(border, Border::kWrap);
  p.keep_size = keep_size;
  p.copy_bits = p.method == Method::kNearest && pixels.element_type() == result->element_type();
  p.matrix_rows = call.extent(matrix, 0) == 3 ? 3 : 2;
  p.matrix = call.per_sample<float>(matrix, ffi::F32, {p.matrix_rows, 3});
  p.fill = call.per_sample<uint8_t>(fill, p.copy_bits ? pixels.element_type() : ffi::F32,
                                    {p.source.format.channels});
  call.require(p.copy_bits || (p.source.format.type != PixelType::kOpaque &&
                               p.target.format.type != PixelType::kOpaque),
               "this dtype cannot be interpolated");
  return call.run(launch_warp, p, stream);
}

JAXGPU_HANDLER("jaxgpu_warp", warp,
               bind_stream()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Ret<Buffer>()
                   .Attr<int32_t>("method")
                   .Attr<int32_t>("border")
                   .Attr<bool>("keep_size"));

}  // namespace
}  // namespace jaxgpu
