// The one inner loop. A convolution and both of its gradients are products of matrices whose entries are found through
// tables of offsets:
//
//   result(row, column) = sum over steps of left[row * row_stride + step.left] * right[columns[column] + step.right]
//
//                     rows      columns   steps     left
//   forward           outputs   pixels    taps      weights
//   input's gradient  inputs    pixels    taps      weights
//   weights' gradient outputs   taps      pixels    the output's gradient
#pragma once

#include <algorithm>

#include "vectors.h"

namespace nasjax {

// In bytes, which an address takes without a multiplication.
struct Step {
  Index left, right;
};

template <typename Left>
Step StepAt(Index left, Index right) {
  return {left * Index{sizeof(Left)}, right * Index{sizeof(Vector)}};
}

template <typename Left>
struct Product {
  const Left* left;
  Index rows, row_stride;
  const Vector* right;
  const Index* columns;
  Index column_count;
  const Step* steps;
  Index step_count;
};

// A tile of sums stays in registers. One that overhangs the matrix repeats its last row or column.
template <int kRows, int kColumns, typename Left, typename Store>
void MultiplyInTiles(const Product<Left>& product, Store store) {
  for (Index row = 0; row < product.rows; row += kRows) {
    const char* lefts[kRows];
    for (int r = 0; r < kRows; ++r) {
      lefts[r] = (const char*)(product.left + std::min(row + r, product.rows - 1) * product.row_stride);
    }
    for (Index column = 0; column < product.column_count; column += kColumns) {
      const char* rights[kColumns];
      for (int c = 0; c < kColumns; ++c) {
        rights[c] = (const char*)(product.right + product.columns[std::min(column + c, product.column_count - 1)]);
      }
      Vector sums[kRows][kColumns] = {};
      for (const Step* step = product.steps; step != product.steps + product.step_count; ++step) {
        Vector values[kColumns];
#pragma GCC unroll 16
        for (int c = 0; c < kColumns; ++c) values[c] = *(const Vector*)(rights[c] + step->right);
#pragma GCC unroll 16
        for (int r = 0; r < kRows; ++r) {
          const Vector factor = InRegister(*(const Left*)(lefts[r] + step->left) - Vector{});
#pragma GCC unroll 16
          for (int c = 0; c < kColumns; ++c) sums[r][c] += factor * values[c];
        }
      }
#pragma GCC unroll 16
      for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
        for (int c = 0; c < kColumns; ++c) {
          if (row + r < product.rows && column + c < product.column_count) store(row + r, column + c, sums[r][c]);
        }
      }
    }
  }
}

// Calls `store(row, column, sum)` once for each entry.
template <typename Left, typename Store>
void Multiply(const Product<Left>& product, Store store) {
  if (product.rows > 1) {
    MultiplyInTiles<4, kRegisters == 32 ? 6 : 3>(product, store);
  } else if (product.column_count == 1) {
    MultiplyInTiles<1, 1>(product, store);
  } else if (product.column_count % 8 == 0) {
    MultiplyInTiles<1, 8>(product, store);
  } else {
    MultiplyInTiles<1, 9>(product, store);
  }
}

}  // namespace nasjax
