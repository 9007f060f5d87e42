"""A user's Flax module as an operation of a cell: its weights as flat arrays, and its batch norms as ours."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import math
import re
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.errors import InputError
from nasjax.graph.modes import TRAINING_FLAGS, Call, defaults_of, flags_for
from nasjax.importing import Late
from nasjax.kernels.batch_norm import Layout, Moments, batch_norm
from nasjax.kernels.interface import Features, Kernels, Weights
from nasjax.kernels.window import Window

if TYPE_CHECKING:
    import flax
    import flax.linen as nn
    from flax import traverse_util
else:
    flax, nn, traverse_util = Late("flax"), Late("flax.linen"), Late("flax.traverse_util")

#: The role of a module's statistics among a folded graph's weights. The names of its other arrays begin with `params.`.
STATISTICS = "statistics"
#: Begins the name of the scope by which a branch's arithmetic is found in a trace.
SCOPE = "nasjax_branch_"
#: Stands for a dot within the name of a part of a module, since dots join those names.
_DOT = "%2E"
#: Makes a Linen or NNX module from the channels and the stride.
Make = Callable[..., Any]


def _parameters_of(make: Make) -> Collection[str]:
    """Name the parameters of a function or a class. NNX's metaclass hides a class's signature."""
    if isinstance(make, functools.partial):
        return set(_parameters_of(make.func)) - set(make.keywords)
    return inspect.signature(make.__init__ if isinstance(make, type) else make).parameters  # type: ignore[misc]


@dataclasses.dataclass
class _Norms:
    """The batch norms of one call. Their statistics lie side by side in one (2, channels) array, in calling order."""

    moments: Moments = dataclasses.field(default_factory=Moments)
    data_axis: str | None = None
    used: list[Array] = dataclasses.field(default_factory=list)

    def __call__(self, layer: Any, x: Array, weights: Weights) -> Array:
        if np.ravel(layer.axis).tolist() not in ([-1], [x.ndim - 1]):
            raise ValueError("a BatchNorm must keep statistics for the last axis")
        first = sum(used.shape[1] for used in self.used)
        moments = jax.tree.map(lambda every: every[:, first : first + x.shape[-1]], self.moments)
        weights = {role: array.astype(jnp.float32) for role, array in weights.items()}
        y, used = batch_norm(x, weights, moments, self.data_axis, Layout.CHANNELS_LAST, layer.epsilon)
        self.used.append(used)
        return y

    @property
    def statistics(self) -> Array:
        return jnp.concatenate([jnp.zeros((2, 0)), *self.used], axis=1)

    @property
    def trains(self) -> bool:
        return self.moments.given is None


@contextlib.contextmanager
def _intercepted(norms: _Norms) -> Iterator[None]:
    """Replace Linen's batch norms by ours, and tell every module inside whether it trains."""

    def intercept(method: Callable[..., Any], arguments: tuple, options: dict[str, Any], context: Any) -> Any:
        layer, written = context.module, context.orig_method
        if context.method_name != "__call__":
            return method(*arguments, **options)
        # A subclass keeps its own method, up to where that calls this one.
        if inspect.unwrap(written.func) is inspect.unwrap(nn.BatchNorm.__call__):
            x, weights = arguments[0] if arguments else options["x"], {}
            if layer.use_scale:
                weights["scale"] = layer.param("scale", layer.scale_init, x.shape[-1:], jnp.float32)
            if layer.use_bias:
                weights["offset"] = layer.param("bias", layer.bias_init, x.shape[-1:], jnp.float32)
            return norms(layer, x, weights)
        held = [name for name in TRAINING_FLAGS if isinstance(vars(layer).get(name), bool)]
        vars(layer).update(flags_for(held, norms.trains))
        call = Call(written, arguments, options).having(flags_for(defaults_of(written).keys() - held, norms.trains))
        return method(*call.arguments, **call.options)

    with nn.intercept_methods(intercept):
        yield


def _name(path: Sequence[Hashable]) -> str:
    """Name an array among a layer's, from its path in the module."""
    return ".".join(str(part).replace(".", _DOT) for part in path)


