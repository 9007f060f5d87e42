// Every shape is checked before a pointer is read. An absent array is one with no elements.
#pragma once

#include <stdexcept>
#include <string>

#include "filter.h"
#include "xla/ffi/api/ffi.h"

namespace nasjax {

namespace ffi = xla::ffi;
using Array = ffi::Buffer<ffi::F32>;
using Result = ffi::ResultBuffer<ffi::F32>;
using Numbers = ffi::Span<const int32_t>;
using Shape = std::vector<Index>;

inline void Require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("nasjax's kernel was given a wrong ") + what);
}

template <typename Maybe>
auto Typed(Maybe buffer) {
  Require(buffer.has_value(), "type");
  return buffer.value();
}

template <typename Buffer>
Shape ShapeOf(const Buffer& array) {
  return Shape(array.dimensions().begin(), array.dimensions().end());
}

inline float* Optional(const Array& array, const Shape& shape, const char* what) {
  if (array.element_count() == 0) return nullptr;
  Require(ShapeOf(array) == shape, what);
  return array.typed_data();
}

inline float* Needed(const Array& array, const Shape& shape, const char* what) {
  Require(array.element_count() > 0, what);
  return Optional(array, shape, what);
}

// The kind, the window's height, width, stride and dilation, the padding above and to the left, and the activation.
constexpr size_t kWindowNumbers = 8;

// A filter without its arrays, whose kernel is the size of its window and whose outputs are as many as its inputs.
inline Filter BareFilter(const int32_t* numbers, Index batch, Index channels, Index rows, Index columns) {
  const Index height = numbers[1], width = numbers[2], stride = numbers[3], dilation = numbers[4];
  Require(kDense <= numbers[0] && numbers[0] <= kAverage, "kind");
  Require(kNone <= numbers[7] && numbers[7] <= kHardSwish, "activation");
  Require(std::min({height, width, stride, dilation, batch, channels, rows, columns}) > 0, "window, batch or input");
  Filter f{};
  f.kind = Kind(numbers[0]), f.activation = Activation(numbers[7]), f.batch = batch;
  f.inputs = f.outputs = channels;
  f.rows = {rows, height, stride, dilation, numbers[5], height};
  f.columns = {columns, width, stride, dilation, numbers[6], width};
  return f;
}

template <typename Body>
ffi::Error Guarded(Body body) {
  try {
    body();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "nasjax's kernel is out of memory");
  }
  return ffi::Error::Success();
}

}  // namespace nasjax
