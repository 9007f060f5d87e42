"""The layers between what a sensor gives and what a network reads."""

from nasjax.data.images import SignalSource
from nasjax.graph.building import GraphBuilder
from nasjax.graph.graph import Graph, Place, Shape, joined
from nasjax.graph.operations import OPERATIONS
from nasjax.kernels.kinds import Kind

#: The name under which a model's weights hold the `mean` and the `std` of its input.
INPUT = "input"


def front_end(shape: Shape, signal: SignalSource | None) -> Graph:
    """For a network whose input has this shape. Images come at that size, and signals at their recorded length."""
    layers = GraphBuilder(shape if signal is None else (1, signal.length, shape[2]))
    x = layers.add(Kind.SCALE, 0, weights={role: Place((INPUT, role)) for role in ("mean", "std")})
    return layers.graph(x if layers.shape(x) == shape else layers.add(Kind.RESAMPLE, x, steps=shape[1]))


def with_front_end(network: Graph, signal: SignalSource | None) -> Graph:
    return joined(front_end(network[0].shape, signal), network)


def front_end_length(graph: Graph) -> int:
    """With the input."""
    return next((position for position, layer in enumerate(graph) if not OPERATIONS[layer.kind].front_end), len(graph))
