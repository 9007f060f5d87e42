"""One architecture as a static list of layers, with no padding and no dead branch.

Exports, drawings, memory and the plain forward pass all read this list, so none of them knows any network.
"""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nasjax.kernels.window import POINT, Window

Shape = tuple[int, int, int]


class LayerKind(enum.StrEnum):
    INPUT = "input"
    CONVOLUTION = "convolution"
    DEPTHWISE = "depthwise"
    MAX_POOL = "max_pool"
    #: Padding is not counted.
    AVERAGE_POOL = "average_pool"
    #: Moves the image up and left by one pixel, and fills in zeros.
    SHIFT = "shift"
    #: Zeros, which read their input for the size of the batch alone.
    ZEROS = "zeros"
    #: The sum of the inputs. With one input, it is only its norm and ReLU.
    SUM = "sum"
    CONCATENATION = "concatenation"
    GLOBAL_AVERAGE = "global_average"
    LINEAR = "linear"


class Place(NamedTuple):
    """Where a layer's array lies in a network's weights or statistics: `tree[path[0]][path[1]]...[part]`."""

    path: tuple[str, ...]
    part: tuple[int | slice, ...] = ()

    def read(self, tree: Any) -> Any:
        for name in self.path:
            tree = tree[name]
        return tree[self.part]


class Norm(NamedTuple):
    """A batch norm: its (2, channels) mean and variance, and its (channels,) scale and offset if it has them."""

    statistics: Place
    scale: Place | None = None
    offset: Place | None = None


@dataclasses.dataclass(frozen=True)
class Layer:
    """An operation, then a batch norm if it has one, then ReLU if it is `rectified`.

    Attributes:
        inputs: The positions of earlier layers in the list. The first is the normalised image.
        shape: (height, width, channels) of the output.
        weights: A `kernel`, which reshapes to `kernel_shape`, and a linear layer's `offset`.
    """

    kind: LayerKind
    inputs: tuple[int, ...]
    shape: Shape
    window: Window = POINT
    weights: Mapping[str, Place] = dataclasses.field(default_factory=dict)
    norm: Norm | None = None
    rectified: bool = False


def kernel_shape(layer: Layer, layers: Sequence[Layer]) -> tuple[int, int, int, int]:
    """(outputs, inputs of each, height, width) of a layer that has a kernel."""
    inputs = 1 if layer.kind == LayerKind.DEPTHWISE else layers[layer.inputs[0]].shape[2]
    return layer.shape[2], inputs, layer.window.height, layer.window.width


class LayerList:
    """Builds the list. Each method adds a layer and returns its position; position 0 is the image."""

    def __init__(self, input_shape: Shape) -> None:
        self._layers = [Layer(LayerKind.INPUT, (), input_shape)]

    def shape(self, position: int) -> Shape:
        return self._layers[position].shape

    def _add(self, layer: Layer) -> int:
        self._layers.append(layer)
        return len(self._layers) - 1

    def filter(
        self,
        kind: LayerKind,
        source: int,
        window: Window = POINT,
        *,
        channels: int | None = None,
        kernel: Place | None = None,
        norm: Norm | None = None,
        rectified: bool = False,
    ) -> int:
        """Any layer with one input and a window. Without `channels`, it keeps the input's."""
        height, width, inputs = self.shape(source)
        shape = (*window.output_size(height, width), channels or inputs)
        weights = {} if kernel is None else {"kernel": kernel}
        return self._add(Layer(kind, (source,), shape, window, weights, norm, rectified))

    def zeros(self, shape: Shape) -> int:
        return self._add(Layer(LayerKind.ZEROS, (0,), shape))

    def sum(self, *sources: int, norm: Norm | None = None, rectified: bool = False) -> int:
        terms = tuple(source for source in sources if self._layers[source].kind != LayerKind.ZEROS) or sources[:1]
        if len(terms) == 1 and norm is None and not rectified:
            return terms[0]
        return self._add(Layer(LayerKind.SUM, terms, self.shape(terms[0]), norm=norm, rectified=rectified))

    def relu(self, source: int) -> int:
        layer = Layer(LayerKind.SUM, (source,), self.shape(source), rectified=True)
        return self._layers.index(layer) if layer in self._layers else self._add(layer)

    def concatenate(self, *sources: int, norm: Norm | None = None) -> int:
        channels = sum(self.shape(source)[2] for source in sources)
        return self._add(Layer(LayerKind.CONCATENATION, sources, (*self.shape(sources[0])[:2], channels), norm=norm))

    def classify(self, source: int, classes: int, name: str = "head") -> tuple[Layer, ...]:
        """End with a global average and a linear layer, and return the layers that reach it."""
        average = self._add(Layer(LayerKind.GLOBAL_AVERAGE, (source,), (1, 1, self.shape(source)[2])))
        weights = {role: Place((name, role)) for role in ("kernel", "offset")}
        self._add(Layer(LayerKind.LINEAR, (average,), (1, 1, classes), weights=weights))
        return _without_dead(self._layers)


def _without_dead(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    live = {len(layers) - 1}
    for position in reversed(range(len(layers))):
        if position in live:
            live.update(layers[position].inputs)
    moved = {old: new for new, old in enumerate(sorted(live))}
    return tuple(
        dataclasses.replace(layers[old], inputs=tuple(moved[source] for source in layers[old].inputs)) for old in moved
    )
