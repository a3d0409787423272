// What every handler does: check XLA's buffers, describe them to a launcher, report the outcome.
#pragma once

#include <string>
#include <vector>

#include "handlers/registry.h"
#include "kernels/images.h"
#include "xla/ffi/api/ffi.h"

namespace jaxgpu {

namespace ffi = xla::ffi;
using Buffer = ffi::AnyBuffer;

// Reads the operands of one call. Python has checked them already, but a module from elsewhere may
// hold anything, so each reader checks what memory safety needs and notes the first fault.
class Call {
 public:
  using Dimensions = std::vector<int64_t>;

  // The axes of `result` before its last `sample_rank` are the batch, which operands broadcast to.
  // A sample of the source has `source_rank` axes.
  Call(Buffer result, int sample_rank, int source_rank);
  Call(Buffer result, int sample_rank) : Call(result, sample_rank, sample_rank) {}

  // The result, whose last three axes are height, width and channels.
  Target target();
  // The result as rows of pixels, whatever the number of axes before its last two.
  Target stacked_target();
  // The same, where each pixel's indices are also its coordinates.
  Target sampled_target();

  // Images, with their sizes as the only one of `extras` if the batch is padded.
  Source source(Buffer pixels, ffi::RemainingArgs extras);
  // The same for an op that reads at any coordinates, whose batch may also be packed.
  Source sampled_source(Buffer pixels, ffi::RemainingArgs extras);

  // An operand of `dtype` with `item` as each sample's shape.
  template <class T>
  PerSample<T> per_sample(Buffer buffer, ffi::DataType dtype, const Dimensions& item) {
    require(buffer.element_type() == dtype, "a parameter has the wrong dtype");
    require(sample_shape(buffer) == item, "a parameter has the wrong shape");
    return broadcast<T>(buffer);
  }

  // A result that gives the kernels room for `count` values a sample.
  template <class T>
  T* scratch(Buffer buffer, ffi::DataType dtype, int64_t count) {
    require(buffer.element_type() == dtype &&
                static_cast<int64_t>(buffer.element_count()) == samples_ * count,
            "the scratch has the wrong shape");
    return static_cast<T*>(buffer.untyped_data());
  }

  Dimensions sample_shape(Buffer buffer) const;
  // In units of `element_stride` an element.
  BatchMap batch_map(Buffer buffer, int64_t element_stride);

  // Axis `axis` of one sample of `buffer`.
  int extent(Buffer buffer, int axis);

  template <class Option>
  Option option(int32_t value, Option last) {
    require(value >= 0 && value <= static_cast<int32_t>(last), "an option is out of range");
    return static_cast<Option>(value);
  }

  void require(bool condition, const char* fault) {
    if (!condition && !fault_) fault_ = fault;
  }

  // Launches, unless a check has failed.
  template <class Params>
  ffi::Error run(cudaError_t (*launcher)(const Params&, cudaStream_t), const Params& params,
                 cudaStream_t stream) const {
    if (fault_) return ffi::Error::InvalidArgument(std::string("jaxgpu: ") + fault_);
    const cudaError_t error = launcher(params, stream);
    if (error == cudaSuccess) return ffi::Error::Success();
    return ffi::Error::Internal(std::string("jaxgpu: CUDA could not launch a kernel: ") +
                                cudaGetErrorString(error));
  }

 private:
  PixelFormat format(Buffer pixels, int rank);
  Source any_source(Buffer pixels, ffi::RemainingArgs extras);

  template <class T>
  PerSample<T> broadcast(Buffer buffer) {
    PerSample<T> operand;
    operand.data = static_cast<const T*>(buffer.untyped_data());
    operand.map = batch_map(buffer, ffi::ByteWidth(buffer.element_type()) / sizeof(T));
    return operand;
  }

  Buffer result_;
  int sample_rank_, source_rank_;
  size_t batch_rank_;
  int64_t samples_ = 1;
  const char* fault_ = nullptr;
};

// The start of every handler's signature.
inline auto bind_stream() { return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>(); }

}  // namespace jaxgpu

// Handlers allocate nothing and never synchronise, so XLA may capture them in command buffers.
#define JAXGPU_HANDLER(target, function, binding)                                              \
  XLA_FFI_DEFINE_HANDLER(k##function, function, binding, {ffi::Traits::kCmdBufferCompatible}); \
  const bool k##function##_added = handlers().emplace(target, k##function).second
