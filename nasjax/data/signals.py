"""Signals, from arrays and files, as (count, 1, time, channels) float32: images of one row."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import limits
from nasjax.data.entries import Entry
from nasjax.data.files import read_bytes
from nasjax.data.image_files import UnreadableError
from nasjax.data.numbers import are_numbers, is_decimal
from nasjax.data.sheets import Sheet, read_sheet
from nasjax.errors import InputError, listed, warn

EXTENSIONS = {".npy", ".csv", ".tsv"}
_CLOCK = re.compile(r"(|t|time.*|date.*|seconds.*|index|sample|unnamed: 0)")


class Recording(NamedTuple):
    """(time, channels) values, and the names of the channels if its file has them."""

    values: np.ndarray
    names: tuple[str, ...] | None


def _floats(values: np.ndarray, name: str) -> np.ndarray:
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
    return _floats(examples, name)[:, None]


def _with_decimal_commas(sheet: Sheet) -> np.ndarray | None:
    """One column of them looks like two of integers, but no integer is written `-0` or `05`."""
    lines = [sheet.delimiter.join(row) for row in (sheet.names, *sheet.rows)]
    if not all(re.fullmatch(r"-?\d+,\d+", line) for line in lines):
        return None
    if any(re.search(r"^-0,|,0\d", line) for line in lines):
        return np.array([line.replace(",", ".") for line in lines], float)
    if sheet.lines[0] > 2:
        raise InputError("it may be one column with decimal commas, or two of integers. Use points, or name both")
    return None


def _has_header(sheet: Sheet) -> bool:
    """A first step with a gap or a damaged cell is none. Channels may be numbered, or named by their frequencies."""
    first = sheet.names[0].lower()
    if any(map(is_decimal, sheet.names)):
        return bool(first and _CLOCK.fullmatch(first))
    return not first or not are_numbers(sheet.names)


def _read(file: Path | Entry, channels_first: bool) -> Recording:
    if file.suffix.lower() == ".npy":
        try:
            values = np.load(io.BytesIO(read_bytes(file, "bytes in one record of an archive")), allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise InputError(str(error)) from None
        if values.ndim not in (1, 2) or not values.size:
            raise InputError(f"it must have shape (time[, channels]), not {values.shape}")
        values = values.T if channels_first else values
        return Recording(_floats(values.reshape(len(values), -1), "it"), None)
    sheet = read_sheet(file)
    named = _has_header(sheet)
    if not named and (decimals := _with_decimal_commas(sheet)) is not None:
        return Recording(_floats(decimals[:, None], "it"), None)
    sheet = sheet if named else sheet.without_header()
    columns = [at for at, name in enumerate(sheet.names) if not _CLOCK.fullmatch(name.lower())]
    if not columns:
        raise InputError("it has no column but the time")
    names = tuple(sheet.names[at].lower() for at in columns) if named else None
    values = np.transpose([sheet.numbers(at) for at in columns])
    if len(gaps := np.argwhere(np.isnan(values))):
        line, name = sheet.lines[gaps[0, 0]], sheet.names[columns[gaps[0, 1]]]
        raise InputError(f"line {line} has a gap, NaN or infinity in {name!r}. Fill it in, or drop the line")
    return Recording(_floats(values, "it"), names)


def read_recording(file: Path | Entry, channels_first: bool) -> Recording:
    """A CSV file has a row for each step. A column that is named as the time is left out."""
    try:
        return _read(file, channels_first)
    except InputError as error:
        raise UnreadableError(f"{file} ({str(error).rstrip('.')})") from None


def stacked(recordings: Sequence[Recording], files: Sequence[Any], length: int, like: Recording) -> np.ndarray:
    """(count, length, channels), with the channels of `like`. Each keeps its middle, or is padded with its mean."""
    channels = like.values.shape[1]
    limits.check("bytes of decoded images", 4 * len(recordings) * length * channels, "The data", "Lower --size.")
    result, changed = np.empty((len(recordings), length, channels), np.float32), 0
    for row, (values, names), file in zip(result, recordings, files, strict=True):
        if names and like.names and names != like.names:
            if sorted(names) != sorted(like.names):
                raise InputError(f"{file} has the channels {listed(names)}, and not {listed(like.names)}.")
            values = values[:, [names.index(name) for name in like.names]]
        if values.shape[1] != channels:
            raise InputError(f"{file} has {values.shape[1]} channels, and not {channels}. Give (time, channels).")
        kept, changed = min(length, len(values)), changed + (len(values) != length)
        row[:] = values.mean(axis=0)
        row[(length - kept) // 2 :][:kept] = values[(len(values) - kept) // 2 :][:kept]
    if changed:
        warn(f"{changed:,} signals are not {length:,} steps long, and are cut or padded to that.")
    return result
