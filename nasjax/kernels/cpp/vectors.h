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
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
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
  Mask lanes;
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  return lanes < int(remaining);
}

inline float SumLanes(Vector x) {
  Four parts[kLanes / 4];
  std::memcpy(parts, &x, sizeof x);
  for (int part = 1; part < kLanes / 4; ++part) parts[0] += parts[part];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

// Within each four lanes, takes turns between two vectors' from the lane `kFirst`. It is one instruction on any CPU.
template <int kFirst, int... kLane>
Vector Interleave(Vector one, Vector other, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(one, other, (kLane / 4 * 4 + kFirst + kLane % 4 / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(one, other, Mask{(kLane / 4 * 4 + kFirst + kLane % 4 / 2 + kLane % 2 * kLanes)...});
#endif
}

// The columns of the square whose rows are at `row(0)` to `row(kLanes - 1)`. Each four by four is turned where it is,
// and stored in its place.
template <typename Row>
void Transpose(Row row, Vector* columns) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes>{};
#pragma GCC unroll 4
  for (int first = 0; first < kLanes; first += 4) {
    const Vector a = *row(first), b = *row(first + 1), c = *row(first + 2), d = *row(first + 3);
    const Vector even = Interleave<0>(a, c, kAll), odd = Interleave<0>(b, d, kAll);
    const Vector later_even = Interleave<2>(a, c, kAll), later_odd = Interleave<2>(b, d, kAll);
    const Register turned[] = {Interleave<0>(even, odd, kAll), Interleave<2>(even, odd, kAll),
                               Interleave<0>(later_even, later_odd, kAll), Interleave<2>(later_even, later_odd, kAll)};
#pragma GCC unroll 16
    for (int column = 0; column < kLanes; ++column) {
      const Register& from = turned[column % 4];
      const int at = column / 4 * 4;
      ((Four*)(columns + column))[first / 4] = Four{from[at], from[at + 1], from[at + 2], from[at + 3]};
    }
  }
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
