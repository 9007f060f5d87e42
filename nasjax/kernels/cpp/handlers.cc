// The calls that XLA makes. Every shape is checked before a pointer is read. An absent array is one with no elements.

#include <stdexcept>
#include <string>

#include "backward.h"
#include "forward.h"
#include "xla/ffi/api/ffi.h"

namespace nasjax {
namespace {

namespace ffi = xla::ffi;
using Array = ffi::Buffer<ffi::F32>;
using Result = ffi::ResultBuffer<ffi::F32>;
using Shape = std::vector<Index>;
// The kind, the window's height, width, stride and dilation, the padding above and to the left, ReLU, and the batch.
using Settings = ffi::Span<const int32_t>;

void Require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("nasjax's kernel was given a wrong ") + what);
}

Shape ShapeOf(const Array& array) { return Shape(array.dimensions().begin(), array.dimensions().end()); }

float* Optional(const Array& array, const Shape& shape, const char* what) {
  if (array.element_count() == 0) return nullptr;
  Require(ShapeOf(array) == shape, what);
  return array.typed_data();
}

float* Needed(const Array& array, const Shape& shape, const char* what) {
  Require(array.element_count() > 0, what);
  return Optional(array, shape, what);
}

Shape InputShape(const Filter& f) { return {f.inputs, f.blocks(), f.rows.size, f.columns.size, kLanes}; }

Shape OutputShape(const Filter& f) { return {f.outputs, f.blocks(), f.rows.outputs(), f.columns.outputs(), kLanes}; }

Filter Checked(Settings settings, Array x, Array kernel, Array statistics, Array scale, Array offset) {
  Require(settings.size() == 9 && kDense <= settings[0] && settings[0] <= kAverage, "kind");
  const Index height = settings[1], width = settings[2], stride = settings[3], dilation = settings[4];
  Require(std::min<Index>({height, width, stride, dilation, settings[8]}) > 0, "window or batch");
  const Shape shape = ShapeOf(x);
  Require(shape.size() == 5, "input");

  Filter f{};
  f.kind = Kind(settings[0]), f.rectify = settings[7], f.batch = settings[8];
  f.inputs = f.outputs = shape[0];
  f.rows = {shape[2], height, stride, dilation, settings[5], height};
  f.columns = {shape[3], width, stride, dilation, settings[6], width};
  if (f.kind <= kDepthwise) {
    const Shape stored = ShapeOf(kernel);
    Require(stored.size() == 4 && stored[2] >= height && stored[3] >= width, "kernel");
    f.rows.stored = stored[2], f.columns.stored = stored[3];
    if (f.kind == kDense) f.outputs = stored[0];
    f.kernel = Needed(kernel, {f.outputs, f.group_inputs(), stored[2], stored[3]}, "kernel");
  }
  f.x = (const Vector*)Needed(x, InputShape(f), "input");
  f.statistics = Optional(statistics, {2, f.inputs}, "statistics");
  f.scale = Optional(scale, {f.inputs}, "scale");
  f.offset = Optional(offset, {f.inputs}, "offset");
  Require(f.statistics || (!f.scale && !f.offset), "norm");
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

ffi::Error ForwardCall(ffi::ThreadPool pool, Settings settings, Array x, Array kernel, Array statistics, Array scale,
                       Array offset, Array addend, Result y, Result moments) {
  return Guarded([&] {
    const Filter f = Checked(settings, x, kernel, statistics, scale, offset);
    Forward(Threads(pool), f, (const Vector*)Optional(addend, OutputShape(f), "addend"),
            (Vector*)Needed(*y, OutputShape(f), "output"), Optional(*moments, {2, f.outputs}, "moments"));
  });
}

ffi::Error BackwardCall(ffi::ThreadPool pool, Settings settings, Array x, Array kernel, Array statistics, Array scale,
                        Array offset, Array y, Array moments, Array to_y, Array to_moments, Result to_x,
                        Result to_kernel, Result to_statistics, Result to_scale, Result to_offset) {
  return Guarded([&] {
    const Filter f = Checked(settings, x, kernel, statistics, scale, offset);
    const Cotangents from{(const Vector*)Optional(y, OutputShape(f), "output"),
                          (const Vector*)Needed(to_y, OutputShape(f), "cotangent"),
                          Optional(moments, {2, f.outputs}, "moments"),
                          Optional(to_moments, {2, f.outputs}, "cotangent of the moments")};
    const Gradients to{(Vector*)Optional(*to_x, InputShape(f), "gradient of the input"),
                       Optional(*to_kernel, ShapeOf(kernel), "gradient of the kernel"),
                       Optional(*to_statistics, {2, f.inputs}, "gradient of the statistics"),
                       Optional(*to_scale, {f.inputs}, "gradient of the scale"),
                       Optional(*to_offset, {f.inputs}, "gradient of the offset")};
    Require(!from.moments == !from.to_moments && (from.y || (!from.moments && f.kind != kMaximum)), "output");
    Require(!f.statistics == !to.statistics && (to.x || !f.statistics) && (f.kernel || !to.kernel), "gradient");
    Backward(f, from, to).Run(Threads(pool));
  });
}

// The operands that both calls begin with.
auto BindFilter() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<Settings>("settings")
      .Arg<Array>().Arg<Array>().Arg<Array>().Arg<Array>().Arg<Array>();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_forward, ForwardCall, BindFilter().Arg<Array>().Ret<Array>().Ret<Array>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_backward, BackwardCall,
                              BindFilter().Arg<Array>().Arg<Array>().Arg<Array>().Arg<Array>()
                                  .Ret<Array>().Ret<Array>().Ret<Array>().Ret<Array>().Ret<Array>());

extern "C" int nasjax_lanes() { return kLanes; }

}  // namespace nasjax
