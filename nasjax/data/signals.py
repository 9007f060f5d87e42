"""Signals, from arrays, as (count, 1, time, channels) float32: images of one row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from nasjax.data import limits
from nasjax.errors import InputError, warn


def as_floats(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise InputError(f"{name} must hold no NaN, gap or infinity. Fill those in, or drop them.")
    return values


def as_rows(examples: Any, name: str, channels_first: bool | None = None) -> np.ndarray:
    """From (count, time), (count, time, channels), or signals that are rows already."""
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
    return as_floats(examples, name)[:, None]


def stacked(recordings: Sequence[np.ndarray], length: int) -> np.ndarray:
    """(count, length, channels). Each keeps its middle, or is padded with its mean."""
    channels = recordings[0].shape[1]
    limits.check("bytes of decoded images", 4 * len(recordings) * length * channels, "The data", "Lower --size.")
    result, changed = np.empty((len(recordings), length, channels), np.float32), 0
    for row, values in zip(result, recordings, strict=True):
        kept, changed = min(length, len(values)), changed + (len(values) != length)
        row[:] = values.mean(axis=0)
        row[(length - kept) // 2 :][:kept] = values[(len(values) - kept) // 2 :][:kept]
    if changed:
        warn(f"{changed:,} signals are not {length:,} steps long, and are cut or padded to that.")
    return result


def resampling_taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """(new, taps) the steps that each new one reads, and their shares: `pixels.resampling` without its zeros."""
    reach, centres = max(old / new, 1), (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    steps = np.floor(centres - reach).astype(np.int32) + 1 + np.arange(math.ceil(2 * reach), dtype=np.int32)
    shares = np.maximum(1 - np.abs(steps - centres) / reach, 0) * ((steps >= 0) & (steps < old))
    return steps.clip(0, old - 1), (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32)


def before_resampling(rows: np.ndarray, length: int) -> np.ndarray:
    """Signals of this length that resample to these. What the resampling lost stays lost."""
    count, _, new, channels = rows.shape
    steps, shares = resampling_taps(length, new)
    matrix = sparse.csc_array(
        (shares.ravel().astype(float), (np.indices(steps.shape)[0].ravel(), steps.ravel())), (new, length)
    )
    # The least-squares solution is the smallest, so the mean is kept out of it.
    means = rows.mean(axis=2, keepdims=True, dtype=float)
    values = np.moveaxis(rows - means, 2, 0).reshape(new, -1)
    if new < length:
        values = matrix.T @ splu((matrix @ matrix.T).tocsc()).solve(values)
    else:
        values = splu((matrix.T @ matrix).tocsc()).solve(matrix.T @ values)
    return (np.moveaxis(values.reshape(length, count, 1, channels), 0, 2) + means).astype(np.float32)
