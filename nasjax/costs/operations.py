"""A folded list of layers as operations that a microcontroller has, and as a table of their sizes."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nasjax.kernels.window import POINT, Window
from nasjax.networks.layers import Layer, LayerKind, Shape

#: Every tensor in the arena begins at a multiple of so many bytes.
ALIGNMENT = 16


class Kind(enum.IntEnum):
    INPUT = 0
    CONV_2D = 1
    DEPTHWISE_CONV_2D = 2
    FULLY_CONNECTED = 3
    MAX_POOL_2D = 4
    AVERAGE_POOL_2D = 5
    ADD = 6
    RELU = 7
    CONCATENATION = 8
    MEAN = 9
    PAD = 10
    SLICE = 11


WEIGHTED = (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.FULLY_CONNECTED)
_POOLS = (Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D)
_KINDS = {
    LayerKind.CONVOLUTION: Kind.CONV_2D,
    LayerKind.DEPTHWISE: Kind.DEPTHWISE_CONV_2D,
    LayerKind.LINEAR: Kind.FULLY_CONNECTED,
    LayerKind.MAX_POOL: Kind.MAX_POOL_2D,
    LayerKind.AVERAGE_POOL: Kind.AVERAGE_POOL_2D,
    LayerKind.SUM: Kind.ADD,
    LayerKind.CONCATENATION: Kind.CONCATENATION,
    LayerKind.GLOBAL_AVERAGE: Kind.MEAN,
    LayerKind.SHIFT: Kind.SLICE,
}


@dataclasses.dataclass(frozen=True)
class Operation:
    """Its output is the tensor with its position in the list.

    Attributes:
        layer: The position of the layer whose values it holds. None for the input, which is not normalised yet.
        pads_itself: Whether its window has TFLite's padding `SAME`, and not `VALID`.
        padding: For `PAD`, the pixels before and after the rows, then the columns.
    """

    kind: Kind
    inputs: tuple[int, ...]
    shape: Shape
    layer: int | None
    window: Window = POINT
    rectified: bool = False
    pads_itself: bool = True
    padding: Sequence[tuple[int, int]] = ()

    @property
    def size(self) -> int:
        """The bytes of its output in the arena."""
        return aligned(math.prod(self.shape))


def aligned(size: Any) -> Any:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


def operations_of(folded: Sequence[Layer]) -> list[Operation]:
    """The first two are the input, and a depthwise convolution that normalises it."""
    shape = folded[0].shape
    operations, tensors = (
        [Operation(Kind.INPUT, (), shape, None), Operation(Kind.DEPTHWISE_CONV_2D, (0,), shape, 0)],
        [1],
    )
    for position, layer in enumerate(folded[1:], 1):
        inputs = tuple(tensors[source] for source in layer.inputs)
        kind = Kind.RELU if layer.kind == LayerKind.SUM and len(inputs) == 1 else _KINDS[layer.kind]
        own, source = (
            Operation(kind, inputs, layer.shape, position, layer.window, layer.rectified),
            operations[inputs[0]],
        )
        if (first := _preparation(own, source)) is not None:
            operations.append(first)
            own = dataclasses.replace(own, inputs=(len(operations) - 1,), pads_itself=False)
            if kind in _POOLS:
                own = dataclasses.replace(own, kind=Kind.MAX_POOL_2D, window=Window(stride=layer.window.stride))
        operations.append(own)
        tensors.append(len(operations) - 1)
    return operations


def _preparation(own: Operation, source: Operation) -> Operation | None:
    """What must come first where TFLite would place the windows elsewhere: it pads a stride's far side first."""
    height, width, channels = source.shape
    padding = [(0, 1), (0, 1)] if own.kind == Kind.SLICE else own.window.padding(height, width)
    if own.kind != Kind.SLICE and all(before == (before + after) // 2 for before, after in padding):
        return None
    if own.kind in _POOLS:
        # A pooling counts no padding. So it is taken at every pixel, and then thinned out.
        return dataclasses.replace(own, shape=source.shape, window=own.window._replace(stride=1))
    padded = height + sum(padding[0]), width + sum(padding[1]), channels
    return Operation(Kind.PAD, own.inputs, padded, source.layer, padding=padding)


class Table(NamedTuple):
    """Arrays with an entry for each operation, of NumPy or of JAX.

    Attributes:
        repeats: How often it occurs. It may be 0.
        inputs: The channels that it reads, and `outputs` those that it writes.
        taps: The pixels in its window.
        before: The pixels of its input, and `after` those of its output.
        arena: The bytes that tensors take while it runs.
        new_width: 1 unless an earlier operation with weights has as many outputs.
    """

    kind: Any
    repeats: Any
    inputs: Any
    outputs: Any
    taps: Any
    before: Any
    after: Any
    arena: Any
    new_width: Any

    def having(self, *kinds: Kind) -> Any:
        """The `repeats` of these kinds, and 0 for the others."""
        return self.repeats * sum(self.kind == kind for kind in kinds)

    @property
    def weights(self) -> Any:
        dense, depthwise = self.having(Kind.CONV_2D, Kind.FULLY_CONNECTED), self.having(Kind.DEPTHWISE_CONV_2D)
        return self.outputs * self.taps * (dense * self.inputs + depthwise)


def table_of(operations: Sequence[Operation], arena: Sequence[int]) -> Table:
    rows, widths = [], set()
    for own, taken in zip(operations[1:], arena[1:], strict=True):
        source, is_new = operations[own.inputs[0]].shape, own.kind in WEIGHTED and own.shape[2] not in widths
        pixels = math.prod(source[:2]), math.prod(own.shape[:2])
        rows.append((own.kind, 1, source[2], own.shape[2], math.prod(own.window[:2]), *pixels, taken, is_new))
        if is_new:
            widths.add(own.shape[2])
    return Table(*np.array(rows, np.float64).T)
