"""BONAS's loop with a surrogate that needs far fewer trials."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.compiling import quick_jit, remembering
from nasjax.core.searcher import Batch, History, Searcher, checked_prices, from_proposal
from nasjax.core.space import Space, fixed_archs, map_now
from nasjax.errors import InputError, require_not_negative, require_positive
from nasjax.identity import Record, as_line, given, identify
from nasjax.searchers import batches, forecasts, pools
from nasjax.searchers.bonas import FORECAST_POINTS, after_random_start
from nasjax.spaces.host_costs import is_traceable
from nasjax.surrogates.acquisition import Acquisition, identify_acquisition
from nasjax.surrogates.evidence import forecast_from, further_features
from nasjax.surrogates.features import Features, joined, structural_features
from nasjax.surrogates.gaussian_process import normal_scores, to_scores

#: A batch keeps away from so many of the newest trials in flight.
_PENDING_ROWS = 16
_PARETO_PARENTS = 10
#: The choice of a fidelity looks at so many of the best candidates.
_PROMISING = 32
#: Above the lowest fidelity, exploration reaches its full size only with so many trials there.
_TRIALS_TO_EXPLORE = 20


class _Options(NamedTuple):
    batch: int
    initial: int
    pool_size: int
    exploration: float
    pareto: Callable[[Array], Array] | bool
    further: tuple[Features, ...]
    acquisition: Acquisition | None
    fidelities: tuple[float, ...]


def bonas_plus(
    space: Space,
    *,
    batch: int = 5,
    initial: int = 5,
    pool_size: int = 10_000,
    exploration: float = 2.0,
    pareto: Callable[[Array], Array] | bool = False,
    features: Callable[[Array], Array] | Features | None = None,
    acquisition: Acquisition | None = None,
    fidelities: Sequence[float] = (),
) -> Searcher:
    """A Gaussian process on structural features of the graph, with diverse batches of upper confidence bounds.

    Args:
        space: The architectures to choose from.
        batch: How many each `ask` proposes. Of a dearer fidelity, it proposes as many as cost the same, or one.
        initial: How many random trials come first.
        pool_size: Candidates in a round. A space of up to three times this size is scored whole.
        exploration: Standard deviations added to the mean. A quarter more at first, and 40% fewer from trial 90 on.
        pareto: Search for the whole front of score against a cost, by expected gain in hypervolume. Either a
            JAX function of an architecture, or True for the costs that you pass to `tell`.
        features: Further evidence, whose weights it learns from the trials: a JAX function from an architecture to
            some numbers, or what `surrogates.further_features` gives. It is computed for every candidate, but only once
            in a space that is scored whole.
        acquisition: In place of the bound: `acquisition(mean, variance, best)` gives each candidate's priority. All
            three are in normal scores of the ranks.
        fidelities: The rising prices of a trial at each fidelity, such as its epochs. It then learns from them all, and
            chooses which to pay for. The budget is in their unit.

    Returns:
        The searcher.
    """
    require_positive(initial=initial, pool_size=pool_size)
    require_not_negative(exploration=exploration)
    if callable(pareto) and not is_traceable(pareto, len(space.sizes)):
        raise InputError(
            "pareto must be a JAX function of the architecture alone. For a cost that is measured, use pareto=True,"
            " and have your function return it beside the score."
        )
    if pareto and (acquisition or len(fidelities) > 1):
        raise InputError("A search for a Pareto front has its own acquisition, and one fidelity.")
    further = (
        () if features is None else (features if isinstance(features, Features) else further_features(space, features),)
    )
    options = _Options(batch, initial, pool_size, exploration, pareto, further, acquisition, checked_prices(fidelities))
    # A user's function may answer differently from one search to the next.
    if callable(pareto) or further or acquisition:
        return _build(space, options)
    # Equal spaces may hold other objects under the same names.
    return _remembered(as_line(identify(space)), space, options)._replace(space=space)  # type: ignore[arg-type]


#: Made again with equal arguments, it is the same searcher, with all that has been compiled for it.
_remembered = remembering(lambda identity, space, options: _build(space, options), 8)


def _build(space: Space, options: _Options) -> Searcher:
    structure = structural_features(space)
    candidates = _Candidates(space, joined(structure, *options.further), options)
    informed = _across_fidelities if len(options.fidelities) > 1 else _at_one_fidelity
    propose = after_random_start(
        space, options.batch, options.initial, functools.partial(informed, candidates, options)
    )
    cost = options.pareto if callable(options.pareto) else None

    def informed_by(archs: np.ndarray, merits: np.ndarray) -> Searcher:
        return _build(space, options._replace(further=(*options.further, forecast_from(structure, archs, merits))))

    searcher = from_proposal(space, options.batch, propose, _settings(space, options), cost, forecasts.CAPACITY)
    return searcher._replace(fidelities=options.fidelities, informed_by=informed_by)


def _settings(space: Space, options: _Options) -> Record:
    settings: Record = {name: getattr(options, name) for name in ("initial", "pool_size", "exploration")}
    settings |= {"name": "bonas-plus", "pareto": bool(options.pareto)}
    if callable(options.pareto):
        settings["cost"] = given(map_now(options.pareto, fixed_archs(space)))
    if options.further:
        settings["features"] = given(*(quick_jit(each.of)(fixed_archs(space)) for each in options.further))
    if options.acquisition:
        settings["acquisition"] = identify_acquisition(options.acquisition)
    return settings | ({"fidelities": options.fidelities} if options.fidelities else {})


class _Candidates:
    """Draws a round's pool, and computes features. Those of a small space are computed once."""

    def __init__(self, space: Space, features: Features, options: _Options) -> None:
        self.space, self.features, self._size = space, features, max(options.pool_size, 4 * options.batch)
        rows = space.enumerate()
        self._rows = rows if rows is not None and len(rows) <= 3 * options.pool_size else None
        self._listed = (
            None if self._rows is None else np.asarray(quick_jit(features.of, not options.further)(self._rows))
        )

    @property
    def is_whole(self) -> bool:
        return self._rows is not None

    def pool(self, key: Array, history: History, parents: Array | None) -> pools.Pool:
        if self._rows is None:
            return pools.evolutionary_pool(self.space, key, history, self._size, parents)
        return pools.whole(self._rows, history)

    def fresh(self, pool: pools.Pool, history: History) -> Array:
        """Tell which of a pool's candidates another history lacks."""
        if self._rows is None:
            return pools.sift(self.space, history, pool.archs, pool.fresh).fresh
        return pools.whole(self._rows, history).fresh

    def values(self, archs: Array, pool: pools.Pool) -> Array:
        """Give the features of some architectures, and then those of the pool."""
        if self._listed is None:
            return self.features.of(jnp.concatenate([archs, pool.archs]))
        return jnp.concatenate([self.features.of(archs), self._listed])


