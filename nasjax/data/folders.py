"""Reading a folder or a `.zip` with a file for each example."""

import collections
import concurrent.futures
import functools
import itertools
import os
import statistics
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import (
    groups,
    image_files,
    label_files,
    label_spelling,
    limits,
    logs,
    pixels,
    signals,
    signatures,
    splits,
)
from nasjax.data.arrays import Reading
from nasjax.data.channels import Log
from nasjax.data.columns import Role
from nasjax.data.entries import Entry
from nasjax.data.files import require_known_table
from nasjax.data.image_files import UnreadableError
from nasjax.data.images import Part, SignalSource
from nasjax.data.label_files import Finding, Labelled, Labels
from nasjax.data.layouts import layout_of
from nasjax.data.rules import Rules
from nasjax.errors import InputError, listed, warn

#: With no size given, larger images are shrunk until their longer side is this.
DEFAULT_SIDE = 64
#: Each holds a whole decoded image. They are given so many files at a time.
_MOST_THREADS, _PIECE = 4, 256
_NAMED_DAMAGED = 100


def _each(read: Callable[[Any], Any], files: Sequence[Any] | np.ndarray, damaged: list[str]) -> dict[int, Any]:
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
    rules: Rules = Rules(),
) -> tuple[np.ndarray, np.ndarray, dict[int, np.uint64]]:
    """The images, their sketches, and the key of each file that gave one, by its place."""
    limits.check("bytes of decoded images", len(files) * size[0] * size[1] * channels, "The data", "Lower --size.")
    images = np.empty((len(files), *size, channels), np.uint8)
    sketches = np.empty((len(files), signatures.PLAIN_VIEWS, signatures.SIDE, signatures.SIDE), np.uint8)

    def read(place: int) -> np.uint64:
        images[place], key, sketches[place] = image_files.read_image(files[place], size, channels, deep, rules)
        return key

    keys = _each(read, range(len(files)), damaged)
    rows = slice(None) if len(keys) == len(files) else list(keys)
    return images[rows], sketches[rows], keys


def read_images(
    files: Sequence[Any], size: tuple[int, int], channels: int, deep: tuple[float, float] | None
) -> np.ndarray:
    """For a model to classify."""
    damaged: list[str] = []
    images = _decode(files, size, channels, deep, damaged)[0]
    _settle(damaged, False)
    return images


def read_signals(files: Sequence[Any], source: SignalSource, channels: int) -> np.ndarray:
    """For a model to classify."""
    damaged: list[str] = []
    found = _each(
        lambda file: logs.channels_of(logs.read_log(file, source.channels_first), file, source, channels),
        files,
        damaged,
    )
    _settle(damaged, False)
    return signals.stacked(list(found.values()), source.length)


def examples_among(entries: Sequence[Entry], signal: bool, others: Collection[Any] = ()) -> list[Entry]:
    """It says how many files of each other kind it skips."""
    wanted, examples, skipped = logs.EXTENSIONS if signal else image_files.EXTENSIONS, [], collections.Counter[str]()
    for entry in (entry for entry in entries if entry not in others):
        if entry.suffix in wanted:
            examples.append(entry)
        else:
            skipped[entry.suffix or "without an extension"] += 1
    if skipped and examples:
        kinds = listed([f"{count:,} {suffix}" for suffix, count in skipped.most_common()])
        warn(f"Skipped {skipped.total():,} files that are not {'signals' if signal else 'images'}: {kinds}.")
    return examples


def _found(source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding, missing: list[str]) -> Labels:
    sheets = [entry for entry in entries if entry.name.lower() in label_files.FOUND_BY_NAME]
    files: list[Any] = [finding.labels] if finding.labels else []
    if finding.labels and source.is_dir():
        given = finding.labels.resolve()
        sheets += [each for each in entries if each.suffix == given.suffix and Path(str(each.place)).resolve() == given]
    examples = examples_among(entries, reading.signal, set(sheets))
    folders = {example.parts[:-1] for example in examples}
    if not files:
        only_source = bool(finding.label_columns) or len(folders) <= len(sheets)
        files = [sheet for sheet in sheets if only_source or label_files.has_labels(sheet)]
    if files and examples:
        own = finding._replace(columns=()) if reading.signal else finding
        return label_files.read_labels(files, examples, reading.regress, own, reading.rules, missing)
    tables = [entry for entry in entries if not examples or entry.name.lower().startswith("metadata.")]
    for table in tables if len(folders) <= len(tables) else ():
        require_known_table(table)
    layout = layout_of(examples, str(source), reading.rules.trusting)
    return Labels([Labelled(file, name, split, None) for split, own in layout.items() for file, name in own], None, {})


