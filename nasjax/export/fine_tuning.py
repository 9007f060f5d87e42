"""Bringing a model's integers nearer to its floats: by their biases, and by training with the rounding in the loop."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nasjax.compiling import quick_jit
from nasjax.export.quantising import Quantised, with_scales
from nasjax.graph.calibration import Quantisation, rounded, sharing_a_scale
from nasjax.graph.folding import BATCH, Folded, batches, in_batches
from nasjax.graph.front_end import first_in_integers, front_end_length
from nasjax.graph.graph import Graph
from nasjax.kernels.kinds import Kind

#: The learning rate is in steps of the rounding.
_STEPS, _LEARNING_RATE = 200, 0.03
#: The logarithms of the ranges learn at this share of that rate.
_RANGE_RATE = 0.3
#: One dispatch takes this many steps, since XLA's temporary memory is paged in anew for each.
_IN_A_DISPATCH = 20
#: A step's time and memory follow the values of all its layers, so a large graph takes fewer examples in one.
_MOST_VALUES, _SMALLEST_BATCH = 12_000_000, 8
#: A layer's mean is measured on so many examples.
_MEASURED = 2 * BATCH
#: Tuning learns changes to the `weights` and to the `ranges`.
_Changes = dict[str, Any]
_Carried = tuple[_Changes, optax.OptState]


def _batch_size(graph: Graph) -> int:
    fitting = _MOST_VALUES // sum(math.prod(layer.shape) for layer in graph)
    return int(np.clip(fitting - fitting % _SMALLEST_BATCH, _SMALLEST_BATCH, BATCH))


def _bias_of(quantised: Quantised, position: int) -> np.ndarray:
    """Give the floats that a layer's integer bias stands for."""
    integers, (source,) = quantised.integers[position], quantised.folded.graph[position].inputs
    return (integers.bias * integers.scales * quantised.values[source].scale).astype(np.float32)


def _rounded_layers(graph: Graph) -> range:
    return range(max(first_in_integers(graph), 1), len(graph) - 1)


def with_true_means(quantised: Quantised, examples: np.ndarray) -> Quantised:
    """Correct each layer's bias in turn, so that its channels' means on these prepared examples are the floats'.

    A flat part of a picture is rounded the same way in every pixel, and so no average takes that error out.

    Reference: Finkelstein et al., Fighting Quantization Bias With Bias, 2019.
    """
    folded, values, integers = quantised.folded, quantised.values, dict(quantised.integers)
    quantised, in_integers = dataclasses.replace(quantised, integers=integers), _rounded_layers(folded.graph)

    @jax.jit
    def of_a_batch(weights: dict[int, Any], batch: Array, is_rounded: Array) -> dict[int, Array]:
        means = {}

        def visit(position: int, x: Array) -> Array:
            means[position] = x.reshape(len(x), -1).mean(axis=1)
            return jnp.where(is_rounded, values[position].rounded(x), x) if position in in_integers else x

        folded._replace(weights=weights).run(batch, visit)
        return {position: means[position] for position in integers}

    def measured(weights: dict[int, Any], is_rounded: bool) -> dict[int, np.ndarray]:
        means = [of_a_batch(weights, batch, is_rounded) for batch in batches(examples[:_MEASURED])]
        return jax.tree.map(lambda *each: np.mean(each, axis=0), *means)

    wanted = measured(folded.weights, False)
    weights = folded.weights | {
        at: {"kernel": each.kernel * each.scales[:, None, None, None], "bias": _bias_of(quantised, at)}
        for at, each in integers.items()
    }
    for at, old in integers.items():
        bias = weights[at]["bias"] + wanted[at] - measured(weights, True)[at]
        before = values[folded.graph[at].inputs[0]]
        integers[at] = with_scales(weights[at]["kernel"], bias, old.scales, before, old.most)
        weights[at]["bias"] = _bias_of(quantised, at)
    return quantised


def fine_tuned(quantised: Quantised, examples: np.ndarray) -> Quantised:
    """Tune the integers, so that their outputs on these prepared examples come nearer to those of the floats."""
    folded, values, old = quantised.folded, quantised.values, quantised.integers
    start = {position: folded.weights[position] | {"bias": _bias_of(quantised, position)} for position in old}
    units = {
        position: {"kernel": integers.scales[:, None, None, None], "bias": np.float32(values[position].scale)}
        for position, integers in old.items()
    }

    groups = sharing_a_scale(folded.graph)
    # In C and TFLite, only the range of a gate's integers keeps it from passing 1.
    gates = [layer.inputs[1] for layer in folded.graph if layer.kind == Kind.GATE]
    is_inner = ~np.isin(groups, [*groups[: front_end_length(folded.graph)], *groups[gates], groups[-1]])

    def moved(changes: _Changes) -> tuple[dict[int, dict[str, Array]], list[Quantisation]]:
        """Apply the changes to the weights and the ranges. A narrower range clips peaks, and rounds more finely."""
        weights = jax.tree.map(lambda first, change, unit: first + change * unit, start, changes["weights"], units)
        factors = jnp.exp(_RANGE_RATE * is_inner * changes["ranges"][groups])
        return weights, [
            value._replace(scale=value.scale * factor) for value, factor in zip(values, factors, strict=True)
        ]

    def loss(changes: _Changes, batch: Array, wanted: Array) -> Array:
        weights, ranges = moved(changes)
        for position, arrays in weights.items():
            most = old[position].most
            arrays["kernel"] = rounded(arrays["kernel"], units[position]["kernel"], -most, most)
        in_integers = _rounded_layers(folded.graph)
        outputs = folded._replace(weights=folded.weights | weights).run(
            batch, lambda position, x: ranges[position].rounded(x) if position in in_integers else x
        )
        return jnp.square((outputs - wanted) / values[-1].scale).mean()

    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))

    def update(carried: _Carried, batch: tuple[Array, Array]) -> tuple[_Carried, None]:
        changes, state = carried
        updates, state = optimiser.update(jax.grad(loss)(changes, *batch), state)
        return (optax.apply_updates(changes, updates), state), None

    changes = {"weights": jax.tree.map(np.zeros_like, start), "ranges": np.zeros(len(values), np.float32)}
    rng, outputs = np.random.default_rng(0), in_batches(folded.compiled(Folded.run), examples)
    state, advance = quick_jit(optimiser.init)(changes), quick_jit(functools.partial(jax.lax.scan, update))
    for rows in rng.integers(len(examples), size=(_STEPS // _IN_A_DISPATCH, _IN_A_DISPATCH, _batch_size(folded.graph))):
        (changes, state), _ = advance((changes, state), (examples[rows], outputs[rows]))
    weights, ranges = jax.device_get(moved(jax.device_get(changes)))
    values = [Quantisation(float(scale), int(zero_point)) for scale, zero_point in ranges]
    integers = {
        at: with_scales(**arrays, scales=old[at].scales, before=values[folded.graph[at].inputs[0]], most=old[at].most)
        for at, arrays in weights.items()
    }
    return dataclasses.replace(quantised, values=values, integers=integers)
