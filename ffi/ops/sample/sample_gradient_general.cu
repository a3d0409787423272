// The general gradient of `sample` and `warp`: for the image, the points or the matrix, and the
// fill, in one kernel.
//
// A team of adjacent lanes walks down one column of a strip of the cotangent. Its members take
// adjacent channels, so that a warp's atomic additions fall in few cache sectors. For each pixel, a
// member visits the taps, reads them for the gradient of the point, and scatter-adds to the
// gradient of the image. At the end the team writes its partial sums for the fill and the matrix.
// The atomic additions to global memory are what limits the speed.
#include "ops/gradient/scatter_add.cuh"
#include "ops/sample/plans.h"
#include "ops/sample/taps.cuh"

namespace jaxgpu {

using Policy = SampleGradientGeneralPolicy;

// Sums `value` over a team, and returns the sum to its first member. The whole warp calls it.
__device__ __forceinline__ float team_sum(float value, int member, int team_size) {
#pragma unroll 1
  for (int step = 1; step < team_size; step *= 2) {
    const float other = __shfl_down_sync(kFullWarpMask, value, step);
    if (member + step < team_size) value += other;
  }
  return value;
}

template <class Axis>
constexpr int kUnrolledTaps = std::is_same_v<Axis, WideTaps> ? 0 : Axis::kUnrolled;

template <class T, class Axis, int kChannels, int kDims>
__global__ void __launch_bounds__(Policy::kMaxThreads,
                                  Policy::min_blocks_per_sm(kUnrolledTaps<Axis>, kDims, kChannels))
    sample_gradient_general(const __grid_constant__ SamplingGradientParams g,
                            const __grid_constant__ SampleGradientGeneralPlan plan) {
  using Value = Values<float, kChannels>;
  constexpr bool kLinear = Axis::kUnrolled == 2, kIsWide = std::is_same_v<Axis, WideTaps>;
  const SamplingParams& p = g.op;
  uint32_t sample = blockIdx.x, team = threadIdx.x % kWarpSize;
  const int member = plan.team.peel(team);
  const uint32_t warp =
      plan.blocks.peel(sample) * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
  const uint32_t column = warp * plan.teams_per_warp + team;
  const bool has_column = static_cast<int>(team) < plan.teams_per_warp && column < plan.columns;
  const int64_t partial = int64_t{sample} * plan.columns + column;
  uint32_t strip = has_column ? column : 0;
  const int x = plan.width.peel(strip), top = strip * kStripRows;

  const Size size = p.target.size;
  const int channels = p.source.format.channels;
  const Image image = p.source[sample];
  const SourceView<kDims> view(p.source, image);
  const PointLocator<kDims> locator(p, sample);
  const int64_t origin = gradient_origin(g.image, p.source, sample);
  const int64_t first_pixel = int64_t{sample} * size.height * size.width;
  const int rows = has_column ? min(size.height - top, int{kStripRows}) : 0;
  const int valid_rows =
      kDims == 2 && p.keep_size ? (x < image.width ? min(image.height - top, rows) : 0) : rows;
  const bool for_geometry = (kLinear || kIsWide) && (g.coords || g.matrix);

  // The outer loop repeats only if a pixel has more parts than a team has members.
  typename Mapping<kDims>::Matrix grad_matrix = {};
  int first_part = 0;
#pragma unroll 1
  do {
    const int channel = (first_part + member) * kChannels;
    const int own_rows = channel < channels ? valid_rows : 0;
    Value fill = {}, grad_fill = {};
    if (own_rows > 0)
      fill = load_as_floats<float, kChannels>(p.fill[sample] + channel * sizeof(float));

    // The next row's cotangent and point load while this row is worked on.
    int64_t pixel = int64_t{top} * size.width + x;
    Value next_cotangent = {};
    Point<kDims> next_point = {};
    const auto fetch = [&](int i, int64_t at) {
      if (i >= own_rows) return;
      next_cotangent = read_cotangent<kChannels>(p.target.format.type, p.target.data,
                                                 (first_pixel + at) * channels + channel);
      next_point = locator.template column<1>(top + i, x, size.width)[0];
    };
    fetch(0, pixel);
#pragma unroll 1
    for (int i = 0; i < min(size.height, int{kStripRows}); ++i, pixel += size.width) {
      Value cotangent = next_cotangent;
      const Point<kDims> point = next_point;
      fetch(i + 1, pixel + size.width);
      Point<kDims> grad_point = {}, grad_widths = {};
      if (i < own_rows) {
#pragma unroll
        for (int c = 0; c < kChannels; ++c) cotangent[c] *= 1 / full_scale(kPixelType<T>);
        const auto read_tap = [&](const SourceTap<kDims>& tap) {
          const Value value =
              load_as_floats<T, kChannels>(view.data + tap.offset + channel * sizeof(T));
          float grad_weight = 0;
#pragma unroll
          for (int c = 0; c < kChannels; ++c) {
            grad_weight = fmaf(cotangent[c], tap.outside ? fill[c] : value[c], grad_weight);
          }
#pragma unroll
          for (int a = 0; a < kDims; ++a) {
            grad_point[a] = fmaf(grad_weight, tap.d_point[a], grad_point[a]);
            grad_widths[a] = fmaf(grad_weight, tap.d_width[a], grad_widths[a]);
          }
        };
        const auto scatter_add_tap = [&](const SourceTap<kDims>& tap) {
          Value terms;
#pragma unroll
          for (int c = 0; c < kChannels; ++c) {
            terms[c] = tap.weight * cotangent[c];
            if (tap.outside) grad_fill[c] += terms[c];
          }
          if (std::is_integral_v<T> || !g.image.data || tap.outside) return;
          scatter_add<kIsWide>(
              g.image, origin + channel + static_cast<uint64_t>(tap.offset) / sizeof(T), terms);
        };

        const Widening<kDims> widening =
            kIsWide ? widening_at(p, locator.mapping, view.extent, top + i, x, point)
                    : Widening<kDims>{};
        const InteriorTaps<kDims> interior(view, point);
        bool has_source = true;
        if (kLinear && interior.inside) {
          // All loads come first, because the compiler cannot move a load past an atomic addition.
          if (for_geometry) interior.visit(view, read_tap);
          interior.visit(view, scatter_add_tap);
        } else {
          has_source = visit_taps<Axis>(p, view, point, widening, [&](const SourceTap<kDims>& tap) {
            if (for_geometry) read_tap(tap);
            scatter_add_tap(tap);
          });
        }
        if (!kLinear && p.method == Method::kNearest) grad_point = grad_widths = {};
        if (!has_source) {
#pragma unroll
          for (int c = 0; c < kChannels; ++c) grad_fill[c] += cotangent[c];
        } else if (for_geometry && g.matrix) {
          const Point<kDims> centre = pixel_centre<kDims>(p, top + i, x);
          locator.mapping.add_matrix_gradient(grad_matrix, centre, point, widening.widths,
                                              grad_point, grad_widths);
        }
      }
      if (g.coords) {
        float* const to = g.coords + (first_pixel + pixel) * kDims;
#pragma unroll
        for (int a = 0; a < kDims; ++a) {
          const float sum = team_sum(grad_point[a], member, plan.team_size);
          if (member == 0 && i < rows) to[a] = first_part ? to[a] + sum : sum;
        }
      }
    }
    if (g.fill && has_column && channel < channels) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) g.fill[partial * channels + channel + c] = grad_fill[c];
    }
  } while ((first_part += plan.team_size) < plan.parts);

  // Write the team's partial sum for the matrix.
  if (!g.matrix) return;
#pragma unroll
  for (int r = 0; r <= kDims; ++r) {
    if (r == p.matrix_rows) return;
#pragma unroll
    for (int k = 0; k <= kDims; ++k) {
      const float sum = team_sum(grad_matrix[r][k], member, plan.team_size);
      if (member == 0 && has_column)
        g.matrix[(partial * p.matrix_rows + r) * (kDims + 1) + k] = sum;
    }
  }
}

}  // namespace jaxgpu
