"""The folded network in JAX: to measure the ranges of its values, and to fine-tune it with rounding in the loop."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from nasjax.compiling import quick_jit
from nasjax.kernels.batch_norm import EPSILON
from nasjax.kernels.lowering import Context, Lowering
from nasjax.networks.forward import forward
from nasjax.networks.layers import Layer, LayerKind, Norm, Place

#: As `folded_weights` gives them.
Folded = dict[int, dict[str, Any]]
#: A multiple of the lanes of every vector, so that no value of a batch is padding.
_BATCH = 32
#: The rate is in steps of the rounding.
_TUNING_STEPS, _TUNING_RATE = 400, 0.03


class Ranges(NamedTuple):
    """Of a layer's output: (batches, channels) for each."""

    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray


def _run(layers: Sequence[Layer], weights: Folded, images: Array, each: Callable[[int, Array], Array]) -> Array:
    """`each` may change a layer's output, whose first axis is the channels. An offset runs as a batch norm's."""
    kernels, runnable = Context(Lowering().on(jax.default_backend())).kernels(len(images)), list(layers)
    named, statistics = {}, {}
    for position, own in weights.items():
        name, layer, kernel = str(position), layers[position], own["kernel"]
        places = {role: Place((name, role)) for role in own}
        if layer.kind == LayerKind.LINEAR:
            runnable[position], kernel = dataclasses.replace(layer, weights=places), kernel[:, :, 0, 0]
        else:
            norm = Norm(Place((name,)), None, places.pop("offset"))
            runnable[position] = dataclasses.replace(layer, weights=places, norm=norm)
        named[name] = own | {"kernel": kernel[:, 0] if layer.kind == LayerKind.DEPTHWISE else kernel}
        statistics[name] = jnp.tile(jnp.array([[0], [1 - EPSILON]], jnp.float32), (1, len(kernel)))
    return forward(runnable, named, images, kernels, statistics, lambda at, x: each(at, kernels.array(x)))[0]


def _batches(images: np.ndarray) -> np.ndarray:
    count = -(-len(images) // _BATCH) * _BATCH
    return images[np.arange(count) % len(images)].reshape(-1, _BATCH, *images.shape[1:])


def measure(layers: Sequence[Layer], weights: Folded, images: np.ndarray) -> list[Ranges]:
    """For each layer, on these normalised images."""

    def of_batch(weights: Folded, batch: Array) -> list[Array]:
        values = []

        def keep(position: int, x: Array) -> Array:
            values.append(x.reshape(len(x), -1))
            return x

        values.append(_run(layers, weights, batch, keep).T)
        return [jnp.stack([x.min(axis=1), x.max(axis=1), x.mean(axis=1)]) for x in values]

    compiled, weights = quick_jit(of_batch), jax.device_put(weights)
    measured = [jax.device_get(compiled(weights, batch)) for batch in _batches(images)]
    return [Ranges(*np.stack(own, axis=1)) for own in zip(*measured, strict=True)]


def _rounded(x: Array, step: Any, lowest: Any, highest: Any) -> Array:
    """The gradient passes as if nothing were rounded."""
    clipped = jnp.clip(x / step, lowest, highest)
    return step * (clipped + lax.stop_gradient(jnp.round(clipped) - clipped))


def fine_tuned(
    layers: Sequence[Layer], weights: Folded, scales: Sequence[Any], integers: dict[int, Any], images: np.ndarray
) -> Folded:
    """Weights with which the rounded network comes nearer to the outputs of the one that is not rounded."""
    units = {
        position: {"kernel": own.steps[:, None, None, None], "offset": np.float32(scales[position].step)}
        for position, own in integers.items()
    }

    def moved(changes: Folded) -> Folded:
        return jax.tree.map(lambda start, change, unit: start + change * unit, weights, changes, units)

    def round_values(position: int, x: Array) -> Array:
        step, zero = scales[position]
        return _rounded(x, step, -128 - zero, 127 - zero)

    def loss(changes: Folded, batch: Array) -> Array:
        own = moved(changes)
        for position, arrays in own.items():
            most = integers[position].most
            arrays["kernel"] = _rounded(arrays["kernel"], units[position]["kernel"], -most, most)
        wanted = _run(layers, weights, batch, lambda position, x: x)
        return jnp.square((_run(layers, own, batch, round_values) - wanted) / scales[-1].step).mean()

    optimiser = optax.adam(optax.cosine_decay_schedule(_TUNING_RATE, _TUNING_STEPS))

    @quick_jit
    def update(changes: Any, state: optax.OptState, batch: Array) -> tuple[Any, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(changes, batch), state)
        return optax.apply_updates(changes, updates), state

    changes, rng = jax.tree.map(np.zeros_like, weights), np.random.default_rng(0)
    state = optimiser.init(changes)
    for _ in range(_TUNING_STEPS):
        changes, state = update(changes, state, images[rng.integers(len(images), size=_BATCH)])
    return moved(jax.device_get(changes))
