"""A graph as it is deployed: every batch norm is part of a kernel and a bias."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.compiling import bound
from nasjax.graph.flax_operation import STATISTICS
from nasjax.graph.graph import Graph, Layer, Place, kernel_shape
from nasjax.graph.operations import OPERATIONS
from nasjax.graph.running import forward
from nasjax.kernels.batch_norm import EPSILON
from nasjax.kernels.kinds import Kind
from nasjax.kernels.lowering import Context, Lowering
from nasjax.kernels.window import Window

#: A multiple of the lanes of every vector, so that no value of a batch is padding.
BATCH = 32


class Folded(NamedTuple):
    """A graph without batch norms, and its weights by the layer's position.

    A weighted layer has a `kernel` of `kernel_shape`, and a `bias`.
    """

    graph: Graph
    weights: dict[int, dict[str, Any]]

    @property
    def weighted(self) -> list[int]:
        return [position for position in self.weights if OPERATIONS[self.graph[position].kind].weighted]

    def run(self, examples: Array, visit: Callable[[int, Array], Array] | None = None) -> Array:
        """Compute the graph's outputs with the kernels that suit the platform. `visit` is as in `forward`."""
        kernels = Context(Lowering().on(jax.default_backend())).kernels(len(examples))
        with jax.default_matmul_precision("highest"):
            return forward(self.graph, self.weights, examples, kernels, visit=visit)[0]

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile `function(self, *arguments)`, with the weights on the device and not among the constants."""
        return functools.partial(jax.jit(bound(_with_weights, function, self.graph)), jax.device_put(self.weights))


def _with_weights(function: Callable[..., Any], graph: Graph, weights: dict[int, Any], *arguments: Any) -> Any:
    return function(Folded(graph, weights), *arguments)


def batches(examples: np.ndarray) -> Iterator[np.ndarray]:
    """Cut examples into batches of one size. The last is filled up from the start."""
    return (examples[np.arange(first, first + BATCH) % len(examples)] for first in range(0, len(examples), BATCH))


def in_batches(run: Callable[[np.ndarray], ArrayLike], examples: np.ndarray) -> np.ndarray:
    return np.concatenate([np.asarray(run(batch)) for batch in batches(examples)])[: len(examples)]


def fold(graph: Graph) -> Graph:
    """Give the graph that is left once each batch norm is part of a kernel and a bias.

    Every layer keeps its position. Zeros, and a batch norm by itself, become depthwise convolutions.
    """
    folded = []
    for position, layer in enumerate(graph):
        if layer.kind == Kind.ZEROS or (layer.kind == Kind.IDENTITY and layer.norm is not None):
            layer = dataclasses.replace(layer, kind=Kind.DEPTHWISE, window=Window(stride=layer.window.stride))
        roles: Iterable[str] = ("kernel", "bias") if OPERATIONS[layer.kind].weighted else layer.weights
        roles = [*roles, STATISTICS] if layer.module and layer.norm else roles
        folded.append(dataclasses.replace(layer, weights={role: Place((position, role)) for role in roles}, norm=None))
    return tuple(folded)


def folded(graph: Graph, weights: Mapping, statistics: Mapping) -> Folded:
    new, arrays = fold(graph), {}
    for position, layer in enumerate(graph):
        by_role = {role: np.asarray(place.read(weights), np.float64) for role, place in layer.weights.items()}
        if OPERATIONS[new[position].kind].weighted:
            by_role = _with_norm(layer, kernel_shape(new[position], new), by_role, weights, statistics)
        elif layer.norm is not None:
            by_role[STATISTICS] = np.asarray(layer.norm.statistics.read(statistics))
        if by_role:
            arrays[position] = {role: array.astype(np.float32) for role, array in by_role.items()}
    return Folded(new, arrays)


def _with_norm(
    layer: Layer, shape: tuple[int, ...], by_role: dict[str, np.ndarray], weights: Mapping, statistics: Mapping
) -> dict[str, np.ndarray]:
    kernel = by_role.get("kernel", np.full(shape, float(layer.kind == Kind.IDENTITY))).reshape(shape)
    if (norm := layer.norm) is None:
        return {"kernel": kernel, "bias": by_role.get("bias", np.zeros(len(kernel)))}
    mean, variance = np.asarray(norm.statistics.read(statistics), np.float64)
    factor = (1 if norm.scale is None else np.asarray(norm.scale.read(weights))) / np.sqrt(variance + EPSILON)
    offset = 0 if norm.offset is None else np.asarray(norm.offset.read(weights))
    return {"kernel": kernel * factor[:, None, None, None], "bias": offset - mean * factor}
