"""Reading a folder or a `.zip` with a file for each example."""

import collections
import concurrent.futures
import functools
import os
import statistics
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import image_files, label_files, limits, pixels, signals, splits
from nasjax.data.arrays import Reading
from nasjax.data.entries import Entry
from nasjax.data.image_files import UnreadableError
from nasjax.data.images import Part, SignalSource
from nasjax.data.label_files import Labelled
from nasjax.data.layouts import layout_of
from nasjax.errors import InputError, listed, warn

#: With no size given, larger images are shrunk until their longer side is this.
DEFAULT_SIDE = 64
#: Each holds a whole decoded image. They are given so many files at a time.
_MOST_THREADS, _PIECE = 4, 256
_NAMED_DAMAGED = 100


class Finding(NamedTuple):
    """How a folder's examples are found. The fields are `load_images`'s arguments."""

    labels: Path | None = None
    label_columns: Sequence[str] = ()
    skip_damaged: bool = False


def _each(read: Callable[[Any], Any], files: Sequence[Any], damaged: list[str]) -> dict[int, Any]:
    """What `read` gives for each file, by its place. Those that it cannot decode join `damaged`."""

    def attempt(file: Any) -> Any:
        try:
            return read(file)
        except UnreadableError as error:
            return error

    results = {}
    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for first in range(0, len(files), _PIECE):
            for place, result in enumerate(pool.map(attempt, files[first : first + _PIECE]), first):
                if isinstance(result, UnreadableError):
                    damaged.append(str(result))
                else:
                    results[place] = result
    return results


def _settle(damaged: Sequence[str], skip: bool, remedy: str = "") -> None:
    if damaged:
        named = f"{len(damaged):,} {'file' if len(damaged) == 1 else 'files'}: {listed(damaged, _NAMED_DAMAGED)}."
        if not skip:
            raise InputError(f"Cannot read {named} Remove or replace them{remedy}.")
        warn(f"Going on without {named}")


def _decode(
    files: Sequence[Any],
    size: tuple[int, int],
    channels: int,
    deep: tuple[float, float] | None,
    damaged: list[str],
    whole: bool = False,
) -> tuple[np.ndarray, dict[int, np.uint64]]:
    """The images, and the key of each file that gave one, by its place."""
    limits.check("bytes of decoded images", len(files) * size[0] * size[1] * channels, "The data", "Lower --size.")
    images = np.empty((len(files), *size, channels), np.uint8)

    def read(place: int) -> np.uint64:
        images[place], key = image_files.read_image(files[place], size, channels, deep, whole)
        return key

    keys = _each(read, range(len(files)), damaged)
    return images if len(keys) == len(files) else images[list(keys)], keys


def read_images(
    files: Sequence[Any], size: tuple[int, int], channels: int, deep: tuple[float, float] | None
) -> np.ndarray:
    """For a model to classify."""
    damaged: list[str] = []
    images, _ = _decode(files, size, channels, deep, damaged)
    _settle(damaged, False)
    return images


def read_signals(files: Sequence[Any], source: SignalSource, like: signals.Recording) -> np.ndarray:
    """For a model to classify."""
    damaged: list[str] = []
    recordings = list(_each(lambda file: signals.read_recording(file, source.channels_first), files, damaged).values())
    _settle(damaged, False)
    return signals.stacked(recordings, files, source.length, like)


def examples_among(entries: Sequence[Entry], signal: bool, others: Collection[Any] = ()) -> list[Entry]:
    """It says how many files of each other kind it skips."""
    wanted, examples, skipped = signals.EXTENSIONS if signal else image_files.EXTENSIONS, [], collections.Counter[str]()
    for entry in (entry for entry in entries if entry not in others):
        if entry.suffix in wanted:
            examples.append(entry)
        else:
            skipped[entry.suffix or "without an extension"] += 1
    if skipped and examples:
        kinds = listed([f"{count:,} {suffix}" for suffix, count in skipped.most_common()])
        warn(f"Skipped {skipped.total():,} files that are not {'signals' if signal else 'images'}: {kinds}.")
    return examples


