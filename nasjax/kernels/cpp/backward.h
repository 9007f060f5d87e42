// A filter's gradients, from those of its output and of its moments.
#pragma once

#include <optional>

#include "filter.h"
#include "sliding.h"
#include "threads.h"
#include "winograd.h"

namespace nasjax {

// `moments` and `to_moments` are (2, outputs), or null if the filter measured none. Only they and a maximum need `y`.
struct Cotangents {
  const Vector *y, *to_y;
  const float *moments, *to_moments;
};

// Each is shaped like the filter's array of that name, or null if it is not wanted.
struct Gradients {
  Vector* x;
  bool adds_to_x;
  float *kernel, *statistics, *scale, *offset;
  Vector* gate = nullptr;
};

// With a stride, the input's pixels fall into phases, each of which is reached by its own taps. Over one phase, the
// input's gradient is a convolution of stride 1.
class Phases {
 public:
  struct Phase {
    std::vector<Step> steps;
    // Row by row, each pixel's offset in the patch of the output's gradient, and in the band of the input.
    std::vector<Index> sources, targets;
  };

  Phases(const Filter& f, Index band_rows) {
    const auto [top, bottom] = Overhang(f.rows);
    const auto [left, right] = Overhang(f.columns);
    patch = {top + band_rows + bottom, left + f.Tiled(f.columns.outputs()) + right, -left, !f.slides()};
    rows_above = top;
    for (Index row = 0; row < band_rows; ++row) {
      for (Index column = 0; column < f.columns.outputs(); ++column) {
        pixels.push_back((top + row) * patch.columns + left + column);
      }
    }
    const Index stride = f.rows.stride;
    for (Index row = 0; !f.slides() && !f.is_global() && row < std::min(stride, f.rows.size); ++row) {
      for (Index column = 0; column < std::min(stride, f.columns.size); ++column) {
        all.push_back(Make(f, band_rows, row, column));
      }
    }
  }

  Patch patch;
  Index rows_above;
  // The offsets in the patch of the band's own outputs.
  std::vector<Index> pixels;
  std::vector<Phase> all;

 private:
  struct Reader {
    Index tap, shift;
  };

  // The taps that read pixel `phase + stride * n`, each for the output `n + shift`.
  static std::vector<Reader> Readers(const Axis& axis, Index phase) {
    std::vector<Reader> readers;
    for (Index tap = 0; tap < axis.taps; ++tap) {
      const Index distance = phase + axis.before - tap * axis.dilation;
      if (distance % axis.stride == 0) readers.push_back({tap, distance / axis.stride});
    }
    return readers;
  }

  static std::pair<Index, Index> Overhang(const Axis& axis) {
    const Index earliest = axis.before - (axis.taps - 1) * axis.dilation, latest = axis.stride - 1 + axis.before;
    return {std::max<Index>(-earliest / axis.stride, 0), std::max<Index>(latest / axis.stride, 0)};
  }

  Phase Make(const Filter& f, Index band_rows, Index first_row, Index first_column) const {
    Phase phase;
    const std::vector<Reader> downs = Readers(f.rows, first_row), acrosses = Readers(f.columns, first_column);
    for (Index output = 0; output < f.group_outputs(); ++output) {
      for (const Reader& down : downs) {
        for (const Reader& across : acrosses) {
          phase.steps.push_back(StepAt<float>(f.WeightAt(output * f.group_inputs(), down.tap, across.tap),
                                              output * patch.stride() + down.shift * patch.columns + across.shift));
        }
      }
    }
    for (Index row = 0; row < band_rows; ++row) {
      for (Index column = 0; first_column + column * f.rows.stride < f.columns.size; ++column) {
        phase.sources.push_back(pixels[row * f.columns.outputs() + column]);
        phase.targets.push_back((first_row + row * f.rows.stride) * f.columns.size + first_column +
                                column * f.rows.stride);
      }
    }
    return phase;
  }
};

class Backward {
 public:
  Backward(const Filter& filter, const Cotangents& from, const Gradients& to)
      : f_(filter.Spanning()), from_(from), to_(to), bands_(f_), phases_(f_, bands_.rows()), shares_(f_.Shares()) {
    for (size_t pixel = 0; pixel < bands_.pixels.size(); ++pixel) {
      pixel_steps_.push_back(StepAt<Vector>(phases_.pixels[pixel], bands_.pixels[pixel]));
    }
    sums_.resize(f_.statistics ? f_.inputs * bands_.parts() : 0);
  }