def _newest(history: History) -> tuple[Array, Array]:
    """Give the last rows that are taken, and tell which of them are in flight."""
    rows = history.taken.sum() - 1 - np.arange(_PENDING_ROWS)
    return rows, rows >= history.count


def _at_one_fidelity(candidates: _Candidates, options: _Options, key: Array, history: History) -> Batch:
    pool_key, subset_key = jax.random.split(key)
    targets, pareto, few = normal_scores(history.scores, history.filled), options.pareto, forecasts.are_few(history)
    pool = candidates.pool(pool_key, history, history.archs[_near_front(history)] if pareto else None)
    chosen, (newest, in_flight) = forecasts.training_rows(subset_key, targets, history.filled), _newest(history)
    values = candidates.values(history.archs[jnp.concatenate([chosen, newest])], pool)
    tried, waiting, untried = jnp.split(values, [len(chosen), len(chosen) + len(newest)])
    features = candidates.features
    process, mean, variance = forecasts.fitted(tried, targets[chosen], history.filled[chosen], features, untried, few)

    if callable(pareto):
        rule = batches.hypervolume_rule(pool, jax.vmap(pareto)(pool.archs), history.costs, targets, history.succeeded)
    elif pareto:
        known = jnp.isfinite(history.costs)
        costs, of_costs = normal_scores(history.costs, known), features._replace(prior=None)
        guessed = forecasts.fitted(tried, costs[chosen], known[chosen], of_costs, untried, few)[1]
        rule = batches.hypervolume_rule(pool, guessed, costs, targets, history.succeeded & known)
    elif options.acquisition:
        rule = batches.rule_of(options.acquisition, jnp.where(history.filled, targets, -jnp.inf).max())
    else:
        rule = batches.bound_rule(options.exploration, history, options.batch, jnp.where(pool.fresh, mean, jnp.nan))
    index, valid = batches.diverse_batch(
        process, pool, untried, mean, variance, rule, options.batch, (waiting, in_flight)
    )
    points = mean[index, None] + jnp.sqrt(variance[index, None] + process.noise) * FORECAST_POINTS[None]
    return Batch(pool.archs[index], valid, to_scores(points, history.scores, history.filled))


