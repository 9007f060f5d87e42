"""Ordering a model's units by their importance on a text, and repairing any cut by least squares."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from nasjax.core.network import Parameters
from nasjax.kernels.lowering import quickest_precision
from nasjax.language import decoder
from nasjax.language.checkpoints import Checkpoint
from nasjax.language.decoder import ATTENTION, ENDS, KINDS, Arrays, Design
from nasjax.language.products import rounded, summed_over_rows
from nasjax.language.words import chances_for, shared_by

#: So many pieces of text are run at once.
CHUNK = 4
#: Of the pieces that measure the covariances, one in so many measures the importance too.
IMPORTANCE_OF = 4
#: This share of a covariance's mean diagonal is added to it. The repair then leans toward the weights as they were.
_DAMPING = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Pruned:
    """A whole model that is ready to be cut, as a pytree to pass as `data`. Make one with `prune`.

    With C = LLᵀ the covariance of a sublayer's units and W its last projection, the best projection of the first m
    units alone is (L⁻ᵀ)[:m, :m] (LᵀW)[:m]. So one factorisation serves every width.

    Attributes:
        design: Its sizes.
        weights: As a checkpoint's, with the most important units first. They compute the same.
        factors: For each kind of sublayer, each layer's `inverse` L⁻ᵀ, `whitened` LᵀW and the units' `mean`.
        importance: For each kind of sublayer, that of the (layers, units).
        chances: (vocabulary,) each token's chance of being in a sampled softmax.
        validation: (pieces, length + 1) the tokens that score the candidates.
    """

    design: Design = dataclasses.field(metadata={"static": True})
    weights: Parameters
    factors: Parameters
    importance: Arrays
    chances: Array
    validation: Array

    def __repr__(self) -> str:
        return f"Pruned({self.design.family} of {self.design.layers} layers, {len(self.validation):,} pieces of text)"

    @functools.cached_property
    def _scorers(self) -> dict[tuple[int, str], Callable[[tuple[int, ...], int], float]]:
        """What evaluators keep of its cuts. It is held here, so that it is freed with the model."""
        return {}

    def cut(self, counts: Sequence[int]) -> Parameters:
        """Cut and repair the weights.

        Args:
            counts: The heads and the hidden units of each layer in turn.

        Returns:
            The `params` of `Decoder(design, counts)`.
        """
        layers = {decoder.name_of(position): self._sublayer(position, count) for position, count in enumerate(counts)}
        return {ENDS: self.weights[ENDS]} | {name: arrays for name, arrays in layers.items() if arrays}

    def _sublayer(self, position: int, count: int) -> Arrays:
        layer, kind = position // 2, KINDS[position % 2]
        return _cut(self.design, kind, count, self.weights[kind], self.factors[kind], np.int32(layer))


def _repaired(weights: Arrays, factors: Arrays, rows: int) -> Arrays:
    """Replace a sublayer's last projection, from the kept part of its factors. A bias takes up the means."""
    exactly, mean = functools.partial(jnp.matmul, precision="highest"), factors["mean"]
    out = exactly(factors["inverse"][:rows, :rows], factors["whitened"][:rows])
    if "out_bias" not in weights:
        return weights | {"out": out}
    lost = exactly(mean, weights["out"]) - exactly(mean[:rows], out)
    return weights | {"out": out, "out_bias": weights["out_bias"] + lost}


def _of_layer(stacked: Arrays, layer: Array) -> Arrays:
    return {name: jnp.asarray(array)[layer] for name, array in stacked.items()}


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _cut(design: Design, kind: str, count: int, weights: Arrays, factors: Arrays, layer: Array) -> Arrays:
    weights, factors, rows = _of_layer(weights, layer), _of_layer(factors, layer), count * design._unit_size(kind)
    if rows < len(weights["out"]):
        weights = _repaired(weights, factors, rows)
    return design._first_units(kind, count, weights)


@functools.partial(jax.jit, static_argnums=0)
def _importance(design: Design, weights: Parameters, pieces: Array) -> tuple[Arrays, Array]:
    """Sum the squares of each piece's gradient with respect to a gate on each unit. Also sum the model's forecasts."""

    def gated(kind: str, arrays: tuple[Arrays, Array], x: Array) -> Array:
        gates = jnp.repeat(arrays[1], design._unit_size(kind), axis=1)
        return decoder.added(arrays[0], x, decoder.units(design, arrays[0], x) * gates[:, None])

    def loss(gates: Arrays) -> tuple[Array, Array]:
        x = decoder.embedded(weights[ENDS], pieces[:, :-1])
        x = decoder.through_layers(x, {kind: (weights[kind], gates[kind]) for kind in KINDS}, gated)
        logits = decoder.logits_of(design, weights[ENDS], x)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, pieces[:, 1:])
        return losses.sum(), jax.nn.softmax(logits).sum(axis=(0, 1))

    ones = {kind: jnp.ones((design.layers, len(pieces), design.options(kind)[-1])) for kind in KINDS}
    slopes, forecasts = jax.grad(loss, has_aux=True)(ones)
    return {kind: jnp.square(slope).sum(axis=1) for kind, slope in slopes.items()}, forecasts


