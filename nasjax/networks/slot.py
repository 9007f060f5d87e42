"""One slot of a cell, whose operation is a traced integer: by a switch, or without any branch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.kernels.batch_norm import Moments
from nasjax.kernels.interface import BatchNorm, Features, Filter, Kernels, Weights
from nasjax.kernels.window import Window
from nasjax.networks.operations import DEPTHWISE_SIZE, Kind, Operation


@dataclasses.dataclass(frozen=True)
class Slot:
    """The operations that a slot chooses among, at one stride.

    Its weights and statistics have a leading axis over the units of the longest operation.
    """

    operations: tuple[Operation, ...]
    stride: int
    normalise_pools: bool
    kernels: Kernels

    @property
    def units(self) -> int:
        return max(operation.repeats for operation in self.operations)

    def norms(self, operation: Operation) -> int:
        """How many batch norms the operation has."""
        if operation.is_pool:
            return int(self.normalise_pools)
        return operation.repeats if operation.kernels(self.stride > 1) else 0

    def branch(self, index: int) -> Callable[[Array, Weights, Moments], tuple[Array, Array]]:
        """The function of one operation: (input, weights, moments) to (output, statistics)."""
        return functools.partial(self._run, self.operations[index])

    def _run(self, operation: Operation, x: Features, weights: Weights, moments: Moments) -> tuple[Array, Array]:
        statistics = [jnp.zeros((2, len(x)), jnp.float32)] * self.units
        for unit in range(operation.repeats):
            own, own_moments = _unit(weights, moments, unit)
            norm = BatchNorm(own, own_moments) if unit < self.norms(operation) else None
            x, used = self._filter(operation, x, own, self.stride if unit == 0 else 1, norm)
            if norm is not None:
                statistics[unit] = used
        return self._gated(self.kernels.array(x), weights), jnp.stack(statistics)

    def _gated(self, x: Array, weights: Weights) -> Array:
        return self.kernels.scale_examples(x, weights["gate"]) if "gate" in weights else x

    def _filter(
        self, operation: Operation, x: Features, weights: Weights, stride: int, norm: BatchNorm | None = None
    ) -> tuple[Features, Any]:
        """One unit, and the statistics of its batch norm."""
        kernels, window = self.kernels, Window(operation.size, operation.size, stride, operation.dilation)
        if operation.kind == Kind.ZERO:
            return _zeros(x, stride), None
        if operation.is_pool:
            kind = Filter.MAXIMUM if operation.kind == Kind.MAX_POOL else Filter.AVERAGE
            return kernels.filter(kind, x, window, norm=norm)
        if operation.kind == Kind.IDENTITY:
            return (x, None) if stride == 1 else kernels.factorized_reduce(kernels.relu(x), weights["pointwise"], norm)
        x = kernels.relu(x)
        if operation.kind == Kind.SEPARABLE:
            x, _ = kernels.filter(Filter.DEPTHWISE, x, window, weights["depthwise"])
            return kernels.filter(Filter.DENSE, x, Window(), weights["pointwise"], norm)
        return kernels.filter(Filter.DENSE, x, window, weights["pointwise" if operation.size == 1 else "dense"], norm)

    def branch_free(self, choice: Array, x: Array, weights: Weights, moments: Moments) -> tuple[Array, Array]:
        """What `branch(choice)` gives, with the same arithmetic whatever the choice."""

        def chosen(values: list[int]) -> Array:
            return jnp.asarray(values)[choice]

        statistics = []
        for unit in range(self.units):
            own, own_moments = _unit(weights, moments, unit)
            y = self._any_filter(choice, x, own, unit)
            normalised, used = self.kernels.normalise(y, BatchNorm(own, own_moments))
            has_norm = chosen([unit < self.norms(operation) for operation in self.operations])
            statistics.append(jnp.where(has_norm, used, 0))
            y = jnp.where(has_norm, self.kernels.array(normalised), y)
            x = y if unit == 0 else jnp.where(chosen([unit < each.repeats for each in self.operations]), y, x)
        return self._gated(x, weights), jnp.stack(statistics)

    def _any_filter(self, choice: Array, x: Array, weights: Weights, unit: int) -> Array:
        stride = self.stride if unit == 0 else 1
        present = {index: each for index, each in enumerate(self.operations) if unit < each.repeats}
        separable = {index: each for index, each in present.items() if each.kind == Kind.SEPARABLE}
        kernels, y = self.kernels, _zeros(x, stride)
        if separable:
            # All kernels of one dilation are one convolution, with the taps that the choice lacks zeroed.
            for dilation in sorted({each.dilation for each in separable.values()}):
                sizes = {index: each.size for index, each in separable.items() if each.dilation == dilation}
                masks = np.stack([tap_mask(sizes.get(index, 0)) for index in range(len(self.operations))])
                kernel = weights["depthwise"] * jnp.asarray(masks)[choice][None]
                window = Window(max(sizes.values()), max(sizes.values()), stride, dilation)
                y = kernels.array(kernels.filter(Filter.DEPTHWISE, kernels.relu(x), window, kernel)[0], plus=y)
            y = kernels.array(kernels.filter(Filter.DENSE, y, Window(), weights["pointwise"])[0])
        dense = {each.size: index for index, each in present.items() if each.kind == Kind.DENSE}
        if len(dense) > 1:
            # A 1x1 kernel is the centre of a 3x3 one.
            centre = jnp.pad(weights["pointwise"][:, :, None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
            weights = weights | {"dense": jnp.where(choice == dense[1], centre, weights["dense"])}
            choice = jnp.where(choice == dense[1], dense[3], choice)
            del present[dense[1]]
        for index, operation in present.items():
            if operation.kind not in (Kind.SEPARABLE, Kind.ZERO):
                y = jnp.where(choice == index, kernels.array(self._filter(operation, x, weights, stride)[0]), y)
        return y


def tap_mask(size: int) -> np.ndarray:
    """Which taps of a stored depthwise kernel belong to a kernel of this size."""
    inside = 2 * np.abs(np.arange(DEPTHWISE_SIZE) - DEPTHWISE_SIZE // 2) < size
    return np.outer(inside, inside).astype(np.float32)


def _unit(weights: Weights, moments: Moments, unit: int) -> tuple[Weights, Moments]:
    own = {name: value for name, value in weights.items() if name != "gate"}
    return jax.tree.map(lambda stacked: stacked[unit], (own, moments))


def _zeros(x: Array, stride: int) -> Array:
    return jnp.zeros_like(x[..., ::stride, ::stride, :])
