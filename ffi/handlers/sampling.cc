#include "kernels/sampling.h"

#include "handlers/gradients.h"

namespace jaxgpu {
namespace {

enum class Op { kWarp, kAntialiasedWarp, kSample, kApply };

struct Operands {
  Buffer pixels;
  Buffer geometry;  // The matrix or the coordinates.
  Buffer fill;
  ffi::RemainingArgs sizes;
  int32_t method, border;
  bool keep_size;

  int dimensions(Op op) const {
    const auto shape = geometry.dimensions();
    return shape.size() > 0 && shape.back() == (op == Op::kSample ? 3 : 4) ? 3 : 2;
  }

  Call call(Op op, Buffer result) const {
    const int source_rank = dimensions(op) + 1;
    const int batch_rank = static_cast<int>(pixels.dimensions().size()) - source_rank;
    const int result_rank = static_cast<int>(result.dimensions().size()) - batch_rank;
    return Call(result, op == Op::kSample ? result_rank : source_rank, source_rank);
  }

  SamplingParams read(Call& call, Op op, Buffer result, bool may_copy_bits) const {
    SamplingParams p = {};
    p.source = call.sampled_source(pixels, sizes);
    p.dimensions = dimensions(op);
    if (op == Op::kSample) {
      p.target = call.stacked_target();
      Call::Dimensions points = call.sample_shape(result);
      if (!points.empty()) points.back() = p.dimensions;
      p.coords = call.per_sample<float>(geometry, ffi::F32, points);
    } else {
      p.target = call.sampled_target();
      p.slice_height = call.extent(result, p.dimensions - 2);
      p.matrix_rows = clamp(call.extent(geometry, 0), p.dimensions, p.dimensions + 1);
      p.matrix = call.per_sample<float>(geometry, ffi::F32, {p.matrix_rows, p.dimensions + 1});
    }
    p.method = call.option(method, Method::kCubicPytorch);
    p.border = call.option(border, op == Op::kApply ? Border::kTrim : Border::kWrap);
    p.antialias = op == Op::kAntialiasedWarp;
    p.keep_size = keep_size;
    Call::Dimensions levels = {p.source.format.channels};
    if (op == Op::kApply) {
      p.normalises = call.extent(fill, 0) == 3;
      levels.insert(levels.begin(), p.normalises ? 3 : 1);
    }
    p.copy_bits = may_copy_bits && !p.normalises && p.method == Method::kNearest &&
                  pixels.element_type() == result.element_type();
    p.fill = call.per_sample<uint8_t>(fill, p.copy_bits ? pixels.element_type() : ffi::F32, levels);
    call.require(p.copy_bits || (p.source.format.type != PixelType::kOpaque &&
                                 p.target.format.type != PixelType::kOpaque),
                 "this dtype cannot be interpolated");
    return p;
  }
};

// `keep_size` is there for the warps only.
template <Op kOp, class... KeepSize>
ffi::Error forward(cudaStream_t stream, ffi::Result<Buffer> result, Buffer pixels, Buffer geometry,
                   Buffer fill, ffi::RemainingArgs sizes, int32_t method, int32_t border,
                   KeepSize... keep_size) {
  const Operands operands = {pixels, geometry, fill, sizes, method, border, (keep_size || ...)};
  Call call = operands.call(kOp, *result);
  return call.run(launch_sampling, operands.read(call, kOp, *result, true), stream);
}

template <Op kOp, class... KeepSize>
ffi::Error backward(cudaStream_t stream, Buffer cotangent, ffi::RemainingRets results,
                    int32_t wanted, bool exact_sums, Buffer pixels, Buffer geometry, Buffer fill,
                    ffi::RemainingArgs sizes, int32_t method, int32_t border,
                    KeepSize... keep_size) {
  const Operands operands = {pixels, geometry, fill, sizes, method, border, (keep_size || ...)};
  Call call = operands.call(kOp, cotangent);
  const SamplingParams p = operands.read(call, kOp, cotangent, false);
  Gradients gradients(call, p.source, p.target, results, wanted, exact_sums);
  const int64_t columns = columns_of_strips(p.target);
  const SamplingGradientParams g = {
      .op = p,
      .image = gradients.image(pixels),
      .coords = kOp == Op::kSample ? gradients.parameter(1, geometry, 1) : nullptr,
      .matrix = kOp == Op::kSample ? nullptr : gradients.parameter(1, geometry, columns),
      .fill = gradients.parameter(2, fill, columns)};
  return call.run(launch_sampling_gradient, g, stream);
}

ffi::Error apply(cudaStream_t stream, ffi::Result<Buffer> result, Buffer pixels, Buffer matrix,
                 Buffer levels, ffi::RemainingArgs sizes, int32_t method, int32_t border,
                 bool antialias) {
  const Operands operands = {pixels, matrix, levels, sizes, method, border, false};
  Call call = operands.call(Op::kApply, *result);
  SamplingParams p = operands.read(call, Op::kApply, *result, true);
  p.antialias = antialias;
  return call.run(launch_sampling, p, stream);
}

template <class Binding>
auto of_sample(Binding&& start) {
  return std::move(start)
      .template Arg<Buffer>()
      .template Arg<Buffer>()
      .template Arg<Buffer>()
      .RemainingArgs()
      .template Attr<int32_t>("method")
      .template Attr<int32_t>("border");
}

template <class Binding>
auto of_warp(Binding&& start) {
  return of_sample(std::move(start)).template Attr<bool>("keep_size");
}

constexpr auto sample = forward<Op::kSample>;
constexpr auto sample_gradient = backward<Op::kSample>;
constexpr auto warp = forward<Op::kWarp, bool>;
constexpr auto warp_gradient = backward<Op::kWarp, bool>;
constexpr auto antialiased = forward<Op::kAntialiasedWarp, bool>;
constexpr auto antialiased_gradient = backward<Op::kAntialiasedWarp, bool>;

JAXGPU_HANDLER("jaxgpu_apply", apply,
               of_sample(bind_stream().Ret<Buffer>()).Attr<bool>("antialias"));
JAXGPU_HANDLER("jaxgpu_sample", sample, of_sample(bind_stream().Ret<Buffer>()));
JAXGPU_HANDLER("jaxgpu_sample_gradient", sample_gradient, of_sample(bind_gradient()));
JAXGPU_HANDLER("jaxgpu_warp", warp, of_warp(bind_stream().Ret<Buffer>()));
JAXGPU_HANDLER("jaxgpu_warp_gradient", warp_gradient, of_warp(bind_gradient()));
JAXGPU_HANDLER("jaxgpu_antialiased_warp", antialiased, of_warp(bind_stream().Ret<Buffer>()));
JAXGPU_HANDLER("jaxgpu_antialiased_warp_gradient", antialiased_gradient, of_warp(bind_gradient()));

}  // namespace
}  // namespace jaxgpu