def _across_fidelities(candidates: _Candidates, options: _Options, key: Array, history: History) -> Batch:
    (pool_key, subset_key), prices, rows = jax.random.split(key), options.fidelities, len(history.scores)
    views = jax.vmap(lambda fidelity: forecasts.at_fidelity(history, fidelity))(jnp.arange(len(prices)))
    pool = _with_the_tried(candidates, pool_key, history, jax.tree.map(lambda leaf: leaf[0], views[0]))
    values = candidates.values(history.archs, pool)
    layers = forecasts.layers(subset_key, history, len(prices), candidates.features, values)
    layers = layers._replace(mean=layers.mean[:, rows:], variance=layers.variance[:, rows:])
    fresh = lax.map(functools.partial(candidates.fresh, pool), views[0])
    # Each fidelity has its own promising candidates, so that one with none left is passed over.
    floors = lax.top_k(jnp.where(fresh, layers.mean[-1:], -jnp.inf), min(_PROMISING, len(pool.fresh)))[0][:, -1:]
    worth = forecasts.worth_of_a_trial(layers, fresh & (layers.mean[-1:] >= floors)) / np.array(prices, np.float32)
    room = forecasts.room_at_each(history, prices, options.batch)
    # A fidelity without room is the last resort, for when the others have no candidate left.
    fidelity = jnp.argmax(jnp.where(room > 0, worth, 1e-9 * worth))

    layer, (trials, order), fresh = jax.tree.map(lambda leaf: leaf[fidelity], (layers, views, fresh))
    pool, mean, (newest, in_flight) = pool._replace(fresh=fresh), layer.mean / layer.scale, _newest(trials)
    if options.acquisition:
        best = jnp.where(trials.count > 0, layer.best, 0) / layer.scale
        rule = batches.rule_of(options.acquisition, best)
    else:
        share = jnp.where(fidelity == 0, 1, jnp.minimum(trials.count / _TRIALS_TO_EXPLORE, 1))
        rule = batches.bound_rule(share * options.exploration, trials, options.batch, jnp.where(fresh, mean, jnp.nan))
    pending = values[order[newest]], in_flight
    index, valid = batches.diverse_batch(
        layer.process, pool, values[rows:], mean, layer.variance, rule, options.batch, pending
    )
    valid &= jnp.arange(options.batch) < jnp.maximum(room[fidelity], 1)
    no_forecast = jnp.full((options.batch, 3), np.float32("nan"))
    return Batch(pool.archs[index], valid, no_forecast, jnp.full(options.batch, fidelity, jnp.int32))


def _with_the_tried(candidates: _Candidates, key: Array, history: History, cheapest: History) -> pools.Pool:
    """Draw a pool in which the architectures with a trial at some fidelity are still candidates."""
    nothing = history._replace(count=jnp.int32(0), costs=jnp.full_like(history.costs, jnp.nan))
    pool = candidates.pool(key, nothing, cheapest.archs[cheapest.best(pools.PARENTS)])
    if candidates.is_whole:
        return pool
    archs, wanted = jnp.concatenate([history.archs, pool.archs]), jnp.concatenate([history.taken, pool.fresh])
    return pools.sift(candidates.space, nothing, archs, wanted)


def _near_front(history: History) -> Array:
    """Find the rows of trials along the front: at each of some levels of cost, the best."""
    levels = jnp.nanquantile(jnp.where(history.filled, history.costs, jnp.nan), np.linspace(0, 1, _PARETO_PARENTS))
    within = history.succeeded[:, None] & (history.costs[:, None] <= levels[None])
    return jnp.where(within, history.scores[:, None], -jnp.inf).argmax(axis=0)
