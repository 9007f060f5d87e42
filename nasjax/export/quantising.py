"""From a folded network to 8-bit integers: a step for each channel of a kernel, and one for each layer's output."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nasjax.export import simulation
from nasjax.export.simulation import Folded, Ranges
from nasjax.models.model import Model
from nasjax.networks.folding import WEIGHTED, fold, folded_weights
from nasjax.networks.layers import Layer, LayerKind

#: These cannot change the scale of their values.
_KEEPING_SCALE = (LayerKind.MAX_POOL, LayerKind.AVERAGE_POOL, LayerKind.SHIFT, LayerKind.CONCATENATION)
#: These let a channel's factor through.
_BY_CHANNEL = (LayerKind.MAX_POOL, LayerKind.AVERAGE_POOL, LayerKind.GLOBAL_AVERAGE)
_MOST_STRETCH, _LEAST_RANGE = 8.0, 1e-6
#: One scale serves all of an input's or an output's channels if the narrowest then has so many levels.
_FEWEST_LEVELS = 32


class Scale(NamedTuple):
    """A value is `step * (integer - zero)`, and the integers run from -128 to 127."""

    step: float
    zero: int


class Integers(NamedTuple):
    """An int8 kernel within ±`most`, its output channels' `steps`, and int32 offsets in those times the input's."""

    kernel: np.ndarray
    steps: np.ndarray
    offset: np.ndarray
    most: int


def scale_of(lowest: float, highest: float) -> Scale:
    lowest, highest = min(lowest, 0.0), max(highest, 0.0)
    step = float(np.float32((highest - lowest) / 255 or _LEAST_RANGE))
    return Scale(step, int(np.clip(round(-128 - lowest / step), -128, 127)))


def own_scales(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray | None:
    """(2, channels) the half width and the middle of each channel's range, if one scale would not serve them all."""
    widths = (highest - lowest).astype(np.float64)
    common = scale_of(lowest.min(), highest.max()).step
    if not np.any((widths > 0) & (widths < _FEWEST_LEVELS * common)):
        return None
    return np.array([np.where(widths > 0, widths / 2, 1), lowest + widths / 2], np.float32)


def integers_of(kernel: np.ndarray, offset: np.ndarray, before: Scale, after: Scale, most: int = 127) -> Integers:
    """A channel with next to no kernel gets a step at which its offset and its multiplier still fit their integers."""
    floor = np.maximum(np.abs(offset) / 2**23, after.step / 2**24) / before.step
    steps = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)) / most, floor).astype(np.float32)
    return _with_steps(kernel, offset, steps, before, most)


def _with_steps(kernel: np.ndarray, offset: np.ndarray, steps: np.ndarray, before: Scale, most: int) -> Integers:
    rounded = np.clip(np.rint(kernel / steps[:, None, None, None]), -most, most).astype(np.int8)
    return Integers(rounded, steps, np.rint(offset / steps.astype(np.float64) / before.step).astype(np.int32), most)


@dataclasses.dataclass(frozen=True)
class Quantised:
    """A network in integers.

    Attributes:
        layers: Folded.
        weights: The floats that the `integers` stand for.
        scales: Of each layer's output.
        outputs: From `own_scales`, if the last layer gives each of its numbers on a scale of its own.
        examples: The normalised examples that it was calibrated on.
        means: Of each layer's channels.
    """

    layers: tuple[Layer, ...]
    weights: Folded
    scales: list[Scale]
    integers: dict[int, Integers]
    outputs: np.ndarray | None
    examples: np.ndarray
    means: list[np.ndarray]

    def narrowed(self, position: int, factor: float) -> "Quantised":
        """With finer steps for a layer's output and for those of its scale, which clips more of their extremes."""
        old = self.scales[position]
        scales = [Scale(float(np.float32(old.step * factor)), old.zero) if own == old else own for own in self.scales]
        most = {at: own.most for at, own in self.integers.items()}
        return dataclasses.replace(
            self, scales=scales, integers=_integers(self.layers, self.weights, scales, self.means, most)
        )

    def fine_tuned(self) -> "Quantised":
        weights = simulation.fine_tuned(self.layers, self.weights, self.scales, self.integers, self.examples)
        integers = {}
        for position, old in self.integers.items():
            before = self.scales[self.layers[position].inputs[0]]
            integers[position] = _with_steps(**weights[position], steps=old.steps, before=before, most=old.most)
        return dataclasses.replace(self, integers=integers)


