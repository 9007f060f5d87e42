// The transforms of Winograd's F(4x4, 3x3), between squares of pixels or taps and their 36 points.
#pragma once

#include <array>

#include "vectors.h"

namespace nasjax {

struct WinogradTransforms {
  template <int kSize>
  using Line = std::array<Register, kSize>;
  static constexpr int kPoints = 36;
  // So many tiles are transformed, and then multiplied together.
  static constexpr Index kTiles = 4;
  // Polynomials are evaluated at 0, a, -a, b, -b and infinity. These points round less than the usual 1 and 2.
  static constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
  static constexpr float at_a = 1 / (2 * aa * (aa - bb)), at_b = 1 / (2 * bb * (bb - aa));

  __attribute__((always_inline)) static Line<6> OfKernel(const Line<3>& g) {
    const Vector even_a = g[0] + aa * g[2], even_b = g[0] + bb * g[2];
    return {g[0] * (1 / (aa * bb)),     (even_a + a * g[1]) * at_a, (even_a - a * g[1]) * at_a,
            (even_b + b * g[1]) * at_b, (even_b - b * g[1]) * at_b, g[2]};
  }

  __attribute__((always_inline)) static Line<6> OfInput(const Line<6>& d) {
    const Vector even_a = d[4] - bb * d[2], odd_a = d[3] - bb * d[1], even_b = d[4] - aa * d[2],
                 odd_b = d[3] - aa * d[1];
    return {d[4] + aa * bb * d[0] - (aa + bb) * d[2],
            even_a + a * odd_a,
            even_a - a * odd_a,
            even_b + b * odd_b,
            even_b - b * odd_b,
            d[5] + aa * bb * d[1] - (aa + bb) * d[3]};
  }

  __attribute__((always_inline)) static Line<4> ToOutput(const Line<6>& m) {
    const Vector even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, a * odd_a + b * odd_b, aa * even_a + bb * even_b,
            m[5] + aa * a * odd_a + bb * b * odd_b};
  }

  // The transposes of the last and of the first, for the kernel's gradient.
  __attribute__((always_inline)) static Line<6> OfCotangent(const Line<4>& y) {
    const Vector even_a = y[0] + aa * y[2], odd_a = y[1] + aa * y[3], even_b = y[0] + bb * y[2],
                 odd_b = y[1] + bb * y[3];
    return {y[0], even_a + a * odd_a, even_a - a * odd_a, even_b + b * odd_b, even_b - b * odd_b, y[3]};
  }

  __attribute__((always_inline)) static Line<3> ToKernel(const Line<6>& u) {
    const Vector even_a = at_a * (u[1] + u[2]), even_b = at_b * (u[3] + u[4]);
    return {u[0] * (1 / (aa * bb)) + even_a + even_b, a * at_a * (u[1] - u[2]) + b * at_b * (u[3] - u[4]),
            aa * even_a + bb * even_b + u[5]};
  }

  // Transforms the columns of a square, and then its rows.
  template <int kFrom, int kTo, typename Transform, typename Store>
  __attribute__((always_inline)) static void BothWays(Transform transform, const Vector* square, Index down,
                                                      Index across, Store store) {
    Line<kFrom> rows[kTo];
#pragma GCC unroll 6
    for (int column = 0; column < kFrom; ++column) {
      Line<kFrom> line;
#pragma GCC unroll 6
      for (int row = 0; row < kFrom; ++row) line[row] = square[row * down + column * across];
      const Line<kTo> transformed = transform(line);
#pragma GCC unroll 6
      for (int row = 0; row < kTo; ++row) rows[row][column] = transformed[row];
    }
#pragma GCC unroll 6
    for (int row = 0; row < kTo; ++row) {
      const Line<kTo> transformed = transform(rows[row]);
#pragma GCC unroll 6
      for (int column = 0; column < kTo; ++column) store(row, column, transformed[column]);
    }
  }
};

}  // namespace nasjax
