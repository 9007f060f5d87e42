// A filter's output and its moments.
#pragma once

#include "filter.h"
#include "threads.h"

namespace nasjax {

// The sums of the values and of their squares. Taken about a typical value, they keep their digits under a large mean.
inline Sums Measure(const Vector* y, Index count, Index examples) {
  const Mask real = FirstLanes(examples);
  const float centre = y[count / 2][0];
  Vector sum{}, squares{}, other_sum{}, other_squares{};
  for (Index pixel = 0; pixel < count; pixel += 2) {
    const Vector one = y[pixel] - centre, other = pixel + 1 < count ? y[pixel + 1] - centre : Vector{};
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

// `addend` and the (2, outputs) `moments` may be null.
inline void Forward(Threads threads, const Filter& f, const Vector* addend, Vector* y, float* moments) {
  const Bands bands(f);
  const std::vector<float> shares = f.Shares();
  std::vector<Step> steps;
  for (size_t tap = 0; tap < bands.taps.size(); ++tap) steps.push_back(StepAt<float>(bands.weights[tap], bands.taps[tap]));
  std::vector<Sums> sums(moments ? f.outputs * bands.parts() : 0);
  const Index channel_stride = f.blocks() * f.output_plane();

  threads.ForEach(bands.items(), f.cycles(), [&](Index number) {
    thread_local Scratch scratch;
    const Item item = bands[number];
    const Vector* staged = bands.Stage(item, scratch);
    const Index first_pixel = item.first_row * f.columns.outputs(), count = item.rows * f.columns.outputs();
    const Index start = item.group * channel_stride + item.block * f.output_plane() + first_pixel;
    if (f.kind == kMaximum) {
      Maximum(bands, staged, count, y + start);
    } else {
      Multiply<float>({f.Weights(item.group), f.group_outputs(), f.group_inputs() * f.stored_taps(), staged,
                       bands.pixels.data(), count, steps.data(), Index(steps.size())},
                      [out = y + start, channel_stride](Index channel, Index pixel, Vector sum) {
                        out[channel * channel_stride + pixel] = sum;
                      });
    }
    for (Index own = 0; own < f.group_outputs(); ++own) {
      const Index at = start + own * channel_stride;
      for (Index pixel = 0; !shares.empty() && pixel < count; ++pixel) y[at + pixel] *= shares[first_pixel + pixel];
      for (Index pixel = 0; addend && pixel < count; ++pixel) y[at + pixel] += addend[at + pixel];
      if (moments) {
        sums[(item.group + own) * bands.parts() + item.part] = Measure(y + at, count, f.batch - item.block * kLanes);
      }
    }
  });

  const double count = f.batch * f.output_plane();
  for (Index channel = 0; moments && channel < f.outputs; ++channel) {
    const Sums total = Total(sums, channel, bands.parts());
    const double mean = total.first / count, variance = total.second / count - mean * mean;
    moments[channel] = mean;
    moments[f.outputs + channel] = variance < 0 ? 0 : variance;
  }
}

}  // namespace nasjax
