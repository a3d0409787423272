// The constants of a colour conversion, worked out on the host.
#include <algorithm>
#include <array>

#include "device/elements.h"
#include "ops/color/conversion.h"

namespace jaxgpu {
namespace {

ColorModel model_of(ColorSpace space) {
  constexpr ColorModel kModels[] = {ColorModel::kRgb,  ColorModel::kBgr,  ColorModel::kRgb,
                                    ColorModel::kBgr,  ColorModel::kGray, ColorModel::kYcbcr,
                                    ColorModel::kHsv,  ColorModel::kLab,  ColorModel::kYcbcr,
                                    ColorModel::kYcbcr};
  return kModels[static_cast<int>(space)];
}

// Three rows of an affine map, in the precision that constants are derived in.
using Affine = std::array<std::array<double, 4>, 3>;

Affine diagonal(double gain) { return {{{gain, 0, 0, 0}, {0, gain, 0, 0}, {0, 0, gain, 0}}}; }

Affine operator*(const Affine& outer, const Affine& inner) {
  Affine product = {};
  for (int i = 0; i < 3; ++i) {
    product[i][3] = outer[i][3];
    for (int j = 0; j < 4; ++j) {
      for (int k = 0; k < 3; ++k) product[i][j] += outer[i][k] * inner[k][j];
    }
  }
  return product;
}

ColorMatrix rounded(const Affine& map) {
  ColorMatrix matrix;
  for (int i = 0; i < 3; ++i) std::copy(map[i].begin(), map[i].end(), matrix.rows[i]);
  return matrix;
}

struct LinearModel {
  Affine to_rgb, from_rgb;
};

// Grey is read into all three channels, and is the first of full-range YCbCr.
LinearModel linear_model(ColorModel model, bool full_range, const ColorParams& p) {
  constexpr Affine kSwap = {{{0, 0, 1, 0}, {0, 1, 0, 0}, {1, 0, 0, 0}}};
  if (model == ColorModel::kBgr) return {kSwap, kSwap};
  if (model == ColorModel::kGray)
    return {diagonal(1), linear_model(ColorModel::kYcbcr, true, p).from_rgb};
  if (model != ColorModel::kYcbcr) return {diagonal(1), diagonal(1)};

  const double r = p.red_weight, b = p.blue_weight, g = 1 - r - b;
  const double cb = 2 * (1 - b), cr = 2 * (1 - r);
  const Affine encode = {{{r, g, b, 0}, {-r / cb, -g / cb, 0.5, 0}, {0.5, -g / cr, -b / cr, 0}}};
  const Affine decode = {{{1, 0, cr, 0}, {1, -b * cb / g, -r * cr / g, 0}, {1, cb, 0, 0}}};
  Affine to_codes = {}, from_codes = {};
  for (int i = 0; i < 3; ++i) {
    const double span = full_range ? 1 : (i ? 224 : 219) / 255.0;
    const double offset = (i ? 128 : full_range ? 0 : 16) / 255.0;
    to_codes[i][i] = span, to_codes[i][3] = offset;
    from_codes[i][i] = 1 / span, from_codes[i][3] = -offset / span;
  }
  return {decode * from_codes, to_codes * encode};
}

}  // namespace

Conversion plan_conversion(const ColorParams& p) {
  ColorModel from = model_of(p.from.space), to = model_of(p.to.space);
  if (from == to && (from != ColorModel::kYcbcr || p.from.full_range == p.to.full_range)) {
    from = to = ColorModel::kRgb;
  }
  const Affine to_rgb = linear_model(from, p.from.full_range, p).to_rgb;
  const Affine from_rgb = linear_model(to, p.to.full_range, p).from_rgb;
  const Affine uint8_matrix = diagonal(255.0 / kIntegerSumGain) * from_rgb * to_rgb *
                              diagonal(double{kIntegerWeightGain} * kIntegerSumGain / 255);
  // Half a step below 1, for each PixelType.
  constexpr float kHalfStep[] = {0.5f / 255, 0.5f / 65535, 0x1p-12f, 0x1p-9f, 0};
  const float hue_limit = 1 - kHalfStep[static_cast<int>(p.target.format.type)];
  return {from, to, rounded(to_rgb), rounded(from_rgb), hue_limit, rounded(uint8_matrix)};
}

}  // namespace jaxgpu