class _Linen(NamedTuple):
    module: "nn.Module"

    def init(self, key: Array, x: Array) -> Weights:
        with _intercepted(_Norms()):
            variables = nn.unbox(self.module.init(key, x))
        if others := set(variables) - {"params"}:
            raise ValueError(f"it may keep no state but batch statistics, and has the collection {min(others)!r}")
        return {_name(path): array for path, array in traverse_util.flatten_dict(variables).items()}

    def apply(self, weights: Weights, x: Array, norms: _Norms) -> Any:
        paths = {tuple(part.replace(_DOT, ".") for part in name.split(".")): array for name, array in weights.items()}
        with _intercepted(norms):
            return self.module.apply(traverse_util.unflatten_dict(paths), x)


class _Nnx(NamedTuple):
    """An NNX module's maker. It takes a key, which it uses if the user's function has an argument `rngs`."""

    make: Callable[[Array], Any]

    @staticmethod
    def _parameters(module: Any) -> dict[str, Any]:
        from flax import nnx

        nodes = nnx.iter_graph(module)
        return {_name(("params", *path)): leaf for path, leaf in nodes if isinstance(leaf, nnx.Param)}

    def init(self, key: Array, x: Array) -> Weights:
        return {name: parameter[...] for name, parameter in self._parameters(self.make(key)).items()}

    def apply(self, weights: Weights, x: Array, norms: _Norms) -> Array:
        from flax import nnx

        class OurBatchNorm(nnx.BatchNorm):
            def __call__(self, x: Array, *_: object, **__: object) -> Array:
                held = {"scale": self.scale, "offset": self.bias}
                return norms(self, x, {role: param[...] for role, param in held.items() if param is not None})

        module = nnx.clone(self.make(jax.random.key(0)))
        for name, parameter in self._parameters(module).items():
            parameter[...] = weights[name]
        parts = [part for _, part in nnx.iter_graph(module)]
        for part in parts:
            if isinstance(part, nnx.BatchNorm):
                bases = (OurBatchNorm,) if type(part) is nnx.BatchNorm else (type(part), OurBatchNorm)
                part.__class__ = types.new_class(type(part).__name__, bases)
            elif isinstance(part, nnx.RngState):
                raise ValueError("it may draw no random numbers")
        module.set_attributes(**flags_for(TRAINING_FLAGS, norms.trains), raise_if_not_found=False)
        before = [(part, part.get_raw_value()) for part in parts if isinstance(part, nnx.Variable)]
        y = module(x, **flags_for(defaults_of(module.__call__), norms.trains))
        if any(variable.get_raw_value() is not value for variable, value in before):
            raise ValueError("it may keep no state but batch statistics, and changes one of its variables")
        return y


class Surveyed(NamedTuple):
    """An operation at one width, stride and size.

    Attributes:
        shapes: Of its weights.
        normalised: The channels of all its batch norms.
        macs: Of its products and convolutions, for one image.
    """

    shapes: dict[str, tuple[int, ...]]
    normalised: int
    macs: int

    @property
    def params(self) -> int:
        return sum(map(math.prod, self.shapes.values()))


