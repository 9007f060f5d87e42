"""One slot of a cell, whose operation is a traced integer: by a switch, or without any branch."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.kernels.batch_norm import Moments
from nasjax.kernels.chain import Chain, Link, of_unit, run_chain
from nasjax.kernels.interface import BatchNorm, Kernels, Weights
from nasjax.kernels.kinds import Kind
from nasjax.kernels.window import Window
from nasjax.networks.slot_operations import DEPTHWISE_SIZE, SlotOperation


@dataclasses.dataclass(frozen=True)
class Slot:
    """The operations that a slot chooses among, at one stride.

    Its weights are as `by_unit` gives them, and it has statistics for each unit of the longest operation.
    """

    operations: tuple[SlotOperation, ...]
    stride: int
    normalise_pools: bool
    kernels: Kernels

    @property
    def units(self) -> int:
        return max(operation.repeats for operation in self.operations)

    def norms(self, operation: SlotOperation) -> int:
        """How many batch norms the operation has."""
        return sum(link.normalised for link in self.chain(operation) or ())

    def chain(self, operation: SlotOperation) -> Chain | None:
        """None if its result is zero."""
        window = Window(operation.size, operation.size, self.stride, operation.dilation)
        if operation.kind == Kind.ZEROS:
            return None
        if operation.is_pool:
            return (Link(operation.kind, window, normalised=self.normalise_pools),)
        if operation.kind == Kind.IDENTITY and self.stride == 1:
            return ()
        if operation.kind != Kind.DEPTHWISE:
            (kernel,), halves = operation.kernels(strided=True), operation.kind == Kind.IDENTITY
            return (Link(Kind.CONVOLUTION, window, kernel, rectified=True, normalised=True, halves=halves),)
        links = []
        for unit in range(operation.repeats):
            links.append(Link(Kind.DEPTHWISE, window, "depthwise", unit, rectified=True))
            links.append(Link(Kind.CONVOLUTION, Window(), "pointwise", unit, normalised=True))
            window = window._replace(stride=1)
        return tuple(links)

    def branch(self, index: int) -> Callable[[Array, Weights, Moments], tuple[Array, list[Array]]]:
        """The function of one operation: (input, weights, moments) to (output, statistics)."""
        return functools.partial(self._run, self.chain(self.operations[index]))

    def _run(self, chain: Chain | None, x: Array, weights: Weights, moments: Moments) -> tuple[Array, list[Array]]:
        if chain is None:
            chain, x = (), _zeros(x, self.stride)
        y, statistics = run_chain(self.kernels, chain, x, weights, moments, self.units)
        return self._gated(y, weights), statistics

    def _gated(self, x: Array, weights: Weights) -> Array:
        return self.kernels.scale_examples(x, weights["gate"]) if "gate" in weights else x

    def branch_free(self, choice: Array, x: Array, weights: Weights, moments: Moments) -> tuple[Array, list[Array]]:
        """What `branch(choice)` gives, with the same arithmetic whatever the choice."""

        def chosen(values: list[int]) -> Array:
            return jnp.asarray(values)[choice]

        statistics = []
        for unit in range(self.units):
            own, own_moments = of_unit(weights, moments, unit)
            y = self._any_filter(choice, x, own, unit)
            normalised, used = self.kernels.normalise(y, BatchNorm(own, own_moments))
            has_norm = chosen([unit < self.norms(operation) for operation in self.operations])
            statistics.append(jnp.where(has_norm, used, 0))
            y = jnp.where(has_norm, self.kernels.array(normalised), y)
            x = y if unit == 0 else jnp.where(chosen([unit < each.repeats for each in self.operations]), y, x)
        return self._gated(x, weights), statistics

    def _any_filter(self, choice: Array, x: Array, weights: Weights, unit: int) -> Array:
        stride = self.stride if unit == 0 else 1
        present = {index: each for index, each in enumerate(self.operations) if unit < each.repeats}
        separable = {index: each for index, each in present.items() if each.kind == Kind.DEPTHWISE}
        kernels, y = self.kernels, _zeros(x, stride)
        if separable:
            # All kernels of one dilation are one convolution, with the taps that the choice lacks zeroed.
            for dilation in sorted({each.dilation for each in separable.values()}):
                sizes = {index: each.size for index, each in separable.items() if each.dilation == dilation}
                masks = np.stack([tap_mask(sizes.get(index, 0)) for index in range(len(self.operations))])
                kernel = weights["depthwise"] * jnp.asarray(masks)[choice][None]
                window = Window(max(sizes.values()), max(sizes.values()), stride, dilation)
                y = kernels.array(kernels.filter(Kind.DEPTHWISE, kernels.relu(x), window, kernel)[0], plus=y)
            y = kernels.array(kernels.filter(Kind.CONVOLUTION, y, Window(), weights["pointwise"])[0])
        dense = {each.size: index for index, each in present.items() if each.kind == Kind.CONVOLUTION}
        if len(dense) > 1:
            # A 1x1 kernel is the centre of a 3x3 one.
            centre = jnp.pad(weights["pointwise"][:, :, None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
            weights = weights | {"dense": jnp.where(choice == dense[1], centre, weights["dense"])}
            choice = jnp.where(choice == dense[1], dense[3], choice)
            del present[dense[1]]
        for index, operation in present.items():
            if operation.kind not in (Kind.DEPTHWISE, Kind.ZEROS):
                y = jnp.where(choice == index, self._before_norm(operation, x, weights), y)
        return y

    def _before_norm(self, operation: SlotOperation, x: Array, weights: Weights) -> Array:
        """An operation of one unit, from that unit's weights."""
        chain = tuple(link._replace(normalised=False) for link in self.chain(operation) or ())
        return run_chain(self.kernels, chain, x, {f"{name}/0": array for name, array in weights.items()}, Moments(), 0)[
            0
        ]


def tap_mask(size: int) -> np.ndarray:
    """Which taps of a stored depthwise kernel belong to a kernel of this size."""
    inside = 2 * np.abs(np.arange(DEPTHWISE_SIZE) - DEPTHWISE_SIZE // 2) < size
    return np.outer(inside, inside).astype(np.float32)


def _zeros(x: Array, stride: int) -> Array:
    return jnp.zeros_like(x[..., ::stride, ::stride, :])
