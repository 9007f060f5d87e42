"""Which examples are copies of one another, and which only look alike.

No fixed distance tells the two apart, since two pairs of trousers are nearer than a photograph and its turned copy.
So a copy must be far nearer than the example's other neighbours are.
"""

from collections.abc import Callable, Iterable

import numpy as np
import scipy

from nasjax.data.neighbours import Points, nearest
from nasjax.data.signatures import PLAIN_VIEWS, Signatures
from nasjax.data.threads import in_threads

#: Links are (2, count) pairs of examples.
Links = np.ndarray
#: More copies of one picture than this are taken for a crowd of pictures that look alike.
_NEIGHBOURS = 64
#: Squared distances between unit vectors: the most between copies, and what rounding to int8 adds.
_FARTHEST_EDGES, _FARTHEST_OUTLINES, _ROUNDING = 0.3, 0.01, 3e-4
#: These are the most between the echoes of copies, and of overlapping sounds. Among 1,800 spoken words, the nearest two
#: that are no copies lie at 0.9.
_FARTHEST_ECHOES, _FARTHEST_OVERLAP = 0.7, 0.9
#: The neighbour of this rank shows how near other pictures come, if the copies are few.
_STRANGER = 6
#: If over this share of the examples are plainly copies, doubtful pairs count too, up to this factor farther.
_AUGMENTED, _LENIENT = 0.25, 1.8
#: Simple figures, such as digits, come near one another by chance.
_STRICT = 0.4


def equal(values: np.ndarray) -> Links:
    """Link the examples that have the same value, unless it is zero."""
    rows = np.flatnonzero(values)
    _, first, inverse = np.unique(values[rows], return_index=True, return_inverse=True)
    return np.stack([rows, rows[first[inverse]]])


def units(links: Iterable[Links], count: int) -> np.ndarray:
    """Number the examples so that all those which a chain of links joins share a number."""
    ends = np.hstack([np.zeros((2, 0), int), *links])
    edges = scipy.sparse.coo_array((np.ones(ends.shape[1], bool), ends), (count, count))
    return scipy.sparse.csgraph.connected_components(edges, directed=False)[1]


def _points(views: np.ndarray, rows: np.ndarray) -> Points:
    owners, view = np.nonzero(views.any(axis=2) & rows[:, None])
    return Points(views[owners, view], owners)


def _before_a_gap(distances: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Return each row's largest distance that stays below the `most` which the next distance allows."""
    return np.where(distances[:, :-1] + _ROUNDING < most[:, 1:], distances[:, :-1], -1).max(axis=1)


def _reach_of_edges(distances: np.ndarray, leniency: np.ndarray | float) -> np.ndarray:
    farthest = _FARTHEST_EDGES * np.sqrt(leniency)
    by_gap = _before_a_gap(distances, np.minimum(0.3 * leniency * distances * np.sqrt(distances), farthest))
    return np.maximum(by_gap, np.minimum(0.27 * leniency * distances[:, [_STRANGER]] ** 2, farthest)[:, 0] - _ROUNDING)


def _reach_of_outlines(distances: np.ndarray, leniency: np.ndarray | float) -> np.ndarray:
    return _before_a_gap(
        distances, leniency * np.maximum(leniency, 1) * np.minimum(0.05 * distances, _FARTHEST_OUTLINES)
    )


def _reach_of_echoes(
    distances: np.ndarray, leniency: np.ndarray | float, farthest: float = _FARTHEST_ECHOES
) -> np.ndarray:
    return np.minimum(0.6 * distances[:, _NEIGHBOURS // 2], farthest)


def nearest_echoes(known: np.ndarray, asked: np.ndarray) -> Links:
    """Pair each asked sound with the known ones that it mostly overlaps. Unlike `near_copies`, it follows no chain."""
    points, queries = (_points(echoes[:, None], np.ones(len(echoes), bool)) for echoes in (known, asked))
    if not len(points.owners) or not len(queries.owners):
        return np.zeros((2, 0), int)
    neighbours, distances = nearest(points, queries._replace(owners=queries.owners + len(known)), _NEIGHBOURS + 1)
    rows, ranks = np.nonzero(distances <= _reach_of_echoes(distances, 1, _FARTHEST_OVERLAP)[:, None])
    return np.stack([neighbours[rows, ranks], queries.owners[rows]])


def _near(
    views: np.ndarray, intricate: np.ndarray, asked: np.ndarray, reach_of: Callable[..., np.ndarray]
) -> list[Links]:
    """Link near examples twice: first the plain copies alone, and then the doubtful ones too."""
    points, queries = (_points(views[:, :PLAIN_VIEWS], rows) for rows in (np.ones_like(asked), asked))
    enlarged = _points(views[:, PLAIN_VIEWS:], asked)
    (neighbours, distances), (partners, apart) = in_threads(
        lambda asking: nearest(points, *asking), [(queries, _NEIGHBOURS + 1), (enlarged, 1)]
    )

    def within(leniency: np.ndarray | float) -> Links:
        reach, reaches = reach_of(distances, leniency), np.full(len(views), -1.0)
        reaches[queries.owners] = reach
        (rows, ranks), close = np.nonzero(distances <= reach[:, None]), apart[:, 0] <= reaches[enlarged.owners]
        return np.hstack(
            [[queries.owners[rows], neighbours[rows, ranks]], [enlarged.owners[close], partners[close, 0]]]
        )

    return [within(np.where(intricate[queries.owners, None], 1, _STRICT)), within(_LENIENT)]


def without_crowds(links: Links, classes: np.ndarray, intricate: np.ndarray) -> Links:
    """Drop the links among simple figures that make up most of their class, or a long chain.

    Such a crowd is only what its class looks like.
    """
    sets, class_codes = units([links], len(classes)), np.unique(classes, return_inverse=True)[1]
    sizes = np.bincount(sets)[sets]
    is_large = sizes > np.clip(np.bincount(class_codes)[class_codes] / 2, 2, _NEIGHBOURS)
    is_crowd = is_large & (2 * np.bincount(sets, intricate)[sets] <= sizes)
    return links[:, ~is_crowd[links[0]]]


def near_copies(signatures: Signatures, classes: np.ndarray, asked: np.ndarray | None = None) -> Links:
    """Link the examples that are altered copies of each other.

    Exact copies are left to `equal`. With the mask `asked`, only those examples' copies are looked for.
    """
    # Each distinct example counts once, in the order of its content, so the order of the files decides nothing.
    order = np.lexsort((~signatures.outlines.any(axis=1), signatures.digests))
    starts = np.flatnonzero(np.r_[True, np.diff(signatures.digests[order]) != 0])
    rows = order[starts]
    wanted = np.ones(len(rows), bool) if asked is None else np.logical_or.reduceat(asked[order], starts)
    intricate = signatures.intricate[rows]
    kinds = (
        (signatures.edges, _reach_of_edges),
        (signatures.outlines[:, None], _reach_of_outlines),
        (signatures.echoes[:, None], _reach_of_echoes),
    )
    plain, doubtful = (
        np.hstack([without_crowds(links, classes[rows], intricate) for links in by_kind])
        for by_kind in zip(*(_near(views[rows], intricate, wanted, reach_of) for views, reach_of in kinds), strict=True)
    )
    is_augmented = len(np.unique(plain[0])) > _AUGMENTED * wanted.sum()
    return rows[np.hstack([plain, doubtful]) if is_augmented else plain]