  void Run(Threads& threads) {
    thread_local Scratch for_kernels, for_spectrum, for_gates;
    if (f_.suits_winograd()) winograd_ = std::make_unique<Winograd>(f_, true, for_spectrum);
    if (f_.slides()) sliding_.emplace(f_);
    const Index count = to_.kernel ? f_.weight_count() : 0, parts = bands_.parts();
    kernels_ = for_kernels.Reserve<float>(parts * count);
    if (f_.gate) gates_ = f_.spans ? to_.gate : for_gates.Reserve<Vector>(f_.inputs * parts);
    threads.ForEach(bands_.items(), 2 * f_.cycles(), [this](Index number) { Work(bands_[number]); });
    for (Index at = 0, bands = parts / f_.blocks(); f_.gate && !f_.spans && at < f_.inputs * f_.blocks(); ++at) {
      to_.gate[at] = gates_[at * bands];
      for (Index band = 1; band < bands; ++band) to_.gate[at] += gates_[at * bands + band];
    }
    std::copy_n(kernels_, count, to_.kernel);
    for (Index part = 1; part < parts; ++part) {
      for (Index weight = 0; weight < count; ++weight) to_.kernel[weight] += kernels_[part * count + weight];
    }
    for (Index channel = 0; f_.statistics && channel < f_.inputs; ++channel) {
      const Sums total = Total(sums_, channel, f_.inputs);
      const double inverse = 1 / std::sqrt(f_.statistics[f_.inputs + channel] + kEpsilon);
      const double factor = inverse * (f_.scale ? f_.scale[channel] : 1);
      to_.statistics[channel] = -factor * total.first;
      to_.statistics[f_.inputs + channel] = -factor * inverse * inverse * total.second / 2;
      if (to_.scale) to_.scale[channel] = inverse * total.second;
      if (to_.offset) to_.offset[channel] = total.first;
    }
  }

 private:
  void Work(const Item& item) {
    thread_local Scratch for_input, for_output, for_result;
    const Index first_row = item.first_row * f_.rows.stride;
    const Index count = (std::min(first_row + item.rows * f_.rows.stride, f_.rows.size) - first_row) * f_.columns.size;
    const Index channel_stride = f_.blocks() * f_.input_plane();
    const Index start = item.group * channel_stride + item.block * f_.input_plane() + first_row * f_.columns.size;
    if (to_.x && f_.is_identity() && !from_.moments)
      return ThroughNorm(item, item.group, start, count, from_.to_y + start);

    const Vector* to_y = StageCotangent(item, for_output);
    const bool is_final = !f_.statistics && f_.activation == kNone && !f_.gate && !to_.adds_to_x;
    const Index stride = is_final ? channel_stride : count | 1;
    Vector* result = !to_.x ? nullptr : is_final ? to_.x + start : for_result.Reserve<Vector>(f_.group_inputs() * stride);
    const Vector* staged = to_.kernel || f_.kind == kMaximum ? bands_.Stage(item, for_input) : nullptr;
    if (winograd_) {
      ByWinograd(item, staged, to_y, result, stride);
    } else if (f_.kind == kMaximum) {
      if (result) MaximumGradient(item, staged, to_y, result);
    } else {
      if (to_.kernel) KernelGradient(item, staged, to_y);
      if (result) InputGradient(item, to_y, count, result, stride);
    }
    for (Index own = 0; result && !is_final && own < f_.group_inputs(); ++own) {
      if (f_.gate) ThroughGate(item, own, f_.x + start + own * channel_stride, result + own * stride);
      ThroughNorm(item, item.group + own, start + own * channel_stride, count, result + own * stride);
    }
  }

  Index OutputStart(const Item& item, Index channel) const {
    return (channel * f_.blocks() + item.block) * f_.output_plane();
  }

