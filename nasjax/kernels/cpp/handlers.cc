// The calls that XLA makes.

#include "backward.h"
#include "checks.h"
#include "forward.h"
#include "tape_calls.h"
#include "vector_calls.h"

namespace nasjax {
namespace {

Shape InputShape(const Filter& f) { return {f.inputs, f.blocks(), f.rows.size, f.columns.size, kLanes}; }

Shape OutputShape(const Filter& f) { return {f.outputs, f.blocks(), f.rows.outputs(), f.columns.outputs(), kLanes}; }

Shape GateShape(const Filter& f) { return {f.inputs, f.blocks(), kLanes}; }

// `settings` is the window's numbers, and then the batch.
Filter Checked(Numbers settings, Array x, Array kernel, Array statistics, Array scale, Array offset, Array gate) {
  const Shape shape = ShapeOf(x);
  Require(settings.size() == kWindowNumbers + 1 && shape.size() == 5, "input");
  Filter f = BareFilter(settings.begin(), settings[kWindowNumbers], shape[0], shape[2], shape[3]);
  if (f.kind <= kDepthwise) {
    const Shape stored = ShapeOf(kernel);
    Require(stored.size() == 4 && stored[2] >= f.rows.taps && stored[3] >= f.columns.taps, "kernel");
    f.rows.stored = stored[2], f.columns.stored = stored[3];
    if (f.kind == kDense) f.outputs = stored[0];
    f.kernel = Needed(kernel, {f.outputs, f.group_inputs(), stored[2], stored[3]}, "kernel");
  }
  f.x = (const Vector*)Needed(x, InputShape(f), "input");
  f.statistics = Optional(statistics, {2, f.inputs}, "statistics");
  f.scale = Optional(scale, {f.inputs}, "scale");
  f.offset = Optional(offset, {f.inputs}, "offset");
  f.gate = (const Vector*)Optional(gate, GateShape(f), "gate");
  Require(f.statistics || (!f.scale && !f.offset), "norm");
  Require(!f.gate || f.is_pointwise(), "gate");
  return f;
}

ffi::Error ForwardCall(ffi::ThreadPool pool, Numbers settings, Array x, Array kernel, Array statistics, Array scale,
                       Array offset, Array gate, Array addend, Result y, Result moments) {
  return Guarded([&] {
    const Filter f = Checked(settings, x, kernel, statistics, scale, offset, gate);
    Require(addend.element_count() == 0 || f.is_identity(), "addend");
    Threads threads(pool);
    Forward(threads, f, (const Vector*)Optional(addend, OutputShape(f), "addend"),
            (Vector*)Needed(*y, OutputShape(f), "output"), Optional(*moments, {2, f.outputs}, "moments"));
  });
}

ffi::Error BackwardCall(ffi::ThreadPool pool, Numbers settings, Array x, Array kernel, Array statistics, Array scale,
                        Array offset, Array gate, Array y, Array moments, Array to_y, Array to_moments, Result to_x,
                        Result to_kernel, Result to_statistics, Result to_scale, Result to_offset, Result to_gate) {
  return Guarded([&] {
    const Filter f = Checked(settings, x, kernel, statistics, scale, offset, gate);
    const Cotangents from{
        (const Vector*)Optional(y, OutputShape(f), "output"), (const Vector*)Needed(to_y, OutputShape(f), "cotangent"),
        Optional(moments, {2, f.outputs}, "moments"), Optional(to_moments, {2, f.outputs}, "cotangent of the moments")};
    const Gradients to{(Vector*)Optional(*to_x, InputShape(f), "gradient of the input"),
                       false,
                       Optional(*to_kernel, ShapeOf(kernel), "gradient of the kernel"),
                       Optional(*to_statistics, {2, f.inputs}, "gradient of the statistics"),
                       Optional(*to_scale, {f.inputs}, "gradient of the scale"),
                       Optional(*to_offset, {f.inputs}, "gradient of the offset"),
                       (Vector*)Optional(*to_gate, GateShape(f), "gradient of the gate")};
    Require(!from.moments == !from.to_moments && (from.y || (!from.moments && f.kind != kMaximum)), "output");
    Require(!f.statistics == !to.statistics && (to.x || !f.statistics) && (f.kernel || !to.kernel), "gradient");
    Require(!f.gate == !to.gate && (to.x || !f.gate), "gradient of the gate");
    Threads threads(pool);
    Backward(f, from, to).Run(threads);
  });
}

// The operands that both calls begin with.
auto BindFilter() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .Attr<Numbers>("settings")
      .Arg<Array>()
      .Arg<Array>()
      .Arg<Array>()
      .Arg<Array>()
      .Arg<Array>()
      .Arg<Array>();
}

auto BindTape() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .Attr<Numbers>("settings")
      .Arg<Instructions>()
      .Arg<Array>()
      .Arg<Array>()
      .Arg<Array>()
      .Arg<Array>();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_forward, ForwardCall, BindFilter().Arg<Array>().Ret<Array>().Ret<Array>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_backward, BackwardCall,
                              BindFilter()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Ret<Array>()
                                  .Ret<Array>()
                                  .Ret<Array>()
                                  .Ret<Array>()
                                  .Ret<Array>()
                                  .Ret<Array>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_tape_forward, TapeForward, BindTape().Ret<Array>().Ret<Array>().Ret<Tickets>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_tape_backward, TapeBackward,
                              BindTape().Arg<Array>().Arg<Array>().Arg<Tickets>().Ret<Array>().Ret<Array>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_split, Split, ffi::Ffi::Bind().Arg<Array>().RemainingRets());

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_join, Join, ffi::Ffi::Bind().RemainingArgs().Ret<Array>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_muon, Muon,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<Numbers>("settings")
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Ret<Array>());

extern "C" int nasjax_lanes() { return kLanes; }

extern "C" void nasjax_add_sharers(int count) { sharers += count; }

}  // namespace nasjax
