#include "kernels/separable.h"

#include <algorithm>

#include "handlers/call.h"

namespace jaxgpu {
namespace {

constexpr int kMaxChannels = 512;
// Keeps a row's bytes within 32 bits.
constexpr int64_t kMaxRowElements = 1 << 29;
constexpr int kMaxRadius = 1 << 15;

void require_filterable(Call& call, const Source& source, const Target& target) {
  call.require(source.format.type != PixelType::kOpaque && target.format.type != PixelType::kOpaque,
               "this dtype cannot be filtered");
  const int widest = std::max(std::min(source.buffer.width, kMaxSampledSide), target.size.width);
  call.require(source.format.channels <= kMaxChannels &&
                   int64_t{widest} * source.format.channels <= kMaxRowElements,
               "this kernel is limited to 512 channels, and 2^29 elements a row");
}

ffi::Error resize(cudaStream_t stream, Buffer pixels, Buffer box, Buffer flip, Buffer levels,
                  ffi::RemainingArgs sizes, ffi::Result<Buffer> result, int32_t method,
                  bool antialias) {
  Call call(*result, 3);
  const ResizeParams p = {
      .source = call.sampled_source(pixels, sizes),
      .target = call.target(),
      .box = call.per_sample<float>(box, ffi::F32, {4}),
      .flip = call.per_sample<uint8_t>(flip, ffi::PRED, {}),
      .levels = call.per_sample<float>(levels, ffi::F32, {3, call.extent(pixels, 2)}),
      .method = call.option(method, Method::kArea),
      .antialias = antialias};
  require_filterable(call, p.source, p.target);
  call.require(p.method != Method::kNearest && !(antialias && p.method == Method::kCubicPytorch),
               "this method has no filter");
  return call.run(launch_resize, p, stream);
}

ffi::Error blur(cudaStream_t stream, Buffer pixels, Buffer sigma, ffi::RemainingArgs sizes,
                ffi::Result<Buffer> result, int32_t radius, int32_t border) {
  Call call(*result, 3);
  const BlurParams p = {.source = call.sampled_source(pixels, sizes),
                        .target = call.target(),
                        .sigma = call.per_sample<float>(sigma, ffi::F32, {}),
                        .radius = call.option(radius, kMaxRadius),
                        .border = call.option(border, Border::kWrap)};
  require_filterable(call, p.source, p.target);
  return call.run(launch_blur, p, stream);
}

JAXGPU_HANDLER("jaxgpu_resize", resize,
               bind_stream()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Ret<Buffer>()
                   .Attr<int32_t>("method")
                   .Attr<bool>("antialias"));

JAXGPU_HANDLER("jaxgpu_gaussian_blur", blur,
               bind_stream()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Ret<Buffer>()
                   .Attr<int32_t>("radius")
                   .Attr<int32_t>("border"));

}  // namespace
}  // namespace jaxgpu
