"""A key for each part of a run."""

import zlib

import jax
from jax import Array


def stream(key: Array, name: str) -> Array:
    """A key that no split of `key` gives.

    `fold_in(key, n)` equals `split(key, count)[n]`, so a small number would repeat a key that the search has used.
    """
    return jax.random.fold_in(key, 2**31 | zlib.crc32(name.encode()))