def _in_order(design: Design, kind: str, stacked: Arrays, importance: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """Sort each layer's units. Heads that share their keys stay together, so that a cut frees those too."""
    layers, group, size = design.layers, design.group if kind == ATTENTION else 1, design._unit_size(kind)
    grouped = importance.reshape(layers, -1, group)
    groups = np.argsort(-grouped.sum(axis=2), axis=1, kind="stable")
    within = np.take_along_axis(np.argsort(-grouped, axis=2, kind="stable"), groups[..., None], axis=1)
    order = (groups[..., None] * group + within).reshape(layers, -1)

    def sort(name: str, array: Array) -> Array:
        if name in ("scale", "offset", "out_bias"):
            return jnp.asarray(array)
        units = groups if name.startswith(("key", "value")) else order
        rows = (units[..., None] * size + np.arange(size)).reshape(layers, -1)
        return jnp.asarray(np.asarray(array)[np.arange(layers)[:, None], rows])

    return {name: sort(name, array) for name, array in stacked.items()}, np.take_along_axis(importance, order, axis=1)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=(3, 5))
def _factorised(
    design: Design, precision: str, weights: Arrays, factors: Arrays, layer: Array, x: Array
) -> tuple[Arrays, Array]:
    """Fill in one layer's factors from the sublayer's (chunks, pieces, length, width) inputs, and give its outputs."""
    quick = rounded(weights := _of_layer(weights, layer), precision)
    read = lax.map(functools.partial(decoder.units, design, quick), x)
    x = decoder.added(quick, lax.collapse(x, 0, 2), lax.collapse(read, 0, 2)).reshape(x.shape)
    rows = read.reshape(-1, read.shape[-1])
    # Without a bias to take up the means, the repair must rebuild those too.
    mean, identity = rows.mean(axis=0) * ("out_bias" in weights), jnp.eye(rows.shape[1])
    centred = (rows - mean[None]).astype(precision)
    covariance = summed_over_rows(centred, centred) / len(rows)
    lower = jnp.linalg.cholesky(covariance + (_DAMPING * covariance.diagonal().mean() + 1e-20) * identity)
    found = {
        "inverse": solve_triangular(lower.T, identity),
        "whitened": jnp.matmul(lower.T, weights["out"], precision="highest"),
        "mean": mean,
    }
    return {name: factors[name].at[layer].set(array) for name, array in found.items()}, x


def prune(
    checkpoint: Checkpoint,
    pieces: np.ndarray,
    validation: np.ndarray,
    after_each: Callable[[float], Any] = float,
    *,
    precision: str | None = None,
) -> Pruned:
    """Measure a model on a text, so that any cut of it can then be repaired at once.

    Args:
        checkpoint: From `load_checkpoint`.
        pieces: (pieces, length + 1) tokens of the training text. About 16,000 tokens are enough.
        validation: (pieces, length + 1) tokens that are to score the candidates.
        after_each: Called now and then with the share of the work that is done.
        precision: Of the products' operands while it measures, `bfloat16` or `float32`. By default, the quicker one
            here. The weights are not rounded.

    Returns:
        The model with its units in order, and their factors.

    Reference: Michel et al., Are Sixteen Heads Really Better than One?, 2019, for the importance.
    """
    design, weights = checkpoint.design, jax.device_put(checkpoint.read_weights())
    size, precision = min(CHUNK, len(pieces)), precision or quickest_precision()
    chunks = pieces[: len(pieces) // size * size].reshape(-1, size, pieces.shape[1])
    measured, few = [], chunks[: max(len(chunks) // IMPORTANCE_OF, 1)]
    head = decoder.head_of(weights[ENDS])
    quick = rounded(weights | {ENDS: weights[ENDS] | {"head": head - shared_by(head)}}, precision)
    for chunk in few:
        measured.append(jax.device_get(_importance(design, quick, chunk)))
        after_each(len(measured) / len(few) / 3)
    del quick
    importance, forecasts = jax.tree.map(lambda *parts: np.sum(parts, axis=0), *measured)
    factors: Parameters = {}
    for kind in KINDS:
        weights[kind], importance[kind] = _in_order(design, kind, weights[kind], importance[kind])
        layers, rows, width = weights[kind]["out"].shape
        shapes = {"inverse": (layers, rows, rows), "whitened": (layers, rows, width), "mean": (layers, rows)}
        factors[kind] = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    x = jax.vmap(functools.partial(decoder.embedded, weights[ENDS]))(jnp.asarray(chunks[..., :-1]))
    for position in range(2 * design.layers):
        kind = KINDS[position % 2]
        factors[kind], x = jax.block_until_ready(
            _factorised(design, precision, weights[kind], factors[kind], position // 2, x)
        )
        after_each((1 + (position + 1) / design.layers) / 3)
    expected = forecasts + np.bincount(chunks.ravel(), minlength=design.vocabulary) / IMPORTANCE_OF
    return Pruned(design, weights, factors, importance, jnp.asarray(chances_for(expected)), jnp.asarray(validation))
