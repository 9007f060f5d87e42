"""A Gaussian process that learns which features matter, on the normal scores of the ranks."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from nasjax.compiling import bound, compiled
from nasjax.display import by_shapes
from nasjax.surrogates.regression import matmul

#: The hyperparameters are fitted on at most this many rows, the first ones.
TUNING_ROWS = 384
_STEPS, _RATE = 30, 0.2
#: The first two are the priors' means, as logarithms.
_LINEAR, _NOISE, _LEAST_NOISE = -1.5, -2.0, 1e-3
#: The standard deviation of a weight around its prior.
_PRIOR_SPREAD = 0.25


class Hyperparameters(NamedTuple):
    """A process's hyperparameters, as logarithms less their priors' means.

    A feature's relevance is its own times its group's.
    """

    overall: Array
    groups: Array
    features: Array
    smooth: Array
    linear: Array
    noise: Array


class Process(NamedTuple):
    """A fitted process. `whiten` is the inverse of the Cholesky factor of the training rows' covariance.

    `prior` has the expected weights of the last features, which give the mean before any row is seen.
    """

    relevance: Array
    smooth: Array
    linear: Array
    noise: Array
    features: Array
    mask: Array
    whiten: Array
    residuals: Array
    prior: Array | None = None

    def __repr__(self) -> str:
        return by_shapes("Process", self._asdict())

    def _evidence(self, features: Array) -> Array:
        return features[:, features.shape[1] - (0 if self.prior is None else len(self.prior)) :]

    def _prior_mean(self, features: Array) -> Array | float:
        return 0.0 if self.prior is None else matmul(self._evidence(features), self.prior)

    def covariance(self, first: Array, second: Array) -> Array:
        """Compute the prior covariance: the sum of a Matern 3/2 kernel, a linear one and a constant."""
        of_weights = _PRIOR_SPREAD**2 * matmul(self._evidence(first), self._evidence(second).T)
        first, second = first * self.relevance[None], second * self.relevance[None]
        products = matmul(first, second.T)
        squared = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1)[None] - 2 * products
        distance = jnp.sqrt(3 * jnp.maximum(squared, 1e-6))
        return self.smooth * (1 + distance) * jnp.exp(-distance) + self.linear * products + 0.5 + of_weights

    def project(self, features: Array) -> Array:
        """Project features onto the training rows. The posterior covariance is the prior's less their products."""
        return matmul(self.covariance(features, self.features), (self.whiten * self.mask[None]).T)

    def predict(self, features: Array) -> tuple[Array, Array]:
        """Predict the true value, without the noise.

        Args:
            features: (n, d) standardised as the training rows were.

        Returns:
            The (n,) mean and variance.
        """
        chex.assert_shape(features, (None, len(self.relevance)))
        projected = self.project(features)
        prior = self.smooth + self.linear * ((features * self.relevance[None]) ** 2).sum(axis=1) + 0.5
        prior += _PRIOR_SPREAD**2 * (self._evidence(features) ** 2).sum(axis=1)
        mean = self._prior_mean(features) + matmul(projected, self.residuals)
        return mean, jnp.maximum(prior - (projected**2).sum(axis=1), 1e-6)


def normal_scores(scores: Array, mask: Array) -> Array:
    """Replace each score by the standard normal's quantile at its rank. Ties share a rank, and NaN ranks lowest.

    Args:
        scores: (n,) on any scale.
        mask: (n,) true for the rows to rank.

    Returns:
        (n,) targets of about unit variance, and 0 where `mask` is false.
    """
    chex.assert_rank(scores, 1)
    chex.assert_equal_shape([scores, mask])
    scores = jnp.where(mask, jnp.nan_to_num(scores, nan=-np.finfo(np.float32).max), jnp.inf)
    ordered, method = jnp.sort(scores), "compare_all" if len(scores) <= TUNING_ROWS else "scan"
    rank = sum(jnp.searchsorted(ordered, scores, side, method=method) for side in ("left", "right")) / 2
    return jnp.where(mask, jax.scipy.special.ndtri(rank / jnp.maximum(mask.sum(), 1)), 0)


def to_scores(targets: Array, scores: Array, mask: Array) -> Array:
    """Invert `normal_scores`, continuing past the observed range at the slope of its outer part."""
    known = mask & ~jnp.isnan(scores)
    xs = jnp.sort(jnp.where(known, normal_scores(scores, mask), 1e6))
    ys = jnp.sort(jnp.where(known, scores, jnp.max(jnp.where(known, scores, -jnp.inf))))
    low, high = xs[0], xs[known.sum() - 1]
    inside = jnp.clip(targets, low, high)
    within = jnp.where(targets > high, high - 1, jnp.minimum(low + 1, high))
    at_edge, further_in = jnp.interp(jnp.stack([inside, within]), xs, ys)
    return at_edge + jnp.abs(targets - inside) * (at_edge - further_in)


