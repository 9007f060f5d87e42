"""Turning arrays of signals into (count, 1, time, channels) float32, and resampling them."""

import functools
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import scipy
from numpy.typing import ArrayLike

from nasjax.data.resampling import resampling_matrix, resampling_taps
from nasjax.errors import InputError, warn

_MOST_KEPT_RATE = 16_000


def as_floats(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise InputError(f"{name} must hold no NaN, gap or infinity. Fill those in, or drop them.")
    return values


def _without_padding(series: np.ndarray) -> np.ndarray:
    """Replace the NaN before or after a short series by its mean."""
    if series.dtype.kind != "f" or not (gaps := np.isnan(series)).any():
        return series
    outside = np.minimum.accumulate(gaps, axis=1) | np.minimum.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]
    counts = (~gaps).sum(axis=1, keepdims=True)
    means = np.nansum(series, axis=1, keepdims=True, dtype=float) / np.maximum(counts, 1)
    return np.where(outside & (counts > 0), means, series)


def as_rows(examples: ArrayLike, name: str, channels_first: bool | None = None) -> np.ndarray:
    """Bring (count, time) or (count, time, channels) signals to (count, 1, time, channels) float32."""
    try:
        examples = np.asarray(examples)
    except ValueError:
        raise InputError(
            f"The signals of {name} differ in length. Cut them alike, or give a folder of files."
        ) from None
    if examples.ndim == 4 and examples.shape[1] == 1:
        examples = examples[:, 0]
    if examples.ndim not in (2, 3) or not examples.size:
        raise InputError(f"As signals, {name} must have shape (count, time[, channels]), not {examples.shape}.")
    examples = np.atleast_3d(examples.swapaxes(1, -1) if channels_first else examples)
    if channels_first is None and examples.shape[2] > examples.shape[1]:
        warn(
            f"Reading {name} as {examples.shape[1]} steps of {examples.shape[2]} channels. If time is the last axis,"
            " use --set input.channels_first=true."
        )
    return as_floats(_without_padding(examples), name)[:, None]


def kept_share(rate: float | None) -> Fraction:
    """Return the share of a sound's steps that is held in memory, where it has 16 kHz at most."""
    return Fraction(_MOST_KEPT_RATE, max(round(rate or 0), _MOST_KEPT_RATE))


def resampled(rows: np.ndarray, length: int) -> np.ndarray:
    """Resample (count, 1, time, channels) signals to this length, by the filter's taps."""
    if rows.shape[2] == length:
        return rows
    steps, shares = resampling_taps(rows.shape[2], length)
    return sum(rows[:, :, tap] * share[None, None, :, None] for tap, share in zip(steps.T, shares.T, strict=True))  # type: ignore[return-value]


@functools.lru_cache(maxsize=4)
def _inverse(old: int, new: int) -> Callable[[np.ndarray], np.ndarray]:
    matrix = resampling_matrix(old, new)
    solve = scipy.sparse.linalg.splu((matrix @ matrix.T if new < old else matrix.T @ matrix).tocsc()).solve
    return (lambda values: matrix.T @ solve(values)) if new < old else lambda values: solve(matrix.T @ values)


def before_resampling(rows: np.ndarray, length: int) -> np.ndarray:
    """Reconstruct signals of this length that resample to these. What the resampling lost stays lost."""
    count, _, new, channels = rows.shape
    # The least-squares solution is the smallest, so the mean is kept out of it.
    means = rows.mean(axis=2, keepdims=True, dtype=float)
    values = np.moveaxis(rows - means, 2, 0).reshape(new, -1)
    values = _inverse(length, new)(values)
    return (np.moveaxis(values.reshape(length, count, 1, channels), 0, 2) + means).astype(np.float32)
