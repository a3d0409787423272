#include "ops/gradient/results.h"
#include <bit>

namespace jaxgpu {

namespace {

constexpr const char* kShapeFault = "a gradient has the wrong shape";
constexpr int kPastAllOperands = 31;

bool is_float(PixelType type) { return type >= PixelType::kFloat16 && type <= PixelType::kFloat32; }

}  // namespace

GradientResults::GradientResults(const Call& call, const Batch& batch, const Source& source,
                                 const Target& cotangent)
    : call_(call),
      batch_(batch),
      wanted_(call.attribute<int32_t>("wanted")),
      gathers_(call.attributes.contains("gathered_taps")) {
  require(is_float(cotangent.format.type) && source.format.type != PixelType::kOpaque &&
              (is_float(source.format.type) || !(wanted_ & 1)),
          "this dtype has no gradient");
}

const Buffer& GradientResults::result_at(int place, DataType dtype) const {
  const Buffer& result = call_.result(std::popcount(wanted_ & ((1u << place) - 1)));
  require(result.dtype == dtype, "a gradient has the wrong dtype");
  return result;
}

ImageGradient GradientResults::image() const {
  if (!(wanted_ & 1) || gathers_) return {};
  const Buffer& result = result_at(0, kFloat32);
  require(batch_.sample_shape(result) == batch_.sample_shape(call_.operand(1)), kShapeFault);
  ImageGradient gradient = {static_cast<float*>(result.data), batch_.batch_map(result, 1),
                            result.elements};
  if (call_.attribute<bool>("exact_sums")) {
    const Buffer& scratch = result_at(kPastAllOperands, kUint32);
    require(scratch.elements == 2 * result.elements, kShapeFault);
    gradient.exact_sums = static_cast<unsigned long long*>(scratch.data);
  }
  return gradient;
}

GatheredGradient GradientResults::gathered_image() const {
  if (!(wanted_ & 1) || !gathers_) return {};
  const Buffer &image = call_.operand(1), &result = result_at(0, image.dtype);
  const Target target = Batch(result, 3).target();
  require(batch_.sample_shape(result) == batch_.sample_shape(image) &&
              target.samples == batch_.samples(),
          kShapeFault);
  return {target, call_.attribute<int32_t>("gathered_taps")};
}

float* GradientResults::parameter(int place, int64_t parts) const {
  if (!(wanted_ >> place & 1)) return nullptr;
  const Buffer& result = result_at(place, kFloat32);
  const int64_t each = batch_.sample_elements(call_.operand(1 + place));
  require(result.elements == batch_.samples() * parts * each, kShapeFault);
  return static_cast<float*>(result.data);
}

float* GradientResults::zeroed_parameter(int place, int64_t parts) const {
  float* const sums = parameter(place, parts);
  if (sums) call_.gpu.zero(sums, result_at(place, kFloat32).elements);
  return sums;
}

}  // namespace jaxgpu
