// Point sampling: `warp`, which maps the result's pixels by a matrix, and `sample`.
#pragma once

#include "kernels/gradients.h"
#include "kernels/images.h"
#include "kernels/options.h"

namespace jaxgpu {

struct SamplingParams {
  Source source;
  Target target;     // The slices of a volume lie one below the other.
  int slice_height;  // Of the target.
  int dimensions;    // 2 or 3.

  // One of the two is null.
  PerSample<float> coords;  // A point for each of the target's pixels.
  PerSample<float> matrix;  // Target to source, `matrix_rows` rows of `dimensions` + 1.
  int matrix_rows;

  PerSample<uint8_t> fill;  // A value a channel: of the source's type if `copy_bits`, else float.
  bool normalises;          // Whether rows of means and of stds follow that of `fill`.
  Method method;
  Border border;
  bool antialias;  // Only with a matrix.
  bool copy_bits;  // Nearest, with no change of type.
  bool keep_size;  // Each result has its source's size, with zeros around it.
};

struct SamplingGradientParams {
  SamplingParams op;  // Its target is the cotangent.
  ImageGradient image;
  // Null where not wanted. Those of the matrix and the fill are partial sums.
  float* coords;
  float* matrix;
  float* fill;
};

cudaError_t launch_sampling(const SamplingParams& params, cudaStream_t stream);
cudaError_t launch_sampling_gradient(const SamplingGradientParams& params, cudaStream_t stream);

// A smaller image would leave most threads of a fast path idle.
inline bool fills_tiles(Size size) { return size.height >= 8 && size.width >= 16; }

// Whether an int holds the offset of any byte in a sample of up to `channels` floats a pixel.
inline bool has_short_offsets(Size size, int channels) {
  return int64_t{size.height} * size.width * channels * sizeof(float) <= INT32_MAX;
}

// The pixels whose gradient may be gathered. Those of float32 need no narrowing, so they gain less.
constexpr bool has_gather(PixelType type, int channels) {
  return type == PixelType::kFloat16 || type == PixelType::kBfloat16 ||
         (type == PixelType::kFloat32 && channels == 1);
}

// The fast paths of `launch_sampling`, in the order that it tries them.
bool suits_bilinear(const SamplingParams& params);
cudaError_t launch_bilinear(const SamplingParams& params, cudaStream_t stream);
bool suits_tiles(const SamplingParams& params);
cudaError_t launch_warp_tiles(const SamplingParams& params, cudaStream_t stream);

// Those of `launch_sampling_gradient`. The last also takes the samples that a gather leaves.
cudaError_t launch_warp_gather(const SamplingGradientParams& params, cudaStream_t stream);
bool suits_sample_gather(const SamplingGradientParams& params);
cudaError_t launch_sample_gather(const SamplingGradientParams& params, cudaStream_t stream);
bool suits_matrix_gradient(const SamplingGradientParams& params);
cudaError_t launch_matrix_gradient(const SamplingGradientParams& params, cudaStream_t stream);
bool suits_bilinear_gradient(const SamplingGradientParams& params);
cudaError_t launch_bilinear_gradient(const SamplingGradientParams& params, cudaStream_t stream);

}  // namespace jaxgpu
