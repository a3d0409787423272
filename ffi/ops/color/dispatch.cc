// Chooses and launches the kernel of a colour conversion.
#include <algorithm>
#include <bit>
#include "device/shared_memory.h"
#include "ops/color/conversion.h"
#include "ops/color/plans.h"
#include "runtime/launch.h"

namespace jaxgpu {

namespace {

using Policy = ColorPolicy;

// Whether the conversion is one for which the kernels have their layouts fixed: see kAnyFormat.
bool has_fixed_layouts(const ColorParams& p, const Conversion& conversion) {
  const bool linear = std::max(conversion.from, conversion.to) < ColorModel::kHsv;
  return p.source.format.type == PixelType::kUint8 && p.target.format.type == PixelType::kUint8 &&
         (linear || (conversion.from <= ColorModel::kBgr && conversion.to == ColorModel::kHsv));
}

std::string instance_for(const char* kernel, const ColorParams& p, const Conversion& conversion) {
  if (!has_fixed_layouts(p, conversion)) return instance(kernel, kAnyFormat, kAnyFormat);
  return instance(kernel, is_subsampled(p.from.space) ? kBytes420 : p.source.format.channels,
                  is_subsampled(p.to.space) ? kBytes420 : p.target.format.channels);
}

void launch_interleaved(const char* kernel, const ColorParams& p, const Gpu& gpu) {
  constexpr int kPixelsAtOnce = Policy::kThreads * kThreadPixels;
  const int pixel_bytes = p.source.format.bytes() + p.target.format.bytes();
  const int block_pixels =
      std::max(Policy::kBlockBytes / pixel_bytes / kPixelsAtOnce, 1) * kPixelsAtOnce;
  const uint32_t lanes =
      clamp<int64_t>(int64_t{Policy::kThreads} * p.target.size.width / block_pixels, 1, kWarpSize);
  const InterleavedPlan plan = {
      p.target.pixels(), block_pixels, Divisor<uint64_t>(p.target.size.width),
      Divisor<uint64_t>(p.target.size.height), std::countr_zero(std::bit_floor(lanes))};
  const Grid grid = {ceil_div<int64_t>(plan.pixels, block_pixels), Policy::kThreads,
                     block_pixels * pixel_bytes};
  const Conversion conversion = plan_conversion(p);
  gpu.launch(instance_for(kernel, p, conversion), grid, p, conversion, plan);
}

bool takes_yuv420(const ColorParams& p) {
  return is_subsampled(p.from.space) || is_subsampled(p.to.space);
}

// Describes a frame's planes, and reserves room for a tile of each at the end of `shared_bytes`.
FrameLayout lay_out_frame(ColorSpace space, PixelFormat format, Size frame, Size tile,
                          int& shared_bytes) {
  FrameLayout planes = {};
  planes.count = space == ColorSpace::kI420 ? 3 : space == ColorSpace::kNv12 ? 2 : 1;
  for (int i = 0; i < planes.count; ++i) {
    const int halved = i > 0;
    const int pair_bytes = (halved && space == ColorSpace::kI420 ? 1 : 2) * format.bytes();
    const int64_t pitch = int64_t{frame.width / 2} * pair_bytes;
    const int row_bytes = tile.width / 2 * pair_bytes;
    planes.plane[i] = {planes.sample_bytes, pitch, pair_bytes, shared_bytes, row_bytes};
    planes.sample_bytes += pitch * (frame.height >> halved);
    shared_bytes += loaded_bytes(tile.height >> halved, loaded_pitch(row_bytes, pitch));
  }
  return planes;
}

void launch_yuv420(const char* kernel, const ColorParams& p, const Gpu& gpu) {
  const Conversion conversion = plan_conversion(p);
  Size frame = p.target.size;
  if (is_subsampled(p.to.space)) frame.height = frame.height / 3 * 2;
  const int pixel_bytes = p.source.format.bytes() + p.target.format.bytes();
  const int row_bytes =
      has_fixed_layouts(p, conversion) ? Policy::kMaxByteRowBytes : Policy::kMaxRowBytes;
  const int width = even_split(frame.width, row_bytes / pixel_bytes, Policy::kTileWidthStep);
  const int rows = std::min(Policy::kBlockBytes / (width * pixel_bytes), Policy::kMaxTileRows);
  const Size tile = {even_split(frame.height, rows, 2), width};

  int shared_bytes = 0;
  const FrameLayout in = lay_out_frame(p.from.space, p.source.format, frame, tile, shared_bytes);
  const FrameLayout out = lay_out_frame(p.to.space, p.target.format, frame, tile, shared_bytes);
  const Yuv420Plan plan = {Tiling(p.target.samples, frame, tile), in, out, width / kGroupPixels,
                           Divisor<uint32_t>(width / kGroupPixels)};
  gpu.launch(instance_for(kernel, p, conversion),
             {plan.tiling.count(), Policy::kThreads, shared_bytes}, p, conversion, plan);
}

constexpr KernelChoice<ColorParams> kKernels[] = {
    {"convert_yuv420", takes_yuv420, launch_yuv420},
    {"convert_interleaved", any_call, launch_interleaved},
};

}  // namespace

void dispatch(const ColorParams& params, const Gpu& gpu) {
  launch_first_match(kKernels, params, gpu);
}

}  // namespace jaxgpu
