#include "kernels/separable.h"

#include <algorithm>

#include "handlers/gradients.h"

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

ResizeParams read_resize(Call& call, Buffer pixels, Buffer box, Buffer flip, Buffer levels,
                         ffi::RemainingArgs sizes, int32_t method, bool antialias) {
  const int level_rows = call.extent(levels, 0) == 1 ? 1 : 3;
  const bool has_one_fill = level_rows == 1 && call.extent(levels, 1) == 1;
  const int level_columns = has_one_fill ? 1 : call.extent(pixels, 2);
  call.require(!(antialias && static_cast<Method>(method) == Method::kCubicPytorch),
               "this method cannot antialias");
  return {.source = call.sampled_source(pixels, sizes),
          .target = call.sampled_target(),
          .box = call.per_sample<float>(box, ffi::F32, {4}),
          .flip = call.per_sample<uint8_t>(flip, ffi::PRED, {}),
          .levels = call.per_sample<float>(levels, ffi::F32, {level_rows, level_columns}),
          .level_rows = level_rows,
          .has_one_fill = has_one_fill,
          .method = call.option(method, Method::kArea),
          .antialias = antialias};
}

BlurParams read_blur(Call& call, Buffer pixels, Buffer sigma, ffi::RemainingArgs sizes,
                     int32_t radius, int32_t border) {
  return {.source = call.sampled_source(pixels, sizes),
          .target = call.sampled_target(),
          .sigma = call.per_sample<float>(sigma, ffi::F32, {}),
          .radius = call.option(radius, kMaxRadius),
          .border = call.option(border, Border::kWrap)};
}

ffi::Error resize(cudaStream_t stream, Buffer pixels, Buffer box, Buffer flip, Buffer levels,
                  ffi::RemainingArgs sizes, ffi::Result<Buffer> result, int32_t method,
                  bool antialias) {
  Call call(*result, 3);
  const ResizeParams p = read_resize(call, pixels, box, flip, levels, sizes, method, antialias);
  require_filterable(call, p.source, p.target);
  call.require(p.method != Method::kNearest, "this method has no filter");
  return call.run(launch_resize, p, stream);
}

ffi::Error blur(cudaStream_t stream, Buffer pixels, Buffer sigma, ffi::RemainingArgs sizes,
                ffi::Result<Buffer> result, int32_t radius, int32_t border) {
  Call call(*result, 3);
  const BlurParams p = read_blur(call, pixels, sigma, sizes, radius, border);
  require_filterable(call, p.source, p.target);
  return call.run(launch_blur, p, stream);
}

ffi::Error resize_gradient(cudaStream_t stream, Buffer cotangent, ffi::RemainingRets results,
                           int32_t wanted, bool exact_sums, Buffer pixels, Buffer box, Buffer flip,
                           Buffer levels, ffi::RemainingArgs sizes, int32_t method,
                           bool antialias) {
  Call call(cotangent, 3);
  const ResizeParams p = read_resize(call, pixels, box, flip, levels, sizes, method, antialias);
  Gradients gradients(call, p.source, p.target, results, wanted, exact_sums);
  const int64_t columns = columns_of_strips(p.target);
  const ResizeGradientParams g = {p, gradients.image(pixels),
                                  gradients.parameter(1, box, columns * p.source.format.channels),
                                  gradients.parameter(3, levels, columns)};
  call.require(!g.levels || !p.has_one_fill || p.source.format.channels == 1,
               "a fill that has a gradient needs a value for each channel");
  return call.run(launch_resize_gradient, g, stream);
}

ffi::Error blur_gradient(cudaStream_t stream, Buffer cotangent, ffi::RemainingRets results,
                         int32_t wanted, bool exact_sums, Buffer pixels, Buffer sigma,
                         ffi::RemainingArgs sizes, int32_t radius, int32_t border) {
  Call call(cotangent, 3);
  const BlurParams p = read_blur(call, pixels, sigma, sizes, radius, border);
  Gradients gradients(call, p.source, p.target, results, wanted, exact_sums);
  const int64_t parts = columns_of_strips(p.target) * p.source.format.channels;
  const BlurGradientParams g = {p, gradients.image(pixels), gradients.parameter(1, sigma, parts)};
  return call.run(launch_blur_gradient, g, stream);
}

JAXGPU_HANDLER("jaxgpu_resize_gradient", resize_gradient,
               bind_gradient()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Attr<int32_t>("method")
                   .Attr<bool>("antialias"));

JAXGPU_HANDLER("jaxgpu_gaussian_blur_gradient", blur_gradient,
               bind_gradient()
                   .Arg<Buffer>()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Attr<int32_t>("radius")
                   .Attr<int32_t>("border"));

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
