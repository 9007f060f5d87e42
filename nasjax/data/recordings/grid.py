"""Placing a log's rows on an even grid of time, so that what was lost shifts nothing."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy

#: Gaps of the harmless length are bridged at any rate. Longer ones are bridged up to the most steps and seconds.
HARMLESS_STEPS, _MOST_BRIDGED, _BRIDGED_SECONDS = 2, 25, 0.25
#: A late stamp is followed by early ones. A delay that lasts for this many stamps is a loss.
_LASTING = 32
#: A radio's packets come more often than this, in seconds, and hold no more rows.
_PACKET_SECONDS, _PACKET_ROWS = 0.5, 64
#: The rate has changed if this many blocks of stamps in a row all have a period that differs by this factor.
_BLOCKS, _BLOCK, _CHANGE = 3, 64, 1.2


class Grid(NamedTuple):
    """A clock's `period`, with the steps that were `lost` before each row, and each row's rising `times`."""

    period: float
    lost: np.ndarray
    times: np.ndarray


def most_bridged(rate: float | None) -> int:
    """Return the most lost steps in a row that are bridged at this rate. A longer gap ends a recording."""
    return int(np.clip(round(_BRIDGED_SECONDS * (rate or 0)), HARMLESS_STEPS, _MOST_BRIDGED))


def _ticks(seconds: np.ndarray) -> np.ndarray:
    """Find the rows that have a stamp of their own.

    A coarse clock stamps several rows alike, and a radio's receiver nearly so.
    """
    steps = np.diff(seconds)
    rising = steps[steps > 0]
    least = 4 * np.median(rising)
    waits = rising[rising > least]
    are_packets = (
        len(waits) > max(3, len(steps) / _PACKET_ROWS) and len(waits) * np.median(waits) > rising[rising <= least].sum()
    )
    ticks = np.flatnonzero(steps > (least if are_packets and np.median(waits) < _PACKET_SECONDS else 0)) + 1
    # The first stamp of a coarse clock may have begun before the file did.
    return np.r_[0, ticks] if ticks[0] == 1 or len(ticks) == 1 else ticks


def grid_of(seconds: np.ndarray) -> Grid:
    """Fit an even grid to stamps that rise but for jitter. Stamps that never rise are taken to be a second apart."""
    if not (np.diff(seconds) > 0).any():
        return Grid(1.0, np.zeros(len(seconds), int), seconds[0] + np.arange(len(seconds)))
    ticks = _ticks(seconds)
    rows, waits = np.diff(ticks), np.diff(seconds[ticks])
    excess = waits / np.median((waits / rows)[waits > 0]) - rows
    delay = np.cumsum(excess)
    lasting = scipy.ndimage.minimum_filter1d(delay, _LASTING, mode="nearest", origin=-_LASTING // 2) - (delay - excess)
    is_lost = lasting > np.maximum(0.75 * rows, 6 * np.median(np.abs(excess)))
    period, lost = float(waits[~is_lost].sum() / rows[~is_lost].sum()), np.zeros(len(seconds), int)
    lost[ticks[1:][is_lost]] = np.maximum(np.rint(waits / period - rows)[is_lost], 1)
    steps = np.arange(len(seconds))
    latest = ticks[np.maximum(np.searchsorted(ticks, steps, "right") - 1, 0)]
    times, least = seconds[latest] + (steps - latest) * period, steps * period / 10
    return Grid(period, lost, np.maximum.accumulate(times - least) + least)


def changes_of_rate(seconds: np.ndarray) -> list[int]:
    """Find the rows from which a logger ran at another rate."""
    steps = np.diff(seconds)
    blocks = steps[: len(steps) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    if len(blocks) < 2 * _BLOCKS or not ((usual := np.median(blocks, axis=1)) > 0).all():
        return []
    periods = np.log(np.mean(blocks, axis=1, where=(blocks < 1.75 * usual[:, None]) & (blocks > 0)))
    runs = np.lib.stride_tricks.sliding_window_view(periods, _BLOCKS)
    before, after = runs[:-_BLOCKS], runs[_BLOCKS:]
    apart = np.maximum(after.min(axis=1) - before.max(axis=1), before.min(axis=1) - after.max(axis=1))
    changes = list[int]()
    for block in (np.flatnonzero(apart > np.log(_CHANGE)) + _BLOCKS).tolist():
        near = np.log(steps[(block - 1) * _BLOCK : (block + 1) * _BLOCK].clip(1e-12))
        nearer_before = np.abs(near - periods[block - 2]) < np.abs(near - periods[block + 1])
        row = (block - 1) * _BLOCK + int(np.cumsum(nearer_before - 0.5).argmax()) + 1
        changes += [row] if not changes or row > changes[-1] + 2 * _BLOCK else []
    return changes


def _run_lengths(flags: np.ndarray) -> np.ndarray:
    """Give each true flag the length of its run, and the other flags zero."""
    lengths = np.diff(np.flatnonzero(np.r_[True, flags[1:] != flags[:-1], True]))
    return np.repeat(lengths, lengths) * flags


def bridge(values: np.ndarray, most: int) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Draw a line through each channel's short runs of NaN, in place.

    Returns:
        The longest run that each step lies in, and the stretches between those that are too long or at an end.
    """
    gaps, steps = np.zeros(len(values), int), np.arange(len(values))
    for channel in values.T:
        if (is_missing := np.isnan(channel)).any():
            known = np.flatnonzero(~is_missing)
            runs = _run_lengths(is_missing)
            is_outside = (steps < known[0]) | (steps > known[-1]) if len(known) else is_missing
            gaps = np.maximum(gaps, np.where(is_outside, most + 1, runs))
            channel[is_missing] = np.interp(steps[is_missing], known, channel[known]) if len(known) else 0
    edges = np.flatnonzero(np.diff(np.r_[True, gaps > most, True])).tolist()
    return gaps, list(itertools.islice(itertools.pairwise(edges), 0, None, 2))
