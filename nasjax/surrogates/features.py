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

from nasjax.core.network import AnyArray
from nasjax.core.space import Graph, Space, map_now
from nasjax.spaces.choices import Choices
from nasjax.spaces.subsets import Subset

_SAMPLE = 2000
#: A space with no more combinations has its features in a table, so that no searcher compiles them again.
_TABULATED = 2**14
_VALUES_AT_A_TIME, _FEWEST_AT_A_TIME = 2**20, 128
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


def _library_of(array: AnyArray) -> Any:
    """NumPy computes a sample's features sooner than XLA would compile them, and JAX those of a round's pool."""
    return np if isinstance(array, np.ndarray) else jnp


def _subsets(operations: np.ndarray) -> np.ndarray:
    """Mark the types that a path may use, as (subsets, types) booleans. Many operations get only the extremes."""
    indices = np.nonzero(operations)[0]
    count = len(indices)
    sizes = range(1, count + 1) if count <= _ALL_SUBSETS_UP_TO else (1, count - 1, count)
    chosen = [subset for size in sizes for subset in itertools.combinations(indices, size)]
    return np.array([~operations | np.isin(np.arange(len(operations)), subset) for subset in chosen or [()]])


def _sweep(
    edges: AnyArray,
    starts: AnyArray,
    empty: float,
    combine: Callable[..., Any],
    extend: Callable[..., Any],
    weights: AnyArray,
) -> Any:
    """Accumulate the nodes' `weights` along all paths, by dynamic programming. Arrays are (nodes, ..., archs)."""
    xp = _library_of(edges)

    def reached(node: Any, earlier: Any) -> Any:
        arriving = xp.where(edges[: len(earlier), node, None], earlier, empty)
        return extend(xp.where(starts[node][None], float(empty == 0), combine(arriving, axis=0)), weights[node])

    values = xp.full(weights.shape, empty, np.float32)
    if xp is jnp:
        return lax.fori_loop(0, len(values), lambda node, values: values.at[node].set(reached(node, values)), values)
    for node in range(len(values)):
        values[node] = reached(node, values[: node + 1])
    return values


