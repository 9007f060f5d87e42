"""The convnets that are as wide as some limits allow."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.errors import InputError
from nasjax.identity import Record, identify, record, response
from nasjax.spaces.convnet import ConvNet
from nasjax.spaces.subsets import Cost, Subset

_HALVINGS, _MOST_FACTOR = 10, 64.0


class Limit(NamedTuple):
    """`cost` is a JAX function of an architecture, which does not fall as a width rises."""

    name: str
    cost: Cost
    most: float


class Filled(Subset):
    """It allows all that is within the limits. What it draws or mutates is scaled until one of them is met.

    With `any_size`, a draw is scaled to a random share of that, and a mutation only to stay within the limits.
    """

    base: ConvNet

    def __init__(self, base: ConvNet, limits: Sequence[Limit], any_size: bool = False) -> None:
        super().__init__(base)
        self.limits, self.any_size = limits, any_size
        first, width = base._first_words(base.sides[0]), base.widths[0]
        self.smallest = base.parse(f"{first} | stem {width} stride | 1x separable{base._kernels[0]} {width}")
        for limit in limits:
            if (least := float(limit.cost(self.smallest))) > limit.most:
                raise InputError(
                    f"No network has {limit.name} of at most {limit.most:.10g}: the smallest found is {least:.10g}."
                    " Raise the limit."
                )

    def _identity(self) -> Record:
        limits = {limit.name: limit.most for limit in self.limits}
        costs = response([limit.cost(self.smallest) for limit in self.limits])
        return record("Filled", base=identify(self.base), **limits, any_size=self.any_size, response=costs)

    def _fits(self, arch: Array) -> Array:
        # Above 2**24 float32 rounds whole numbers, so leave a margin that rounding cannot cross.
        margins = [1 - 2e-6 if limit.most > 2**24 else 1 for limit in self.limits]
        return jnp.stack(
            [each.cost(arch) <= each.most * margin for each, margin in zip(self.limits, margins, strict=True)]
        ).all()

    def allows(self, arch: Array) -> Array:
        return self.base.allows(arch) & self._fits(arch)

    def canonical(self, arch: Array) -> Array:
        return self.base.canonical(arch)

    def fill(self, arch: Array, most_factor: float = _MOST_FACTOR) -> Array:
        """With all its widths scaled by the largest factor that fits. If none does, it is not allowed."""

        def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bounds
            middle = jnp.sqrt(low * high)
            fits = self._fits(self.base._widened(arch, middle))
            return jnp.where(fits, middle, low), jnp.where(fits, high, middle)

        # Starting a little above the most lets the factor end at or just over it, where rounding down changes nothing.
        factor, _ = lax.fori_loop(0, _HALVINGS, halve, (jnp.float32(1 / _MOST_FACTOR), jnp.float32(1.02 * most_factor)))
        return self.base.canonical(self.base._widened(arch, factor))

    def sample(self, key: Array) -> Array:
        """Under limits so tight that the draw cannot meet them, it is cut back to its first block."""
        drawn = self.base.sample(key)
        one_block = jnp.asarray(self.smallest).at[np.array([0, 2, 4, 5, 7])].set(drawn[np.array([0, 2, 4, 5, 7])])
        options = jax.vmap(self.fill)(jnp.stack([drawn, one_block, jnp.asarray(self.smallest)]))
        arch = options[jnp.argmax(jax.vmap(self.allows)(options))]
        if not self.any_size:
            return arch
        return self.base.canonical(self.base._widened(arch, 0.2 ** jax.random.uniform(jax.random.fold_in(key, 1))))

    def neighbours(self, arch: Array) -> Array:
        fill = functools.partial(self.fill, most_factor=1.0 if self.any_size else _MOST_FACTOR)
        return jax.vmap(fill)(self.base.neighbours(arch))

    def mutate(self, key: Array, arch: Array) -> Array:
        options = self.base.neighbours(arch)
        return self.fill(options[jax.random.randint(key, (), 0, len(options))], 1.0 if self.any_size else _MOST_FACTOR)

    def enumerate(self) -> None:
        return None
