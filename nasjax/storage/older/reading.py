"""The rules by which earlier formats chose a source's examples and splits. Their runs go on with them unchanged."""

import dataclasses
import os
import re
import statistics
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import array_files, damage, folders, image_files, loading, pixels
from nasjax.data.arrays import Asked, Reading, prepared
from nasjax.data.columns import Role
from nasjax.data.entries import Entry, is_stray, listing
from nasjax.data.images import Images, Part, Split, channel_statistics, origin_of, taken
from nasjax.data.label_files import Finding
from nasjax.data.labels import as_classes
from nasjax.data.recordings import logs
from nasjax.data.recordings.windows import window_at
from nasjax.data.rules import Rules
from nasjax.data.splits import MOST_HELD_OUT, SHARE, SPLIT_NAMES, shape_keys
from nasjax.errors import DataWarning, InputError

_EXTENSIONS = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
_FILLERS = {"seg", "set", "data", "images", "split"}
_SIDE = 64


def _held_out(labels: np.ndarray, share: float, original_counts: np.ndarray) -> np.ndarray:
    """The first of each class: at least one, but never a class's last."""
    left = np.bincount(labels, minlength=len(original_counts))
    wanted = np.minimum(np.maximum(np.rint(share * original_counts), 1), left - 1)
    order = np.argsort(labels, kind="stable")
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - (np.cumsum(left) - left)[labels[order]]
    return rank < wanted[labels]


def from_parts(
    parts: Mapping[str, Part],
    classes: Sequence[str] | None,
    size: tuple[int, int] | None,
    channels_first: bool | None,
    validation_share: float | None,
) -> Images:
    arrays = {
        name: pixels.channels_last(part.examples, f"the {name} images", channels_first) for name, part in parts.items()
    }
    names, indices = as_classes({name: part.labels for name, part in parts.items()}, classes)
    span, splits = pixels.value_range(arrays["train"], "The train split"), {}
    for name, x in arrays.items():
        x = pixels.to_bytes(x, span, f"The {name} split")
        splits[name] = Split(pixels.resize(x, (size[0], size[1]), exact=False) if size else x, indices[name])

    rng = np.random.default_rng(0)
    source, rest = splits["train"], rng.permutation(len(indices["train"]))
    if "validation" in splits:
        splits["validation"] = taken(splits["validation"], rng.permutation(len(indices["validation"])))
    for name in (name for name in ("test", "validation") if name not in splits):
        share = (name == "validation" and validation_share) or min(SHARE, MOST_HELD_OUT / len(rest))
        held = _held_out(source.labels[rest], share, np.bincount(source.labels))
        splits[name], rest = taken(source, rest[held]), rest[~held]
    train = taken(source, rest)
    return Images(train, splits["validation"], splits["test"], *channel_statistics(train.images), names, span)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_stray(path.name))


def _labelled_paths(folder: Path) -> list[tuple[Path, str]]:
    pairs = [
        (path, unicodedata.normalize("NFC", subfolder.name.encode(errors="replace").decode()))
        for subfolder in _subfolders(folder)
        for path in sorted(subfolder.rglob("*"))
        if path.suffix.lower() in _EXTENSIONS
        and path.is_file()
        and not any(map(is_stray, path.relative_to(folder).parts))
    ]
    if not pairs:
        raise InputError(f"Found no images in subfolders of {folder}, where this run's data was.")
    return pairs


def _split_folders(folder: Path) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    for path in _subfolders(folder):
        words = set(re.findall("[a-z0-9]+", path.name.lower())) - _FILLERS
        splits |= {split: path for split, names in SPLIT_NAMES.items() if len(words) == 1 and words <= set(names)}
    if "train" not in splits or not _subfolders(splits["train"]):
        return {"train": folder}
    return {"train": splits["train"]} | splits


def from_folder(
    folder: Path, size: tuple[int, int] | None, longest_side: int | None, validation_share: float | None
) -> Images:
    splits = {split: _labelled_paths(path) for split, path in _split_folders(folder).items()}
    found = [image_files.inspect(path, FORMAT_1) for path, _ in splits["train"]]
    if size is None:
        height, width = (statistics.median_low(sides) for sides in zip(*(each.size for each in found), strict=True))
        size = pixels.fitted((height, width), longest_side or _SIDE)
    channels = 1 if all(each.grey for each in found) else 3
    deep = pixels.deep_range([(each.levels[0], each.levels[-1]) for each in found if each.levels is not None])
    parts = {}
    for split, pairs in splits.items():
        images = [image_files.read_image(path, size, channels, deep, FORMAT_1).pixels for path, _ in pairs]
        parts[split] = Part(np.array(images), [name for _, name in pairs])
    data = from_parts(parts, None, None, False, validation_share)
    return data if deep is None else dataclasses.replace(data, value_range=deep)