def _directness(edges: AnyArray, starts: AnyArray, ends: AnyArray, kinds: AnyArray) -> list[AnyArray]:
    """Measure for each type how often a random walk from either end meets it, and how near to the ends it lies."""
    xp = _library_of(edges)

    def from_one_end(edges: AnyArray, starts: AnyArray) -> tuple[AnyArray, AnyArray]:
        ways = xp.maximum(edges.sum(axis=1), 1).astype(np.float32)[:, None]
        visits = ways * _sweep(edges, starts, 0.0, xp.sum, xp.multiply, 1 / ways)
        return visits, 2 * _sweep(edges, starts, 0.0, xp.max, xp.multiply, xp.full_like(ways, 0.5))

    forward, after_input = from_one_end(edges, starts)
    backward, before_output = (values[::-1] for values in from_one_end(edges.swapaxes(0, 1)[::-1, ::-1], ends[::-1]))
    # It halves with each node of the shortest path through a node.
    nearness = 4 * after_input * before_output
    return [
        (kinds * forward).sum(axis=0),
        (kinds * backward).sum(axis=0),
        xp.concatenate([(kinds * values).max(axis=0) for values in (nearness, after_input, before_output)]),
        xp.log(_LITTLE + (kinds * nearness).sum(axis=0)),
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


def _raw_features(space: Space, archs: Any, graphs: Graph) -> list[Any]:
    """Compute groups of (features, archs) values. Architectures come last, so that every loop is vectorised."""
    xp, names = _library_of(archs), space.node_types
    is_input, is_output = (np.array([name.startswith(end) for name in names]) for end in ("input", "output"))
    passes = np.array([name.split("/")[0] not in space.blocking_types for name in names])
    operations = passes & ~is_input & ~is_output
    types, edges, mask = graphs
    one_hot = types[:, None] == np.arange(len(names))[None, :, None]
    starts, ends, usable = (xp.asarray(flags)[types] & mask for flags in (is_input, is_output, passes))

    def paths_from(edges: AnyArray, starts: AnyArray, allowed: AnyArray) -> AnyArray:
        return _sweep(edges, starts, 0.0, xp.sum, xp.multiply, allowed.astype(np.float32))

    arriving = paths_from(edges, starts, usable[:, None])
    leaving = paths_from(edges.swapaxes(0, 1)[::-1, ::-1], ends[::-1], usable[::-1, None])[::-1]
    through = arriving * leaving
    live = through[:, 0] > 0
    edges, kinds = edges & live[:, None] & live[None], (one_hot & live[:, None]).astype(np.float32)
    paths = xp.where(ends, through[:, 0], 0).sum(axis=0)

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

    def extreme(weights: AnyArray, sign: int, otherwise: float) -> AnyArray:
        """Weigh the heaviest (sign 1) or lightest (-1) path from an input to an output."""
        best = _sweep(edges, starts, -np.inf, xp.max, xp.add, weights)
        best = xp.where(ends[:, None], best, -np.inf).max(axis=0)
        return xp.where(xp.isfinite(best), sign * best, otherwise)

    allowed = xp.moveaxis(xp.asarray(_subsets(operations))[:, types], 0, 1) & live[:, None]
    counts = xp.where(ends[:, None], paths_from(edges, starts, allowed), 0).sum(axis=0)
    lengths = [extreme(xp.where(allowed, np.float32(sign), -np.inf), sign, 0) for sign in (1, -1)]
    along = [extreme(sign * kinds, sign, 0) for sign in (1, -1)]
    feeding = (edges[:, :, None] * kinds[:, None]).sum(axis=0)
    pairs = (feeding[:, :, None] * kinds[:, None]).sum(axis=0)
    into_output = pairs[:, is_output].sum(axis=1)
    degrees = [(edges.sum(axis=axis)[:, None] * kinds).sum(axis=0) for axis in (0, 1)]
    width = xp.maximum(into_output[operations].sum(axis=0, keepdims=True), 1)
    return [
        *groups,
        xp.concatenate([kinds.sum(axis=0), live.sum(axis=0)[None], edges.sum(axis=(0, 1))[None]]),
        xp.concatenate([xp.log1p(counts), counts > 0]),
        lengths[0],
        xp.where(counts > 0, 1 / xp.maximum(lengths[1] - 1, 1), 0),
        xp.concatenate(along),
        pairs.reshape(-1, len(archs)),
        xp.concatenate([*degrees, (through * kinds).sum(axis=0) / xp.maximum(paths, 1)[None]]),
        xp.concatenate([into_output / width, kinds.sum(axis=0) / width]),
        xp.log(_LITTLE + kinds.sum(axis=0) / width**2),
        *_directness(edges, starts, ends, kinds),
    ]


def _computed_now(space: Space, archs: np.ndarray) -> list[np.ndarray]:
    """Compute the groups on the host, in pieces that fit a cache."""
    graphs = map_now(space.graph, archs)
    values_of_one = graphs.edges[0].size * min(len(space.node_types), _PATHS_UP_TO)
    step = max(_VALUES_AT_A_TIME // values_of_one, _FEWEST_AT_A_TIME)

    def of_piece(rows: slice) -> list[np.ndarray]:
        return _raw_features(space, archs[rows], Graph(*(np.moveaxis(part[rows], 0, -1).copy() for part in graphs)))

    pieces = [of_piece(slice(first, first + step)) for first in range(0, len(archs), step)]
    return [np.concatenate(parts, axis=1) for parts in zip(*pieces, strict=True)]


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
    parts = _computed_now(space, computed)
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
        parts = _raw_features(space, jnp.asarray(archs), jax.vmap(space.graph, out_axes=-1)(archs))
        return standardised(jnp.concatenate([part.astype(jnp.float32) for part in parts]))

    return Features(of, np.unique(groups[kept], return_inverse=True)[1])
