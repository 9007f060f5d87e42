// The calls that XLA makes.

#include <tuple>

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

void ForwardCall(Threads& threads, Numbers settings, Array x, Array kernel, Array statistics, Array scale, Array offset,
                 Array gate, Array addend, Result y, Result moments) {
  const Filter f = Checked(settings, x, kernel, statistics, scale, offset, gate);
  Require(addend.element_count() == 0 || f.is_identity(), "addend");
  Forward(threads, f, (const Vector*)Optional(addend, OutputShape(f), "addend"),
          (Vector*)Needed(*y, OutputShape(f), "output"), Optional(*moments, {2, f.outputs}, "moments"));
}

void BackwardCall(Threads& threads, Numbers settings, Array x, Array kernel, Array statistics, Array scale,
                  Array offset, Array gate, Array y, Array moments, Array to_y, Array to_moments, Result to_x,
                  Result to_kernel, Result to_statistics, Result to_scale, Result to_offset, Result to_gate) {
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
  Backward(f, from, to).Run(threads);
}

// Gives a call's operands and its results in turn, each as the type that is asked for.
struct Buffers {
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;
  size_t operand = 0, result = 0;

  template <ffi::DataType kType>
  [[gnu::noinline]] ffi::Buffer<kType> Next(ffi::Buffer<kType>*) {
    return Typed(operands.get<ffi::Buffer<kType>>(operand++));
  }

  template <typename Buffer>
  [[gnu::noinline]] ffi::Result<Buffer> Next(ffi::Result<Buffer>*) {
    return Typed(results.get<Buffer>(result++));
  }
};

template <typename... Types>
void Apply(void (*kernel)(Threads&, Numbers, Types...), Threads& threads, Numbers settings, Buffers buffers) {
  Require(buffers.operands.size() + buffers.results.size() == sizeof...(Types), "number of arrays");
  // Only braces fix the order in which the arrays are taken.
  std::apply(kernel, std::tuple<Threads&, Numbers, Types...>{threads, settings, buffers.Next((Types*)nullptr)...});
}

// The kernels share this one signature, since XLA's binding of each further one slows the build.
template <auto kKernel>
ffi::Error Call(ffi::ThreadPool pool, Numbers settings, ffi::RemainingArgs operands, ffi::RemainingRets results) {
  return Guarded([&] {
    Threads threads(pool);
    Apply(kKernel, threads, settings, {operands, results});
  });
}

auto Binding() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<Numbers>("settings").RemainingArgs().RemainingRets();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_forward, Call<ForwardCall>, Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_backward, Call<BackwardCall>, Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_tape_forward, Call<TapeForward>, Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_tape_backward, Call<TapeBackward>, Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_muon, Call<Muon>, Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_split, Split, ffi::Ffi::Bind().Arg<Array>().RemainingRets());
XLA_FFI_DEFINE_HANDLER_SYMBOL(nasjax_join, Join, ffi::Ffi::Bind().RemainingArgs().Ret<Array>());

extern "C" int nasjax_lanes() { return kLanes; }

extern "C" void nasjax_add_sharers(int count) { sharers += count; }

}  // namespace nasjax
