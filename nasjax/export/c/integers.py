"""The integer arithmetic of the C file: each layer's numbers, and a plain reference that computes with them."""

from typing import NamedTuple

import numpy as np

from nasjax.export.quantising import Quantised
from nasjax.graph.graph import Layer
from nasjax.kernels.kinds import Kind
from nasjax.kernels.window import Window

#: The largest ratio of two scales in a sum, so that it fits 32 bits.
_MOST_RATIO = 32


class Filter(NamedTuple):
    """`bias` allows for the input's zero point. `multipliers` count in 2^-32."""

    kernel: np.ndarray
    bias: np.ndarray
    multipliers: np.ndarray


def _fixed(ratio: np.ndarray | float, bits: int) -> np.ndarray:
    return np.minimum(np.rint(np.asarray(ratio, float) * 2**bits), 2**31 - 1).astype(np.int64)


class Arithmetic:
    """Methods take the position of a layer."""

    def __init__(self, quantised: Quantised) -> None:
        self.quantised, self.graph, self.values = quantised, quantised.folded.graph, quantised.values

    def zero(self, position: int) -> int:
        return self.values[position].zero_point

    def lowest(self, position: int) -> int:
        return self.zero(position) if self.graph[position].rectified else -128

    def _ratios(self, position: int) -> list[float]:
        return [self.values[source].scale / self.values[position].scale for source in self.graph[position].inputs]

    def filter(self, position: int) -> Filter:
        own, (source,) = self.quantised.integers[position], self.graph[position].inputs
        bias = own.bias - self.zero(source) * own.kernel.sum(axis=(1, 2, 3), dtype=np.int64)
        return Filter(own.kernel, bias, _fixed(own.scales * self._ratios(position)[0], 32))

    def pixels(self, position: int) -> np.ndarray:
        """(channels, 2) each one's offset and factor, in 2^-12. A step of a mask's pixel may span all the integers."""
        own, (scale, zero) = self.quantised.folded.weights[position], self.values[position]
        factors = _fixed(np.minimum(1 / (own["std"] * scale), 512), 12)
        return np.stack([np.rint((zero + 0.5) * 2**12 - factors * own["mean"].astype(float)).astype(int), factors], 1)

    def table(self, position: int) -> np.ndarray:
        """An activation's output for each integer from -128 on."""
        (scale, zero), before = self.values[position], self.values[self.graph[position].inputs[0]]
        x = before.scale * (np.arange(-128, 128) - before.zero_point)
        y = x * np.clip(x + 3, 0, 6) / 6 if self.graph[position].kind == Kind.HARD_SWISH else x
        return np.clip(np.rint(y / scale) + zero, self.lowest(position), 127).astype(np.int64)

    def adding(self, position: int) -> list[int]:
        """Each term's factor and the offset, in 2^-16."""
        factors = _fixed(np.minimum(self._ratios(position), _MOST_RATIO), 16)
        zeros = [self.zero(source) for source in self.graph[position].inputs]
        return [*factors.tolist(), int((2 * self.zero(position) + 1) * 2**15 - factors @ zeros)]

    def gating(self, position: int) -> int:
        """The multiplier of the product, in 2^-32."""
        return int(_fixed(self._ratios(position)[0] * self.values[self.graph[position].inputs[1]].scale, 32))

    def averaging(self, position: int) -> list[int]:
        """What the sum begins from, and its multiplier in 2^-24."""
        (source,) = self.graph[position].inputs
        count = self.graph[source].shape[0] * self.graph[source].shape[1]
        return [-count * self.zero(source), int(_fixed(self._ratios(position)[0] / count, 24))]


def _windows(x: np.ndarray, window: Window, fill: int) -> np.ndarray:
    """(rows, columns, channels, height, width)"""
    padded = np.pad(x, [*window.padding(*x.shape[:2]), (0, 0)], constant_values=fill)
    spans = [(taps - 1) * window.dilation + 1 for taps in window[:2]]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, (0, 1))
    return every[:: window.stride, :: window.stride, :, :: window.dilation, :: window.dilation]


def _rounded(sums: np.ndarray, multipliers: np.ndarray | int, bits: int) -> np.ndarray:
    return (sums * multipliers + 2 ** (bits - 1)) >> bits


def _output(own: Arithmetic, position: int, layer: Layer, inputs: list[np.ndarray]) -> np.ndarray:
    """Before it saturates."""
    x, zero, before = inputs[0], own.zero(position), own.zero(layer.inputs[0])
    if position in own.quantised.integers:
        kernel, bias, multipliers = own.filter(position)
        form = "rcihw,ijhw->rci" if layer.kind == Kind.DEPTHWISE else "rcihw,oihw->rco"
        return (
            _rounded(
                np.einsum(form, _windows(x, layer.window, before), kernel.astype(np.int64)) + bias, multipliers, 32
            )
            + zero
        )
    (top, bottom), (left, right) = layer.margins

    def mean() -> np.ndarray:
        sums, counts = (_windows(each, layer.window, 0).sum(axis=(3, 4)) for each in (x, np.ones_like(x)))
        return (2 * sums + counts) // (2 * counts)

    return {
        Kind.SCALE: lambda: (x * own.pixels(position)[:, 1] + own.pixels(position)[:, 0]) >> 12,
        Kind.MAX_POOL: lambda: _windows(x, layer.window, -128).max(axis=(3, 4)),
        Kind.AVERAGE_POOL: mean,
        Kind.PAD: lambda: np.pad(x, [*layer.margins, (0, 0)], constant_values=before),
        Kind.SLICE: lambda: x[top : x.shape[0] - bottom, left : x.shape[1] - right],
        **dict.fromkeys((Kind.IDENTITY, Kind.HARD_SWISH), lambda: own.table(position)[x + 128]),
        Kind.SUM: lambda: np.stack([*inputs, np.ones_like(x)], axis=-1) @ own.adding(position) >> 16,
        Kind.CONCATENATION: lambda: np.concatenate(inputs, axis=2),
        Kind.GATE: lambda: (
            _rounded((x - before) * (inputs[1] - own.zero(layer.inputs[1])), own.gating(position), 32) + zero
        ),
        Kind.GLOBAL_AVERAGE: lambda: (
            _rounded(x.sum(axis=(0, 1), keepdims=True) + own.averaging(position)[0], own.averaging(position)[1], 24)
            + zero
        ),
    }[layer.kind]()


def reference(own: Arithmetic, first: int, example: np.ndarray) -> np.ndarray:
    """The integer outputs, layer by layer, from the (height, width, channels) integers of the layer at `first`."""
    values = {first: example.astype(np.int64)}
    for position, layer in enumerate(own.graph[first + 1 :], first + 1):
        output = _output(own, position, layer, [values[source] for source in layer.inputs])
        values[position] = np.clip(output, own.lowest(position), 127)
    return values[len(own.graph) - 1].reshape(-1)
