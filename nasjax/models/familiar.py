"""How far a signal lies from all that a model was trained on, by each channel's level and swing.

A channel's level is the middle of its lowest and its highest value in a window, and its swing their difference. Both
take a chip only comparisons, and it finds the very same ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nasjax.storage.writing import shortest

#: A swing may be so many times under the trained ones, or over them.
_MARGIN = 4.0
#: This share of each class may be flat by mishap, without making flat signals familiar.
_FLAT = 0.01
#: This keeps a division by a swing finite.
TINY = np.float32(1e-30)


class Channel(NamedTuple):
    """The familiar levels lie within `reach` of `level`, and the swings from `least` to `most`. Zero sets no bound."""

    level: float = 0.0
    reach: float = 0.0
    least: float = 0.0
    most: float = 0.0


Familiar = tuple[Channel, ...]


def stored(rows: Sequence[Sequence[float]] | None) -> Familiar:
    return tuple(Channel(*row) for row in rows or ())


def familiar_from(signals: np.ndarray, labels: np.ndarray, reads_levels: bool, gains: Sequence[float]) -> Familiar:
    """Bound (count, 1, steps, channels) training signals, which were also heard at these lowest and highest gains."""
    lowest, highest = signals.min(axis=(1, 2)).astype(float), signals.max(axis=(1, 2)).astype(float)
    levels, swings = (lowest + highest) / 2, highest - lowest
    # A rare class may be the only still one.
    by_class = [swings[labels == label] for label in np.unique(labels)] if labels.ndim == 1 else [swings]
    least = np.min([np.quantile(each, _FLAT, axis=0) for each in by_class], axis=0)
    bounds = (
        (levels.min(axis=0) + levels.max(axis=0)) / 2 * reads_levels,
        (np.ptp(levels, axis=0) / 2 + highest.max(axis=0) - lowest.min(axis=0)) * reads_levels,
        least * gains[0] / _MARGIN,
        swings.max(axis=0) * gains[1] * _MARGIN,
    )
    return tuple(Channel(*map(shortest, row)) for row in np.array(bounds, np.float32).T)


def factors(familiar: Familiar) -> np.ndarray:
    """Give each channel's (4,) level, inverse of its reach, least swing and inverse of its most."""
    table = np.array(familiar, float)
    table[:, 1::2] = np.divide(1, table[:, 1::2], out=np.zeros((len(table), 2)), where=table[:, 1::2] > TINY)
    return table.astype(np.float32)


def distances(familiar: Familiar, signals: np.ndarray) -> np.ndarray:
    """Give the (count,) distances of prepared signals. Beyond 1 they are unfamiliar."""
    if not familiar:
        return np.zeros(len(signals), np.float32)
    level, per_reach, least, per_most = factors(familiar).T[:, None]
    lowest, highest = signals.min(axis=(1, 2)), signals.max(axis=(1, 2))
    with np.errstate(over="ignore"):
        swing = highest - lowest
        terms = np.abs((lowest + highest) / 2 - level) * per_reach, least / (swing + TINY), swing * per_most
    return np.max(terms, axis=(0, 2))
