"""The sizes of a graph's steps as a table, from which its flash, RAM and latency are sums."""

import math
from typing import Any, NamedTuple

import numpy as np

from nasjax.costs import arena
from nasjax.costs.steps import steps_of
from nasjax.graph.folding import fold
from nasjax.graph.front_end import first_in_integers, in_integers
from nasjax.graph.graph import Graph
from nasjax.kernels.kinds import Kind

#: These have a scale for each output channel.
CONVOLUTIONS = (Kind.CONVOLUTION, Kind.DEPTHWISE)


class Table(NamedTuple):
    """Arrays with an entry for each step, of NumPy or of JAX.

    Attributes:
        present: 1, or 0 for a step that this network lacks.
        inputs: The channels that it reads, and `outputs` those that it writes.
        taps: The pixels in its window.
        before: The pixels of its input, and `after` those of its output.
        arena: The bytes that tensors take while it runs.
        new_width: 1 for a convolution, unless an earlier one has as many outputs.
        is_extra: As in a `Step`.
        in_floats: 1 in a front end that has no form in integers.
        rectified: 1 if a ReLU follows.
    """

    kind: Any
    present: Any
    inputs: Any
    outputs: Any
    taps: Any
    before: Any
    after: Any
    arena: Any
    new_width: Any
    is_extra: Any
    in_floats: Any
    rectified: Any

    def having(self, *kinds: Kind) -> Any:
        """1 for the steps of these kinds, and 0 for the others."""
        return self.present * sum(self.kind == kind for kind in kinds)

    @property
    def weights(self) -> Any:
        dense, depthwise = self.having(Kind.CONVOLUTION, Kind.LINEAR), self.having(Kind.DEPTHWISE)
        return self.outputs * self.taps * (dense * self.inputs + depthwise)


def table_for(graph: Graph) -> Table:
    own = _rows(in_integers(graph), False)
    return Table(*np.array(_rows(graph[: first_in_integers(graph) + 1], True) + own, np.float64).T)


def _rows(graph: Graph, in_floats: bool) -> list[tuple[Any, ...]]:
    steps, rows, widths = steps_of(fold(graph)), [], set()
    for step, taken in zip(steps[1:], arena.plan(steps).taken[1:], strict=True):
        layer, source = step.layer, steps[step.layer.inputs[0]].layer.shape
        is_new = layer.kind in CONVOLUTIONS and layer.shape[2] not in widths
        sizes = source[2], layer.shape[2], *(math.prod(each[:2]) for each in (layer.window, source, layer.shape))
        rows.append((layer.kind, 1, *sizes, taken, is_new and not in_floats, step.is_extra, in_floats, layer.rectified))
        if is_new:
            widths.add(layer.shape[2])
    return rows
