// What a filter is: y = window(activation(norm(x)) * gate) + addend, and the moments of y. All but the window is optional.
//
// A batch norm is thus measured by the filter before it and applied by the one after, and never costs a pass of its
// own. Arrays are (channel, block, row, column) vectors. The lanes past the batch's end are zero, and stay so.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "products.h"
#include "vectors.h"

namespace nasjax {

constexpr float kEpsilon = 1e-5f;
// In a band of a dense filter. Adding up the lanes of a weight's gradient costs as much as a few of its pixels.
constexpr Index kFewestPixels = 32;
// The taps a side of a window that slides, and how far past a patch its last run may read.
constexpr Index kMostSliding = 5, kOverrun = 16;

enum Kind { kDense, kDepthwise, kMaximum, kAverage };

enum Activation { kNone, kRelu, kHardSwish };

// Each has its value, and the gradient of its input. NaN stays NaN.
struct Unchanged {
  static Vector Of(Vector x) { return x; }
  static Vector Back(Vector, Vector to_y) { return to_y; }
};

struct Relu {
  static Vector Of(Vector x) { return Select(x < 0, Vector{}, x); }
  static Vector Back(Vector x, Vector to_y) { return Select(x <= 0, Vector{}, to_y); }
};

struct HardSwish {
  static Vector Of(Vector x) {
    const Vector share = x * (1.f / 6) + 0.5f, above = share > 0 ? share : Vector{};
    return x * (above < 1 ? above : Splat(1));
  }
  static Vector Back(Vector x, Vector to_y) {
    return Select(x <= -3, Vector{}, to_y * (x < 3 ? x * (1.f / 3) + 0.5f : Splat(1)));
  }
};

// Calls `visit` with one of those, so that each gets a loop of its own.
template <typename Visit>
void With(Activation activation, Visit visit) {
  if (activation == kRelu) return visit(Relu{});
  if (activation == kHardSwish) return visit(HardSwish{});
  visit(Unchanged{});
}

// One direction of a window.
struct Axis {
  Index size, taps, stride, dilation;
  // The padding before the first pixel. A negative one skips pixels.
  Index before;
  // The taps of the stored kernel, of which the window has the central ones.
  Index stored;

  // A division is slow, and this is asked for in every item.
  Index outputs() const { return stride == 1 ? size : stride == 2 ? (size + 1) / 2 : Ceiling(size, stride); }
  // The pixels that so many outputs read.
  Index reach(Index count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
  // How many of an output's taps fall inside the image.
  Index inside(Index output) const {
    Index count = 0;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index pixel = output * stride + tap * dilation - before;
      count += 0 <= pixel && pixel < size;
    }
    return count;
  }
};

struct Filter {
  Kind kind;
  Axis rows, columns;
  Index inputs, outputs, batch;
  Activation activation;
  const Vector* x;
  const float* kernel;
  // (2, inputs), and two of (inputs,). Any may be null.
  const float *statistics, *scale, *offset;
  // (inputs, blocks), or null. Only a pointwise filter takes one.
  const Vector* gate;
  // Whether each row is really a block.
  bool spans;

  Index blocks() const { return Ceiling(batch, kLanes); }
  Index input_plane() const { return rows.size * columns.size; }
  Index output_plane() const { return rows.outputs() * columns.outputs(); }
  Index taps() const { return rows.taps * columns.taps; }
  Index stored_taps() const { return rows.stored * columns.stored; }
  // A dense filter is one group of channels, and any other has a group for each.
  Index groups() const { return kind == kDense ? 1 : inputs; }
  Index group_inputs() const { return kind == kDense ? inputs : 1; }
  Index group_outputs() const { return kind == kDense ? outputs : 1; }
  Index weight_count() const { return kind <= kDepthwise ? outputs * group_inputs() * stored_taps() : 0; }
  Index cycles() const { return outputs * blocks() * output_plane() * (group_inputs() * taps() / 2 + 8); }

  bool slides() const {
    const auto is_centred = [](const Axis& axis) {
      return axis.taps % 2 && axis.taps <= kMostSliding && axis.before == axis.taps / 2 * axis.dilation;
    };
    return (kind == kDepthwise || kind == kAverage) && is_centred(rows) && is_centred(columns) && columns.taps > 1 &&
           columns.stride * columns.dilation <= 2;
  }
  bool is_pointwise() const {
    return kind == kDense && taps() == 1 && rows.stride == 1 && !rows.before && !columns.before;
  }
  // The same filter. A pointwise one takes each block of a small image for a row, so that a band can span several.
  Filter Spanning() const {
    Filter f = *this;
    if (!is_pointwise() || batch % kLanes || input_plane() >= kFewestPixels) return f;
    f.columns.size = input_plane(), f.rows.size = blocks(), f.batch = kLanes, f.spans = true;
    return f;
  }
  Index GateAt(Index channel, Index block, Index row) const {
    return spans ? channel * rows.size + row : channel * blocks() + block;
  }

