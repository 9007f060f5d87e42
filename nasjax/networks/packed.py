"""One architecture at its true size, with its weights in two vectors.

The optimiser and the checkpoints then see the same few arrays for every architecture, and only the layers' own
kernels are compiled anew for each.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.core.network import Costs, Parameters
from nasjax.core.space import Space
from nasjax.graph.graph import Graph, kernel_shape
from nasjax.graph.running import forward
from nasjax.kernels import packing
from nasjax.kernels.batch_norm import UNMEASURED
from nasjax.kernels.kinds import Kind
from nasjax.kernels.lowering import Context, Lowering, kernels_used
from nasjax.kernels.muon import Matrices
from nasjax.networks.network import Output, Statistics

#: Maps a layer's name and a role to the shape of that array in a vector.
Layout = dict[tuple[str, ...], tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class PackedNetwork:
    """A `Network` that ignores the architectures that it is given.

    Attributes:
        network: A `WholeNetwork`, whose `layers` keep each array whole, under a layer's name.
    """

    network: Any
    arch: tuple[int, ...]
    #: Its multiply-adds take this many times less time than a cell's.
    _speed_beside_a_cell = 3

    @property
    def space(self) -> Space:
        return self.network.space

    @property
    def side(self) -> int:
        """The index of its resolution or its front end."""
        return self.arch[0]

    @property
    def classes(self) -> int:
        return self.network.classes

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.network.image_shape(self.arch)

    def costs(self, arch: ArrayLike) -> Costs:
        return self.network.costs(np.array(self.arch))

    def layers(self, arch: ArrayLike | None = None) -> Graph:
        return self.network.layers(np.array(self.arch))

    @functools.cached_property
    def _layouts(self) -> dict[str, Layout]:
        layers = self.layers()
        layouts: dict[str, Layout] = {"kernels": {}, "others": {}, "statistics": {}}
        for layer in layers:
            channels = layer.shape[2]
            if layer.kind == Kind.LINEAR:
                layouts["others"][layer.weights["kernel"].path] = kernel_shape(layer, layers)[:2]
                layouts["others"][layer.weights["bias"].path] = (channels,)
            elif layer.weights:
                shape = kernel_shape(layer, layers)
                stored = (channels, *shape[2:]) if layer.kind == Kind.DEPTHWISE else shape
                layouts["kernels"][layer.weights["kernel"].path] = stored
            if layer.norm is not None:
                layouts["statistics"][layer.norm.statistics.path] = (2, channels)
                layouts["others"] |= {place.path: (channels,) for place in layer.norm[1:] if place is not None}
        return layouts

    def matrices(self, layer: str, name: str, shape: tuple[int, ...]) -> Matrices | None:
        """Tell Muon where the matrices lie in the vector of kernels."""
        if name != "kernels":
            return None
        return tuple((1, kernel[0], math.prod(kernel[1:])) for kernel in self._layouts["kernels"].values())

    def init(self, key: Array, arch: ArrayLike) -> Parameters:
        """Draw kernels uniformly within one over the root of their fan-in. The head starts at zero."""
        shapes = self._layouts["kernels"].values()
        bounds = np.concatenate(
            [np.full(math.prod(shape), math.prod(shape[1:]) ** -0.5, np.float32) for shape in shapes]
        )
        others = [
            np.full(math.prod(shape), path[-1] == "scale", np.float32)
            for path, shape in self._layouts["others"].items()
        ]
        kernels = bounds * jax.random.uniform(key, bounds.shape, jnp.float32, minval=-1)
        return {"packed": {"kernels": kernels, "others": jnp.asarray(np.concatenate(others))}}

    def unmeasured(self) -> Statistics:
        count = sum(map(math.prod, self._layouts["statistics"].values()))
        return {"packed": jnp.full(count, UNMEASURED, jnp.float32)}

    def _apart(self, name: str, vector: Array, kernels: str) -> dict[tuple[str, ...], Array]:
        layout = self._layouts[name]
        return dict(zip(layout, packing.split(vector, tuple(layout.values()), kernels), strict=True))

    def unpack(self, weights: Parameters, kernels: str = "xla") -> Parameters:
        """Split the vectors into weights by layer, as the network itself has them."""
        unpacked: Parameters = {}
        for name, vector in weights["packed"].items():
            for (layer, role), array in self._apart(name, vector, kernels).items():
                unpacked.setdefault(layer, {})[role] = array
        return unpacked

    def pack(self, weights: Parameters) -> Parameters:
        def vector(name: str) -> Any:
            return np.concatenate([np.ravel(weights[layer][role]) for layer, role in self._layouts[name]])

        return {"packed": {name: vector(name) for name in ("kernels", "others")}}

    def unpack_statistics(self, statistics: Statistics, kernels: str = "xla") -> Statistics:
        return {layer: array for (layer,), array in self._apart("statistics", statistics["packed"], kernels).items()}

    def apply(
        self,
        weights: Parameters,
        arch: ArrayLike,
        images: Array,
        *,
        statistics: Statistics | None = None,
        gates: None = None,
        lowering: Lowering,
        data_axis: str | None = None,
    ) -> Output:
        """Classify images, under a lowering with no choice left open."""
        used, kernels = kernels_used(lowering), Context(lowering, data_axis).kernels(len(images))
        fixed = None if statistics is None else self.unpack_statistics(statistics, used)
        unpacked = self.network._trainable(self.unpack(weights, used), np.array(self.arch))
        logits, measured = forward(self.layers(), unpacked, images, kernels, fixed)
        return Output(logits, {"packed": packing.join([moments for _, moments in measured], used)}, None)
