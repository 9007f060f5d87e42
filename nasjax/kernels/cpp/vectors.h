// A vector holds one value of each of kLanes examples, so every loop over pixels or channels is fully vectorised.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <utility>
#include <vector>

namespace nasjax {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Index = std::ptrdiff_t;
// An array that JAX took from NumPy may be aligned as floats only.
typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
// The same without attributes, which a template's argument would lose.
typedef float Register __attribute__((vector_size(4 * kLanes)));
typedef int Mask __attribute__((vector_size(4 * kLanes)));

inline Index Ceiling(Index count, Index divisor) { return (count + divisor - 1) / divisor; }

inline Vector Splat(float value) { return value - Vector{}; }

// Keeps GCC from reading a value from memory again for each of its uses.
inline Vector InRegister(Vector x) {
#if defined(__AVX__)
  asm("" : "+v"(x));
#endif
  return x;
}

// Reads `*at`, and asks for the vector so far ahead. Runs of memory are too short for the CPU to see them coming.
inline Vector ReadAhead(const Vector* at, Index ahead) {
  __builtin_prefetch((const char*)at + ahead * sizeof(Vector), 0, 2);
  return *at;
}

inline Vector Select(Mask condition, Vector yes, Vector no) {
  return (Vector)((condition & (Mask)yes) | (~condition & (Mask)no));
}

// The lanes that hold an example, if `remaining` are left for this block and the later ones.
inline Mask FirstLanes(Index remaining) {
  Mask mask;
  for (int lane = 0; lane < kLanes; ++lane) mask[lane] = lane < remaining ? -1 : 0;
  return mask;
}

inline float SumLanes(Vector x) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[kLanes / 4];
  std::memcpy(parts, &x, sizeof x);
  for (int part = 1; part < kLanes / 4; ++part) parts[0] += parts[part];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

// Takes turns between the lanes of two vectors, from the lane `kFirst` of each.
template <int kFirst, int... kLane>
Vector Interleave(Vector one, Vector other, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(one, other, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(one, other, Mask{(kFirst + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

// The columns of the square whose rows are `row(0)` to `row(kLanes - 1)`.
template <typename Row>
void Transpose(Row row, Vector* columns) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes>{};
  std::array<Register, kLanes> now, next;
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) now[lane] = row(lane);
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
#pragma GCC unroll 8
    for (int pair = 0; pair < kLanes / 2; ++pair) {
      next[2 * pair] = Interleave<0>(now[pair], now[pair + kLanes / 2], kAll);
      next[2 * pair + 1] = Interleave<kLanes / 2>(now[pair], now[pair + kLanes / 2], kAll);
    }
    now = next;
  }
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) columns[lane] = now[lane];
}

// Memory that a thread keeps from call to call, since fresh pages would cost more than the arithmetic.
class Scratch {
 public:
  template <typename T>
  T* Reserve(Index count) {
    const size_t lines = Ceiling(count * sizeof(T), sizeof(Line));
    if (lines > lines_.size()) lines_ = std::vector<Line>(lines);
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> lines_;
};

}  // namespace nasjax
