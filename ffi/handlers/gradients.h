// The results of a gradient handler. jaxgpu/_core/kernel.py states their convention.
#pragma once

#include <bit>

#include "handlers/call.h"
#include "kernels/gradients.h"

namespace jaxgpu {

class Gradients {
 public:
  Gradients(Call& call, const Source& source, const Target& cotangent, ffi::RemainingRets results,
            int32_t wanted, bool exact_sums)
      : call_(call),
        results_(results),
        samples_(cotangent.samples),
        wanted_(wanted),
        exact_sums_(exact_sums),
        source_type_(source.format.type) {
    const auto is_float = [](PixelType type) {
      return type >= PixelType::kFloat16 && type <= PixelType::kFloat32;
    };
    call.require(is_float(cotangent.format.type) && source.format.type != PixelType::kOpaque &&
                     (is_float(source.format.type) || !(wanted & 1)),
                 "this dtype has no gradient");
  }

  ImageGradient image(Buffer pixels) {
    const bool is_large =
        !exact_sums_ && results_.size() > static_cast<size_t>(std::popcount(wanted_));
    const ffi::DataType dtype = is_large ? pixels.element_type() : ffi::F32;
    const std::optional<Buffer> buffer = wanted_ & 1 ? result(0, dtype) : std::nullopt;
    if (!buffer) return {};
    call_.require(call_.sample_shape(*buffer) == call_.sample_shape(pixels), kShapeFault);
    const int64_t elements = buffer->element_count();
    ImageGradient gradient = {data<float>(*buffer), call_.batch_map(*buffer, 1), elements};
    if (is_large) return with_scratch(gradient);
    const auto scratch = exact_sums_ ? result(std::popcount(wanted_), ffi::U32) : std::nullopt;
    if (scratch) {
      call_.require(scratch->element_count() == 2 * buffer->element_count(), kShapeFault);
      gradient.exact_sums = data<unsigned long long>(*scratch);
    }
    return gradient;
  }

  // Room for each sample's `parts` partial sums for the op's operand at `place`, or null.
  float* parameter(int place, Buffer operand, int64_t parts) {
    if (!(wanted_ >> place & 1)) return nullptr;
    const auto buffer = result(std::popcount(wanted_ & ((1u << place) - 1)), ffi::F32);
    if (!buffer) return nullptr;
    int64_t elements = samples_ * parts;
    for (const int64_t extent : call_.sample_shape(operand)) elements *= extent;
    call_.require(static_cast<int64_t>(buffer->element_count()) == elements, kShapeFault);
    return data<float>(*buffer);
  }

 private:
  static constexpr const char* kShapeFault = "a gradient has the wrong shape";

  // `own` describes a result of the image's own dtype.
  ImageGradient with_scratch(ImageGradient own) {
    const auto scratch = result(std::popcount(wanted_), ffi::F32);
    if (!scratch) return {};
    const bool narrows = source_type_ != PixelType::kFloat32;
    const int64_t each = own.map.stride, room = scratch->element_count() - samples_;
    const bool valid = each > 0 && room >= (narrows ? each : 0) && each * samples_ == own.elements;
    call_.require(valid, kShapeFault);
    if (!valid) return {};
    own.left_over = data<uint32_t>(*scratch) + room;
    if (!narrows) return own;
    own.narrow = own.data, own.narrow_type = source_type_;
    own.data = data<float>(*scratch), own.elements = room;
    return own;
  }

  template <class T>
  static T* data(Buffer buffer) {
    return static_cast<T*>(buffer.untyped_data());
  }

  std::optional<Buffer> result(int index, ffi::DataType dtype) {
    auto buffer = results_.get<Buffer>(index);
    const bool valid = buffer.has_value() && (*buffer)->element_type() == dtype;
    call_.require(valid, "a gradient is missing, or has the wrong dtype");
    return valid ? std::optional(**buffer) : std::nullopt;
  }

  Call& call_;
  ffi::RemainingRets results_;
  int64_t samples_;
  uint32_t wanted_;
  bool exact_sums_;
  PixelType source_type_;
};

// The start of every gradient handler's signature. The op's operands and attributes follow.
inline auto bind_gradient() {
  return bind_stream().Arg<Buffer>().RemainingRets().Attr<int32_t>("wanted").Attr<bool>(
      "exact_sums");
}

}  // namespace jaxgpu
