"""What 8-bit integers need to know of a graph's values. It is measured once, and holds no example."""

import collections
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.graph.folding import BATCH, Folded, batches
from nasjax.graph.front_end import first_in_integers, front_end_length
from nasjax.graph.graph import Graph, Layer, tied
from nasjax.graph.operations import OPERATIONS
from nasjax.kernels.kinds import Kind

_MOST_STRETCH, _LEAST_RANGE = 8.0, 1e-6
_NARROWINGS = (1, 0.7, 0.5, 0.35, 0.25)
#: The share of the values of an input, or of a pretrained stem, that lies beyond an end of its range.
_CLIPPED = 1e-4
_VALUES_OF_A_PEAK = 2**15
#: From here up, a hard-swish gives out what it takes in.
_LINEAR_FROM = 3.0


class Quantisation(NamedTuple):
    """A scale for 8-bit integers. A value is `scale * (integer - zero_point)`, for integers from -128 to 127."""

    scale: float
    zero_point: int

    @classmethod
    def of(cls, lowest: float, highest: float) -> "Quantisation":
        lowest, highest = min(lowest, 0.0), max(highest, 0.0)
        scale = float(np.float32((highest - lowest) / 255 or _LEAST_RANGE))
        return cls(scale, int(np.clip(round(-128 - lowest / scale), -128, 127)))

    @classmethod
    def about_zero(cls, lowest: float, highest: float) -> "Quantisation":
        return cls(float(np.float32(max(-lowest, highest) / 127 or _LEAST_RANGE)), 0)

    def rounded(self, x: Array) -> Array:
        return rounded(x, self.scale, -128 - self.zero_point, 127 - self.zero_point)


@jax.custom_vjp
def rounded(x: Array, scale: Any, lowest: ArrayLike, highest: ArrayLike) -> Array:
    """Round to a multiple of `scale` within the limits. The gradient passes as if nothing were rounded."""
    return scale * jnp.round(jnp.clip(x / scale, lowest, highest))


def _gradient_of_rounded(arguments: tuple[Any, ...], cotangent: Array) -> tuple[Array | None, ...]:
    """It is written out, since JAX's own would keep several arrays of each layer, and take twice as long."""
    x, scale, lowest, highest = arguments
    clipped = jnp.clip(steps := x / scale, lowest, highest)
    to_scale = cotangent * (jnp.round(clipped) - jnp.where(steps == clipped, steps, 0))
    by_channel = to_scale.reshape(jnp.size(scale), -1).sum(axis=1).reshape(jnp.shape(scale))
    return jnp.where(steps == clipped, cotangent, 0), by_channel, None, None


rounded.defvjp(lambda *arguments: (rounded(*arguments), arguments), _gradient_of_rounded)


class Calibration(NamedTuple):
    """The ranges and the means of a folded graph's values.

    Attributes:
        factors: For each channel of each layer in turn, what stretches it over more of the layer's integers.
        means: For each channel of each layer in turn, the mean of the stretched values.
        ranges: (layers, 2) the lowest and the highest stretched value that is not clipped.
        inputs: (2, channels) the range of each channel of the input, and `outputs` of each output.
    """

    factors: np.ndarray
    means: np.ndarray
    ranges: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray

    @classmethod
    def made_up(cls, graph: Graph) -> "Calibration":
        """Make up a calibration, to size and time a file.

        Ranges begin at zero, as after a ReLU, which saturation then does.
        """
        ones, usual = np.ones(sum(layer.shape[2] for layer in graph)), np.array([-4.0, 4.0])
        inputs, outputs = (np.outer(usual, np.ones(graph[end].shape[2])) for end in (0, -1))
        return cls(ones, 0 * ones, np.tile([0.0, 4.0], (len(graph), 1)), inputs, outputs)


def by_layer(graph: Graph, channels: np.ndarray) -> list[np.ndarray]:
    return np.split(channels, np.cumsum([layer.shape[2] for layer in graph[:-1]]))


def stretched(folded: Folded, factors: list[np.ndarray]) -> Folded:
    """Multiply each layer's channels by its factors, and undo that in their readers' kernels."""
    weights = dict(folded.weights)
    for position in folded.weighted:
        layer, after = folded.graph[position], factors[position]
        before = factors[layer.inputs[0]].reshape((-1, 1) if layer.kind == Kind.DEPTHWISE else (1, -1))
        kernel = weights[position]["kernel"] * (after[:, None] / before)[..., None, None]
        weights[position] = {"kernel": kernel.astype(np.float32), "bias": np.float32(weights[position]["bias"] * after)}
    return folded._replace(weights=weights)


def every_value(folded: Folded, batch: Array) -> list[Array]:
    """Run the graph, and give each layer's output as (channels, values). The last is (outputs, batch)."""
    values = []

    def keep(position: int, x: Array) -> Array:
        values.append(x.reshape(len(x), -1))
        return x

    folded.run(batch, keep)
    return values


