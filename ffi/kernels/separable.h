#pragma once

#include "kernels/gradients.h"
#include "kernels/images.h"
#include "kernels/options.h"

namespace jaxgpu {

struct ResizeParams {
  Source source;
  Target target;
  PerSample<float> box;     // x0, y0, x1, y1.
  PerSample<uint8_t> flip;  // Swaps x0 and x1.
  PerSample<float> levels;  // Three rows of a value a channel: fill, mean and std.
  int level_rows;           // 1 if there is only a fill.
  bool has_one_fill;        // If so, whether all channels share it.
  Method method;            // kNearest only for a gradient.
  bool antialias;
};

// Each result has its source's size, with zeros around it.
struct BlurParams {
  Source source;
  Target target;
  PerSample<float> sigma;
  int radius;
  Border border;
};

// An op's target is the cotangent. Parameters get partial sums, and are null where not wanted.
struct ResizeGradientParams {
  ResizeParams op;
  ImageGradient image;
  float* box;
  float* levels;
};

struct BlurGradientParams {
  BlurParams op;
  ImageGradient image;
  float* sigma;
};

cudaError_t launch_resize_gradient(const ResizeGradientParams& params, cudaStream_t stream);
cudaError_t launch_blur_gradient(const BlurGradientParams& params, cudaStream_t stream);
cudaError_t launch_resize(const ResizeParams& params, cudaStream_t stream);
cudaError_t launch_blur(const BlurParams& params, cudaStream_t stream);

// Guesses at the source pixels from one output to the next, and under one. They size a block's
// work, and any values give the right result.
struct Guess {
  float scale, taps;

  Guess operator*(float factor) const { return {scale * factor, taps * factor}; }
};

// The fast paths of `launch_resize` and `launch_blur`.
bool suits_enlarging(const ResizeParams& params, Guess across, Guess down);
cudaError_t launch_enlarging(const ResizeParams& params, Guess across, Guess down,
                             cudaStream_t stream);
bool suits_shrinking(const ResizeParams& params, Guess across, Guess down);
cudaError_t launch_shrinking(const ResizeParams& params, Guess across, Guess down,
                             cudaStream_t stream);
bool suits_columns(const ResizeParams& params, Guess across, Guess down);
cudaError_t launch_columns(const ResizeParams& params, Guess across, Guess down,
                           cudaStream_t stream);
bool suits_blur_tiles(const BlurParams& params);
cudaError_t launch_blur_tiles(const BlurParams& params, cudaStream_t stream);

}  // namespace jaxgpu
