"""A decoder-only transformer whose sublayers may each have any number of heads or hidden units.

Every array of a sublayer has its units on the first axis, so a narrower one is the first rows of the widest.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.core.network import Parameters
from nasjax.language.products import product
from nasjax.modules import Network, Repeat, Width

#: A layer's sublayers. The whole model's weights are stacked under these names, beside its `ENDS`.
KINDS = ATTENTION, FEED_FORWARD = "attention", "feed_forward"
ENDS = "ends"
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
#: Hidden units are cut in so many steps.
_HIDDEN_STEPS = 24
Arrays = dict[str, Array]
Shapes = dict[str, tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Design:
    """The sizes of a whole model.

    Attributes:
        family: `gpt2`, with biases, layer norms and learned positions; or `llama`, with gates, RMS norms and rotations.
        vocabulary: The number of tokens.
        context: The longest sequence.
        width: Of the embeddings.
        layers: Each has an attention and a feed-forward sublayer.
        heads: Of queries, in one layer.
        head_size: The features of one head.
        group: How many heads of queries share their keys and values.
        hidden: The units of a feed-forward sublayer.
        activation: Its name in `transformers`.
        epsilon: Of the norms.
        is_tied: Whether the embeddings are also the output layer.
        frequencies: Of the rotations, in radians for each position.
    """

    family: str
    vocabulary: int
    context: int
    width: int
    layers: int
    heads: int
    head_size: int
    group: int
    hidden: int
    activation: str
    epsilon: float
    is_tied: bool = True
    frequencies: tuple[float, ...] = ()

    def options(self, kind: str) -> tuple[int, ...]:
        """List the widths that a search chooses among.

        Args:
            kind: `attention` or `feed_forward`.

        Returns:
            The numbers of heads or of hidden units, from none to all.
        """
        if kind == ATTENTION:
            return tuple(range(self.heads + 1))
        return tuple(sorted({self.hidden * step // _HIDDEN_STEPS for step in range(_HIDDEN_STEPS + 1)}))

    def _unit_size(self, kind: str) -> int:
        return self.head_size if kind == ATTENTION else 1

    def _shapes(self, kind: str, count: int) -> Shapes:
        """Give the shapes of a sublayer with so many units. Without any, only its constant is left."""
        has_biases, rows = self.family == "gpt2", count * self._unit_size(kind)
        shapes: Shapes = {"out_bias": (self.width,)} if has_biases else {}
        if not count:
            return shapes
        shared = math.ceil(count / self.group) * self.head_size
        of_attention = {"query": rows, "key": shared, "value": shared}
        inputs = of_attention if kind == ATTENTION else {"up": rows} | ({} if has_biases else {"gate": rows})
        shapes |= self._of_a_norm | {name: (size, self.width) for name, size in (inputs | {"out": rows}).items()}
        return shapes | {f"{name}_bias": (size,) for name, size in inputs.items() if has_biases}

    def _first_units(self, kind: str, count: int, weights: Arrays) -> Arrays:
        return {name: weights[name][: shape[0]] for name, shape in self._shapes(kind, count).items()}

    @property
    def _of_a_norm(self) -> Shapes:
        return dict.fromkeys(["scale", "offset"] if self.family == "gpt2" else ["scale"], (self.width,))

    @property
    def _of_the_ends(self) -> Shapes:
        tables = dict.fromkeys(["tokens"] if self.is_tied else ["tokens", "head"], (self.vocabulary, self.width))
        return self._of_a_norm | tables | ({"positions": (self.context, self.width)} if self.family == "gpt2" else {})


def name_of(position: int) -> str:
    """Name a cut model's sublayer, counted from the input."""
    return f"{KINDS[position % 2]}_{position // 2}"


def _normalised(design: Design, weights: Arrays, x: Array) -> Array:
    x = x - x.mean(axis=-1, keepdims=True) if design.family == "gpt2" else x
    x = x * lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + design.epsilon) * weights["scale"][None, None]
    return x + weights["offset"][None, None] if "offset" in weights else x


def _projected(weights: Arrays, name: str, x: Array) -> Array:
    x = product(x, weights[name], 1)
    return x + weights[f"{name}_bias"][None, None] if f"{name}_bias" in weights else x


def _rotated(design: Design, x: Array) -> Array:
    if not design.frequencies:
        return x
    angles = np.outer(np.arange(x.shape[1]), design.frequencies)[None, :, None]
    cosine, sine, (first, second) = np.float32(np.cos(angles)), np.float32(np.sin(angles)), jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], axis=-1)


