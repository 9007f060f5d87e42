"""Testing whether the examples that share a value are nearer to each other than others of their class are.

It is an analysis of variance of a few coarse features.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from nasjax.data.pools import Pool
from nasjax.data.threads import in_threads

#: A group explains at least this share of the variance within the classes, and would do so by chance this seldom.
_LEAST_SHARE, _CHANCE = 0.15, 1e-5
_CELLS, _BANDS, _MOST_CHANNELS, _BLOCK = 4, 12, 32, 256
#: Pictures that differ by fewer levels look the same.
_GREY_LEVELS = 8


class Likeness(NamedTuple):
    """The `share` of the variance that a grouping explains, and the `chance` of as much without any cause."""

    share: float
    chance: float

    @property
    def holds(self) -> bool:
        return self.share >= _LEAST_SHARE and self.chance < _CHANCE


def codes_of(*columns: Sequence[object] | np.ndarray) -> np.ndarray:
    """Number the distinct rows of these columns, in the order in which they first occur."""
    known = dict[object, int]()
    cells = (column.tolist() if isinstance(column, np.ndarray) else column for column in columns)
    return np.array([known.setdefault(row, len(known)) for row in zip(*cells, strict=True)])


def lie_within(fine: np.ndarray, coarse: np.ndarray) -> bool:
    """Tell whether the examples with one fine code always share their coarse code."""
    seen = np.zeros(fine.max() + 1, coarse.dtype)
    seen[fine] = coarse
    return bool((seen[fine] == coarse).all())


def _cells_along(side: int) -> np.ndarray:
    """Build the (side, cells) matrix that sums the pixels of each cell."""
    starts = np.unique(np.arange(_CELLS) * side // _CELLS)
    return np.eye(len(starts), dtype=np.float32)[np.searchsorted(starts, np.arange(side), "right") - 1]


def _of_images(images: np.ndarray) -> list[np.ndarray]:
    """Describe images by their colours and contrast, and by their coarse layout."""
    values = np.moveaxis(images // _GREY_LEVELS, 3, 1).astype(np.float32, order="C")
    down, across = (_cells_along(side) for side in images.shape[1:3])
    cells, squares = down.T @ values @ across, down.T @ np.square(values) @ across
    mean, square = (sums.sum(axis=(2, 3), dtype=float) / values[0, 0].size for sums in (cells, squares))
    return [np.hstack([mean, np.sqrt(np.maximum(square - mean**2, 0))]), cells.reshape(len(images), -1)]


def _of_signals(signals: np.ndarray) -> list[np.ndarray]:
    """Describe signals by each channel's level, its strength, and its power in a few bands."""
    values = signals[:, 0, :, :_MOST_CHANNELS]
    powers = np.square(np.abs(scipy.fft.rfft(values, axis=1)))
    edges = np.unique(np.geomspace(max(powers.shape[1] / 200, 1), powers.shape[1], _BANDS + 1).astype(int))[:-1]
    bands = np.add.reduceat(powers, edges, axis=1) if len(edges) else powers
    shares = bands / (bands.sum(axis=1, keepdims=True) + 1e-30)
    return [values.mean(axis=1), values.std(axis=1), shares.reshape(len(values), -1)]


def _means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    members = scipy.sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return members @ values / np.maximum(np.bincount(codes), 1)[:, None]


def _features(pool: Pool, classes: np.ndarray) -> list[np.ndarray]:
    """Compute blocks of (count, features), less their class's mean. They are ranks, so that no outlier decides."""
    describe = _of_images if pool.images.dtype == np.uint8 else _of_signals
    pieces = in_threads(describe, np.split(pool.images, range(_BLOCK, len(classes), _BLOCK)))
    blocks = []
    for block in map(np.concatenate, zip(*pieces, strict=True)):
        ranks = np.transpose([np.searchsorted(np.sort(column), column) for column in block.T]) / len(block)
        ranks -= _means(ranks, classes)[classes]
        blocks.append(ranks / np.maximum(ranks.std(axis=0), 1e-9))
    return blocks


def _likeness(blocks: Sequence[np.ndarray], codes: np.ndarray, fitted: int) -> Likeness:
    """Compare the variance within equal codes with that between them, in the block that shows it best.

    `fitted` means were taken out of the blocks before.
    """
    is_repeated, results = np.bincount(codes)[codes] > 1, [Likeness(0.0, 1.0)]
    within_count = int(is_repeated.sum()) - len(np.unique(codes[is_repeated]))
    between_count = len(codes) - within_count - fitted
    for block in blocks if within_count > 0 and between_count > 0 else ():
        total, within = np.square(block).sum(), np.square(block - _means(block, codes)[codes]).sum()
        # Features that go together count as fewer.
        features = total**2 / max(np.square(block.T @ block).sum(), 1e-30)
        ratio = (total - within) / between_count / max(within / within_count, 1e-30)
        share = 1 - within / within_count / max(total / (within_count + between_count), 1e-30)
        results.append(Likeness(share, scipy.special.fdtrc(features * between_count, features * within_count, ratio)))
    return max(results, key=lambda likeness: (likeness.holds, likeness.share))


class Judge:
    """Tests groupings of a pool. Its features are computed only once there is one to test."""

    def __init__(self, pool: Pool) -> None:
        labels, self._pool = pool.manifest.label, pool
        self.classes = codes_of(labels) if labels.ndim == 1 else np.zeros(len(labels), int)

    @functools.cached_property
    def _blocks(self) -> list[np.ndarray]:
        return _features(self._pool, self.classes)

    def likeness(self, codes: np.ndarray, units: np.ndarray, beside: np.ndarray | None = None) -> Likeness:
        """Measure how alike the examples with equal codes are.

        The examples of one unit count once, since they are known to be alike. What `beside` explains counts for
        nothing.
        """
        first, blocks = np.unique(units, return_index=True)[1], self._blocks
        blocks = blocks if beside is None else [block - _means(block, beside)[beside] for block in blocks]
        blocks = [_means(block, units) for block in blocks]
        results = [_likeness([block - block.mean(axis=0) for block in blocks], codes[first], 1)]
        # Each class may number its videos from one.
        if lie_within(units, self.classes):
            results.append(_likeness(blocks, codes_of(codes[first], self.classes[first]), self.classes.max() + 1))
        return max(results, key=lambda likeness: (likeness.holds, likeness.share))
