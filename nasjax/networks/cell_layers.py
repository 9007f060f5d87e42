"""The parts of a cell network, added to a graph."""

import dataclasses

from nasjax.graph.building import GraphBuilder
from nasjax.graph.graph import Norm, Place
from nasjax.kernels.kinds import Kind
from nasjax.kernels.window import Window
from nasjax.networks.slot_operations import DEPTHWISE_SIZE, SlotOperation

_ALL = slice(None)


@dataclasses.dataclass(frozen=True)
class Stored:
    """One unit's part of the stacked arrays of the layer `name`: an index into the stack, and a run of channels."""

    name: str
    channels: int
    stack: tuple[int, ...] = ()
    first_channel: int = 0
    affine: bool = True

    def _channels(self, first: int = 0, end: int | None = None) -> slice:
        return slice(self.first_channel + first, self.first_channel + (self.channels if end is None else end))

    def kernel(self, role: str = "kernel", first: int = 0, end: int | None = None, taps: slice | None = None) -> Place:
        return Place((self.name, role), (*self.stack, self._channels(first, end), *([taps, taps] if taps else [])))

    @property
    def norm(self) -> Norm:
        statistics = Place((self.name,), (*self.stack, _ALL, self._channels()))
        return Norm(statistics, self.kernel("scale"), self.kernel("offset")) if self.affine else Norm(statistics)


def convolve(layers: GraphBuilder, x: int, stored: Stored, window: Window, role: str = "kernel") -> int:
    """A convolution and its batch norm."""
    weights = {"kernel": stored.kernel(role)}
    return layers.add(Kind.CONVOLUTION, x, window=window, channels=stored.channels, weights=weights, norm=stored.norm)


def factorized_reduce(layers: GraphBuilder, x: int, stored: Stored, role: str = "kernel") -> int:
    shifted = layers.add(Kind.SLICE, layers.add(Kind.PAD, x, margins=((0, 1), (0, 1))), margins=((1, 0), (1, 0)))
    half, halves = stored.channels // 2, []
    for source, first, end in ((x, 0, half), (shifted, half, stored.channels)):
        if end > first:
            weights = {"kernel": stored.kernel(role, first, end)}
            halves.append(
                layers.add(Kind.CONVOLUTION, source, window=Window(stride=2), channels=end - first, weights=weights)
            )
    return layers.add(Kind.CONCATENATION, *halves, norm=stored.norm)


def slot(
    layers: GraphBuilder, x: int, operation: SlotOperation, stride: int, stored: Stored, normalise_pools: bool
) -> int:
    """`stored` is that of the slot, with the index of the unit still to come."""
    units = [dataclasses.replace(stored, stack=(*stored.stack, unit)) for unit in range(operation.repeats)]
    window = Window(operation.size, operation.size, stride, operation.dilation)
    if operation.kind == Kind.ZEROS or operation.is_pool:
        norm = units[0].norm if normalise_pools and operation.is_pool else None
        return layers.add(operation.kind, x, window=window, norm=norm)
    if operation.kind == Kind.IDENTITY:
        return x if stride == 1 else factorized_reduce(layers, layers.relu(x), units[0], "pointwise")
    if operation.kind == Kind.CONVOLUTION:
        return convolve(layers, layers.relu(x), units[0], window, operation.kernels(False)[0])
    taps = slice((DEPTHWISE_SIZE - operation.size) // 2, (DEPTHWISE_SIZE + operation.size) // 2)
    for unit in units:
        weights = {"kernel": unit.kernel("depthwise", taps=taps)}
        x = layers.add(Kind.DEPTHWISE, layers.relu(x), window=window, weights=weights)
        x, window = convolve(layers, x, unit, Window(), "pointwise"), window._replace(stride=1)
    return x