def fit_process(
    features: Array,
    targets: Array,
    mask: Array | None = None,
    groups: np.ndarray | None = None,
    prior: np.ndarray | None = None,
) -> Process:
    """Fit a Gaussian process. The hyperparameters maximise the marginal likelihood times log-normal priors.

    Args:
        features: (n, d) standardised.
        targets: (n,) of about unit variance, such as `normal_scores` gives.
        mask: (n,) true for the rows to learn from. None is all.
        groups: (d,) NumPy integers from 0. The features of a group share a factor of their relevance. None is
            one group.
        prior: (k,) the expected weights of the last k features, as `further_features` gives them. The process then
            starts from that linear mean, and learns the weights too.

    Returns:
        The process. Its `predict(features)` gives the mean and the variance, and its (d,) `relevance` is the
        inverse of each feature's length scale.
    """
    mask = jnp.ones(len(targets), bool) if mask is None else mask
    chex.assert_rank(features, 2)
    chex.assert_shape([targets, mask], (len(features),))
    groups = np.zeros(features.shape[1], int) if groups is None else groups
    chex.assert_shape(groups, (features.shape[1],))
    slopes = None if prior is None else jnp.asarray(prior)
    return compiled(bound(_fitted, tuple(np.asarray(groups).tolist())))(features, targets, mask, slopes)


def _fitted(grouping: tuple[int, ...], features: Array, targets: Array, mask: Array, slopes: Array | None) -> Process:
    groups, features, targets = np.array(grouping), jnp.where(mask[:, None], features, 0), jnp.where(mask, targets, 0)
    if slopes is not None:
        targets -= matmul(features[:, -len(slopes) :], slopes)
    sizes, zero = np.bincount(groups), jnp.zeros(())
    start, unflatten = ravel_pytree(
        Hyperparameters(zero, jnp.zeros(len(sizes)), jnp.zeros(len(groups)), zero, zero, zero)
    )
    widths = ravel_pytree(
        Hyperparameters(zero + 1.5, jnp.ones(len(sizes)), jnp.ones(len(groups)), zero + 1, zero + 1.5, zero + 1.5)
    )[0]

    def unconditioned(flat: Array, rows: int) -> Process:
        logs = unflatten(flat)
        weights = jnp.exp(logs.overall + logs.groups[groups] + logs.features) / (len(sizes) * sizes[groups])
        amplitudes = jnp.exp(logs.smooth), jnp.exp(logs.linear + _LINEAR), jnp.exp(logs.noise + _NOISE) + _LEAST_NOISE
        return Process(jnp.sqrt(weights), *amplitudes, features[:rows], mask[:rows], zero, zero, slopes)

    optimiser = optax.adam(_RATE, b1=0.7, b2=0.9)

    def improve(_: Array, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        flat, moments = carry
        matrix, pull_back = jax.vjp(lambda flat: _gram(unconditioned(flat, TUNING_ROWS)), flat)
        whiten = _inverse_factor(matrix)
        precision = matmul(whiten.T, whiten)
        weights = matmul(precision, targets[:TUNING_ROWS])
        gradient = pull_back((precision - jnp.outer(weights, weights)) / 2)[0] + flat / widths**2
        updates, moments = optimiser.update(jnp.nan_to_num(gradient), moments)
        return flat + updates, moments

    process = unconditioned(lax.fori_loop(0, _STEPS, improve, (start, optimiser.init(start)))[0], len(targets))
    return _conditioned(process, targets)


def process_with(
    features: Array, targets: Array, mask: Array, relevance: np.ndarray, *, linear: float, noise: float
) -> Process:
    """Make a process with fixed hyperparameters, for when there are too few rows to fit any."""
    one, features = jnp.ones(()), jnp.where(mask[:, None], features, 0)
    process = Process(jnp.asarray(relevance), one, linear * one, noise * one, features, mask, one, one)
    return _conditioned(process, jnp.where(mask, targets, 0))


def _conditioned(process: Process, targets: Array) -> Process:
    whiten = _inverse_factor(_gram(process))
    return process._replace(whiten=whiten, residuals=matmul(whiten, targets))


def _gram(process: Process) -> Array:
    both = process.mask[:, None] & process.mask[None]
    covariance = jnp.where(both, process.covariance(process.features, process.features), 0)
    return covariance + jnp.diag(jnp.where(process.mask, process.noise, 1))


def _inverse_factor(matrix: Array) -> Array:
    return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)
