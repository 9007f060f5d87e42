"""BONAS's loop for a dozen trials: it starts from good architectures, and its surrogate starts from a prior."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.errors import require_not_negative
from nasjax.searchers import pools
from nasjax.searchers.bonas_plus import diverse_batch
from nasjax.searchers.searcher import Batch, History, Searcher, from_proposal
from nasjax.spaces.space import Space
from nasjax.surrogates.acquisition import upper_confidence_bound
from nasjax.surrogates.gaussian_process import process_with

_PARENTS = 3
#: In the logarithm of the loss: how far architectures stray from the prior, and how many trials that belief is worth.
_SPREAD, _BELIEF = 0.06, 3
_NOISE = 0.1


class Guide(NamedTuple):
    """What is known of a space before any trial.

    Attributes:
        favourites: (n, length) architectures to try first, in order.
        strangers: (n, length) others, which join the neighbours of the best trials in every pool.
        describe: From an architecture to (d,) features. A change of 1 in any is a large one.
        prior: (d,) how much each feature lowers the logarithm of the loss.
    """

    favourites: np.ndarray
    strangers: np.ndarray
    describe: Callable[[Array], Array]
    prior: np.ndarray


def guided(space: Space, guide: Guide, *, batch: int = 4, exploration: float = 1.0) -> Searcher:
    """It must be told minus a positive loss. The first round is the favourites."""
    require_not_negative(exploration=exploration)
    width, first = len(guide.prior), guide.favourites[:batch]
    relevance = np.full(width, width**-0.5, np.float32)

    def propose(key: Array, history: History) -> Batch:
        near = jax.vmap(space.neighbours)(history.archs[history.best(_PARENTS)]).reshape(-1, len(space.sizes))
        pool = pools.sift(space, history, jnp.concatenate([guide.favourites, guide.strangers, near]))
        features = jax.vmap(guide.describe)(jnp.concatenate([history.archs, pool.archs]))
        known, tried = history.succeeded, history.succeeded.sum()

        def mean_of_trials(values: Array) -> Array:
            return jnp.where(known, values, 0).sum(axis=-1) / jnp.maximum(tried, 1)

        features -= mean_of_trials(features[: len(known)].T)[None]
        expected = (features * guide.prior[None]).sum(axis=1)
        merit = -jnp.log(jnp.maximum(-history.scores, 1e-6))
        targets = (merit - mean_of_trials(merit) - expected[: len(known)]) / _SPREAD
        process = process_with(features[: len(known)], targets, known, relevance, linear=2.0, noise=_NOISE)
        correction, variance = process.predict(features[len(known) :])
        mean = correction + expected[len(known) :] / _SPREAD
        # The trials also tell how wide the process should be. With few, its forecasts are Student's.
        freedom = _BELIEF + tried
        scale = (_BELIEF + jnp.square(process.residuals).sum()) / freedom
        opening = jnp.where(history.count == 0, 100.0 * jnp.maximum(len(first) - jnp.arange(len(mean)), 0), 0)

        def value(candidates: Array, mean: Array, variance: Array, state: tuple[()]) -> Array:
            return upper_confidence_bound(mean, scale * variance, exploration) + opening[candidates]

        rule = value, lambda state, *_: state, ()
        index, valid = diverse_batch(process, pool, features[len(known) :], mean, variance, rule, batch)
        reach = (1.645 + 1.85 / freedom) * jnp.sqrt(scale * (variance[index] + _NOISE))
        points = mean[index, None] + reach[:, None] * np.array([[-1, 0, 1]])
        forecast = -jnp.exp(-(mean_of_trials(merit) + _SPREAD * points))
        return Batch(pool.archs[index], valid, jnp.where(tried > 0, forecast, jnp.nan))

    return from_proposal(space, batch, propose, {"name": "guided", "exploration": exploration})
