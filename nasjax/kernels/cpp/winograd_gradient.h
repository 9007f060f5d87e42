// The gradient of a 3x3 kernel by Winograd's method. It is a sum over examples, so here a vector holds input channels.
//
// The input's gradient is the output's, convolved with the mirrored kernel. Taking the input for the cotangent of that
// convolution gives the mirrored kernel's gradient, from tiles that are transformed anyway.
#pragma once

#include "filter.h"
#include "winograd_transforms.h"

namespace nasjax {

class WinogradGradient : WinogradTransforms {
 public:
  // `x` is the input's first pixel, in a patch that covers whole tiles.
  WinogradGradient(const Filter& f, const Patch& patch, const Vector* x, Scratch& scratch)
      : patch_(patch),
        x_(x),
        inputs_(f.inputs),
        outputs_(f.outputs),
        groups_(Ceiling(f.inputs, kLanes)),
        x_stride_(groups_ * kTiles * kLanes | 1),
        sum_stride_(outputs_ * groups_ | 1),
        of_x_(scratch.Reserve<Vector>(kPoints * (x_stride_ + sum_stride_))),
        sums_(of_x_ + kPoints * x_stride_) {
    for (Index group = 0; group < groups_; ++group) columns_.push_back(group * kTiles * kLanes);
  }

  // For `count` tiles from the `first`. Each point of `of_y` is (outputs, tiles).
  void Add(const Vector* of_y, Index point_stride, Index first, Index count, Index across) const {
    for (Index tile = 0; tile < count; ++tile) {
      Transform(x_ + 4 * ((first + tile) / across * patch_.columns + (first + tile) % across), tile);
    }
    Step steps[kTiles * kLanes];
    for (Index step = 0; step < kTiles * kLanes; ++step) steps[step] = StepAt<float>(step, step);
    // At each point, the product of (outputs, examples of all tiles) and (examples of all tiles, groups of inputs).
    for (int point = 0; point < kPoints; ++point) {
      const Product<float> product{(const float*)(of_y + point * point_stride),
                                   outputs_,
                                   kTiles * kLanes,
                                   of_x_ + point * x_stride_,
                                   columns_.data(),
                                   groups_,
                                   steps,
                                   count * kLanes};
      const auto store = [first, groups = groups_, to = sums_ + point * sum_stride_](Index output, Index group,
                                                                                     Vector sum) {
        to[output * groups + group] = first ? to[output * groups + group] + sum : sum;
      };
      if (groups_ % 3 == 0) {
        MultiplyInTiles<4, 3>(product, store);
      } else if (groups_ % 2 == 0) {
        MultiplyInTiles<4, 2>(product, store);
      } else {
        MultiplyInTiles<8, 1>(product, store);
      }
    }
  }

  void Write(float* kernel) const {
    for (Index output = 0; output < outputs_; ++output) {
      Vector taps[9];
      for (Index group = 0; group < groups_; ++group) {
        BothWays<6, 3>(ToKernel, sums_ + output * groups_ + group, 6 * sum_stride_, sum_stride_,
                       [&](int row, int column, Vector value) { taps[8 - 3 * row - column] = value; });
        float* to = kernel + 9 * (output * inputs_ + group * kLanes);
        for (Index lane = 0; lane < std::min<Index>(kLanes, inputs_ - group * kLanes); ++lane) {
          for (int tap = 0; tap < 9; ++tap) to[9 * lane + tap] = ((const float*)(taps + tap))[lane];
        }
      }
    }
  }

 private:
  void Transform(const Vector* corner, Index tile) const {
    for (Index group = 0; group < groups_; ++group) {
      const Vector* planes[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        planes[lane] = corner + std::min(group * kLanes + lane, inputs_ - 1) * patch_.stride();
      }
      Vector pixels[16][kLanes];
      for (int pixel = 0; pixel < 16; ++pixel) {
        Transpose([&, at = pixel / 4 * patch_.columns + pixel % 4](int lane) { return planes[lane] + at; }, pixels[pixel]);
      }
      for (int example = 0; example < kLanes; ++example) {
        Vector* to = of_x_ + (group * kTiles + tile) * kLanes + example;
        BothWays<4, 6>(
            OfCotangent, &pixels[0][0] + example, 4 * kLanes, kLanes,
            [to, stride = x_stride_](int row, int column, Vector value) { to[(row * 6 + column) * stride] = value; });
      }
    }
  }

  const Patch patch_;
  const Vector* const x_;
  const Index inputs_, outputs_, groups_, x_stride_, sum_stride_;
  // For each point: (groups, tiles, examples) and (outputs, groups).
  Vector *const of_x_, *const sums_;
  std::vector<Index> columns_;
};

}  // namespace nasjax
