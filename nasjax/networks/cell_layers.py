"""The parts of a cell network, added to a list of layers."""

import dataclasses

from nasjax.kernels.window import Window
from nasjax.networks.layers import LayerKind, LayerList, Norm, Place
from nasjax.networks.operations import DEPTHWISE_SIZE, Kind, Operation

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


def convolve(layers: LayerList, x: int, stored: Stored, window: Window, role: str = "kernel") -> int:
    """A convolution and its batch norm."""
    kernel = stored.kernel(role)
    return layers.filter(LayerKind.CONVOLUTION, x, window, channels=stored.channels, kernel=kernel, norm=stored.norm)


def factorized_reduce(layers: LayerList, x: int, stored: Stored, role: str = "kernel") -> int:
    half, halves = stored.channels // 2, []
    for source, first, end in ((x, 0, half), (layers.filter(LayerKind.SHIFT, x), half, stored.channels)):
        if end > first:
            kernel = stored.kernel(role, first, end)
            halves.append(
                layers.filter(LayerKind.CONVOLUTION, source, Window(stride=2), channels=end - first, kernel=kernel)
            )
    return layers.concatenate(*halves, norm=stored.norm)


def slot(layers: LayerList, x: int, operation: Operation, stride: int, stored: Stored, normalise_pools: bool) -> int:
    """`stored` is that of the slot, with the index of the unit still to come."""
    units = [dataclasses.replace(stored, stack=(*stored.stack, unit)) for unit in range(operation.repeats)]
    window = Window(operation.size, operation.size, stride, operation.dilation)
    if operation.kind == Kind.ZERO:
        height, width, channels = layers.shape(x)
        return layers.zeros((*window.output_size(height, width), channels))
    if operation.is_pool:
        kind = LayerKind.MAX_POOL if operation.kind == Kind.MAX_POOL else LayerKind.AVERAGE_POOL
        return layers.filter(kind, x, window, norm=units[0].norm if normalise_pools else None)
    if operation.kind == Kind.IDENTITY:
        return x if stride == 1 else factorized_reduce(layers, layers.relu(x), units[0], "pointwise")
    if operation.kind == Kind.DENSE:
        return convolve(layers, layers.relu(x), units[0], window, operation.kernels(False)[0])
    taps = slice((DEPTHWISE_SIZE - operation.size) // 2, (DEPTHWISE_SIZE + operation.size) // 2)
    for unit in units:
        x = layers.filter(LayerKind.DEPTHWISE, layers.relu(x), window, kernel=unit.kernel("depthwise", taps=taps))
        x, window = convolve(layers, x, unit, Window(), "pointwise"), window._replace(stride=1)
    return x
