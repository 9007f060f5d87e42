// Muon's step for a list of matrices that lie one after another. `kernels/muon.py` is the reference.
#pragma once

#include <cmath>

#include "products.h"
#include "threads.h"

namespace nasjax {

struct Matrix {
  Index start, rows, columns;
};

// Rows of vectors, with zeros after the last column.
struct Rows {
  Vector* values;
  Index count, vectors;

  float& at(Index row, Index column) const { return ((float*)(values + row * vectors))[column]; }
};

inline std::vector<Index> Multiples(Index count, Index stride) {
  std::vector<Index> multiples(count);
  for (Index n = 0; n < count; ++n) multiples[n] = n * stride;
  return multiples;
}

// out = keep * right + share * left @ right
inline void MixRows(const Rows& left, const Rows& right, float keep, float share, const Rows& out) {
  const std::vector<Index> columns = Multiples(right.vectors, 1);
  std::vector<Step> steps;
  for (Index row = 0; row < right.count; ++row) steps.push_back(StepAt<float>(row, row * right.vectors));
  Multiply<float>({&left.at(0, 0), left.count, left.vectors * kLanes, right.values, columns.data(), right.vectors,
                   steps.data(), right.count},
                  [=](Index row, Index column, Vector sum) {
                    out.values[row * out.vectors + column] =
                        keep * right.values[row * right.vectors + column] + share * sum;
                  });
}

inline float Length(const float* values, Index count) {
  double squares = 0;
  for (Index n = 0; n < count; ++n) squares += double{values[n]} * values[n];
  return std::sqrt(squares);
}

inline void MuonStep(const Matrix& m, const float* weights, const float* direction, float rate, float* change) {
  constexpr float kTiny = 1e-20f, a = 3.4445f, b = -4.7750f, c = 2.0315f;
  const Index few = std::min(m.rows, m.columns), wide = Ceiling(std::max(m.rows, m.columns), kLanes);
  const Index narrow = Ceiling(few, kLanes), count = m.rows * m.columns;
  // Most of a supernet's matrices have no gradient in any one step.
  const float pull = Length(direction, count);
  if (pull == 0) return void(std::fill_n(change, count, 0.f));
  thread_local Scratch scratch;
  Vector* memory = scratch.Reserve<Vector>(2 * few * (wide + narrow));
  std::memset(memory, 0, 2 * few * (wide + narrow) * sizeof(Vector));
  Rows x{memory, few, wide}, next{x.values + few * wide, few, wide};
  const Rows gram{next.values + few * wide, few, narrow}, mixer{gram.values + few * narrow, few, narrow};
  // Calls `visit(index in the matrix, entry of x)`. A tall matrix lies on its side.
  const auto for_each = [&](auto visit) {
    for (Index row = 0; row < m.rows; ++row) {
      for (Index column = 0; column < m.columns; ++column) {
        visit(row * m.columns + column, m.rows <= m.columns ? x.at(row, column) : x.at(column, row));
      }
    }
  };

  const float shrink = 1 / (pull + kTiny);
  for_each([&](Index n, float& entry) { entry = direction[n] * shrink; });
  const std::vector<Index> starts = Multiples(few, wide);
  std::vector<Step> along;
  for (Index column = 0; column < wide; ++column) along.push_back(StepAt<Vector>(column, column));
  for (int turn = 0; turn < 3; ++turn) {
    Multiply<Vector>({x.values, few, wide, x.values, starts.data(), few, along.data(), wide},
                     [&](Index row, Index column, Vector sum) { gram.at(row, column) = SumLanes(sum); });
    MixRows(gram, gram, b, c, mixer);
    MixRows(mixer, x, a, 1, next);
    std::swap(x, next);
  }

  const float length = Length(weights, count),
              step = rate * length / (Length(&x.at(0, 0), few * wide * kLanes) + kTiny);
  for_each([&](Index n, float& entry) { change[n] = weights[n] - step * entry; });
  const float restore = length / (Length(change, count) + kTiny);
  for (Index n = 0; n < count; ++n) change[n] = change[n] * restore - weights[n];
}

}  // namespace nasjax
