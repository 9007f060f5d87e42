"""Signals, from arrays, as (count, 1, time, channels) float32: images of one row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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
