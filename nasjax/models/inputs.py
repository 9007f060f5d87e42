"""Bringing new examples to the form of those that a model learned from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import folders, pixels, signals
from nasjax.data.entries import Entry
from nasjax.data.images import SignalSource
from nasjax.errors import InputError
from nasjax.graph.graph import Shape


def _files(given: Any) -> list[Path | Entry] | None:
    if isinstance(given, str | os.PathLike):
        given = [given]
    if isinstance(given, Sequence) and given and isinstance(given[0], str | os.PathLike | Entry):
        return [each if isinstance(each, Entry) else Path(each) for each in given]
    return None


def _is_one_image(shape: tuple[int, ...], wanted: Shape) -> bool:
    """Three axes may also be a batch of grey images."""
    if len(shape) != 3:
        return len(shape) == 2
    return shape[2] == wanted[2] if wanted[2] > 1 else shape[2] in (1, 3, 4) and shape[1:] != wanted[:2]


def as_images(images: Any, shape: Shape, span: tuple[float, float]) -> np.ndarray:
    """`span` is the range of the source's values that became 0 and 255."""
    height, width, channels = shape
    if files := _files(images):
        if channels not in (1, 3):
            raise InputError(f"This model takes {channels} channels, which image files do not have. Give an array.")
        return folders.read_images(files, (height, width), channels, None if span == (0, 255) else span)
    if np.ndim(images) == 2 and np.shape(images)[1] == height * width * channels > width:
        images = pixels.as_images(images, "the images", None)
    if _is_one_image(np.shape(images), shape):
        images = np.asarray(images)[None]
    first = np.ndim(images) == 4 and np.shape(images)[3] != channels == np.shape(images)[1]
    images = pixels.channels_last(images, "the images", first)
    if images.shape[3] != channels:
        raise InputError(f"This model takes images with {channels} channels, but these have shape {images.shape}.")
    if images.dtype == np.uint8:
        span = 0.0, 255.0
    elif span in ((0, 1), (0, 255)) and (own := pixels.robust_range(images, "The images")) in ((0, 1), (0, 255)):
        span = own
    return pixels.resize(pixels.to_bytes(images, span, "The images"), (height, width))


def as_signals(given: Any, shape: Shape, source: SignalSource) -> np.ndarray:
    """They are cut or padded to the source's length, and resampled if the shape has another.

    An array of four axes comes from `Images`, which may have resampled it already.
    """
    _, length, channels = shape
    if files := _files(given):
        return pixels.resize(folders.read_signals(files, source, channels)[:, None], (1, length))
    one = (channels, source.length) if source.channels_first else (source.length, channels)
    if np.ndim(given) == 1 or (np.ndim(given) == 2 and (channels > 1 or np.shape(given) == one)):
        given = np.asarray(given)[None]
    elif np.ndim(given) == 2 and np.shape(given)[1] == 1 < source.length:
        given = np.transpose(given)
    rows = signals.as_rows(given, "the signals", source.channels_first and np.ndim(given) == 3)
    if rows.shape[3] != channels:
        raise InputError(f"This model takes signals with {channels} channels, but these have shape {np.shape(given)}.")
    if rows.shape[2] != source.length and np.ndim(given) < 4:
        rows = signals.stacked(rows[:, 0], source.length)[:, None]  # type: ignore[arg-type]
    if rows.shape[2] != length == source.length:
        return signals.before_resampling(rows, length)
    return pixels.resize(rows, (1, length))
