// Checks a call's buffers as batches of samples, and describes them in the structs that kernels
// take.
#pragma once

#include <vector>

#include "device/images.h"
#include "runtime/call.h"

namespace jaxgpu {

class Batch {
 public:
  using Shape = std::vector<int64_t>;

  // The axes of `result` before its last `sample_rank` are the batch, which operands broadcast to.
  // A sample of the source has `source_rank` axes: 3 for an image and 4 for a volume.
  Batch(const Buffer& result, int sample_rank, int source_rank);
  Batch(const Buffer& result, int sample_rank) : Batch(result, sample_rank, sample_rank) {}

  // The result, whose last three axes are height, width and channels.
  Target target() const;
  // The result as rows of pixels, whatever the number of axes before its last two.
  Target stacked_target() const;
  // The same, for an op that takes each pixel's indices as float32 coordinates.
  Target sampled_target() const;

  // The images `pixels`, dense or padded as the call's attribute `layout` says. Unless they are
  // dense, their sizes are the call's last operand.
  Source source(const Call& call, const Buffer& pixels) const;
  // The same for an op that reads at any coordinates, whose images may also be packed.
  Source sampled_source(const Call& call, const Buffer& pixels) const;

  // An operand of `dtype`, each of whose samples has the shape `item`.
  template <class T>
  PerSample<T> per_sample(const Buffer& buffer, DataType dtype, const Shape& item) const {
    require(buffer.dtype == dtype, "a parameter has the wrong dtype");
    require(sample_shape(buffer) == item, "a parameter has the wrong shape");
    return broadcast<T>(buffer);
  }

  // A result in which kernels keep `count` values a sample.
  template <class T>
  T* scratch(const Buffer& buffer, DataType dtype, int64_t count) const {
    require(buffer.dtype == dtype && buffer.elements == samples_ * count,
            "the scratch has the wrong shape");
    return static_cast<T*>(buffer.data);
  }

  int64_t samples() const { return samples_; }
  Shape sample_shape(const Buffer& buffer) const;
  int64_t sample_elements(const Buffer& buffer) const;
  // Axis `axis` of one sample of `buffer`.
  int extent(const Buffer& buffer, int axis) const;
  // Where each sample of `buffer` begins, if an element takes `element_stride` units.
  BatchMap batch_map(const Buffer& buffer, int64_t element_stride) const;

 private:
  PixelFormat format(const Buffer& pixels, int rank) const;
  Source any_source(const Call& call, const Buffer& pixels) const;

  template <class T>
  PerSample<T> broadcast(const Buffer& buffer) const {
    return {static_cast<const T*>(buffer.data),
            batch_map(buffer, buffer.element_bytes / sizeof(T))};
  }

  Buffer result_;
  int sample_rank_, source_rank_, batch_rank_;
  int64_t samples_ = 1;
};

inline void require_filterable(const Source& source, const Target& target) {
  require(source.format.type != PixelType::kOpaque && target.format.type != PixelType::kOpaque,
          "this dtype cannot be filtered");
}

inline void require_same_size_and_dtype(const Source& source, const Target& target) {
  require(source.buffer == target.size && source.format == target.format,
          "this op keeps the size and the dtype");
}

}  // namespace jaxgpu