def _respelled(found: Labels, reading: Reading) -> list[Labelled]:
    by_split = {name: own for name in splits.SPLIT_NAMES if (own := [row for row in found.rows if row.split == name])}
    if reading.rules.exact_labels or "train" not in by_split:
        return found.rows
    labels, known = (
        {name: [row.label for row in own] for name, own in by_split.items()},
        reading.like and reading.like.classes,
    )
    cleaned = label_spelling.cleaned(labels, known or (), found.outputs is not None, deliberate=not found.roles)
    return [
        row._replace(label=label if found.outputs else label.item())
        for name, (kept, own) in cleaned.items()
        for row, label in zip(itertools.compress(by_split[name], kept), own, strict=True)
    ]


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


def _grouped(
    rows: Sequence[Labelled], found: Sequence[Log], roles: dict[str, Role], pattern: str | None
) -> list[Labelled]:
    """Unless the file of labels has groups, a column of the signals may, or else the paths."""
    labels, names = [row.label for row in rows], None
    if pattern == groups.NONE or Role.GROUP in roles.values():
        return list(rows)
    others = (name for name, role in roles.items() if role in (Role.CONSTANT, Role.TEXT) or name == pattern)
    constants = {name: [log.constant(name) for log in found] for name in others}
    if constants := {name: own for name, own in constants.items() if own and None not in own}:
        named, names = groups.of_columns(constants, None if isinstance(labels[0], np.ndarray) else labels, pattern)  # type: ignore[arg-type]
        roles |= dict.fromkeys(named, Role.GROUP)
    names = names or groups.of_paths([row.file for row in rows], labels, pattern, list(roles))
    return list(rows) if names is None else [row._replace(group=name) for row, name in zip(rows, names, strict=True)]


def _signal_source(rows: Sequence[Labelled], found: Sequence[Log], reading: Reading, finding: Finding) -> Any:
    """Each column's role, the source, and the number of its channels."""
    trained = [place for place, row in enumerate(rows) if row.split == "train"]
    own, labels = [found[place] for place in trained], [rows[place].label for place in trained]
    if (like := reading.like) is not None and like.signal is not None:
        constant = {name: Role.CONSTANT for name in own[0].names if name not in (like.signal.channel_names or ())}
        return constant, like.signal, like.shape[2]
    roles, source = logs.chosen(own, labels, finding.inputs, reading.rules.trusting)
    length = statistics.median_low(len(each.values) for each in own)
    count = sum(role == Role.INPUT for role in roles.values())
    return roles, source._replace(length=length, channels_first=bool(reading.channels_first)), count


def read_folder(
    source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding
) -> tuple[dict[str, Part], Reading]:
    """Each split's examples, and how to read on."""
    damaged: list[str] = []
    labelled, rules = _found(source, entries, reading, finding, damaged), reading.rules
    rows, roles = _respelled(labelled, reading), dict(labelled.roles)
    inspect: Any = functools.partial(image_files.inspect, rules=rules)
    if reading.signal:
        first = bool(reading.channels_first)
        inspect = functools.partial(logs.read_log, channels_first=first, given=finding.columns, by_name=rules.trusting)
    opened = _each(inspect, [row.file for row in rows], damaged)
    rows, found = [rows[place] for place in opened], list(opened.values())
    if not (trained := [each for each, row in zip(found, rows, strict=True) if row.split == "train"]):
        _settle(damaged, False)
        raise InputError(f"{source} has no labelled example to train on.")
    if reading.signal:
        found = logs.with_names(found)
        own_roles, form, channels = _signal_source(rows, found, reading, finding)
        roles |= {name: role for name, role in own_roles.items() if name not in roles}
        reading = reading._replace(channels_first=False if reading.channels_first else None, source=form)
    else:
        size, channels, deep = _image_form(trained, reading)
        reading = reading._replace(size=size, channels_first=False, deep=deep)
    if not rules.trusting:
        rows = _grouped(rows, found if reading.signal else [], roles, finding.groups)
    originals = groups.originals([row.file for row in rows], ["" if labelled.outputs else row.label for row in rows])

    parts = {}
    for split in splits.SPLIT_NAMES:
        places = np.array([place for place, row in enumerate(rows) if row.split == split], int)
        if reading.signal:
            good = _each(lambda at: logs.channels_of(found[at], rows[at].file, form, channels), places, damaged)
            examples = signals.stacked(list(good.values()), form.length) if good else None
            keys, sketches = splits.shape_keys(good.values()), None
        else:
            examples, sketches, good = _decode([rows[at].file for at in places], size, channels, deep, damaged, rules)
            keys = np.array(list(good.values()))
        if own := [rows[place] for place in places[list(good)]]:
            named = [row.group or "" for row in own] if any(row.group for row in own) else None
            parts[split] = Part(
                examples, [row.label for row in own], named, keys, sketches, originals[places[list(good)]]
            )
    _settle(
        damaged, finding.skip_damaged and "train" in parts, ", or go on without them: --set input.skip_damaged=true"
    )
    regress = reading.regress or labelled.outputs is not None
    return parts, reading._replace(classes=labelled.outputs, regress=regress, roles=roles)