  // Whether it is the mean of each whole image.
  bool is_global() const {
    const auto is_whole = [](const Axis& axis) { return axis.taps == axis.size && !axis.before && axis.outputs() == 1; };
    return kind == kAverage && is_whole(rows) && is_whole(columns) && rows.dilation == 1;
  }
  bool is_identity() const {
    return kind == kAverage && taps() == 1 && rows.stride == 1 && !rows.before && !columns.before;
  }
  // With few channels or pixels, the transforms would cost more than they save.
  bool suits_winograd() const {
    const auto is_plain = [](const Axis& axis) {
      return axis.taps == 3 && axis.stored == 3 && axis.stride == 1 && axis.dilation == 1 && axis.before == 1 &&
             axis.size > 2;
    };
    return kind == kDense && is_plain(rows) && is_plain(columns) && std::min(inputs, outputs) >= 8 &&
           input_plane() > 16;
  }
  // So many rows or columns, made up to whole tiles where there are any.
  Index Tiled(Index count) const { return suits_winograd() ? 4 * Ceiling(count, 4) : count; }

  Index StoredTap(Index row, Index column) const {
    return (row + (rows.stored - rows.taps) / 2) * columns.stored + column + (columns.stored - columns.taps) / 2;
  }

  // An average reads the same weight, 1, at every tap.
  const float* Weights(Index group) const {
    static constexpr float kOne = 1;
    return kind == kAverage ? &kOne : kernel + group * stored_taps();
  }
  Index WeightAt(Index channel, Index row, Index column) const {
    return kind == kAverage ? 0 : channel * stored_taps() + StoredTap(row, column);
  }

  // For each output pixel of an average, one over the number of pixels in it. Empty if nothing needs dividing.
  std::vector<float> Shares() const {
    std::vector<float> shares;
    for (Index row = 0; kind == kAverage && taps() > 1 && row < rows.outputs(); ++row) {
      const Index down = rows.inside(row);
      for (Index column = 0; column < columns.outputs(); ++column)
        shares.push_back(1.f / (down * columns.inside(column)));
    }
    return shares;
  }
};

// The batch norm of one channel of the input, for one block.
struct Norm {
  Norm(const Filter& filter, Index channel, Index block) {
    if (!filter.statistics) return;
    const Mask real = FirstLanes(filter.batch - block * kLanes);
    const float scale = filter.scale ? filter.scale[channel] : 1;
    mean = Splat(filter.statistics[channel]);
    factor = Select(real, Splat(scale / std::sqrt(filter.statistics[filter.inputs + channel] + kEpsilon)), Vector{});
    offset = Select(real, Splat(filter.offset ? filter.offset[channel] : 0), Vector{});
  }
  Vector operator()(Vector x) const { return (x - mean) * factor + offset; }

  Vector mean{}, factor = Splat(1), offset{};
};

// A rectangle of an image, which may overhang it, as a thread keeps it in its scratch memory.
struct Patch {
  Index rows, columns, first_column;
  // Whether anything reads its rows outside the image.
  bool pads_rows = true;

  // Odd, so that the channels' planes fall in different sets of the cache.
  Index stride() const { return rows * columns | 1; }

