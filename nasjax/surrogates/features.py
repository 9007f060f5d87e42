"""Structural features of an architecture, from its graph alone, so that they work for any space.

Reference: Kadlecova et al., Surprisingly Strong Performance Prediction with Neural Graph Features, 2024.
"""

import collections
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.compiling import quick_jit
from nasjax.core.space import Space, map_now
from nasjax.spaces.choices import Choices
from nasjax.spaces.subsets import Subset

_SAMPLE = 2000
#: A space with no more combinations has its features in a table, so that no searcher compiles them again.
_TABULATED = 2**14
_ALL_SUBSETS_UP_TO, _PATHS_UP_TO, _ONE_HOT_UP_TO = 4, 16, 24
#: This keeps the logarithm of zero finite.
_LITTLE = 0.05


class Features(NamedTuple):
    """A space's features.

    Attributes:
        of: From (n, length) architectures to (n, d) standardised values.
        groups: (d,) their kinds.
        prior: (k,) the expected weights of the last k, if those are evidence of the score, such as proxies.
    """

    of: Callable[[Array], Array]
    groups: np.ndarray
    prior: np.ndarray | None = None


def joined(first: Features, *further: Features) -> Features:
    """Put features side by side. All but the first must have a prior."""
    parts = first, *further
    offsets = np.cumsum([0, *(part.groups.max() + 1 for part in parts)])
    groups = np.concatenate([part.groups + offset for part, offset in zip(parts, offsets, strict=False)])
    priors = [part.prior for part in parts if part.prior is not None]
    return Features(
        lambda archs: jnp.concatenate([part.of(archs) for part in parts], axis=1),
        groups,
        np.concatenate(priors) if priors else None,
    )


def _subsets(operations: np.ndarray) -> np.ndarray:
    """Mark the types that a path may use, as (subsets, types) booleans. Many operations get only the extremes."""
    indices = np.nonzero(operations)[0]
    count = len(indices)
    sizes = range(1, count + 1) if count <= _ALL_SUBSETS_UP_TO else (1, count - 1, count)
    chosen = [subset for size in sizes for subset in itertools.combinations(indices, size)]
    return np.array([~operations | np.isin(np.arange(len(operations)), subset) for subset in chosen or [()]])


def _sweep(
    edges: Array,
    starts: Array,
    empty: float,
    combine: Callable[..., Array],
    extend: Callable[..., Array],
    weights: Array,
) -> Array:
    """Accumulate the nodes' `weights` along all paths, by dynamic programming. Arrays are (nodes, ..., archs)."""

    def visit(node: Array, values: Array) -> Array:
        arriving = jnp.where(edges[:, node, None], values, empty)
        combined = jnp.where(starts[node][None], float(empty == 0), combine(arriving, axis=0))
        return values.at[node].set(extend(combined, weights[node]))

    return lax.fori_loop(0, len(weights), visit, jnp.full(weights.shape, empty))


def _directness(edges: Array, starts: Array, ends: Array, kinds: Array) -> list[Array]:
    """Measure for each type how often a random walk from either end meets it, and how near to the ends it lies."""

    def from_one_end(edges: Array, starts: Array) -> tuple[Array, Array]:
        ways = jnp.maximum(edges.sum(axis=1), 1).astype(jnp.float32)[:, None]
        visits = ways * _sweep(edges, starts, 0.0, jnp.sum, jnp.multiply, 1 / ways)
        return visits, 2 * _sweep(edges, starts, 0.0, jnp.max, jnp.multiply, jnp.full_like(ways, 0.5))

    forward, after_input = from_one_end(edges, starts)
    backward, before_output = (values[::-1] for values in from_one_end(edges.swapaxes(0, 1)[::-1, ::-1], ends[::-1]))
    # It halves with each node of the shortest path through a node.
    nearness = 4 * after_input * before_output
    return [
        (kinds * forward).sum(axis=0),
        (kinds * backward).sum(axis=0),
        jnp.concatenate([(kinds * values).max(axis=0) for values in (nearness, after_input, before_output)]),
        jnp.log(_LITTLE + (kinds * nearness).sum(axis=0)),
    ]


def _shared_options(space: Space) -> np.ndarray:
    """Mark the words that several decisions offer, such as an operation, in (options, positions, choices)."""
    while isinstance(space, Subset):
        space = space.base
    decisions = space.options if isinstance(space, Choices) else ()
    offers = [
        (name, at, index)
        for at, options in enumerate(decisions)
        if at not in space.ordered
        for index, name in enumerate(options)
    ]
    names = [name for name, count in collections.Counter(name for name, _, _ in offers).items() if count > 1]
    shared = np.zeros((len(names), len(space.sizes), max(space.sizes)), bool)
    for name, position, index in offers:
        if name in names:
            shared[names.index(name), position, index] = True
    return shared


