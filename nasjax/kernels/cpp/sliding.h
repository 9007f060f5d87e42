// The usual windows over one channel. A run of pixels slides along a row, so that each value is read once for all the
// taps that need it, and rows of padding are never read.
#pragma once

#include "filter.h"

namespace nasjax {

// A staged patch, whose first row is this row of an image of this height.
struct Staged {
  const Vector* values;
  Index columns, first_row, height;
};

// With a `kSpread` of 2 it reads its source as if a zero followed each pixel, which undoes a stride.
template <int kTaps, int kStride, int kDilation, int kSpread = 1>
struct Slide {
  // Calls `visit(pixel, tap, value)` for each product of a run.
  template <int kRun, typename Visit>
  __attribute__((always_inline)) static void Products(const Vector* source, Visit visit) {
    constexpr int kShift = kTaps / 2 % kSpread;
#pragma GCC unroll 32
    for (int at = 0; at * kSpread + kShift <= (kRun - 1) * kStride + (kTaps - 1) * kDilation; ++at) {
      const Vector value = InRegister(source[at]);
#pragma GCC unroll 8
      for (int tap = 0; tap < kTaps; ++tap) {
        const int rest = at * kSpread + kShift - tap * kDilation;
        if (rest >= 0 && rest % kStride == 0 && rest / kStride < kRun) visit(rest / kStride, tap, value);
      }
    }
  }

  // What a row of the result reads through a row of taps, or null for padding.
  static const Vector* Row(const Staged& source, Index row, Index tap, Index taps) {
    const Index spread = row * kStride + (tap - taps / 2) * kDilation;
    if (spread < 0 || spread % kSpread || spread / kSpread >= source.height) return nullptr;
    return source.values + (spread / kSpread - source.first_row) * source.columns;
  }

  // The last run may read past its row, for pixels that it does not store.
  template <int kRun>
  static void Filter(const Staged& source, const float* weights, Index taps, Index first_row, Index rows, Index width,
                     Vector* out) {
    for (Index row = first_row; row < first_row + rows; ++row, out += width) {
      const Vector* lines[kMostSliding];
      const float* factors[kMostSliding];
      int count = 0;
      for (Index tap = 0; tap < taps; ++tap) {
        factors[count] = weights + tap * kTaps;
        count += (lines[count] = Row(source, row, tap, taps)) != nullptr;
      }
      for (Index column = 0; column < width; column += kRun) {
        Vector sums[kRun] = {};
        for (int line = 0; line < count; ++line) {
          Vector own[kTaps];
#pragma GCC unroll 8
          for (int tap = 0; tap < kTaps; ++tap) own[tap] = Splat(factors[line][tap]);
          Products<kRun>(lines[line] + size_t(column) * kStride / kSpread,
                         [&](int pixel, int tap, Vector value) { sums[pixel] += own[tap] * value; });
        }
#pragma GCC unroll 8
        for (int pixel = 0; pixel < kRun; ++pixel) {
          if (column + pixel < width) out[column + pixel] = sums[pixel];
        }
      }
    }
  }

