"""Bayesian linear regression in full precision, with evidence maximisation, and BONAS's sigmoid on top of it."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.display import by_shapes
from nasjax.errors import InputError

_ITERATIONS = 100
_LEAST, _MOST = 1e-6, 1e6
_EDGE = 1e-4


def matmul(first: ArrayLike, second: ArrayLike) -> Array:
    """Compute `first @ second` and its derivatives in full float32.

    By default a GPU rounds the operands to TF32 and a TPU to bfloat16. A posterior variance is a small difference
    of large products, and does not survive that.
    """
    return jnp.matmul(first, second, precision="highest")


class Posterior(NamedTuple):
    """The weights' mean (features,), and their covariance as `root @ root.T`."""

    mean: Array
    root: Array
    weight_precision: Array
    noise_precision: Array

    def __repr__(self) -> str:
        return by_shapes("Posterior", self._asdict())


@jax.jit
def fit_regression(features: Array, targets: Array, mask: Array | None = None) -> Posterior:
    """Fit a Bayesian linear regression, with the precisions that maximise the evidence.

    The covariance is S = (aI + b F'F)^-1 and the mean m = b S F'y. With l the eigenvalues of F'F and
    g = sum(b l / (a + b l)), the precisions are the fixed point of a = g / |m|^2, 1 / b = |y - Fm|^2 / (n - g).

    Args:
        features: (n, d) F.
        targets: (n,) y.
        mask: (n,) true for the rows to learn from. None is all.

    Returns:
        The posterior, for `predict_regression`.

    Reference: Bishop, Pattern Recognition and Machine Learning, section 3.5.
    """
    mask = jnp.ones(len(targets), bool) if mask is None else mask
    chex.assert_rank(features, 2)
    chex.assert_shape([targets, mask], (len(features),))
    features, targets = jnp.where(mask[:, None], features, 0), jnp.where(mask, targets, 0)
    # The singular values of F keep twice the digits that the eigenvalues of F'F would.
    missing = max(features.shape[1] - len(targets), 0)
    features, targets = jnp.pad(features, [(0, missing), (0, 0)]), jnp.pad(targets, (0, missing))
    left, singular, right = jnp.linalg.svd(features, full_matrices=False)
    projected, spectrum = matmul(left.T, targets), singular**2
    unexplained = jnp.sum((targets - matmul(left, projected)) ** 2)

    def update(_: Array, precisions: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = precisions
        shrunk = projected / (a + b * spectrum)
        determined = jnp.sum(b * spectrum / (a + b * spectrum))
        a, b = (
            (determined + 1e-12) / (jnp.sum((b * singular * shrunk) ** 2) + 1e-12),
            jnp.maximum(mask.sum() - determined, 1e-6) / (unexplained + jnp.sum((a * shrunk) ** 2) + 1e-12),
        )
        return jnp.clip(a, _LEAST, _MOST), jnp.clip(b, _LEAST, _MOST)

    kind = jnp.result_type(features, targets, float)
    a, b = jax.lax.fori_loop(0, _ITERATIONS, update, (jnp.ones((), kind), jnp.ones((), kind)))
    variances = 1 / (a + b * spectrum)
    mean = matmul(right.T, b * singular * variances * projected)
    return Posterior(mean, right.T * jnp.sqrt(variances)[None], a, b)


def checked_accuracies(accuracies: Array, mask: Array | None) -> Array:
    """Refuse percentages, which would all be clipped to 1. Traced ones cannot be refused, and become NaN."""
    counted: Any = True if mask is None else mask
    if any(isinstance(array, jax.core.Tracer) for array in (accuracies, counted)):
        return jnp.where(jnp.abs(accuracies - 0.5) <= 0.5 + _EDGE, accuracies, jnp.where(counted, jnp.nan, 0.5))
    values = np.asarray(accuracies)
    if (wrong := np.asarray(counted) & ~(np.abs(values - 0.5) <= 0.5 + _EDGE)).any():
        raise InputError(f"Accuracies must lie in [0, 1], but one is {values[wrong][0]:g}. Divide percentages by 100.")
    return accuracies


def logits_of(accuracies: Array) -> Array:
    return jax.scipy.special.logit(jnp.clip(accuracies, _EDGE, 1 - _EDGE))


def fit_sigmoid_regression(features: Array, accuracies: Array, mask: Array | None = None) -> Posterior:
    """Fit a regression of logit(accuracy). Accuracies of exactly 0 or 1 are moved just inside.

    Args:
        features: (n, d) such as `embed` gives.
        accuracies: (n,) in [0, 1].
        mask: (n,) true for the rows to learn from. None is all.

    Returns:
        The posterior, for `predict_regression`.

    Raises:
        InputError: If an accuracy lies outside [0, 1], as a percentage does. If it is traced, the posterior is NaN.
    """
    return fit_regression(features, logits_of(checked_accuracies(accuracies, mask)), mask)


def predict_regression(posterior: Posterior, features: Array) -> tuple[Array, Array]:
    """Predict a target, with its noise.

    Args:
        posterior: From `fit_regression` or `fit_sigmoid_regression`.
        features: (..., d) rows f.

    Returns:
        The (...) predictive mean m'f and variance f'Sf + 1/b.
    """
    chex.assert_shape(features, (..., posterior.root.shape[-2]))
    mean = matmul(features, posterior.mean)
    variance = jnp.sum(matmul(features, posterior.root) ** 2, axis=-1) + 1 / posterior.noise_precision
    return mean, variance
