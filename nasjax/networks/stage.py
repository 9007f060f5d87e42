"""A run of cells of one width and resolution: its slots' weights, owned or shared, and their costs."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.kernels.indexing import rows_of
from nasjax.kernels.interface import Weights
from nasjax.networks.network import Costs, look_up
from nasjax.networks.slot import tap_mask
from nasjax.networks.slot_operations import DEPTHWISE_SIZE, SlotOperation


class SlotContents(NamedTuple):
    """What each slot of a stage holds. Every field is (cells, slots)."""

    operation: Any
    source: Any
    edge: Any
    strided: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """Stand-alone weights are (cells, slots, units, ...) and shared ones (cells, edges, rows, ...).

    Attributes:
        first: The position of its first cell in the network.
        size: The rows and columns of its cells' outputs.
        reduces: Whether its first cell halves the resolution.
    """

    name: str
    operations: tuple[SlotOperation, ...]
    first: int
    cells: int
    slots: int
    edges: int
    channels: int
    size: tuple[int, int]
    reduces: bool = False

    @property
    def units(self) -> int:
        return max(operation.repeats for operation in self.operations)

    @property
    def kernel_shapes(self) -> dict[str, tuple[int, ...]]:
        width = self.channels
        shapes: dict[str, tuple[int, ...]] = {
            "depthwise": (width, DEPTHWISE_SIZE, DEPTHWISE_SIZE),
            "pointwise": (width, width),
            "dense": (width, width, 3, 3),
        }
        return {name: shape for name, shape in shapes.items() if self._readers(name).any()}

    def _readers(self, kernel: str) -> np.ndarray:
        """(operations, units) booleans: who reads this kernel."""
        return np.array(
            [
                [unit < operation.repeats and kernel in operation.kernels(self.reduces) for unit in range(self.units)]
                for operation in self.operations
            ]
        )

    def _rows(self, kernel: str) -> Array:
        """(operations, units) rows of the shared array. A unit that reads none gets its first, and ignores it."""
        readers = self._readers(kernel)
        return jnp.asarray(np.where(readers, np.cumsum(readers).reshape(readers.shape) - 1, 0))

    def _bounds(self, kernel: str) -> np.ndarray:
        """(operations, units, ...) limits of the initial values: one over the root of the fan-in."""
        shape = self.kernel_shapes[kernel]
        readers = self._readers(kernel).reshape(-1, self.units, *[1] * len(shape)).astype(np.float32)
        if kernel == "depthwise":
            return readers * np.stack([tap_mask(each.size) / each.size for each in self.operations])[:, None, None]
        return readers / np.float32(math.sqrt(math.prod(shape[1:])))

    def own_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: (self.cells, self.slots, self.units, *shape) for name, shape in self.kernel_shapes.items()}

    def shared_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            name: (self.cells, self.edges, int(self._readers(name).sum()), *shape)
            for name, shape in self.kernel_shapes.items()
        }

    def init_own(self, draws: Weights, contents: SlotContents, affine: bool) -> Weights:
        weights = {name: draw * jnp.asarray(self._bounds(name))[contents.operation] for name, draw in draws.items()}
        shape = (self.cells, self.slots, self.units, self.channels)
        return weights | ({"scale": jnp.ones(shape), "offset": jnp.zeros(shape)} if affine else {})

    def init_shared(self, draws: Weights) -> Weights:
        return {name: draw * self._bounds(name)[self._readers(name)][None, None] for name, draw in draws.items()}

    def extract(self, shared: Weights, contents: SlotContents) -> Weights:
        edge = contents.edge[..., None]
        own = {}
        for name, kernels in shared.items():
            rows = edge * kernels.shape[2] + self._rows(name)[contents.operation]
            own[name] = jax.vmap(rows_of)(kernels.reshape(self.cells, -1, *kernels.shape[3:]), rows)
        return own

    def used(self, contents: SlotContents) -> Weights:
        on_edge = contents.edge[..., None] == np.arange(self.edges)[None, None]
        has_weights = np.array([[bool(each.kernels(strided)) for each in self.operations] for strided in (False, True)])
        on_edge &= jnp.asarray(has_weights)[contents.strided.astype(int), contents.operation][..., None]
        masks = {}
        for name, shape in self.kernel_shapes.items():
            owns_row = contents.operation[..., None] == np.nonzero(self._readers(name))[0][None, None]
            mask = (on_edge[..., :, None] & owns_row[..., None, :]).any(axis=1)
            masks[name] = mask.reshape(*mask.shape, *[1] * len(shape))
        return masks

    def costs(self, contents: SlotContents) -> Costs:
        table = np.array([[self._cost(each, strided) for each in self.operations] for strided in (False, True)])
        return Costs(*look_up(table, contents.strided.astype(int), contents.operation).sum(axis=(0, 1)))

    def _cost(self, operation: SlotOperation, strided: bool) -> Costs:
        width = self.channels
        counts = {"depthwise": width * operation.size**2, "pointwise": width**2, "dense": 9 * width**2}
        weights = operation.repeats * sum(counts[name] for name in operation.kernels(strided))
        return Costs(weights + (2 * width * operation.repeats if weights else 0), weights * math.prod(self.size))