def quantise(model: Model, examples: np.ndarray | None, most_dense: int = 127) -> Quantised:
    """Calibrated on these prepared examples. Without any, the ranges are made up, which serves to time a network."""
    layers = fold(model.layers())
    weights, outputs = folded_weights(layers, model.weights, model.statistics), None
    if examples is None:
        examples, ones = np.zeros(0), [np.ones((1, layer.shape[2])) for layer in layers]
        ranges = [Ranges(-4 * each, 4 * each, 0 * each) for each in ones]
    else:
        examples = ((examples - model.pixels["mean"]) / model.pixels["std"]).astype(np.float32)
        ranges = simulation.measure(layers, weights, examples)
        _equalise(layers, weights, ranges)
    if model.regresses and (outputs := own_scales(ranges[-1].lowest.min(0), ranges[-1].highest.max(0))) is not None:
        weights[len(layers) - 1]["offset"] -= outputs[1]
        ranges[-1] = Ranges(*(each - outputs[1] for each in ranges[-1]))
        _stretch(weights[len(layers) - 1], 1 / outputs[0])
        ranges[-1] = Ranges(*(each / outputs[0] for each in ranges[-1]))
    scales, means = _scales(layers, ranges), [own.mean.mean(axis=0) for own in ranges]
    most = {position: 127 if layers[position].kind == LayerKind.DEPTHWISE else most_dense for position in weights}
    return Quantised(layers, weights, scales, _integers(layers, weights, scales, means, most), outputs, examples, means)


def _integers(
    layers: Sequence[Layer], weights: Folded, scales: list[Scale], means: list[np.ndarray], most: dict[int, int]
) -> dict[int, Integers]:
    integers = {}
    for position, own in weights.items():
        layer = layers[position]
        before, mean = scales[layer.inputs[0]], means[layer.inputs[0]]
        first = integers_of(own["kernel"], own["offset"], before, scales[position], most[position])
        # Rounding a kernel shifts the mean of its output, which the offset takes back.
        error = (first.kernel * first.steps[:, None, None, None] - own["kernel"]).sum(axis=(2, 3))
        shift = error[:, 0] * mean if layer.kind == LayerKind.DEPTHWISE else error @ mean
        integers[position] = _with_steps(own["kernel"], own["offset"] - shift, first.steps, before, most[position])
    return integers


def _stretch(own: dict[str, np.ndarray], factors: np.ndarray) -> None:
    own["kernel"], own["offset"] = own["kernel"] * factors[:, None, None, None], own["offset"] * factors


def _equalise(layers: Sequence[Layer], weights: Folded, ranges: list[Ranges]) -> None:
    """Stretch a layer's narrow channels over more of its integers, and undo that in the kernels that read them."""
    for position in weights:
        carriers, readers = [position], list[int]()
        for later, layer in enumerate(layers):
            if set(layer.inputs) & set(carriers):
                (carriers if layer.kind in _BY_CHANNEL else readers).append(later)
        if not readers or any(layers[reader].kind not in WEIGHTED for reader in readers):
            continue
        reach = np.maximum(ranges[position].highest, -ranges[position].lowest).max(axis=0)
        factors = np.clip(reach.max() / np.maximum(reach, _LEAST_RANGE), 1, _MOST_STRETCH).astype(np.float32)
        if any(layers[reader].kind != LayerKind.DEPTHWISE for reader in readers):
            # A dense kernel has one step for all its inputs, and so loses what the values gain. They share the change.
            factors = np.sqrt(factors)
        _stretch(weights[position], factors)
        for carrier in carriers:
            ranges[carrier] = Ranges(*(each * factors for each in ranges[carrier]))
        for reader in readers:
            shape = (-1, 1, 1, 1) if layers[reader].kind == LayerKind.DEPTHWISE else (1, -1, 1, 1)
            weights[reader]["kernel"] = weights[reader]["kernel"] / factors.reshape(shape)


def _scales(layers: Sequence[Layer], ranges: Sequence[Ranges]) -> list[Scale]:
    """A usual batch's extremes set a range, so that one outlier does not. Only the outputs are never clipped."""
    extremes = np.array([(own.lowest.min(axis=1).mean(), own.highest.max(axis=1).mean()) for own in ranges])
    extremes[-1] = ranges[-1].lowest.min(), ranges[-1].highest.max()
    groups = np.arange(len(layers))
    for position, layer in enumerate(layers):
        if layer.kind in _KEEPING_SCALE:
            groups[np.isin(groups, groups[list(layer.inputs)])] = position
    return [scale_of(extremes[groups == group, 0].min(), extremes[groups == group, 1].max()) for group in groups]