def units(design: Design, weights: Arrays, x: Array) -> Array:
    """Compute what a sublayer's last projection reads: its heads' outputs side by side, or its hidden units."""
    x = _normalised(design, weights, x)
    if "up" in weights:
        activation, up = ACTIVATIONS[design.activation], _projected(weights, "up", x)
        return activation(_projected(weights, "gate", x)) * up if "gate" in weights else activation(up)
    queries, keys, values = (
        _projected(weights, name, x).reshape(*x.shape[:2], -1, design.head_size) for name in ("query", "key", "value")
    )
    queries, keys = _rotated(design, queries), _rotated(design, keys)
    # The last group may have lost some of its heads.
    keys, values = (jnp.repeat(each, design.group, axis=2)[:, :, : queries.shape[2]] for each in (keys, values))
    return jax.nn.dot_product_attention(queries, keys, values, is_causal=True).reshape(*x.shape[:2], -1)


def added(weights: Arrays, x: Array, read: Array | None) -> Array:
    """Add a sublayer's output to its input, from the units that it has `read`."""
    x = x if read is None else x + product(read, weights["out"], 0)
    return x + weights["out_bias"][None, None] if "out_bias" in weights else x


def sublayer(design: Design, weights: Arrays, x: Array) -> Array:
    return added(weights, x, units(design, weights, x) if "out" in weights else None)


def embedded(ends: Arrays, tokens: Array) -> Array:
    x = jnp.asarray(ends["tokens"])[tokens]
    return x + ends["positions"][None, : tokens.shape[1]] if "positions" in ends else x


def head_of(ends: Arrays) -> Array:
    return ends["head"] if "head" in ends else ends["tokens"]


def features(design: Design, ends: Arrays, x: Array) -> Array:
    """Give what the output layer reads."""
    return _normalised(design, ends, x)


def logits_of(design: Design, ends: Arrays, x: Array) -> Array:
    return product(features(design, ends, x), head_of(ends), 1)


def through_layers(x: Array, stacked: dict[str, Any], run: Callable[[str, Any, Array], Array]) -> Array:
    """Scan the layers. `run(kind, arrays, x)` is a sublayer, whose arrays are one layer's of `stacked[kind]`."""

    def layer(x: Array, arrays: dict[str, Any]) -> tuple[Array, None]:
        return functools.reduce(lambda x, kind: run(kind, arrays[kind], x), KINDS, x), None

    return lax.scan(layer, x, {kind: stacked[kind] for kind in KINDS})[0]


class _Weights(nn.Module):
    """Holds arrays of these shapes."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @nn.compact
    def __call__(self) -> Arrays:
        initialisers = {name: nn.initializers.normal(0.02) for name, _ in self.shapes} | {"scale": nn.initializers.ones}
        return {name: self.param(name, initialisers[name], shape) for name, shape in self.shapes}


def _weights(shapes: Shapes, name: str) -> Arrays:
    return _Weights(tuple(shapes.items()), name=name)()


class Decoder(nn.Module):
    """The Flax module, from (batch, length) tokens to (batch, length, vocabulary) logits.

    Attributes:
        design: The whole model's sizes.
        counts: The heads and the hidden units of each layer in turn. With None they are masked choice points.
        options: For choice points, the numbers of heads and those of hidden units. By default the design's.
    """

    design: Design
    counts: Sequence[int] | None = None
    options: tuple[Sequence[int], Sequence[int]] | None = None

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        design = self.design
        x = embedded(ends := _weights(design._of_the_ends, ENDS), tokens)

        def at_width(kind: str, count: int, name: str = "weights") -> Callable[[Array], Array]:
            return lambda x: sublayer(design, _weights(design._shapes(kind, count), name), x)

        def elastic_layer(x: Array) -> Array:
            for kind, counts in zip(KINDS, self.options or map(design.options, KINDS), strict=True):
                x = Width(functools.partial(at_width, kind), counts, masked=True, name=kind)(x)
            return x

        if self.counts is None:
            x = Repeat(elastic_layer, [design.layers], scanned=True, name="layers")(x)
        for position, count in enumerate(self.counts or ()):
            x = at_width(KINDS[position % 2], count, name_of(position))(x)
        return logits_of(design, ends, x)


class _ExactNetwork(Network):
    #: The check would run the whole model, and a decoder's norms see no masked features.
    _checks_masks = False


def elastic(design: Design, options: tuple[Sequence[int], Sequence[int]] | None = None) -> Network:
    return _ExactNetwork(Decoder(design, options=options), np.zeros((1, 2), np.int32))


def as_supernet(
    design: Design, weights: Parameters, options: tuple[Sequence[int], Sequence[int]] | None = None
) -> tuple[Network, Parameters]:
    """Turn a whole model into a supernet of `modules`, to train or to search as any other.

    Args:
        design: A checkpoint's.
        weights: A checkpoint's, or those that `prune` has put in order.
        options: The numbers of heads and those of hidden units, each with the whole model's. By default the design's.

    Returns:
        The network, and its shared weights.
    """
    supernet = {ENDS: weights[ENDS]}
    for kind, count in zip(KINDS, (design.heads, design.hidden), strict=True):
        for layer in range(design.layers):
            arrays = {name: stacked[layer] for name, stacked in weights[kind].items()}
            supernet[f"layers/{layer}/{kind}/width={count}/weights"] = arrays
    return elastic(design, options), supernet