class FlaxOperation(NamedTuple):
    """A user's named module. `make` is None in a graph that was read from a file, until the user gives it again."""

    name: str
    make: Make | None = None

    def require_code(self) -> Make:
        if self.make is None:
            raise InputError(
                f"This model has your own operation {self.name!r}, and a file holds no code. In Python, open it with"
                f" nasjax.load_model(path, operations={{{self.name!r}: make}})."
            )
        return self.make

    def _module(self, channels: int, stride: int) -> _Linen | _Nnx:
        make = self.require_code()
        if "rngs" in _parameters_of(make):
            from flax import nnx

            return _Nnx(lambda key: make(channels, stride, rngs=nnx.Rngs(key)))
        if isinstance(module := make(channels, stride), nn.Module):
            return _Linen(module)
        if not any(base.__module__.startswith("flax.nnx") for base in type(module).__mro__):
            raise TypeError(f"it gave a {type(module).__name__}, and not a Flax module")
        return _Nnx(lambda key: module)

    def init(self, key: Array, shape: tuple[int, int, int], stride: int) -> Weights:
        """Draw the weights for an input of this height, width and channels."""
        weights = self._module(shape[2], stride).init(key, jnp.zeros((1, *shape)))
        return {name: array.astype(jnp.float32) for name, array in weights.items()}

    def apply(
        self, kernels: Kernels, x: Features, stride: int, weights: Weights, moments: Moments
    ) -> tuple[Array, Array]:
        """Run the module. Also give the (2, channels) statistics of all its batch norms."""
        images, norms = kernels.to_images(x), _Norms(moments, kernels.data_axis)
        # Flax computes in the wider of the types of the input and the weights.
        weights = {name: array.astype(images.dtype) for name, array in weights.items()}
        return kernels.from_images(
            self._module(images.shape[3], stride).apply(weights, images, norms)
        ), norms.statistics

    def survey(self, shape: tuple[int, int, int], stride: int) -> Surveyed:
        """Trace it on an input of this height, width and channels, and refuse it if it does not suit a cell."""
        return _survey(self, shape, stride)


@functools.lru_cache(maxsize=256)
def _survey(operation: FlaxOperation, shape: tuple[int, int, int], stride: int) -> Surveyed:
    def run(weights: Weights, x: Array, fixed: Array | None) -> tuple[Array, Array]:
        y = operation._module(shape[2], stride).apply(weights, x, norms := _Norms(Moments(fixed)))
        return y, norms.statistics

    # With a batch unlike every other side, no array broadcasts along the wrong axis by chance.
    x = jax.ShapeDtypeStruct((max(shape) + 1, *shape), jnp.float32)
    called = f"The operation {operation.name!r}, from make({shape[2]}, {stride}),"
    try:
        weights = jax.eval_shape(lambda key: operation.init(key, shape, stride), jax.random.key(0))
        trace, (y, statistics) = jax.make_jaxpr(run, return_shape=True)(weights, x, None)
        if any(isinstance(constant, jax.core.Tracer) for constant in trace.consts):
            raise ValueError("a BatchNorm may not lie under Flax's remat, jit, scan or vmap")
        jax.eval_shape(run, weights, x, statistics)
    except flax.errors.InvalidRngError as error:
        raise InputError(f"{called} draws random numbers, which no operation may. Use the task's drop_path.") from error
    except Exception as error:
        raise InputError(f"{called} failed on an array of shape {x.shape}: {error}") from error
    wanted = (x.shape[0], *Window(stride=stride).output_size(*shape[:2]), shape[2])
    if (output_shape := getattr(y, "shape", None)) != wanted:
        raise InputError(
            f"{called} must turn an array of shape {x.shape} into one of {wanted}, not {output_shape or y}."
        )
    shapes = {name: array.shape for name, array in weights.items()}
    return Surveyed(shapes, statistics.shape[1], macs_by_branch(trace).total() // x.shape[0])


def _macs(equation: Any) -> int:
    if equation.primitive.name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        return equation.outvars[0].aval.size * math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
    if equation.primitive.name == "conv_general_dilated":
        kernel, outputs_axis = equation.invars[1].aval, equation.params["dimension_numbers"].rhs_spec[0]
        return equation.outvars[0].aval.size * kernel.size // kernel.shape[outputs_axis]
    return 0


def macs_by_branch(trace: Any, branch: int | None = None) -> collections.Counter[int | None]:
    """Count the multiply-adds of products and convolutions, by the number of the innermost branch.

    None is outside all branches.
    """
    counts = collections.Counter[int | None]()
    for equation in trace.eqns:
        scopes = re.findall(rf"{SCOPE}(\d+)", str(equation.source_info.name_stack))
        innermost = int(scopes[-1]) if scopes else branch
        counts[innermost] += _macs(equation)
        for inner in (value for value in equation.params.values() if hasattr(value, "eqns")):
            for place, count in macs_by_branch(inner, innermost).items():
                counts[place] += count * equation.params.get("length", 1)
    return counts