  // The item's patch of the output's whole gradient, which includes the part that comes through the moments.
  const Vector* StageCotangent(const Item& item, Scratch& scratch) const {
    const Patch& patch = phases_.patch;
    Vector* staged = scratch.Reserve<Vector>(f_.group_outputs() * patch.stride() + kOverrun);
    const Mask real = FirstLanes(f_.batch - item.block * kLanes);
    const Index next = f_.blocks() * f_.output_plane();
    for (Index own = 0; own < f_.group_outputs(); ++own) {
      const Index channel = item.group + own;
      const Vector* to_y = from_.to_y + OutputStart(item, channel);
      auto fill = [&](auto value) {
        auto fill_with = [&](auto final) {
          const Index first_row = item.first_row - phases_.rows_above;
          patch.Fill(staged + own * patch.stride(), first_row, f_.rows.outputs(), f_.columns.outputs(), 0, final);
        };
        if (shares_.empty()) return fill_with(value);
        fill_with([value, shares = shares_.data()](Index pixel) { return value(pixel) * shares[pixel]; });
      };
      if (from_.moments) {
        const float count = f_.batch * f_.output_plane();
        const Vector *y = from_.y + OutputStart(item, channel), mean = Splat(from_.moments[channel]);
        const Vector shift = Select(real, Splat(from_.to_moments[channel] / count), Vector{});
        const Vector stretch = Select(real, Splat(2 * from_.to_moments[f_.outputs + channel] / count), Vector{});
        fill([=](Index pixel) {
          return ReadAhead(to_y + pixel, next) + (shift + stretch * (ReadAhead(y + pixel, next) - mean));
        });
      } else {
        fill([=](Index pixel) { return ReadAhead(to_y + pixel, next); });
      }
    }
    return staged;
  }

  // Both gradients, where they are wanted.
  void ByWinograd(const Item& item, const Vector* staged, const Vector* to_y, Vector* to_x, Index channel_stride) const {
    thread_local Scratch scratch;
    std::optional<WinogradGradient> gradient;
    if (to_.kernel) gradient.emplace(f_, bands_.patch, staged + bands_.patch.columns + 1, scratch);
    winograd_->Convolve(phases_.patch, to_y, item.rows, f_.columns.size, to_x, channel_stride,
                        gradient ? &*gradient : nullptr);
    if (gradient) gradient->Write(kernels_ + item.part * f_.weight_count());
  }

  void KernelGradient(const Item& item, const Vector* staged, const Vector* to_y) const {
    // Runs of pixels short enough for a tile's rows to stay in the first-level cache.
    constexpr Index kRunBytes = 4096;
    const Index row_length = f_.group_inputs() * f_.stored_taps(), count = item.rows * f_.columns.outputs();
    const Index run = f_.kind == kDense ? Ceiling(count, Ceiling(count * sizeof(Vector), kRunBytes)) : count;
    float* kernel = kernels_ + item.part * f_.weight_count() + item.group * row_length;
    std::fill_n(kernel, f_.group_outputs() * row_length, 0.f);
    if (sliding_) {
      return sliding_->KernelGradient(item, bands_.patch, staged, to_y + phases_.pixels[0], phases_.patch.columns, kernel);
    }
    for (Index first = 0; first < count; first += run) {
      Multiply<Vector>({to_y, f_.group_outputs(), phases_.patch.stride(), staged, bands_.taps.data(),
                        Index(bands_.taps.size()), pixel_steps_.data() + first, std::min(run, count - first)},
                       [=, weights = bands_.weights.data()](Index output, Index tap, Vector sum) {
                         kernel[output * row_length + weights[tap]] += SumLanes(sum);
                       });
    }
  }

  void InputGradient(const Item& item, const Vector* to_y, Index count, Vector* to_x, Index channel_stride) const {
    if (sliding_) {
      const Staged staged{to_y, phases_.patch.columns, item.first_row - phases_.rows_above, f_.rows.outputs()};
      return sliding_->InputGradient(item, staged, to_x);
    }
    for (Index pixel = 0; f_.is_global() && pixel < count; ++pixel) to_x[pixel] = to_y[phases_.pixels[0]];
    for (const Phases::Phase& phase : phases_.all) {
      const Index pixels = std::lower_bound(phase.targets.begin(), phase.targets.end(), count) - phase.targets.begin();
      Multiply<float>({f_.Weights(item.group), f_.group_inputs(), f_.stored_taps(), to_y, phase.sources.data(), pixels,
                       phase.steps.data(), Index(phase.steps.size())},
                      [=, targets = phase.targets.data()](Index channel, Index pixel, Vector sum) {
                        to_x[channel * channel_stride + targets[pixel]] = sum;
                      });
    }
  }

