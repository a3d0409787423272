// The matrix's gradient under a linear warp, where that of the image is gathered or not wanted.
//
// With no terms to add up in shared memory, a thread can take several strips for one set-up.
#include "kernels/launch.cuh"
#include "kernels/read_ahead.cuh"
#include "kernels/slopes.cuh"

namespace jaxgpu {
namespace {

// The usual type. A choice at run time would keep its loads from overlapping those of the taps.
template <class T>
using Cotangent = std::conditional_t<std::is_integral_v<T>, float, T>;

struct Plan {
  Tiling tiling;    // A tile has up to a strip for each layer of lanes.
  int64_t columns;  // Of one sample's strips.
  ReadAhead ahead;
};

template <class T, int kChannels>
__global__ __maxnreg__(kChannels == 1 ? 64 : 80) void pull_back_cells(
    const __grid_constant__ SamplingGradientParams g, const __grid_constant__ Plan plan) {
  const SamplingParams& p = g.op;
  const Tile tile = plan.tiling[blockIdx.x];
  if (g.image.data && !is_gathered(g.image, tile.plane)) return;
  if (threadIdx.x == 0) plan.ahead.fetch_share();
  const Image image = p.source[tile.plane];
  const Mapping<2> mapping(p, p.matrix[tile.plane]);
  const Size valid = p.keep_size ? image.size() : p.target.size;
  const int x = tile.x + threadIdx.x / kWarpSize * kWarpColumns + threadIdx.x % kWarpColumns;
  const int layer = threadIdx.x % kWarpSize / kWarpColumns, top = tile.y + layer;
  const int bottom = x < valid.width ? min(valid.height, tile.y + tile.height) : 0;
  const auto cotangent_at = [&, first = p.target.at(tile.plane, 0, 0)](int y) {
    const uint32_t pixel = y * p.target.size.width + x;
    return load<Cotangent<T>, kChannels>(first + pixel * (kChannels * sizeof(Cotangent<T>)));
  };

  Mapping<2>::Matrix by_matrix = {};
  const auto pull_back = [&](Point<2> centre, Point<2> point, Point<2> by_point) {
    mapping.pull_back(by_matrix, centre, point, filled<2>(1.0f), by_point, {});
  };
  // A bit for each of the thread's points, if it is left for later.
  uint32_t outer = Cell::fits(image.size()) ? 0 : UINT32_MAX;
#pragma unroll 1
  for (int y = top; y < bottom && Cell::fits(image.size()); y += kStripRows) {
    const Point<2> centre = {x + 0.5f, y + 0.5f};
    const auto points = mapping.column<kRows, kLayers>(centre);
    Values<Point<2>, kRows> by_points;
    Values<bool, kRows> inside;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Cell cell(image.size(), points[i]);
      by_points[i] = by_inner_point<T>(image, cell, cotangent_at(min(y + i * kLayers, bottom - 1)));
      inside[i] = cell.inside & (y + i * kLayers < bottom);
    }
    bool all_inside = true;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (inside[i]) pull_back({centre[0], centre[1] + i * kLayers}, points[i], by_points[i]);
      all_inside &= inside[i];
    }
    if (all_inside) continue;
    const Field<2> field(p.source, image);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const bool near = field.may_reach(points[i], Taps<2>::kReach, p.border);
      outer |= (near && !inside[i]) << ((y - top) / kLayers + i);
    }
  }

#pragma unroll 1
  for (; outer; outer &= outer - 1) {
    const int y = top + (__ffs(outer) - 1) * kLayers;
    if (y >= bottom) break;
    const Point<2> centre = {x + 0.5f, y + 0.5f}, point = mapping(centre);
    bool has_source = false;
    const Point<2> by_point = by_any_point<T>(p, tile.plane, image, point, cotangent_at(y),
                                              [&](auto) { has_source = true; });
    if (has_source) pull_back(centre, point, by_point);
  }
  // The first strip gets the sum of them all.
  __syncwarp();
  const int64_t column =
      tile.plane * plan.columns + ((tile.y / kStripRows + layer) * p.target.size.width + x);
  write_by_matrix(g.matrix + column * p.matrix_rows * 3, by_matrix, p.matrix_rows,
                  layer * kStripRows < tile.height && x < p.target.size.width, layer == 0);
}

}  // namespace

bool suits_matrix_gradient(const SamplingGradientParams& g) {
  const PixelType usual =
      with_pixel_type(g.op.source.format.type, []<class T>(T) { return kPixelType<Cotangent<T>>; });
  return g.op.matrix.data && g.op.target.format.type == usual && suits_bilinear_gradient(g);
}

cudaError_t launch_matrix_gradient(const SamplingGradientParams& g, cudaStream_t stream) {
  const SamplingParams& p = g.op;
  // Only a large batch is gathered. Others, and wider pixels, gain more by low tiles.
  const Size tile = {(g.image.data ? kLayers : 2) * kStripRows, kTileWidth};
  const Tiling tiling(p.target.samples, p.target.size, tile);
  const Plan plan = {tiling, columns_of_strips(p.target),
                     ReadAhead::of_pixels(p.source, p.target, tiling.count())};
  return with_pixel_type(p.source.format.type, [&]<class T>(T) {
    return with_channels(p.source.format.channels, [&](auto channels) {
      return launch(pull_back_cells<T, channels.value>, {tiling.count(), kThreads}, stream, g,
                    plan);
    });
  });
}

}  // namespace jaxgpu
