// 3x3 convolutions of stride 1 by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.
// Reference: Lavin and Gray, Fast Algorithms for Convolutional Neural Networks, 2016.
#pragma once

#include "filter.h"
#include "winograd_gradient.h"
#include "winograd_transforms.h"

namespace nasjax {

class Winograd : WinogradTransforms {
 public:
  // For the input's gradient, the kernel is mirrored, and its inputs and outputs change places.
  Winograd(const Filter& f, bool backward, Scratch& scratch)
      : inputs_(backward ? f.outputs : f.inputs),
        outputs_(backward ? f.inputs : f.outputs),
        stride_(Ceiling(f.inputs * f.outputs, kLanes) | 1),
        row_stride_(backward ? 1 : f.inputs),
        spectrum_(scratch.Reserve<Vector>(kPoints * stride_)) {
    const Index pairs = f.inputs * f.outputs;
    for (Index first = 0; first < pairs; first += kLanes) {
      Vector taps[9] = {};
      for (Index lane = 0; lane < std::min<Index>(kLanes, pairs - first); ++lane) {
        for (int tap = 0; tap < 9; ++tap) taps[tap][lane] = f.kernel[(first + lane) * 9 + (backward ? 8 - tap : tap)];
      }
      BothWays<3, 6>(OfKernel, taps, 3, 1, [&](int row, int column, Vector value) {
        spectrum_[(row * 6 + column) * stride_ + first / kLanes] = value;
      });
    }
    for (Index input = 0; input < inputs_; ++input) {
      steps_.push_back(StepAt<float>(backward ? input * f.inputs : input, input * kTiles));
    }
  }

  // `height` rows of each output channel, from a patch that covers whole tiles. Going backward, its tiles also serve
  // the kernel's `gradient`. That or `out` may be null.
  void Convolve(const Patch& patch, const Vector* staged, Index height, Index width, Vector* out, Index channel_stride,
                const WinogradGradient* gradient = nullptr) const {
    thread_local Scratch scratch;
    const Index before = inputs_ * kTiles | 1, after = outputs_ * kTiles | 1;
    Vector *spectra = scratch.Reserve<Vector>(kPoints * (before + after)), *products = spectra + kPoints * before;
    const Index across = Ceiling(width, 4), tiles = across * Ceiling(height, 4);
    for (Index first = 0; first < tiles; first += kTiles) {
      const Index count = std::min(kTiles, tiles - first);
      for (Index tile = 0; tile < count; ++tile) {
        const Vector* corner = staged + 4 * ((first + tile) / across * patch.columns + (first + tile) % across);
        for (Index input = 0; input < inputs_; ++input) {
          BothWays<6, 6>(OfInput, corner + input * patch.stride(), patch.columns, 1,
                         [to = spectra + input * kTiles + tile, before](int row, int column, Vector value) {
                           to[(row * 6 + column) * before] = value;
                         });
        }
      }
      if (gradient) gradient->Add(spectra, before, first, count, across);
      if (!out) continue;
      for (int point = 0; point < kPoints; ++point) Mix(point, spectra + point * before, count, products + point * after);
      for (Index tile = 0; tile < count; ++tile) {
        const Index top = (first + tile) / across * 4, left = (first + tile) % across * 4;
        for (Index output = 0; output < outputs_; ++output) {
          BothWays<6, 4>(
              ToOutput, products + output * kTiles + tile, 6 * after, after,
              [=, to = out + output * channel_stride + top * width + left](int row, int column, Vector value) {
                if (top + row < height && left + column < width) to[row * width + column] = value;
              });
        }
      }
    }
  }

 private:
  // At one point, the product of (outputs, inputs) and (inputs, tiles).
  void Mix(int point, const Vector* spectra, Index tiles, Vector* products) const {
    static constexpr Index kInOrder[] = {0, 1, 2, 3};
    const float* weights = (const float*)(spectrum_ + point * stride_);
    MultiplyInTiles<4, kRegisters == 32 ? 4 : 2>(
        Product<float>{weights, outputs_, row_stride_, spectra, kInOrder, tiles, steps_.data(), inputs_},
        [=](Index output, Index tile, Vector sum) { products[output * kTiles + tile] = sum; });
  }

  const Index inputs_, outputs_, stride_, row_stride_;
  // (36, outputs, inputs) of the forward pass.
  Vector* const spectrum_;
  std::vector<Step> steps_;
};

}  // namespace nasjax
