"""Reading a folder or a `.zip` with an image for each example."""

import functools
import itertools
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import (
    damage,
    groups,
    image_files,
    label_files,
    label_spelling,
    limits,
    pixels,
    signatures,
    splits,
)
from nasjax.data.arrays import Reading
from nasjax.data.columns import Role
from nasjax.data.entries import Entry, warn_of_skipped
from nasjax.data.files import require_known_table
from nasjax.data.images import Part
from nasjax.data.label_files import Finding, Labelled, Labels
from nasjax.data.layouts import layout_of
from nasjax.data.rules import Rules
from nasjax.errors import InputError

#: With no size given, larger images are shrunk until their longer side is this.
DEFAULT_SIDE = 64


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

    keys = damage.each(read, range(len(files)), damaged)
    rows = slice(None) if len(keys) == len(files) else list(keys)
    return images[rows], sketches[rows], keys


def read_images(
    files: Sequence[Any], size: tuple[int, int], channels: int, deep: tuple[float, float] | None
) -> np.ndarray:
    """For a model to classify."""
    damaged: list[str] = []
    images = _decode(files, size, channels, deep, damaged)[0]
    damage.settle(damaged, False)
    return images


def examples_among(entries: Sequence[Entry], others: Collection[Any] = ()) -> list[Entry]:
    """The images. It says how many files of each other kind it skips."""
    entries = [entry for entry in entries if entry not in others]
    examples = [entry for entry in entries if entry.suffix in image_files.EXTENSIONS]
    warn_of_skipped(entries, examples, "images")
    return examples


def label_files_among(source: Path, entries: Sequence[Entry], finding: Finding) -> list[Entry]:
    """Those that are known by their names, and the user's own if it lies in the source."""
    sheets = [entry for entry in entries if entry.name.lower() in label_files.FOUND_BY_NAME]
    if finding.labels and source.is_dir():
        given = finding.labels.resolve()
        sheets += [each for each in entries if each.suffix == given.suffix and Path(str(each.place)).resolve() == given]
    return sheets


def with_labels(sheets: Sequence[Entry], examples: Sequence[Entry], finding: Finding) -> list[Any]:
    """The files that the labels come from, if any."""
    only_source = bool(finding.label_columns) or len({example.parts[:-1] for example in examples}) <= len(sheets)
    return (
        [finding.labels] if finding.labels else [each for each in sheets if only_source or label_files.has_labels(each)]
    )


def refuse_tables(entries: Sequence[Entry]) -> None:
    for table in entries:
        require_known_table(table)


def labels_of(
    source: Path,
    entries: Sequence[Entry],
    examples: Sequence[Entry],
    files: Sequence[Any],
    reading: Reading,
    finding: Finding,
    missing: list[str],
) -> Labels:
    """From these files of labels, or else from the folders."""
    if files and examples:
        return label_files.read_labels(files, examples, reading.regress, finding, reading.rules, missing)
    tables = [entry for entry in entries if not examples or entry.name.lower().startswith("metadata.")]
    refuse_tables(tables if len({example.parts[:-1] for example in examples}) <= len(tables) else ())
    layout = layout_of(examples, str(source), reading.rules.trusting)
    return Labels([Labelled(file, name, split, None) for split, own in layout.items() for file, name in own], None, {})


def respelled(found: Labels, reading: Reading) -> list[Labelled]:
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


def read_folder(
    source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding
) -> tuple[dict[str, Part], Reading]:
    """Each split's images, and how to read on."""
    damaged: list[str] = []
    sheets, rules = label_files_among(source, entries, finding), reading.rules
    examples = examples_among(entries, set(sheets))
    labelled = labels_of(source, entries, examples, with_labels(sheets, examples, finding), reading, finding, damaged)
    rows = respelled(labelled, reading)
    opened = damage.each(functools.partial(image_files.inspect, rules=rules), [row.file for row in rows], damaged)
    rows = [rows[place] for place in opened]
    if not (trained := [each for each, row in zip(opened.values(), rows, strict=True) if row.split == "train"]):
        damage.settle(damaged, False)
        raise InputError(f"{source} has no labelled example to train on.")
    size, channels, deep = _image_form(trained, reading)
    files, labels, names = [row.file for row in rows], [row.label for row in rows], [row.group or "" for row in rows]
    if not rules.trusting and finding.groups != groups.NONE and Role.GROUP not in labelled.roles.values():
        names = groups.of_paths(files, labels, finding.groups, list(labelled.roles)) or names
    originals = groups.originals(files, ["" if labelled.outputs else label for label in labels])

    parts = {}
    for split in splits.SPLIT_NAMES:
        places = np.array([place for place, row in enumerate(rows) if row.split == split], int)
        images, sketches, keys = _decode([files[at] for at in places], size, channels, deep, damaged, rules)
        if good := places[list(keys)].tolist():
            own, named = [labels[at] for at in good], [names[at] for at in good]
            parts[split] = Part(
                images,
                own,
                named if any(named) else None,
                np.array(list(keys.values())),
                sketches,
                originals[good],
                [("/".join(files[at].parts), 0) for at in good],
            )
    damage.settle(damaged, finding.skip_damaged and "train" in parts, damage.SKIPPING)
    regress = reading.regress or labelled.outputs is not None
    changes: dict[str, Any] = {"classes": labelled.outputs, "regress": regress, "roles": labelled.roles}
    return parts, reading._replace(size=size, channels_first=False, deep=deep, **changes)
