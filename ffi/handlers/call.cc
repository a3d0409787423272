#include "handlers/call.h"

#include <algorithm>

namespace jaxgpu {
namespace {

PixelType pixel_type(ffi::DataType dtype) {
  switch (dtype) {
    case ffi::U8:
      return PixelType::kUint8;
    case ffi::U16:
      return PixelType::kUint16;
    case ffi::F16:
      return PixelType::kFloat16;
    case ffi::BF16:
      return PixelType::kBfloat16;
    case ffi::F32:
      return PixelType::kFloat32;
    default:
      return PixelType::kOpaque;
  }
}

// Leaves kernels room to add a tile, or to double an extent, in an int.
constexpr int64_t kMaxExtent = 1 << 29;
constexpr const char* kSampledSideFault = "this op is limited to 2^22 pixels a side";

}  // namespace

Call::Call(Buffer result, int sample_rank, int source_rank)
    : result_(result), sample_rank_(sample_rank), source_rank_(source_rank) {
  const int rank = result.dimensions().size();
  require(sample_rank >= 1 && rank >= sample_rank, "the result has too few axes");
  batch_rank_ = clamp(rank - sample_rank, 0, rank);
  for (size_t axis = 0; axis < batch_rank_; ++axis) samples_ *= result.dimensions()[axis];
  require(samples_ <= INT32_MAX, "a batch is limited to 2^31 - 1 samples");
}

int Call::extent(Buffer buffer, int axis) {
  const bool present = axis >= 0 && batch_rank_ + axis < buffer.dimensions().size();
  require(present, "an operand has too few axes");
  const int64_t extent = present ? buffer.dimensions()[batch_rank_ + axis] : 0;
  require(extent <= kMaxExtent, "an axis of an image is limited to 2^29 pixels");
  return std::min(extent, kMaxExtent);
}

Call::Dimensions Call::sample_shape(Buffer buffer) const {
  const auto dimensions = buffer.dimensions();
  return {dimensions.begin() + std::min(batch_rank_, dimensions.size()), dimensions.end()};
}

PixelFormat Call::format(Buffer pixels, int rank) {
  require(pixels.dimensions().size() == batch_rank_ + rank, "images have the wrong rank");
  require(pixels.size_bytes() == 0 || reinterpret_cast<uintptr_t>(pixels.untyped_data()) % 16 == 0,
          "images must begin at a multiple of 16 bytes; import them with a copy");
  const int64_t element_bytes = ffi::ByteWidth(pixels.element_type());
  const int channels = extent(pixels, rank - 1);
  require(element_bytes * channels <= INT32_MAX, "a pixel is limited to 2^31 - 1 bytes");
  return {pixel_type(pixels.element_type()), static_cast<int>(element_bytes), channels};
}

Target Call::target() {
  return {static_cast<uint8_t*>(result_.untyped_data()),
          samples_,
          {extent(result_, sample_rank_ - 3), extent(result_, sample_rank_ - 2)},
          format(result_, sample_rank_)};
}

Target Call::stacked_target() {
  int64_t rows = 1;
  for (int axis = 0; axis < sample_rank_ - 2; ++axis) {
    rows = std::min(rows * extent(result_, axis), kMaxExtent + 1);
  }
  require(rows <= kMaxExtent, "a result is limited to 2^29 rows");
  return {static_cast<uint8_t*>(result_.untyped_data()),
          samples_,
          {static_cast<int>(rows), sample_rank_ > 1 ? extent(result_, sample_rank_ - 2) : 1},
          format(result_, sample_rank_)};
}

Target Call::sampled_target() {
  for (int axis = 0; axis < sample_rank_ - 1; ++axis) {
    require(extent(result_, axis) <= kMaxSampledSide, kSampledSideFault);
  }
  return stacked_target();
}

Source Call::any_source(Buffer pixels, ffi::RemainingArgs extras) {
  Source source = {broadcast<uint8_t>(pixels),
                   {},
                   {extent(pixels, source_rank_ - 3), extent(pixels, source_rank_ - 2)},
                   format(pixels, source_rank_)};
  if (source_rank_ == 4) source.depth = extent(pixels, 0);
  require(extras.size() <= 1, "too many operands");
  if (extras.size() == 1) {
    const auto sizes = extras.get<Buffer>(0);
    require(sizes.has_value(), "sizes must be an array");
    if (!sizes.has_value()) return source;
    source.packed = extent(*sizes, 0) == 3;
    source.sizes = per_sample<int32_t>(*sizes, ffi::S32, {source.packed ? 3 : 2});
    require(!source.packed || source.buffer.height == 1, "a packed buffer is one row");
  }
  return source;
}

Source Call::source(Buffer pixels, ffi::RemainingArgs extras) {
  const Source source = any_source(pixels, extras);
  require(!source.packed, "this op cannot read a packed batch");
  return source;
}

Source Call::sampled_source(Buffer pixels, ffi::RemainingArgs extras) {
  const Source source = any_source(pixels, extras);
  require(source.format.channels == extent(result_, sample_rank_ - 1),
          "this op keeps the channels");
  require(source_rank_ == 3 || !source.sizes.data, "a volume has no sizes");
  const int width = source.packed ? 0 : source.buffer.width;
  require(std::max({source.depth, source.buffer.height, width}) <= kMaxSampledSide,
          kSampledSideFault);
  return source;
}

BatchMap Call::batch_map(Buffer buffer, int64_t element_stride) {
  const auto dimensions = buffer.dimensions();
  require(dimensions.size() >= batch_rank_, "an operand has too few axes");
  if (fault_ || samples_ == 0) return {};
  int64_t stride = element_stride;
  for (size_t axis = batch_rank_; axis < dimensions.size(); ++axis) stride *= dimensions[axis];

  // From the innermost axis out. `inner` counts the samples inside the current run.
  BatchMap map;
  int64_t inner = 1, run = 1;
  const auto end_run = [&] {
    if (run == samples_) {
      map.stride = stride;
    } else if (run > 1) {
      require(map.run_count < BatchMap::kMaxRuns, "too many batch axes broadcast");
      if (fault_) return;
      map.runs[map.run_count++] = {Divisor<uint32_t>(inner), Divisor<uint32_t>(run), stride};
    }
    stride *= run, inner *= run, run = 1;
  };
  for (size_t axis = batch_rank_; axis-- > 0;) {
    const int64_t wanted = result_.dimensions()[axis];
    if (dimensions[axis] == wanted) {
      run *= wanted;
    } else {
      require(dimensions[axis] == 1, "an operand does not broadcast to the batch");
      end_run();
      inner *= wanted;
    }
  }
  end_run();
  return map;
}

}  // namespace jaxgpu
