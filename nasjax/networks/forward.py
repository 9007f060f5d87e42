"""The forward pass of a list of layers, at its true size."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from nasjax.kernels.batch_norm import Moments
from nasjax.kernels.interface import BatchNorm, Features, Filter, Kernels, Weights
from nasjax.kernels.xla import shifted
from nasjax.networks.layers import Layer, LayerKind, Norm, Place
from nasjax.networks.network import Parameters

_FILTERS = {
    LayerKind.CONVOLUTION: Filter.DENSE,
    LayerKind.DEPTHWISE: Filter.DEPTHWISE,
    LayerKind.MAX_POOL: Filter.MAXIMUM,
    LayerKind.AVERAGE_POOL: Filter.AVERAGE,
}


def linear(x: Array, weights: Weights) -> Array:
    """(batch, outputs) from (features, batch)."""
    return (weights["kernel"] @ x + weights["offset"][:, None]).T


def forward(
    layers: Sequence[Layer],
    weights: Parameters,
    images: Array,
    kernels: Kernels,
    statistics: Mapping[str, Array] | None = None,
    each: Callable[[int, Features], Features] = lambda position, x: x,
) -> tuple[Array, list[tuple[Place, Array]]]:
    """The (batch, outputs) logits, and the (2, channels) statistics that each batch norm used, with their place.

    Without `statistics`, each batch norm uses the batch's own. `each` may change any output but the logits.
    """
    values: list[Features] = [each(0, kernels.from_images(images))]
    used = []
    for layer in layers[1:]:
        own = {role: place.read(weights) for role, place in layer.weights.items()}
        norm = None if layer.norm is None else _batch_norm(layer.norm, weights, statistics)
        inputs = [values[source] for source in layer.inputs]
        if layer.kind in _FILTERS:
            x, measured = kernels.filter(_FILTERS[layer.kind], inputs[0], layer.window, own.get("kernel"), norm)
        else:
            x = _combine(layer, inputs, own, kernels)
            x, measured = (x, None) if norm is None else kernels.normalise(x, norm)
        if layer.norm is not None:
            used.append((layer.norm.statistics, measured))
        x = kernels.relu(x) if layer.rectified else x
        values.append(x if layer.kind == LayerKind.LINEAR else each(len(values), x))
    return values[-1], used


def _batch_norm(norm: Norm, weights: Parameters, statistics: Mapping[str, Array] | None) -> BatchNorm:
    places = {"scale": norm.scale, "offset": norm.offset}
    own = {role: place.read(weights) for role, place in places.items() if place is not None}
    return BatchNorm(own, Moments(None if statistics is None else norm.statistics.read(statistics)))


def _combine(layer: Layer, inputs: list[Features], weights: Weights, kernels: Kernels) -> Any:
    match layer.kind:
        case LayerKind.SUM:
            total = inputs[-1]
            for term in inputs[:-1]:
                total = kernels.array(term, plus=kernels.array(total))
            return total
        case LayerKind.CONCATENATION:
            return jnp.concatenate([kernels.array(x) for x in inputs])
        case LayerKind.SHIFT:
            return shifted(kernels.array(inputs[0]))
        case LayerKind.ZEROS:
            image, (height, width, channels) = inputs[0], layer.shape
            return jnp.zeros((channels, *image.shape[1:-3], height, width, image.shape[-1]), image.dtype)
        case LayerKind.GLOBAL_AVERAGE:
            return kernels.global_average(inputs[0])
        case LayerKind.LINEAR:
            return linear(inputs[0], weights)
    raise ValueError(f"A layer of kind {layer.kind} cannot follow another.")