  // Copy `value(pixel)` for the pixels of a height x width image, and `padding` for those outside it.
  template <typename Value>
  void Fill(Vector* out, Index first_row, Index height, Index width, float padding, Value value) const {
    const Index begin = std::clamp<Index>(-first_column, 0, columns);
    const Index end = std::clamp<Index>(width - first_column, begin, columns);
    const Index last_row = first_row + rows, count = columns, shift = first_column;
    const Vector outside = Splat(padding);
    const bool pads = pads_rows;
    for (Index row = first_row; row < last_row; ++row, out += count) {
      Index column = 0;
      if (0 <= row && row < height) {
        for (; column < begin; ++column) out[column] = outside;
        for (; column < end; ++column) out[column] = value(row * width + shift + column);
      } else if (!pads) {
        continue;
      }
      for (; column < count; ++column) out[column] = outside;
    }
  }
};

// One item of work: a band of output rows, of one block of examples and one group of channels.
struct Item {
  Index group, block, first_row, rows;
  // Numbers the items of a group. Each has sums of its own, which are added in this order.
  Index part;
};

// How a filter is cut into items, by its shape alone, and where an item's taps lie in its patch of the input.
class Bands {
 public:
  explicit Bands(const Filter& filter)
      : filter_(filter), height_(filter.rows.outputs()), rows_(BandRows(filter)), bands_(Ceiling(height_, rows_)) {
    const Axis &rows = filter.rows, &columns = filter.columns;
    patch = {rows.reach(rows_), columns.reach(filter.Tiled(columns.outputs())), -columns.before, !filter.slides()};
    for (Index row = 0; row < rows_; ++row) {
      for (Index column = 0; column < columns.outputs(); ++column) {
        pixels.push_back((row * patch.columns + column) * rows.stride);
      }
    }
    for (Index channel = 0; channel < filter.group_inputs(); ++channel) {
      for (Index row = 0; row < rows.taps; ++row) {
        for (Index column = 0; column < columns.taps; ++column) {
          taps.push_back(channel * patch.stride() + (row * patch.columns + column) * rows.dilation);
          weights.push_back(filter.WeightAt(channel, row, column));
        }
      }
    }
  }

  Index rows() const { return rows_; }
  Index parts() const { return filter_.blocks() * bands_; }
  Index items() const { return filter_.groups() * parts(); }

  // Block by block, for every kind of filter.
  Item operator[](Index number) const {
    const int band = int(number) % bands_, plane = int(number) / bands_, groups = filter_.groups();
    const Index block = plane / groups, first_row = band * rows_;
    return {plane % groups, block, first_row, std::min(rows_, height_ - first_row), block * bands_ + band};
  }

  // The item's patch of activation(norm(x)), for each channel of its group.
  const Vector* Stage(const Item& item, Scratch& scratch) const {
    const Filter& f = filter_;
    Vector* staged = scratch.Reserve<Vector>(f.group_inputs() * patch.stride() + kOverrun);
    const Index first_row = item.first_row * f.rows.stride - f.rows.before;
    const Index next = f.blocks() * f.input_plane();
    for (Index own = 0; own < f.group_inputs(); ++own) {
      const Index channel = item.group + own;
      const Vector* x = f.x + (channel * f.blocks() + item.block) * f.input_plane();
      const Norm norm(f, channel, item.block);
      const float padding = f.kind == kMaximum ? -INFINITY : 0;
      With(f.activation, [&](auto activation) {
        patch.Fill(staged + own * patch.stride(), first_row, f.rows.size, f.columns.size, padding,
                   [=](Index pixel) { return activation.Of(norm(ReadAhead(x + pixel, next))); });
      });
      for (Index row = 0; f.gate && row < item.rows; ++row) {
        const Vector gate = f.gate[f.GateAt(channel, item.block, first_row + row)];
        Vector* line = staged + own * patch.stride() + row * patch.columns;
        for (const Vector* end = line + patch.columns; line != end; ++line) *line *= gate;
      }
    }
    return staged;
  }

  Patch patch;
  // The offsets in the patch of each output pixel's window and of each tap in a window, and each tap's weight.
  std::vector<Index> pixels, taps, weights;

 private:
  // Even bands whose patches fit the second-level cache. A maximum's gradient is scattered, and so takes whole images.
  static Index BandRows(const Filter& f) {
    constexpr Index kPatchBytes = 160 * 1024;
    const Index total = f.rows.outputs(), overlap = f.rows.reach(1) - 1;
    const Index row_bytes = std::max(f.group_inputs() * f.rows.stride * f.rows.stride, f.group_outputs()) *
                            f.columns.outputs() * Index{sizeof(Vector)};
    const Index fewest = std::max(2 * overlap, Ceiling(f.kind == kDense ? kFewestPixels : 1, f.columns.outputs()));
    const Index most = f.kind == kMaximum ? total : std::max(kPatchBytes / row_bytes, fewest);
    return f.Tiled(Ceiling(total, Ceiling(total, most)));
  }

  const Filter& filter_;
  const Index height_, rows_;
  const int bands_;
};

// Two sums over an item's part of one channel.
struct Sums {
  double first, second;
};

// Of (parts, channels), so that no two threads write to one line of the cache.
inline Sums Total(const std::vector<Sums>& sums, Index channel, Index channels) {
  Sums total{};
  for (size_t at = channel; at < sums.size(); at += channels) total.first += sums[at].first, total.second += sums[at].second;
  return total;
}

}  // namespace nasjax
