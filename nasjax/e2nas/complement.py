"""The architecture that, with the previous one, covers the current one's weights."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.errors import InputError, require_fraction
from nasjax.spaces import NB201, NASNet, Space
from nasjax.training.trainer import Companions


def _sets(space: Space) -> tuple[int, int]:
    """How many choices are compared as one set, and how many positions make a choice."""
    while hasattr(space, "base"):
        space = space.base
    if not isinstance(space, NASNet | NB201):
        raise InputError("Complementation and E2NAS are for the image spaces, nasnet and nb201.")
    return (2, 2) if isinstance(space, NASNet) else (1, 1)


def complement(space: Space, key: Array, previous: Array, arch: Array) -> Array:
    """Keep each of `arch`'s choices that `previous` does not make, and replace the others by ones that neither makes.

    A NASNet choice is an operation with its input, and a block's two are compared as a set. Where a space has
    too few choices left, the shared one stays.
    """
    members, width = _sets(space)
    sizes = np.reshape(space.sizes, (-1, members, width))[:, 0]
    operations, options = sizes[0, 0], np.arange(max(map(math.prod, sizes)))
    old, new = (
        jnp.reshape(each, (-1, members, width)) @ np.array([1, operations])[:width] for each in (previous, arch)
    )
    taken = (jnp.concatenate([old, new], axis=1)[:, :, None] == options[None, None]).any(axis=1)
    free = ~taken & (options[None] < sizes.prod(axis=1)[:, None])
    spare = jnp.argsort(jnp.where(free, jax.random.uniform(key, free.shape), 2), axis=1)[:, :members]
    shared = (new[:, :, None] == old[:, None]).any(axis=2)
    chosen = jnp.where(shared & jnp.take_along_axis(free, spare, axis=1), spare, new)
    return jnp.stack([chosen % operations, chosen // operations][:width], axis=-1).reshape(-1).astype(jnp.int32)


def complementation(space: Space, epsilon: float = 0.5) -> Companions:
    """For the loss (1 - e) L(cell) + (e / 2) (L(previous) + L(complement)), as `companions` of `evaluators.shared`."""
    require_fraction(epsilon=epsilon)
    _sets(space)

    def companions(key: Array, previous: Array, chosen: Array) -> tuple[Array, Array]:
        others = jax.vmap(functools.partial(complement, space))(jax.random.split(key, len(chosen)), previous, chosen)
        return jnp.concatenate([chosen, previous, others]), jnp.repeat(
            jnp.array([1 - epsilon, epsilon / 2, epsilon / 2]), len(chosen)
        )

    return companions
