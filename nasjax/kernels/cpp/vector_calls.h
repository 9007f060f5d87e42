// The calls on weights that are packed in one vector. As XLA's own operations, each layer's would be compiled apart.
#pragma once

#include "checks.h"
#include "muon.h"

namespace nasjax {

// Calls `copy(part, its start in the whole)`, once the parts are known to fill the whole.
template <typename Get, typename Copy>
ffi::Error ForParts(const Array& whole, size_t count, Get get, Copy copy) {
  return Guarded([&] {
    size_t total = 0;
    for (size_t n = 0; n < count; ++n) total += get(n).element_count();
    Require(total == whole.element_count(), "number of values");
    float* at = whole.typed_data();
    for (size_t n = 0; n < count; at += get(n++).element_count()) copy(get(n), at);
  });
}

inline ffi::Error Split(Array whole, ffi::RemainingRets parts) {
  return ForParts(
      whole, parts.size(), [&](size_t n) { return Array(*Typed(parts.get<Array>(n))); },
      [](Array part, const float* at) { std::copy_n(at, part.element_count(), part.typed_data()); });
}

inline ffi::Error Join(ffi::RemainingArgs parts, Result whole) {
  return ForParts(
      *whole, parts.size(), [&](size_t n) { return Typed(parts.get<Array>(n)); },
      [](Array part, float* at) { std::copy_n(part.typed_data(), part.element_count(), at); });
}

// `runs` holds a count of matrices, their rows and their columns, for each run of equal ones.
inline void Muon(Threads& threads, Numbers runs, Array weights, Array direction, Array rate, Result change) {
  std::vector<Matrix> matrices;
  Index total = 0, cycles = 0;
  Require(runs.size() % 3 == 0, "list of matrices");
  for (size_t at = 0; at < runs.size(); at += 3) {
    const Index count = runs[at], rows = runs[at + 1], columns = runs[at + 2];
    Require(count > 0 && rows > 0 && columns > 0, "matrix");
    for (Index n = 0; n < count; ++n, total += rows * columns) matrices.push_back({total, rows, columns});
    cycles += count * rows * columns * (std::min(rows, columns) / 2 + 10);
  }
  const float *old = Needed(weights, {total}, "weights"), *towards = Needed(direction, {total}, "direction");
  const float step = *Needed(rate, {}, "rate");
  float* out = Needed(*change, {total}, "result");
  threads.ForEach(matrices.size(), cycles, [&](Index n) {
    const Matrix& m = matrices[n];
    MuonStep(m, old + m.start, towards + m.start, step, out + m.start);
  });
}

}  // namespace nasjax
