"""How unlikely an architecture is, given the recent ones."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_RIDGE, _LEAST_VARIANCE = 1e-4, 1e-2


class Archive(NamedTuple):
    """A ring of the newest (capacity, size) codes and (capacity,) squared residuals, of all that were `added`."""

    codes: Array
    squares: Array
    added: Array

    @classmethod
    def empty(cls, size: int, capacity: int = 50) -> "Archive":
        return cls(jnp.zeros((capacity, size)), jnp.zeros(capacity), jnp.int32(0))

    def add(self, code: Array, square: Array) -> "Archive":
        row = self.added % len(self.codes)
        return Archive(self.codes.at[row].set(code), self.squares.at[row].set(square), self.added + 1)


def novelty(
    decoder: Callable[[Array], Array], code: Array, target: Array, archive: Archive, freedom: int
) -> tuple[Array, Array]:
    """-log p(target), differentiable in the code z, and the squared residual r^2 to add to the archive.

    With J the Jacobian of the `decoder` at z, r the part of `target - decoder(z)` outside its span, and
    d = `freedom` - len(z):

        N = log det(J'J) / 2 - log p_Z(z) - log p_R(r) + (d - 1) log r + log 2 + (d / 2) log pi - log Gamma(d / 2)

    p_Z is a diagonal Gaussian and p_R a chi with d degrees and scale s, both fitted to the archive. The terms
    in r then sum to r^2 / 2s^2 + (d / 2) log(2 pi s^2), which is finite at r = 0 and absent at d = 0.

    Reference: Zhang et al., Differentiable Neural Architecture Search in Equivalent Space with Exploration
    Enhancement, 2020, Lemma 1 and equation 16.
    """
    jacobian, output = jax.jacfwd(lambda code: (decoder(code),) * 2, has_aux=True)(code)
    gram = jnp.matmul(jacobian.T, jacobian, precision="highest")
    factor = jnp.linalg.cholesky(gram + _RIDGE * (1 + jnp.trace(gram) / 100) * jnp.eye(len(code)))
    error = target - output
    square = jnp.sum((error - jacobian @ jax.scipy.linalg.cho_solve((factor, True), jacobian.T @ error)) ** 2)

    filled = jnp.arange(len(archive.codes)) < archive.added
    shares = filled / jnp.maximum(filled.sum(), 1)
    mean = shares @ archive.codes
    variance = jnp.maximum(shares @ (archive.codes - mean[None]) ** 2, _LEAST_VARIANCE)
    value = (
        jnp.log(jnp.diag(factor)).sum() + ((code - mean) ** 2 / variance + jnp.log(2 * math.pi * variance)).sum() / 2
    )
    if (degrees := freedom - len(code)) > 0:
        scale = jnp.maximum(shares @ archive.squares / degrees, _LEAST_VARIANCE / degrees)
        value += (square / scale + degrees * jnp.log(2 * math.pi * scale)) / 2
    return value, square


def gamma_schedule(step: Array, steps: Array | int, b: float = 10.0) -> Array:
    """The weight of novelty, 1 - sigmoid((2t / T - 1) b): explore first, then exploit."""
    return 1 - jax.nn.sigmoid((2 * step / steps - 1) * b)
