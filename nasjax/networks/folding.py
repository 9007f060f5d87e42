"""A list of layers as it is deployed: every batch norm is part of a kernel and an offset."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from nasjax.kernels.batch_norm import EPSILON
from nasjax.kernels.window import Window
from nasjax.networks.layers import Layer, LayerKind, Norm, kernel_shape
from nasjax.networks.network import Parameters

WEIGHTED = (LayerKind.CONVOLUTION, LayerKind.DEPTHWISE, LayerKind.LINEAR)


def fold(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Only `WEIGHTED` layers have a norm, a sum has at most two terms, and no layer is `ZEROS`."""
    folded: list[Layer] = []
    moved: list[int] = []
    for layer in layers:
        inputs = tuple(moved[source] for source in layer.inputs)
        if layer.kind == LayerKind.ZEROS:
            # A convolution without a kernel.
            window = Window(stride=_stride_to(layers[0], layer))
            layer = dataclasses.replace(layer, kind=LayerKind.CONVOLUTION, window=window)
        while layer.kind == LayerKind.SUM and len(inputs) > 2:
            folded.append(Layer(LayerKind.SUM, inputs[:2], layer.shape))
            inputs = (len(folded) - 1, *inputs[2:])
        if layer.norm is not None and layer.kind not in WEIGHTED:
            if layer.kind != LayerKind.SUM or len(inputs) > 1:
                folded.append(dataclasses.replace(layer, inputs=inputs, norm=None, rectified=False))
                inputs = (len(folded) - 1,)
            layer = Layer(LayerKind.DEPTHWISE, inputs, layer.shape, norm=layer.norm, rectified=layer.rectified)
        folded.append(dataclasses.replace(layer, inputs=inputs))
        moved.append(len(folded) - 1)
    return tuple(folded)


def _stride_to(source: Layer, target: Layer) -> int:
    strides = range(1, max(source.shape[:2]) + 1)
    return next(each for each in strides if Window(stride=each).output_size(*source.shape[:2]) == target.shape[:2])


def folded_weights(folded: Sequence[Layer], weights: Parameters, statistics: Any) -> dict[int, dict[str, np.ndarray]]:
    """For each `WEIGHTED` layer, by its position: a `kernel` of `kernel_shape`, and an `offset`."""
    arrays = {}
    for position, layer in enumerate(folded):
        if layer.kind not in WEIGHTED:
            continue
        own = {role: np.asarray(place.read(weights), np.float64) for role, place in layer.weights.items()}
        shape = kernel_shape(layer, folded)
        kernel = own.get("kernel", np.full(shape, float(layer.kind == LayerKind.DEPTHWISE))).reshape(shape)
        offset = own.get("offset", np.zeros(len(kernel)))
        if layer.norm is not None:
            factor, offset = _as_factor_and_offset(layer.norm, weights, statistics)
            kernel = kernel * factor[:, None, None, None]
        arrays[position] = {"kernel": kernel.astype(np.float32), "offset": offset.astype(np.float32)}
    return arrays


def _as_factor_and_offset(norm: Norm, weights: Parameters, statistics: Any) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = np.asarray(norm.statistics.read(statistics), np.float64)
    scale = 1 if norm.scale is None else np.asarray(norm.scale.read(weights))
    offset = 0 if norm.offset is None else np.asarray(norm.offset.read(weights))
    factor = scale / np.sqrt(variance + EPSILON)
    return factor, offset - mean * factor