def calibrate(folded: Folded, examples: np.ndarray, values_of: Callable[[np.ndarray], list[Array]]) -> Calibration:
    """Measure a graph's values on examples, which are as it takes them. `values_of` is `every_value`, compiled."""
    graph = folded.graph
    # NumPy reduces them, since XLA would take longer to compile that.
    measured = [
        np.concatenate([[x.min(axis=1), x.max(axis=1), x.mean(axis=1)] for x in map(np.asarray, values_of(batch))], 1)
        for batch in batches(examples)
    ]
    lowest, highest, means = np.stack(measured, axis=1)
    factors = np.concatenate(_factors(folded, by_layer(graph, np.maximum(highest, -lowest).max(axis=0))))
    lows, highs = (by_layer(graph, (extremes * factors[None]).T) for extremes in (lowest, highest))
    ranges = np.array(
        [
            (-_usual_peak(-low, layer), _usual_peak(high, layer))
            for low, high, layer in zip(lows, highs, graph, strict=True)
        ]
    )
    readers = collections.Counter(source for layer in graph for source in layer.inputs)
    for layer in graph:
        for source, ends in zip(layer.inputs, OPERATIONS[layer.kind].clips, strict=False):
            ranges[source] = ranges[source].clip(*ends) if readers[source] == 1 else ranges[source]
    # Every layer amplifies the rounding of a MobileNet's stem, whose rare peaks are twice as high as the rest.
    if swishes := [at for at, layer in enumerate(graph) if layer.kind == Kind.HARD_SWISH][:1]:
        stem, values = [*graph[swishes[0]].inputs, *swishes], np.asarray(values_of(next(batches(examples)))[swishes[0]])
        ranges[stem, 1] = np.minimum(ranges[stem, 1], max(np.quantile(values, 1 - _CLIPPED), _LINEAR_FROM))
    outputs = np.array([lows[-1].min(axis=1), highs[-1].max(axis=1)])
    # Only the outputs are never clipped.
    ranges[-1], groups = (outputs.min(), outputs.max()), sharing_a_scale(graph)
    ranges = np.array([(ranges[groups == group, 0].min(), ranges[groups == group, 1].max()) for group in groups])
    inputs = np.array([lows[0].min(axis=1), highs[0].max(axis=1)])
    if examples.dtype.kind == "f":
        inputs = np.quantile(examples, [_CLIPPED, 1 - _CLIPPED], axis=(0, 1, 2))
        ranges = _narrowed(stretched(folded, by_layer(graph, factors)), ranges, examples, values_of)
    return Calibration(factors, means.mean(axis=0) * factors, ranges, inputs, outputs)


def _usual_peak(highest: np.ndarray, layer: Layer) -> float:
    """Average the peaks of (channels, batches) maxima, so that one outlier does not set a range."""
    parts = np.clip(highest.shape[1] * BATCH * math.prod(layer.shape) // _VALUES_OF_A_PEAK, 1, highest.shape[1])
    return float(np.mean([part.max() for part in np.array_split(highest, parts, axis=1)]))


def _factors(folded: Folded, reaches: list[np.ndarray]) -> list[np.ndarray]:
    """Choose factors that stretch a weighted layer's narrow channels.

    This applies where kernels alone read the layer, since they can undo it.
    """
    graph, factors = folded.graph, [np.ones_like(reach) for reach in reaches]
    for position in folded.weighted:
        carriers, readers = [position], list[int]()
        for later in range(position + 1, len(graph)):
            if set(graph[later].inputs) & set(carriers):
                carries = OPERATIONS[graph[later].kind].homogeneous and graph[later].inputs[0] in carriers
                (carriers if carries else readers).append(later)
        if not readers or not all(OPERATIONS[graph[reader].kind].weighted for reader in readers):
            continue
        stretch = reaches[position].max() / np.maximum(reaches[position], _LEAST_RANGE)
        # A dense kernel has one scale for all its inputs, and so loses what the values gain. They share the change.
        is_shared = any(graph[reader].kind != Kind.DEPTHWISE for reader in readers)
        for carrier in carriers:
            factors[carrier] = np.clip(np.sqrt(stretch) if is_shared else stretch, 1, _MOST_STRETCH)
    return factors


def sharing_a_scale(graph: Graph) -> np.ndarray:
    return tied(graph, lambda layer: OPERATIONS[layer.kind].keeps_scale)


def _narrowed(
    folded: Folded, ranges: np.ndarray, signals: np.ndarray, values_of: Callable[[np.ndarray], list[Array]]
) -> np.ndarray:
    """Narrow the ranges of a signal's first layers where that lowers the error.

    Its rare peaks would set scales in which its quiet parts vanish.
    """
    first = max(first_in_integers(folded.graph), 1)
    last, groups = front_end_length(folded.graph), sharing_a_scale(folded.graph)
    wanted = [np.asarray(values_of(batch)[-1]).T for batch in batches(signals)]

    def with_rounding(folded: Folded, batch: Array, numbers: Array) -> Array:
        return folded.run(batch, lambda at, x: Quantisation(*numbers[at]).rounded(x) if first <= at <= last else x)

    run = folded.compiled(with_rounding)

    def error(candidate: np.ndarray) -> float:
        numbers = np.array([Quantisation.of(*ends) for ends in candidate], np.float32)
        return np.square(np.array([run(batch, numbers) for batch in batches(signals)]) - wanted).mean()

    for group in dict.fromkeys(groups[first : min(last + 1, len(groups) - 1)]):
        ranges = min((ranges * np.where(groups == group, factor, 1)[:, None] for factor in _NARROWINGS), key=error)
    return ranges