def _labelled(
    source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding, missing: list[str]
) -> tuple[list[Labelled], list[str] | None]:
    sheets = [entry for entry in entries if entry.name.lower() in label_files.FOUND_BY_NAME]
    files: list[Any] = [finding.labels] if finding.labels else []
    if finding.labels and source.is_dir():
        given = finding.labels.resolve()
        sheets += [each for each in entries if each.suffix == given.suffix and Path(str(each.place)).resolve() == given]
    examples = examples_among(entries, reading.signal, set(sheets))
    if not files:
        only_source = bool(finding.label_columns) or len({example.parts[:-1] for example in examples}) <= len(sheets)
        files = [sheet for sheet in sheets if only_source or label_files.has_labels(sheet)]
    if files and examples:
        return label_files.read_labels(files, examples, reading.regress, finding.label_columns, missing)
    layout = layout_of(examples, str(source))
    return [Labelled(file, name, split, None) for split, pairs in layout.items() for file, name in pairs], None


def _image_form(headers: Sequence[image_files.Header], reading: Reading) -> tuple[tuple[int, int], int, Any]:
    """The size, the channels, and the range of any deep images. Images are RGB unless all are grey."""
    height, width = (statistics.median_low(sides) for sides in zip(*(each.size for each in headers), strict=True))
    size = reading.size or pixels.fitted((height, width), reading.longest_side or DEFAULT_SIDE)
    if (like := reading.like) is not None:
        if like.shape[2] not in (1, 3):
            raise InputError(f"The model takes {like.shape[2]} channels, which image files do not have.")
        return size, like.shape[2], None if like.span == (0, 255) else like.span
    levels = [each.levels for each in headers if each.levels is not None]
    deep = pixels.deep_range([pixels.without_outliers(np.concatenate(levels), "The train split")] if levels else [])
    return size, 1 if all(each.grey for each in headers) else 3, deep


def read_folder(
    source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding
) -> tuple[dict[str, Part], Reading]:
    """Each split's examples, and how to read on."""
    damaged: list[str] = []
    rows, outputs = _labelled(source, entries, reading, finding, damaged)
    read_signal = functools.partial(signals.read_recording, channels_first=bool(reading.channels_first))
    opened = _each(read_signal if reading.signal else image_files.inspect, [row.file for row in rows], damaged)
    rows, found = [rows[place] for place in opened], list(opened.values())
    trained = [each for each, row in zip(found, rows, strict=True) if row.split == "train"]
    if not trained:
        _settle(damaged, False)
        raise InputError(f"{source} has no labelled example to train on.")
    if not reading.signal:
        size, channels, deep = _image_form(trained, reading)
        reading = reading._replace(size=size, channels_first=False, deep=deep)
    else:
        length = statistics.median_low(len(each.values) for each in trained)
        if reading.like is not None and reading.like.signal is not None:
            length, names = reading.like.signal.length, reading.like.signal.channel_names
            trained[0] = signals.Recording(np.zeros((0, reading.like.shape[2])), names)

    parts = {}
    for split in splits.SPLIT_NAMES:
        places = [place for place, row in enumerate(rows) if row.split == split]
        own, files = [rows[place] for place in places], [rows[place].file for place in places]
        if reading.signal:
            examples = signals.stacked([found[place] for place in places], files, length, trained[0])
            keys = splits.shape_keys(found[place].values for place in places)
        else:
            examples, good = _decode(files, size, channels, deep, damaged, bool(reading.like and reading.like.whole))
            own, keys = [own[place] for place in good], np.array(list(good.values()))
        if own:
            groups = [row.group for row in own] if all(row.group for row in own) else None
            parts[split] = Part(examples, [row.label for row in own], groups, keys)
    _settle(
        damaged, finding.skip_damaged and "train" in parts, ", or go on without them: --set input.skip_damaged=true"
    )
    if reading.signal:
        source_form = SignalSource(length, bool(reading.channels_first), trained[0].names)
        reading = reading._replace(channels_first=False if reading.channels_first else None, source=source_form)
    return parts, reading._replace(classes=outputs, regress=reading.regress or outputs is not None)
