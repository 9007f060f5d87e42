"""Recognising a stretch of a signal again, wherever another window or another file begins.

An example is marked by the hashes of a few short runs of its steps, the first and the last among them. Another one
that overlaps it holds one of those runs. Half of the marks are of the values themselves, and half of where the signal
bends up and down, which rounding and a change of unit seldom alter. They are part of the stored format.
"""

import collections
from collections.abc import Iterator

import numpy as np
import scipy

_PLACES = 8
MARKS = 2 * _PLACES
#: A run that holds fewer bits might recur by chance.
_FEWEST_BITS = 56
#: A run whose bends repeat so closely after some lag is of a tone, which every such tone would match.
_PERIODIC = 0.6
_FEWEST_STEPS, _BATCH_VALUES, _FILTER_BITS = 16, 2**21, 22
_BASE = 0x9E3779B97F4A7C15


def _run_lengths(steps: int) -> tuple[int, int]:
    """Return the steps in a run of values, and in a run of bends."""
    return min(max(steps // 8, 8), 32), min(steps // 2, 128)


def _bends(values: np.ndarray) -> np.ndarray:
    """Return the signs of the second differences along the last axis but one. Mere rounding counts as straight."""
    bends = np.diff(values, 2, axis=-2)
    return np.sign(bends) * (np.abs(bends) > 1e-6 * (np.abs(values[..., 2:, :]) + np.abs(values[..., :-2, :])))


def _powers(base: int, count: int) -> np.ndarray:
    return np.cumprod(np.full(count, base, np.uint64))


def _hashes(values: np.ndarray, length: int) -> np.ndarray:
    """Hash each run of this length in (..., steps, channels) to (..., starts), by a rolling sum that wraps around."""
    codes = (values + np.float32(0)).view(np.uint32).astype(np.uint64) @ _powers(_BASE + 2, values.shape[-1])
    codes ^= codes >> np.uint64(29)
    sums = np.cumsum(codes * _powers(_BASE, codes.shape[-1]), axis=-1)
    runs = sums[..., length - 1 :].copy()
    runs[..., 1:] -= sums[..., :-length]
    return runs * _powers(pow(_BASE, -1, 2**64), runs.shape[-1])


def _batches(signals: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows and the values of a few signals at a time, all of one length."""
    by_length = collections.defaultdict(list)
    for row, signal in enumerate(signals):
        by_length[signal.shape].append(row)
    for shape, rows in by_length.items():
        count = _BATCH_VALUES // (shape[0] * shape[1]) + 1
        for first in range(0, len(rows), count) if shape[0] >= _FEWEST_STEPS else ():
            batch = rows[first : first + count]
            yield np.array(batch), np.stack([signals[row] for row in batch]).astype(np.float32, copy=False)


def _runs(values: np.ndarray, length: int) -> np.ndarray:
    starts = np.linspace(0, values.shape[1] - length, _PLACES).astype(int)
    return values[:, starts[:, None] + np.arange(length)]


def _bits_in(runs: np.ndarray) -> np.ndarray:
    """Estimate each run's information from its second differences, in units of the signal's resolution."""
    gaps = np.diff(np.sort(runs.reshape(len(runs), -1, runs.shape[-1]), axis=1), axis=1)
    resolution = np.where(gaps > 0, gaps, np.inf).min(axis=1)
    bits = np.log2(1 + np.abs(np.diff(runs, 2, axis=2)) / resolution[:, None, None])
    return bits.sum(axis=(2, 3))


def _are_irregular(bends: np.ndarray) -> np.ndarray:
    steps, energy = bends.shape[2], np.square(bends).sum(axis=(2, 3))
    spectra = scipy.fft.rfft(np.ascontiguousarray(np.moveaxis(bends, 3, 0)), 2 * scipy.fft.next_fast_len(steps, True))
    repeats = np.abs(scipy.fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=0))[..., 2 : steps // 2]).max(axis=2)
    return (energy >= _FEWEST_BITS) & (repeats < _PERIODIC * energy)


def marks_of(signals: np.ndarray) -> np.ndarray:
    """Compute (count, MARKS) marks for signals of (steps, channels). A run that could recur by chance gets zero."""
    marks = np.zeros((len(signals), MARKS), np.uint64)
    for rows, values in _batches(signals):
        short, long = _run_lengths(values.shape[1])
        runs, bends = _runs(values, short), _bends(_runs(values, long))
        marks[rows, :_PLACES] = _hashes(runs, short)[..., 0] * (_bits_in(runs) >= _FEWEST_BITS)
        marks[rows, _PLACES:] = _hashes(bends, long - 2)[..., 0] * _are_irregular(bends)
    return marks


def shared(marks: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Pair rows of the marks with the signals that hold one of them, as (2, count). Of equal marks the first counts."""
    known, first = np.unique(marks, return_index=True)
    known, owners = known[known > 0], first[known > 0] // MARKS
    shift, may_be_known = np.uint64(64 - _FILTER_BITS), np.zeros(2**_FILTER_BITS, bool)
    may_be_known[known >> shift] = True
    pairs = [np.zeros((2, 0), int)]
    for rows, values in _batches(signals) if len(known) else ():
        short, long = _run_lengths(values.shape[1])
        for hashes in (_hashes(values, short), _hashes(_bends(values), long - 2)):
            row, start = np.nonzero(may_be_known[hashes >> shift])
            places = np.searchsorted(known, hashes[row, start]) % len(known)
            is_found = known[places] == hashes[row, start]
            pairs.append(np.stack([owners[places[is_found]], rows[row[is_found]]]))
    return np.hstack(pairs)
