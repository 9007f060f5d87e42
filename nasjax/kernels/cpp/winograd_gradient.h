// The gradient of a 3x3 kernel by Winograd's method. It is a sum over examples, so here a vector holds output channels.
#pragma once

#include "filter.h"
#include "winograd_transforms.h"

namespace nasjax {

class WinogradGradient : WinogradTransforms {
 public:
  WinogradGradient(const Filter& f, Scratch& scratch)
      : inputs_(f.inputs),
        outputs_(f.outputs),
        groups_(Ceiling(f.outputs, kLanes)),
        x_stride_(inputs_ * kTiles | 1),
        y_stride_(groups_ * kTiles * kLanes | 1),
        sum_stride_(inputs_ * groups_ | 1),
        of_x_(scratch.Reserve<Vector>(kPoints * (x_stride_ + y_stride_ + sum_stride_))),
        of_y_(of_x_ + kPoints * x_stride_),
        sums_(of_y_ + kPoints * y_stride_) {}

  // Writes `kernel`. Both patches cover whole tiles, and `to_y` points at the first output's first pixel.
  void Compute(const Patch& x_patch, const Vector* x, const Patch& y_patch, const Vector* to_y, Index height,
               Index width, float* kernel) const {
    const Index across = Ceiling(width, 4), tiles = across * Ceiling(height, 4);
    for (Index first = 0; first < tiles; first += kTiles) {
      const Index count = std::min(kTiles, tiles - first);
      for (Index tile = 0; tile < count; ++tile) {
        const Index top = (first + tile) / across * 4, left = (first + tile) % across * 4;
        TransformInput(x_patch, x + top * x_patch.columns + left, tile);
        TransformCotangent(y_patch, to_y + top * y_patch.columns + left, tile);
      }
      Accumulate(count, first > 0);
    }
    for (Index group = 0; group < groups_; ++group) {
      const Index lanes = std::min<Index>(kLanes, outputs_ - group * kLanes), row_length = 9 * inputs_;
      for (Index input = 0; input < inputs_; ++input) {
        BothWays<6, 3>(ToKernel, sums_ + input * groups_ + group, 6 * sum_stride_, sum_stride_,
                       [=, to = kernel + group * kLanes * row_length + 9 * input](int row, int column, Vector value) {
                         for (Index lane = 0; lane < lanes; ++lane)
                           to[lane * row_length + 3 * row + column] = value[lane];
                       });
      }
    }
  }

 private:
  static constexpr Index kTiles = 2;

  void TransformInput(const Patch& patch, const Vector* corner, Index tile) const {
    for (Index input = 0; input < inputs_; ++input) {
      BothWays<6, 6>(OfInput, corner + input * patch.stride(), patch.columns, 1,
                     [to = of_x_ + input * kTiles + tile, stride = x_stride_](int row, int column, Vector value) {
                       to[(row * 6 + column) * stride] = value;
                     });
    }
  }

  void TransformCotangent(const Patch& patch, const Vector* corner, Index tile) const {
    for (Index group = 0; group < groups_; ++group) {
      Vector pixels[16][kLanes];
      for (int pixel = 0; pixel < 16; ++pixel) {
        const Vector* from = corner + pixel / 4 * patch.columns + pixel % 4;
        Transpose([&](int lane) { return from[std::min(group * kLanes + lane, outputs_ - 1) * patch.stride()]; },
                  pixels[pixel]);
      }
      for (int example = 0; example < kLanes; ++example) {
        Vector* to = of_y_ + (group * kTiles + tile) * kLanes + example;
        BothWays<4, 6>(
            OfCotangent, &pixels[0][0] + example, 4 * kLanes, kLanes,
            [to, stride = y_stride_](int row, int column, Vector value) { to[(row * 6 + column) * stride] = value; });
      }
    }
  }

  // At each point, the product of (inputs, examples of all tiles) and (examples of all tiles, groups of outputs).
  void Accumulate(Index tiles, bool adds) const {
    Step steps[kTiles * kLanes];
    for (Index step = 0; step < kTiles * kLanes; ++step) steps[step] = StepAt<float>(step, step);
    std::vector<Index> columns;
    for (Index group = 0; group < groups_; ++group) columns.push_back(group * kTiles * kLanes);
    for (int point = 0; point < kPoints; ++point) {
      const Product<float> product{(const float*)(of_x_ + point * x_stride_),
                                   inputs_,
                                   kTiles * kLanes,
                                   of_y_ + point * y_stride_,
                                   columns.data(),
                                   groups_,
                                   steps,
                                   tiles * kLanes};
      const auto store = [adds, groups = groups_, to = sums_ + point * sum_stride_](Index input, Index group,
                                                                                    Vector sum) {
        to[input * groups + group] = adds ? to[input * groups + group] + sum : sum;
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

  const Index inputs_, outputs_, groups_, x_stride_, y_stride_, sum_stride_;
  // For each point: (inputs, tiles), (groups, tiles, examples) and (inputs, groups).
  Vector *const of_x_, *const of_y_, *const sums_;
};

}  // namespace nasjax
