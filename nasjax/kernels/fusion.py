"""Helpers that steer how XLA's CPU backend fuses elementwise loops."""

import functools
import operator
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jax import Array, lax


def total(terms: Iterable[Array]) -> Array:
    """A sum as one unrolled loop body."""
    return functools.reduce(operator.add, terms)


def fence(x: Array) -> Array:
    """The identity, as a select. XLA's library for products and sums would otherwise take in the arithmetic
    that feeds them, and run it one stored array at a time. `optimization_barrier` is gone by then."""
    return lax.select(lax.eq(x, x), x, lax.full_like(x, np.nan))


def stored(x: Array) -> Array:
    """The identity, as a division, which XLA computes once rather than in each loop that rereads it."""
    return lax.div(x, lax.select(lax.eq(x, x), lax.full_like(x, 1), x))


def apart(compute: Callable[[], Array], witness: Array) -> Array:
    """`compute()`, or NaN if the scalar `witness` is. The branch keeps a later reshape out of its loop, whose
    indices XLA would otherwise be unable to vectorise."""
    result = jax.eval_shape(compute)
    return lax.cond(lax.eq(witness, witness), compute, lambda: lax.full(result.shape, np.nan, result.dtype))
