"""What `bonas_plus` expects of its candidates: from the trials of one fidelity, or from those of several."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.core.searcher import History
from nasjax.surrogates.features import Features
from nasjax.surrogates.gaussian_process import TUNING_ROWS, Process, fit_process, normal_scores

_TRAINING_ROWS = 1024
#: One program serves this many trials. While there are few, its process leaves out the rows that are empty.
CAPACITY, _FEW_ROWS = 256, 128
#: In normal scores: how far a fidelity is at first expected to stray from the forecast of the one below.
_GAP = 0.3
#: The forecast from below is worth so many trials.
_BELIEF = 8
#: A fidelity may cost as much in all as the next one has, and so many trials of that one more.
_HEAD_START = 2


def training_rows(key: Array, targets: Array, filled: Array) -> Array:
    """Choose the rows to learn from, in a random order: of a long history, half are the best and half random."""
    # The process then tunes on them all, so their order does not matter.
    if len(targets) <= TUNING_ROWS:
        return jnp.arange(len(targets))
    subset_key, order_key = jax.random.split(key)
    count = min(_TRAINING_ROWS, len(targets))
    best = lax.top_k(jnp.where(filled, targets, -jnp.inf), count // 2)[1]
    chosen = lax.top_k(jnp.where(filled, jax.random.uniform(subset_key, filled.shape).at[best].add(1), -1), count)[1]
    return chosen[jnp.argsort(jnp.where(filled[chosen], jax.random.uniform(order_key, (count,)), 2))]


def fitted(
    tried: Array, targets: Array, mask: Array, features: Features, untried: Array, few: Array
) -> tuple[Process, Array, Array]:
    """Fit the process, and give its mean and variance for the untried. The rows that hold a trial come first."""

    def on_first(rows: int, tried: Array, targets: Array, mask: Array, untried: Array) -> tuple[Process, Array, Array]:
        process = fit_process(tried[:rows], targets[:rows], mask[:rows], features.groups, features.prior)
        spare = len(tried) - rows
        whole = process._replace(
            features=jnp.pad(process.features, [(0, spare), (0, 0)]),
            mask=mask,
            whiten=jnp.pad(process.whiten, (0, spare)),
            residuals=jnp.pad(process.residuals, (0, spare)),
        )
        return whole, *process.predict(untried)

    @jax.jit
    def fit(few: Array, *arrays: Array) -> tuple[Process, Array, Array]:
        if len(tried) != CAPACITY:
            return on_first(len(tried), *arrays)
        return lax.cond(few, functools.partial(on_first, _FEW_ROWS), functools.partial(on_first, CAPACITY), *arrays)

    # On a CPU, a batch of Cholesky factorisations waits for XLA's threads, so two batches at once can deadlock.
    in_turn = jax.custom_batching.sequential_vmap(fit) if jax.default_backend() == "cpu" else fit
    return in_turn(few, tried, targets, mask, untried)


def are_few(history: History) -> Array:
    return history.count <= _FEW_ROWS


def at_fidelity(history: History, fidelity: Array | int) -> tuple[History, Array]:
    """Keep the rows of one fidelity, and tell which row of the whole history each was."""
    kept = history.taken & (history.fidelity == fidelity)
    order = jnp.argsort(~kept, stable=True)
    scores, costs = (jnp.where(kept, values, jnp.nan)[order] for values in (history.scores, history.costs))
    count = (kept & history.filled).sum(dtype=jnp.int32)
    return History(history.archs[order], scores, costs, count, history.fidelity[order], history.parent[order]), order


class Layer(NamedTuple):
    """The forecasts at one fidelity: those of the fidelity below, plus `scale` times a process of the differences.

    Attributes:
        mean: Of each architecture, in normal scores of the lowest fidelity.
        variance: That of the process alone, in its own units.
        best: () the highest target among this fidelity's trials.
    """

    process: Process
    scale: Array
    mean: Array
    variance: Array
    best: Array


def layers(key: Array, history: History, count: int, features: Features, values: Array) -> Layer:
    """Fit a process to each fidelity in turn. `values` are the features of the history's rows, and then of others.

    Reference: Kennedy and O'Hagan, Predicting the Output from a Complex Computer Code when Fast Approximations Are
    Available, 2000.
    """

    def layer(below: Array, fidelity: Array) -> tuple[Array, Layer]:
        trials, order = at_fidelity(history, fidelity)
        filled, count = trials.filled, jnp.maximum(trials.count, 1)
        ranks, level = normal_scores(trials.scores, filled), jnp.where(filled, below[order], 0).sum() / count
        deviations = jnp.where(filled, below[order] - level, 0)
        spread = (deviations**2).sum() / count
        # As its own trials add up, a fidelity relies on the one below only as far as the two agree.
        independence = jnp.where(fidelity == 0, 1, trials.count / (trials.count + _BELIEF))
        agreement = jnp.clip((deviations * ranks).sum() / count / jnp.sqrt(spread + 1e-6), 0, 1)
        slope, scale = 1 - independence * (1 - agreement), jnp.maximum(independence, _GAP)
        below = level + slope * (below - level)
        # The few dear trials are of the best architectures, so their ranks count only around what was expected of them.
        expected, targets = below[order], level + jnp.sqrt(slope**2 * spread + scale**2) * ranks
        rows = training_rows(key, targets, filled)
        differences = ((targets - expected) / scale)[rows]
        process, mean, variance = fitted(
            values[order[rows]], differences, filled[rows], features, values, are_few(trials)
        )
        mean = below + scale * mean
        return mean, Layer(process, scale, mean, variance, jnp.where(filled, targets, -jnp.inf).max())

    return lax.scan(layer, jnp.zeros(len(values)), jnp.arange(count))[1]


def room_at_each(history: History, prices: Sequence[float], batch: int) -> Array:
    """Count the trials that a batch may have at each fidelity: as many as cost a batch of the cheapest, or one.

    Cheap trials soon stop changing which architecture is the best, so no fidelity gets far more in all than the next.
    """
    costs = np.array(prices, np.float32)
    spent = costs * (history.taken[None] & (history.fidelity[None] == np.arange(len(costs))[:, None])).sum(axis=1)
    affordable = jnp.floor((spent[1:] + _HEAD_START * costs[1:] - spent[:-1]) / costs[:-1] + 1e-3)
    return jnp.clip(jnp.append(affordable, batch), 0, np.maximum(batch * costs[0] // costs, 1))


def worth_of_a_trial(fitted: Layer, untried: Array) -> Array:
    """Estimate how much of the highest fidelity's variance one trial at each fidelity would explain.

    `untried` marks, for each fidelity, the promising architectures that have no trial there.
    """
    explained = fitted.scale[:, None] ** 2 * fitted.variance**2 / (fitted.variance + fitted.process.noise[:, None])
    # A trial also tells of the fidelities below its own.
    return jnp.where(untried, jnp.cumsum(explained, axis=0), 0).max(axis=1)
