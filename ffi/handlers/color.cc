#include "kernels/color.h"

#include "handlers/call.h"

namespace jaxgpu {
namespace {

// The size of the picture that a buffer holds in `space`.
Size frame_size(Call& call, ColorSpace space, Size buffer, PixelFormat format) {
  const bool alpha = space == ColorSpace::kRgba || space == ColorSpace::kBgra;
  const int channels = alpha ? 4 : space == ColorSpace::kGray || is_subsampled(space) ? 1 : 3;
  call.require(format.type != PixelType::kOpaque && format.channels == channels,
               "the dtype or channels do not suit the colour space");
  if (!is_subsampled(space)) return buffer;
  call.require(buffer.height % 3 == 0 && buffer.width % 2 == 0, "a 4:2:0 frame has an odd side");
  return {buffer.height / 3 * 2, buffer.width};
}

ffi::Error convert_color(cudaStream_t stream, Buffer pixels, ffi::RemainingArgs sizes,
                         ffi::Result<Buffer> result, int32_t src, int32_t dst, bool src_full_range,
                         bool dst_full_range, double red_weight, double blue_weight) {
  Call call(*result, 3);
  const ColorParams p = {.source = call.source(pixels, sizes),
                         .target = call.target(),
                         .from = {call.option(src, ColorSpace::kI420), src_full_range},
                         .to = {call.option(dst, ColorSpace::kI420), dst_full_range},
                         .red_weight = red_weight,
                         .blue_weight = blue_weight};
  call.require(frame_size(call, p.from.space, p.source.buffer, p.source.format) ==
                   frame_size(call, p.to.space, p.target.size, p.target.format),
               "colour conversion keeps the size");
  call.require(static_cast<int64_t>(pixels.element_count()) ==
                   p.target.samples * p.source.buffer.height * p.source.buffer.width *
                       p.source.format.channels,
               "colour conversion does not broadcast its images");
  return call.run(launch_convert_color, p, stream);
}

JAXGPU_HANDLER("jaxgpu_convert_color", convert_color,
               bind_stream()
                   .Arg<Buffer>()
                   .RemainingArgs()
                   .Ret<Buffer>()
                   .Attr<int32_t>("src")
                   .Attr<int32_t>("dst")
                   .Attr<bool>("src_full_range")
                   .Attr<bool>("dst_full_range")
                   .Attr<double>("red_weight")
                   .Attr<double>("blue_weight"));

}  // namespace
}  // namespace jaxgpu