  // Of one row of taps. `to_y` is the first row's first pixel. Two sets of sums take turns, to hide their latency.
  template <int kRun>
  static void Gradient(const Staged& x, const Vector* to_y, Index y_columns, Index tap_row, Index taps, Index first_row,
                       Index rows, Index width, float* kernel) {
    Vector sums[2][kTaps] = {};
    for (Index row = first_row; row < first_row + rows; ++row, to_y += y_columns) {
      const Vector* line = Row(x, row, tap_row, taps);
      if (!line) continue;
      Index column = 0;
      for (; column + kRun <= width; column += kRun) {
        Vector own[kRun];
#pragma GCC unroll 8
        for (int pixel = 0; pixel < kRun; ++pixel) own[pixel] = InRegister(to_y[column + pixel]);
        Products<kRun>(line + column * kStride,
                       [&](int pixel, int tap, Vector value) { sums[pixel % 2][tap] += own[pixel] * value; });
      }
      for (; column < width; ++column) {
        Products<1>(line + column * kStride, [&](int, int tap, Vector value) { sums[1][tap] += to_y[column] * value; });
      }
    }
#pragma GCC unroll 8
    for (int tap = 0; tap < kTaps; ++tap) kernel[tap] = SumLanes(sums[0][tap] + sums[1][tap]);
  }
};

// For a filter that `slides()`.
class Sliding {
 public:
  explicit Sliding(const Filter& f) : f_(f) {
    f.columns.taps == 3 ? Choose<3>() : Choose<5>();
    for (Index row = 0; row < f.rows.taps; ++row) {
      for (Index column = 0; column < f.columns.taps; ++column) places_[count_++] = f.WeightAt(0, row, column);
    }
  }

  void Forward(const Item& item, const Patch& patch, const Vector* x, Vector* y) const {
    float weights[kMostSliding * kMostSliding];
    for (int tap = 0; tap < count_; ++tap) weights[tap] = f_.Weights(item.group)[places_[tap]];
    forward_(Input(item, patch, x), weights, f_.rows.taps, item.first_row, item.rows, f_.columns.outputs(), y);
  }

  void InputGradient(const Item& item, const Staged& to_y, Vector* to_x) const {
    float mirrored[kMostSliding * kMostSliding];
    for (int tap = 0; tap < count_; ++tap) mirrored[count_ - 1 - tap] = f_.Weights(item.group)[places_[tap]];
    const Index first_row = item.first_row * f_.rows.stride;
    const Index rows = std::min(item.rows * f_.rows.stride, f_.rows.size - first_row);
    backward_(to_y, mirrored, f_.rows.taps, first_row, rows, f_.columns.size, to_x);
  }

  // `to_y` is the item's first pixel, in a patch of so many columns.
  void KernelGradient(const Item& item, const Patch& patch, const Vector* x, const Vector* to_y, Index columns,
                      float* kernel) const {
    for (Index row = 0; row < f_.rows.taps; ++row) {
      gradient_(Input(item, patch, x), to_y, columns, row, f_.rows.taps, item.first_row, item.rows,
                f_.columns.outputs(), kernel + places_[row * f_.columns.taps]);
    }
  }

 private:
  using Usual = Slide<3, 1, 1>;
  using Run = decltype(&Usual::Filter<8>);

  Staged Input(const Item& item, const Patch& patch, const Vector* x) const {
    return {x, patch.columns, item.first_row * f_.rows.stride - f_.rows.before, f_.rows.size};
  }

  // With the length of run that wastes least.
  template <typename Form>
  static Run RunFor(Index width) {
    const Index eights = 8 * Ceiling(width, 8), sixes = 6 * Ceiling(width, 6);
    return width <= 4 ? Form::template Filter<4> : sixes < eights ? Form::template Filter<6> : Form::template Filter<8>;
  }

  template <typename Form, typename Back = Form>
  void Use() {
    const Index width = f_.columns.outputs();
    forward_ = RunFor<Form>(width), backward_ = RunFor<Back>(f_.columns.size);
    gradient_ = width % 3 < width % 4 ? Form::template Gradient<3> : Form::template Gradient<4>;
  }

  template <int kTaps>
  void Choose() {
    if (f_.columns.stride == 2) return Use<Slide<kTaps, 2, 1>, Slide<kTaps, 1, 1, 2>>();
    f_.columns.dilation == 2 ? Use<Slide<kTaps, 1, 2>>() : Use<Slide<kTaps, 1, 1>>();
  }

  const Filter& f_;
  Run forward_, backward_;
  decltype(&Usual::Gradient<4>) gradient_;
  // Of each tap's weight.
  Index places_[kMostSliding * kMostSliding];
  int count_ = 0;
};

}  // namespace nasjax
