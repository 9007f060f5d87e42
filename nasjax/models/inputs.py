"""Bringing new examples to the form of those that a model learned from."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from nasjax.data import folders, pixels, signals
from nasjax.data.dataset import SignalSource
from nasjax.data.entries import Entry
from nasjax.data.recordings import files, sensors, sound
from nasjax.data.recordings.recording import Recording
from nasjax.data.recordings.windows import starts_in, window_at
from nasjax.errors import InputError
from nasjax.graph.graph import Shape
from nasjax.models.familiar import Familiar, distances

PIECE = 256
#: A model takes arrays, files, or recordings that are already read.
Inputs = npt.ArrayLike | os.PathLike[str] | Sequence[str | os.PathLike[str] | Entry | Recording]


class Runner(Protocol):
    """A `Model` or an exported file, as far as preparing its inputs and scoring it need."""

    @property
    def shape(self) -> Shape: ...

    @property
    def signal(self) -> SignalSource | None: ...

    @property
    def value_range(self) -> tuple[float, float]: ...

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def regresses(self) -> bool: ...

    @property
    def threshold(self) -> float | None: ...

    @property
    def background(self) -> tuple[str, ...]: ...

    @property
    def familiar(self) -> Familiar: ...

    def logits(self, examples: Inputs, /) -> np.ndarray: ...


def _files(examples: Any) -> list[Path | Entry] | None:
    """Return the examples as a list of files, or None if they are not files."""
    if isinstance(examples, str | os.PathLike):
        examples = [examples]
    if isinstance(examples, Sequence) and examples and isinstance(examples[0], str | os.PathLike | Entry):
        return [file if isinstance(file, Entry) else Path(file) for file in examples]
    return None


def _are_recordings(examples: object) -> bool:
    return isinstance(examples, list) and bool(examples) and isinstance(examples[0], Recording)


def _is_one_image(shape: tuple[int, ...], wanted: Shape) -> bool:
    """Tell one image from a batch. Three axes may also be a batch of grey images."""
    if len(shape) != 3:
        return len(shape) == 2
    return shape[2] == wanted[2] if wanted[2] > 1 else shape[2] in (1, 3, 4) and shape[1:] != wanted[:2]


def as_images(images: Any, shape: Shape, span: tuple[float, float]) -> np.ndarray:
    """Bring images or their files to uint8 of this shape. `span` is the source's values that became 0 and 255."""
    height, width, channels = shape
    if paths := _files(images):
        if channels not in (1, 3):
            raise InputError(f"This model takes {channels} channels, which image files do not have. Give an array.")
        return folders.read_images(paths, shape, span)
    if np.ndim(images) == 2 and np.shape(images)[1] == height * width * channels > width:
        images = pixels.as_images(images, "the images", None)
    if _is_one_image(np.shape(images), shape):
        images = np.asarray(images)[None]
    first = np.ndim(images) == 4 and np.shape(images)[3] != channels == np.shape(images)[1]
    images = pixels.channels_last(images, "the images", first)
    images = images[..., :1] if channels == 1 and pixels.are_grey(images) else images
    if images.shape[3] != channels:
        raise InputError(f"This model takes images with {channels} channels, but these have shape {images.shape}.")
    if images.dtype == np.uint8:
        span = 0.0, 255.0
    elif span in ((0, 1), (0, 255)) and (seen_span := pixels.robust_range(images, "The images")) in ((0, 1), (0, 255)):
        span = seen_span
    return pixels.resize(pixels.to_bytes(images, span, "The images"), (height, width))


def _takes(entries: Sequence[Entry], source: SignalSource) -> list[files.Take]:
    """Group files into takes. Files are one take only where the model has channels of their several sensors."""
    together = [dict(zip(sensors.names_of(entries), entries, strict=True))]
    for takes in (sensors.takes_among(entries), together) if len(entries) > 1 else ():
        known = (any(name.startswith(f"{sensor} ") for name in source.channel_names or ()) for sensor in takes[0])
        if sum(map(len, takes)) == len(entries) and all(known):
            return takes
    return [{"": entry} for entry in entries]


