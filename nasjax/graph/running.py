"""The forward pass of a graph."""

from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from nasjax.graph.graph import Graph, Norm, Place
from nasjax.graph.operations import OPERATIONS, Call
from nasjax.kernels.batch_norm import Moments
from nasjax.kernels.interface import BatchNorm, Features, Kernels
from nasjax.kernels.xla import relu


def forward(
    graph: Graph,
    weights: Any,
    examples: Array,
    kernels: Kernels,
    statistics: Mapping[str, Array] | None = None,
    each: Callable[[int, Array], Array] | None = None,
) -> tuple[Array, list[tuple[Place, Array]]]:
    """The (batch, outputs) logits, and the (2, channels) statistics that each batch norm used, with their place.

    Without `statistics`, each batch norm uses the batch's own. `each` is given every layer's position and output, whose
    first axis is the channels, and returns what takes its place.
    """
    values: list[Features] = []
    used: list[tuple[Place, Any]] = []
    for position, layer in enumerate(graph):
        operation = OPERATIONS[layer.kind]
        own = {role: place.read(weights) for role, place in layer.weights.items()}
        norm = None if layer.norm is None else _batch_norm(layer.norm, weights, statistics)
        inputs = [values[source] for source in layer.inputs] or [examples]
        output = operation.forward(Call(layer, inputs, own, norm, kernels))
        x, measured = output if operation.takes_norm else (output, None)
        if layer.norm is not None:
            used.append((layer.norm.statistics, measured))
        is_flat = isinstance(x, Array) and x.ndim == 2
        if layer.rectified:
            x = relu(x) if is_flat else kernels.relu(x)
        values.append(x if each is None else each(position, x if is_flat else kernels.array(x)))
    return values[-1].T, used


def _batch_norm(norm: Norm, weights: Any, statistics: Mapping[str, Array] | None) -> BatchNorm:
    places = {"scale": norm.scale, "offset": norm.offset}
    own = {role: place.read(weights) for role, place in places.items() if place is not None}
    return BatchNorm(own, Moments(None if statistics is None else norm.statistics.read(statistics)))