def as_format_1(asked: Asked) -> Images:
    source, reading, _ = asked
    size, share = reading.size, reading.validation_share
    if not isinstance(source, str | os.PathLike):
        return from_parts(source, reading.classes, size, reading.channels_first, share)
    path, found = loading.path_of(source), None
    if path.is_dir():
        with listing(path) as entries:
            near = [each for each in entries if len(each.parts) == 1 or each.parts[0].startswith("cifar-")]
            found = loading.packed_among(path, near, upright=False)
        if found is None:
            return from_folder(path, size, reading.longest_side, share)
    is_npz = path.suffix.lower() == ".npz"
    parts, classes = found or (
        array_files.read_npz(path, guess=False, by_name=True) if is_npz else loading.read_file(path)
    )
    if size is None and reading.longest_side is not None:
        own = pixels.channels_last(parts["train"].examples, "the train images").shape[1:3]
        size = pixels.fitted(own, reading.longest_side)
    return from_parts(parts, classes, size, None, share)


def as_format_2(asked: Asked) -> Images:
    source, reading, finding = asked
    if not isinstance(source, str | os.PathLike):
        return prepared(source, reading._replace(rules=FORMAT_2))
    if loading.is_digits(source) and not (reading.regress or reading.signal or reading.like or finding.labels):
        return as_format_1(asked)
    return loading.loaded(source, reading._replace(rules=FORMAT_2._replace(whole=reading.rules.whole)), finding)


def as_read_earlier(data: Images) -> Iterator[Images]:
    """The data's source as each earlier format read it, if that could."""
    for read in (as_format_2, as_format_1) if (asked := origin_of(data).asked) else ():
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                earlier = read(asked)
        except (InputError, OSError):
            continue
        yield earlier


def signals_by_name(
    source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding
) -> tuple[dict[str, Part], Reading]:
    """Format 2 took each file for one example, cut or padded to the median length, and knew columns by their names."""
    damaged: list[str] = []
    sheets, first = folders.label_files_among(source, entries, finding), bool(reading.channels_first)
    files = [entry for entry in entries if entry.suffix in logs.EXTENSIONS and entry not in sheets]
    in_sheets = folders.with_labels(sheets, files, finding)
    labelled = folders.labels_of(source, entries, files, in_sheets, reading, finding._replace(columns=()), damaged)
    opened = damage.each(lambda row: logs.read_log(row.file, first, finding.columns, True), labelled.rows, damaged)
    rows, found = [labelled.rows[place] for place in opened], logs.with_names(list(opened.values()))
    if not (trained := [log for log, row in zip(found, rows, strict=True) if row.split == "train"]):
        raise InputError(f"{source} has no labelled example to train on.")
    if reading.like is not None and reading.like.signal is not None:
        form, count = reading.like.signal, reading.like.shape[2]
    else:
        roles, form = logs.chosen(trained, [None] * len(trained), finding.inputs, True)
        form = form._replace(length=statistics.median_low(len(log.values) for log in trained), channels_first=first)
        count = sum(role == Role.INPUT for role in roles.values())
    good = damage.each(lambda at: logs.channels_of(found[at], rows[at].file, form, count), range(len(rows)), damaged)
    parts = {}
    for split in SPLIT_NAMES:
        if own := {at: values for at, values in good.items() if rows[at].split == split}:
            starts = (int((len(values) - form.length) / 2) for values in own.values())
            examples = np.array(
                [window_at(values, start, form.length) for values, start in zip(own.values(), starts, strict=True)]
            )
            named = [rows[at].group or "" for at in own]
            parts[split] = Part(
                examples, [rows[at].label for at in own], named if any(named) else None, shape_keys(own.values())
            )
    damage.settle(damaged, finding.skip_damaged and "train" in parts, damage.SKIPPING)
    changes: dict[str, Any] = {"classes": labelled.outputs, "regress": reading.regress or labelled.outputs is not None}
    return parts, reading._replace(channels_first=False if first else None, source=form, **changes)


FORMAT_2 = Rules(near_copies=False, exact_labels=True, trusting=True, dense=True, exact=False, signals=signals_by_name)
FORMAT_1 = FORMAT_2._replace(whole=True)