def recordings_of(examples: Any, source: SignalSource, channels: int) -> list[list[Recording]]:
    """Read a list of recordings for each file or take, or for each signal of an array."""
    if _are_recordings(examples):
        return [[recording] for recording in examples]
    if paths := _files(examples):
        entries = [path if isinstance(path, Entry) else Entry.of(path) for path in paths]
        return files.recordings_for(_takes(entries, source), source, channels)
    one = (channels, source.length) if source.channels_first else (source.length, channels)
    if np.ndim(examples) == 1 or (np.ndim(examples) == 2 and (channels > 1 or np.shape(examples) == one)):
        examples = np.asarray(examples)[None]
    elif np.ndim(examples) == 2 and np.shape(examples)[1] == 1 < source.length:
        examples = np.transpose(examples)
    if source.sound and np.asarray(examples).dtype.kind == "i":
        examples = np.asarray(examples) / -float(
            np.iinfo(np.asarray(examples).dtype).min if np.asarray(examples).itemsize <= 4 else -(2**15)
        )
    return [
        [Recording("", sound.within_full_scale(row[0]) if source.sound else row[0], source.rate)]
        for row in _as_rows(examples, source, channels)
    ]


def _as_rows(examples: Any, source: SignalSource, channels: int) -> np.ndarray:
    rows = signals.as_rows(examples, "the signals", source.channels_first and np.ndim(examples) == 3)
    if rows.shape[3] != channels:
        raise InputError(
            f"This model takes signals with {channels} channels, but these have shape {np.shape(examples)}."
        )
    return rows


def steps_of(recording: Recording, source: SignalSource) -> int:
    """Count the steps of one example at this recording's rate."""
    return round(source.length * (source.kept_share if recording.rate != source.rate else 1))


def covering(recording: Recording, source: SignalSource) -> np.ndarray:
    """Cut a recording into (windows, 1, steps, channels) windows that reach both its ends."""
    steps = steps_of(recording, source)
    starts = starts_in(0, len(recording.values), steps, -(-steps // 2))
    return np.array([window_at(recording.values, start, steps) for start in starts])[:, None]


def at_length(rows: np.ndarray, length: int, source: SignalSource) -> np.ndarray:
    """Bring signals to this number of steps."""
    if rows.shape[2] != length == source.length:
        return signals.before_resampling(rows, length)
    return signals.resampled(rows, length) if source.sound else pixels.resize(rows, (1, length))


def _pieces(examples: Any, shape: Shape, source: SignalSource) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield signals of this shape a few at a time, with the example that each is of.

    A short recording is padded, and a long one gives windows that reach both its ends. An array of four axes comes
    from `Dataset`, which may have resampled it.
    """
    if not _files(examples) and not _are_recordings(examples) and np.ndim(examples) == 4:
        rows = _as_rows(examples, source, shape[2])
        if source.stretch and rows.shape[2] != shape[1]:
            steps = round(rows.shape[2] * source.length / source.stretch)
            rows = rows[:, :, (rows.shape[2] - steps) // 2 :][:, :, :steps]
        for first in range(0, len(rows), PIECE):
            yield at_length(rows[first : first + PIECE], shape[1], source), np.arange(len(rows))[first : first + PIECE]
        return
    every = [
        (owner, recording)
        for owner, recordings in enumerate(recordings_of(examples, source, shape[2]))
        for recording in recordings
    ]
    for first in range(0, len(every), PIECE):
        windows = [(owner, covering(recording, source)) for owner, recording in every[first : first + PIECE]]
        owners = np.concatenate([np.full(len(rows), owner) for owner, rows in windows])
        yield np.concatenate([at_length(rows, shape[1], source) for _, rows in windows]), owners


def as_signals(examples: Inputs, shape: Shape, source: SignalSource) -> tuple[np.ndarray, np.ndarray]:
    """Bring examples to signals of this shape, and tell which example each signal is of."""
    rows, owners = map(np.concatenate, zip(*_pieces(examples, shape, source), strict=True))
    return rows, owners


def distance_of(examples: Inputs, runner: Runner) -> np.ndarray:
    """Give each signal's distance from the training data. A long one's is the mean over its windows."""
    return outputs_for(examples, runner, lambda prepared: distances(runner.familiar, prepared)[:, None])[:, 0]


def outputs_for(examples: Inputs, runner: Runner, run: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Prepare examples for a runner and pass them to `run`. The outputs of a long signal's windows are averaged."""
    if runner.signal is None:
        return run(as_images(examples, runner.shape, runner.value_range))
    pieces = ((run(rows), owners) for rows, owners in _pieces(examples, runner.shape, runner.signal))
    outputs, owners = map(np.concatenate, zip(*pieces, strict=True))
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    return (np.add.reduceat(outputs, firsts) / np.bincount(owners)[:, None]).astype(np.float32)
