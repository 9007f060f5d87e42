// A filter's output and its moments.
#pragma once

#include "filter.h"
#include "sliding.h"
#include "threads.h"
#include "winograd.h"

namespace nasjax {

// The sums of the values and of their squares. Taken about a typical value, they keep their digits under a large mean.
inline Sums Measure(const Vector* y, Index count, Index examples) {
  const Mask real = FirstLanes(examples);
  const float centre = y[count / 2][0];
  Vector sum{}, squares{}, other_sum{}, other_squares{};
  if (count % 2) sum = y[0] - centre, squares = sum * sum;
  for (Index pixel = count % 2; pixel < count; pixel += 2) {
    const Vector one = y[pixel] - centre, other = y[pixel + 1] - centre;
    sum += one, squares += one * one;
    other_sum += other, other_squares += other * other;
  }
  const double first = SumLanes(Select(real, sum + other_sum, Vector{}));
  const double second = SumLanes(Select(real, squares + other_squares, Vector{}));
  const double shifts = double{centre} * count * std::min<Index>(examples, kLanes);
  return {first + shifts, second + centre * (2 * first + shifts)};
}

inline void Maximum(const Bands& bands, const Vector* staged, Index count, Vector* y) {
  const Index *taps = bands.taps.data(), tap_count = bands.taps.size();
  for (Index pixel = 0; pixel < count; ++pixel) {
    const Vector* window = staged + bands.pixels[pixel];
    Vector most = window[taps[0]];
    Mask is_nan = most != most;
    for (Index tap = 1; tap < tap_count; ++tap) {
      const Vector value = window[taps[tap]];
      most = value > most ? value : most;
      is_nan |= value != value;
    }
    y[pixel] = (Vector)((Mask)most | is_nan);
  }
}

// An identity needs no patch.
inline void Settle(const Filter& f, const Item& item, Index start, Index count, const Vector* addend, Vector* y) {
  const Norm norm(f, item.group, item.block);
  With(f.activation, [=, x = f.x](auto activation) {
    for (Index at = start; at < start + count; ++at) y[at] = activation.Of(norm(x[at])) + (addend ? addend[at] : Vector{});
  });
}

// Nor does the mean of a whole image.
inline Vector Mean(const Filter& f, const Item& item) {
  const Norm norm(f, item.group, item.block);
  const Index count = f.input_plane();
  const Vector* x = f.x + (item.group * f.blocks() + item.block) * count;
  Vector sum{};
  With(f.activation, [&](auto activation) {
    for (Index at = 0; at < count; ++at) sum += activation.Of(norm(ReadAhead(x + at, f.blocks() * count)));
  });
  return sum / float(count);
}

// `addend` and the (2, outputs) `moments` may be null. Only an identity takes an addend, which may be `y` itself.
inline void Forward(Threads& threads, const Filter& filter, const Vector* addend, Vector* y, float* moments) {
  thread_local Scratch for_spectrum;
  const Filter f = filter.Spanning();
  const Bands bands(f);
  const auto winograd = f.suits_winograd() ? std::make_unique<Winograd>(f, false, for_spectrum) : nullptr;
  const auto sliding = f.slides() ? std::make_unique<Sliding>(f) : nullptr;
  const std::vector<float> shares = f.Shares();
  std::vector<Step> steps;
  for (size_t tap = 0; tap < bands.taps.size(); ++tap)
    steps.push_back(StepAt<float>(bands.weights[tap], bands.taps[tap]));
  std::vector<Sums> sums(moments ? f.outputs * bands.parts() : 0);
  const Index width = f.columns.outputs(), channel_stride = f.blocks() * f.output_plane();

  const auto apply_window = [&](const Item& item, Vector* out) {
    thread_local Scratch scratch;
    const Vector* staged = bands.Stage(item, scratch);
    const Index count = item.rows * width;
    if (winograd) return winograd->Convolve(bands.patch, staged, item.rows, width, out, channel_stride);
    if (f.kind == kMaximum) return Maximum(bands, staged, count, out);
    if (sliding) {
      sliding->Forward(item, bands.patch, staged, out);
    } else {
      Multiply<float>({f.Weights(item.group), f.group_outputs(), f.group_inputs() * f.stored_taps(), staged,
                       bands.pixels.data(), count, steps.data(), Index(steps.size())},
                      [=](Index channel, Index pixel, Vector sum) { out[channel * channel_stride + pixel] = sum; });
    }
    for (Index pixel = 0; !shares.empty() && pixel < count; ++pixel)
      out[pixel] *= shares[item.first_row * width + pixel];
  };

  threads.ForEach(bands.items(), f.cycles(), [&](Index number) {
    const Item item = bands[number];
    const Index count = item.rows * width;
    const Index start = item.group * channel_stride + item.block * f.output_plane() + item.first_row * width;
    if (f.is_identity()) {
      Settle(f, item, start, count, addend, y);
    } else if (f.is_global()) {
      y[start] = Mean(f, item);
    } else {
      apply_window(item, y + start);
    }
    for (Index own = 0; moments && own < f.group_outputs(); ++own) {
      sums[item.part * f.outputs + item.group + own] =
          Measure(y + start + own * channel_stride, count, f.batch - item.block * kLanes);
    }
  });

  const double count = f.batch * f.output_plane();
  for (Index channel = 0; moments && channel < f.outputs; ++channel) {
    const Sums total = Total(sums, channel, f.outputs);
    const double mean = total.first / count, variance = total.second / count - mean * mean;
    moments[channel] = mean;
    moments[f.outputs + channel] = variance < 0 ? 0 : variance;
  }
}

}  // namespace nasjax