def _raw_features(space: Space, archs: Array) -> list[Array]:
    """Compute groups of (features, archs) values. Architectures come last, so that every loop is vectorised."""
    names = space.node_types
    is_input, is_output = (np.array([name.startswith(end) for name in names]) for end in ("input", "output"))
    passes = np.array([name.split("/")[0] not in space.blocking_types for name in names])
    operations = passes & ~is_input & ~is_output
    types, edges, mask = jax.vmap(space.graph, out_axes=-1)(archs)
    one_hot = types[:, None] == np.arange(len(names))[None, :, None]
    starts, ends, usable = (jnp.asarray(flags)[types] & mask for flags in (is_input, is_output, passes))

    def paths_from(edges: Array, starts: Array, allowed: Array) -> Array:
        return _sweep(edges, starts, 0.0, jnp.sum, jnp.multiply, allowed.astype(jnp.float32))

    arriving = paths_from(edges, starts, usable[:, None])
    leaving = paths_from(edges.swapaxes(0, 1)[::-1, ::-1], ends[::-1], usable[::-1, None])[::-1]
    through = arriving * leaving
    live = through[:, 0] > 0
    edges, kinds = edges & live[:, None] & live[None], (one_hot & live[:, None]).astype(jnp.float32)
    paths = jnp.where(ends, through[:, 0], 0).sum(axis=0)

    # Of many numbers in order, none is tried often enough to learn anything about it alone.
    sizes = [
        1 if position in space.ordered and size > _ONE_HOT_UP_TO else size for position, size in enumerate(space.sizes)
    ]
    columns = np.concatenate([np.full(size, position) for position, size in enumerate(sizes)])
    choices = np.concatenate([np.arange(size) for size in sizes])
    groups = [archs.T[columns] == choices[:, None], archs.T[np.array(space.ordered, int)]]
    if len(shared := _shared_options(space)):
        groups.append((shared[:, columns, choices, None] & groups[0][None]).sum(axis=1))
    if operations.sum() > _PATHS_UP_TO:
        return groups

    def extreme(weights: Array, sign: int, otherwise: float) -> Array:
        """Weigh the heaviest (sign 1) or lightest (-1) path from an input to an output."""
        best = _sweep(edges, starts, -np.inf, jnp.max, jnp.add, weights)
        best = jnp.where(ends[:, None], best, -jnp.inf).max(axis=0)
        return jnp.where(jnp.isfinite(best), sign * best, otherwise)

    allowed = jnp.moveaxis(jnp.asarray(_subsets(operations))[:, types], 0, 1) & live[:, None]
    counts = jnp.where(ends[:, None], paths_from(edges, starts, allowed), 0).sum(axis=0)
    lengths = [extreme(jnp.where(allowed, sign, -jnp.inf), sign, 0) for sign in (1, -1)]
    along = [extreme(sign * kinds, sign, 0) for sign in (1, -1)]
    feeding = (edges[:, :, None] * kinds[:, None]).sum(axis=0)
    pairs = (feeding[:, :, None] * kinds[:, None]).sum(axis=0)
    into_output = pairs[:, is_output].sum(axis=1)
    degrees = [(edges.sum(axis=axis)[:, None] * kinds).sum(axis=0) for axis in (0, 1)]
    width = jnp.maximum(into_output[operations].sum(axis=0, keepdims=True), 1)
    return [
        *groups,
        jnp.concatenate([kinds.sum(axis=0), live.sum(axis=0)[None], edges.sum(axis=(0, 1))[None]]),
        jnp.concatenate([jnp.log1p(counts), counts > 0]),
        lengths[0],
        jnp.where(counts > 0, 1 / jnp.maximum(lengths[1] - 1, 1), 0),
        jnp.concatenate(along),
        pairs.reshape(-1, len(archs)),
        jnp.concatenate([*degrees, (through * kinds).sum(axis=0) / jnp.maximum(paths, 1)[None]]),
        jnp.concatenate([into_output / width, kinds.sum(axis=0) / width]),
        jnp.log(_LITTLE + kinds.sum(axis=0) / width**2),
        *_directness(edges, starts, ends, kinds),
    ]


def structural_features(space: Space) -> Features:
    """Make features that count operations, their pairs, and the paths that use only some of them, with lengths.

    Others say how directly each operation lies between the ends, and how often an option that several decisions
    offer is taken.

    Operations on no path from an input to an output are left out. Features that do not vary over a sample of
    the space, or that repeat another, are dropped.

    Args:
        space: Any space.

    Returns:
        `of`, a JAX function from (n, length) architectures to (n, d) standardised features, and `groups`, the
        (d,) kind of each feature, for `fit_process`.
    """
    rows = space.enumerate()
    if rows is None:
        sample = map_now(lambda seed: space.canonical(space.sample(jax.random.key(seed))), np.arange(_SAMPLE))
    else:
        sample = rows[np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]]
    is_small = math.prod(space.sizes) <= _TABULATED
    computed = np.indices(space.sizes, np.int32).reshape(len(space.sizes), -1).T if is_small else sample
    parts = jax.device_get(quick_jit(lambda archs: _raw_features(space, archs), is_brief=True)(computed))
    groups = np.concatenate([np.full(len(part), index) for index, part in enumerate(parts)])
    found = np.concatenate(parts, dtype=np.float32)
    values = found[:, np.ravel_multi_index(tuple(sample.T), space.sizes)] if is_small else found
    mean, spread = values.mean(axis=1), values.std(axis=1)
    standard = (values - mean[:, None]) / np.maximum(spread, 1e-4)[:, None]
    repeats = np.triu(np.abs(standard @ standard.T) > (1 - 1e-4) * len(sample), 1).any(axis=0)
    kept = np.nonzero((spread > 1e-4) & ~repeats)[0] if (spread > 1e-4).any() else np.array([0])
    # A rare feature would otherwise outweigh all the others where it occurs.
    scale = np.maximum(spread, np.maximum(np.ptp(values, axis=1) / 4, 1e-4))

    def standardised(raw: Any) -> Any:
        return ((raw[kept] - mean[kept, None]) / scale[kept, None]).T

    table = standardised(found) if is_small else None

    def of(archs: Array) -> Array:
        if table is not None:
            return jnp.asarray(table)[jnp.ravel_multi_index(tuple(archs.T), space.sizes, mode="clip")]
        return standardised(jnp.concatenate([part.astype(jnp.float32) for part in _raw_features(space, archs)]))

    return Features(of, np.unique(groups[kept], return_inverse=True)[1])