  // It goes to the first of equal maxima. The item is a whole image.
  void MaximumGradient(const Item& item, const Vector* staged, const Vector* to_y, Vector* to_x) const {
    thread_local Scratch scratch;
    const Patch& patch = bands_.patch;
    Vector* to_staged = scratch.Reserve<Vector>(patch.stride());
    for (Index pixel = 0; pixel < patch.stride(); ++pixel) to_staged[pixel] = Vector{};
    const Vector* y = from_.y + OutputStart(item, item.group);
    const Index *taps = bands_.taps.data(), tap_count = bands_.taps.size(), count = f_.output_plane();
    for (Index pixel = 0; pixel < count; ++pixel) {
      const Index window = bands_.pixels[pixel];
      const Vector most = y[pixel];
      Vector left = to_y[phases_.pixels[pixel]];
      for (Index tap = 0; tap < tap_count; ++tap) {
        const Mask wins = staged[window + taps[tap]] == most;
        to_staged[window + taps[tap]] += Select(wins, left, Vector{});
        left = Select(wins, Vector{}, left);
      }
    }
    const Patch image{f_.rows.size, f_.columns.size, f_.columns.before};
    image.Fill(to_x, f_.rows.before, patch.rows, patch.columns, 0, [=](Index pixel) { return to_staged[pixel]; });
  }

  // From the gradient of the gated values to that of the ungated, in place, and to the gate's own.
  void ThroughGate(const Item& item, Index channel, const Vector* x, Vector* gradient) {
    const Norm norm(f_, channel, item.block);
    const Index runs = f_.spans ? item.rows : 1, count = item.rows * f_.columns.size / runs;
    for (Index run = 0; run < runs; ++run, x += count, gradient += count) {
      const Index at = f_.GateAt(channel, item.block, item.first_row + run);
      const Vector gate = f_.gate[at];
      Vector sum{};
      With(f_.activation, [&](auto activation) {
        for (Index pixel = 0; pixel < count; ++pixel) {
          sum += gradient[pixel] * activation.Of(norm(x[pixel]));
          gradient[pixel] *= gate;
        }
      });
      gates_[f_.spans ? at : channel * bands_.parts() + item.part] = sum;
    }
  }

  // From the gradient of activation(norm(x)) to that of x, with the sums that the norm's own gradients need.
  void ThroughNorm(const Item& item, Index channel, Index start, Index count, const Vector* to_normed) {
    With(f_.activation, [&](auto activation) { Through(activation, item, channel, start, count, to_normed); });
  }

  template <typename Function>
  void Through(Function activation, const Item& item, Index channel, Index start, Index count, const Vector* to_normed) {
    const Norm norm(f_, channel, item.block);
    const Vector* x = f_.x + start;
    Vector *to_x = to_.x + start, sums[2] = {}, products[2] = {};
    const bool adds = to_.adds_to_x;
    auto visit = [&](Index pixel, int turn) {
      const Vector passed = activation.Back(norm(x[pixel]), to_normed[pixel]);
      sums[turn] += passed;
      products[turn] += passed * (x[pixel] - norm.mean);
      to_x[pixel] = adds ? to_x[pixel] + passed * norm.factor : passed * norm.factor;
    };
    for (Index pixel = 0; pixel + 1 < count; pixel += 2) visit(pixel, 0), visit(pixel + 1, 1);
    if (count % 2) visit(count - 1, 0);
    if (f_.statistics) {
      sums_[item.part * f_.inputs + channel] = {SumLanes(sums[0] + sums[1]), SumLanes(products[0] + products[1])};
    }
  }

  const Filter f_;
  const Cotangents from_;
  const Gradients to_;
  const Bands bands_;
  const Phases phases_;
  const std::vector<float> shares_;
  std::vector<Step> pixel_steps_;
  std::vector<Sums> sums_;
  // Each part's gradient of the kernel.
  float* kernels_ = nullptr;
  // (inputs, parts) of the gate's, or the whole of it if the filter spans.
  Vector* gates_ = nullptr;
  std::unique_ptr<Winograd> winograd_;
  std::optional<Sliding> sliding_;
};

}  // namespace nasjax
