"""Recovering the splits of a run that stored no manifest, by trying the rules of each earlier format.

A candidate counts only if it has the fingerprint that the run stored.
"""

import contextlib
import dataclasses
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from nasjax.data import copies, dividing, groups, layouts, loading, pixels, pools, signatures, splits
from nasjax.data.columns import key_of
from nasjax.data.dataset import Dataset, Part, Split, channel_statistics, origin_of, taken, with_origin
from nasjax.data.entries import Entry, as_text, is_stray, listing
from nasjax.data.labels import as_classes
from nasjax.data.manifest import Manifest, Row
from nasjax.data.pools import Pool
from nasjax.data.reading import FOLDERS, NONE, Asked, Reading
from nasjax.data.splits import MOST_HELD_OUT, SHARE, SPLIT_NAMES
from nasjax.errors import DataWarning, InputError
from nasjax.storage.older import decoding

_EXTENSIONS = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
_FILLERS = {"seg", "set", "data", "images", "split"}
_GROUPS_OF_FORMAT_2 = ("group", "groups", "group_id", "subject", "subject_id", "patient", "patient_id")


def _held_out(labels: np.ndarray, share: float, original_counts: np.ndarray) -> np.ndarray:
    """Mark the first examples of each class to hold out: at least one, but never a class's last."""
    left = np.bincount(labels, minlength=len(original_counts))
    wanted = np.minimum(np.maximum(np.rint(share * original_counts), 1), left - 1)
    order = np.argsort(labels, kind="stable")
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - (np.cumsum(left) - left)[labels[order]]
    return rank < wanted[labels]


def _from_parts(
    parts: Mapping[str, Part],
    classes: Sequence[str] | None,
    size: tuple[int, int] | None,
    channels_first: bool | None,
    validation_share: float | None,
) -> Dataset:
    arrays = {
        name: pixels.channels_last(part.examples, f"the {name} images", channels_first) for name, part in parts.items()
    }
    names, indices = as_classes({name: part.labels for name, part in parts.items()}, classes)
    span, splits = pixels.value_range(arrays["train"], "The train split"), {}
    for name, images in arrays.items():
        images = pixels.to_bytes(images, span, f"The {name} split")
        splits[name] = Split(decoding.resized(images, size) if size else images, indices[name])

    rng = np.random.default_rng(0)
    source, rest = splits["train"], rng.permutation(len(indices["train"]))
    if "validation" in splits:
        splits["validation"] = taken(splits["validation"], rng.permutation(len(indices["validation"])))
    for name in (name for name in ("test", "validation") if name not in splits):
        share = (name == "validation" and validation_share) or min(SHARE, MOST_HELD_OUT / len(rest))
        held = _held_out(source.labels[rest], share, np.bincount(source.labels))
        splits[name], rest = taken(source, rest[held]), rest[~held]
    train = taken(source, rest)
    return Dataset(train, splits["validation"], splits["test"], *channel_statistics(train.images), names, span)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_stray(path.name))


def _labelled_paths(folder: Path) -> list[tuple[Path, str]]:
    pairs = [
        (path, as_text(subfolder.name))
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


def _from_folder(
    folder: Path, size: tuple[int, int] | None, longest_side: int | None, validation_share: float | None
) -> Dataset:
    splits = {split: _labelled_paths(path) for split, path in _split_folders(folder).items()}
    shape, deep = decoding.form_of([path for path, _ in splits["train"]], size, longest_side)
    parts = {}
    for split, pairs in splits.items():
        images, _ = decoding.pictures([path for path, _ in pairs], shape, deep, whole=True)
        parts[split] = Part(images, [name for _, name in pairs])
    data = _from_parts(parts, None, None, False, validation_share)
    return data if deep is None else dataclasses.replace(data, value_range=deep)


def _as_format_1(asked: Asked) -> Dataset:
    source, reading, _ = asked
    size, share = reading.size, reading.validation_share
    if not isinstance(source, str | os.PathLike):
        return _from_parts(source, reading.classes, size, reading.channels_first, share)
    path, packed = loading.path_of(source), None
    if path.is_dir():
        with listing(path) as entries:
            near = [entry for entry in entries if len(entry.parts) == 1 or entry.parts[0].startswith("cifar-")]
            packed = loading.packed_among(path, near, upright=False)
        if packed is None:
            return _from_folder(path, size, reading.longest_side, share)
    parts, classes = packed or loading.read_file(path)
    if size is None and reading.longest_side is not None:
        full_size = pixels.channels_last(parts["train"].examples, "the train images").shape[1:3]
        size = pixels.fitted(full_size, reading.longest_side)
    return _from_parts(parts, classes, size, None, share)


def _divided_as_format_2(pool: Pool, reading: Reading) -> Dataset:
    """Divide a pool as format 2 did. It knew only equal examples as copies, and never thinned a given split."""
    pool, stated = groups.keyed_by_names(pool), pool.manifest.split
    named, train = signatures.name_keys(pool.manifest.group), np.flatnonzero(stated == "train")
    classes = np.zeros(len(train), int) if reading.regress else dividing.encoded(pool, reading)[1][train]
    shares = splits.shares_for(
        [n for n in ("test", "validation") if n not in stated], len(train), reading.validation_share
    )
    for links in ([pool.signatures.digests, named], [named]):
        units = copies.units([copies.equal(keys[train]) for keys in links], len(train))
        if set(homes := splits.held_out(pool.keys[train], classes, units, shares)) >= set(shares):
            break
    rows = {name: train[homes == name] for name in ("train", *shares)}
    rows |= {name: np.flatnonzero(stated == name) for name in ("validation", "test") if name not in shares}
    if not all(map(len, rows.values())):
        raise InputError("There are too few examples to hold any out.")
    return dividing.assembled(pool, reading, rows, named)


def _arrays_as_format_2(asked: Asked, pool: Pool, reading: Reading) -> Iterator[Dataset]:
    size = asked.reading.size or pixels.fitted(pool.images.shape[1:3], asked.reading.longest_side)
    pool = pool._replace(images=decoding.resized(pool.images, size))
    yield _divided_as_format_2(pool, reading)
    keys = signatures.shape_keys(pool.recorded if reading.signal else pool.images)
    yield _divided_as_format_2(pool.listing(group=np.full(len(keys), "", object))._replace(keys=keys), reading)


def _files_as_format_2(files: Sequence[Entry], manifest: Manifest, reading: Reading) -> Dataset:
    is_trained = manifest.split == "train"
    if reading.signal:
        examples, keys, source = decoding.signals(files, is_trained, bool(reading.channels_first))
        images = decoding.resized(examples, reading.size or pixels.fitted(examples.shape[1:3], reading.longest_side))
        reading = reading._replace(source=source._replace(rate=reading.rate))
    else:
        shape, deep = decoding.form_of(list(itertools.compress(files, is_trained)), reading.size, reading.longest_side)
        examples, keys = images, _ = decoding.pictures(files, shape, deep, whole=False)
        reading = reading._replace(span=deep or reading.span)
    pool = pools.pool_of(manifest, examples, Reading(near_copies=False), keys=keys)
    return _divided_as_format_2(pool._replace(images=images, digests=signatures.contents(images)), reading)


def _folders_as_format_2(asked: Asked) -> Iterator[Dataset]:
    """Read folders as format 2 did. Every folder beside the classes was a class, and every picture an example."""
    is_plain = loading.is_of_files(asked) and not asked.finding.labels and not asked.reading.signal
    if is_plain and (path := loading.path_of(asked.source)).is_dir():
        rows = [
            Row(Entry.of(file), label, split)
            for split, folder in _split_folders(path).items()
            for file, label in _labelled_paths(folder)
        ]
        yield _files_as_format_2([row.file for row in rows], Manifest.of(rows), asked.reading)


def _as_format_2(asked: Asked) -> Iterator[Dataset]:
    plain = asked.reading._replace(near_copies=False, exact_labels=True)
    if not loading.is_of_files(asked):
        unresized = plain._replace(size=None, longest_side=None)
        yield from _arrays_as_format_2(asked, *loading.read_pool(asked._replace(reading=unresized)))
        return
    pool, reading = loading.read_pool(Asked(asked.source, plain, asked.finding._replace(groups=NONE)))
    pool = pool.at(np.sort(np.unique(pool.manifest.file, return_index=True)[1]))
    named = [
        next((cell for name, cell in notes.items() if key_of(name) in _GROUPS_OF_FORMAT_2), "") for notes in pool.notes
    ]
    with loading.entries_of(loading.path_of(asked.source), plain) as entries:
        files = list(map({entry.path: entry for entry in entries}.__getitem__, pool.manifest.file))
        # It knew a column of splits only by its name.
        for split_names in dict.fromkeys([tuple(pool.manifest.split), tuple(map(layouts.split_of, files))]):
            manifest = pool.manifest._replace(group=np.array(named, object), split=np.array(split_names, object))
            yield _files_as_format_2(
                files,
                manifest,
                plain._replace(
                    classes=reading.classes, regress=reading.regress, rate=reading.source and reading.source.rate
                ),
            )


def _as_format_3(asked: Asked) -> Iterator[Dataset]:
    """Divide the source as format 3 did.

    The names of groups decided their splits, and neither shifted sounds nor excerpts of logs were known.
    """
    pool, reading = loading.read_pool(asked)
    names = np.array(
        [re.sub(r"^((?:validation time|recording) \d+) of \d+$", r"\1", name) for name in pool.manifest.group], object
    )
    pool = pool._replace(signatures=pool.signatures._replace(echoes=pool.signatures.echoes[:, :0]))
    yield dividing.divided(groups.keyed_by_names(pool.listing(group=names)), reading._replace(roles={}))


def _candidates(asked: Asked) -> Iterator[Dataset]:
    asked, findings = asked._replace(reading=asked.reading._replace(finds_grey=False)), [asked.finding]
    if loading.is_of_files(asked):
        # Today's reader finds groups, and tables of labels, that the earlier ones overlooked.
        findings += [asked.finding._replace(groups=NONE)] * (asked.finding.groups is None)
        findings += [finding._replace(labels=FOLDERS) for finding in findings if finding.labels is None]
    # Each attempt is lazy, and reads nothing until its turn.
    attempts: list[Iterator[Dataset]] = [map(loading.loaded, [asked])]
    attempts += [_as_format_3(asked._replace(finding=finding)) for finding in findings]
    attempts += [_as_format_2(asked._replace(finding=finding)) for finding in findings[::2]]
    attempts += [_folders_as_format_2(asked), map(_as_format_1, [asked])]
    for attempt in attempts:
        with contextlib.suppress(InputError, OSError):
            yield from attempt


def _with_their_statistics(data: Dataset) -> Dataset:
    """A stored fingerprint holds the statistics' last bits, which follow from the order of NumPy's own sums."""

    def moments(examples: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(measure(examples, (0, 1, 2), np.float64)) for measure in (np.mean, np.std)]

    mean, std = channel_statistics(data.train.images, moments)
    scale = (
        None if data.label_scale is None else np.array(channel_statistics(data.train.labels[:, None, None], moments))
    )
    return with_origin(dataclasses.replace(data, mean=mean, std=std, label_scale=scale), origin_of(data))


def recovered(asked: Asked, is_it: Callable[[Dataset], Dataset | None]) -> Dataset | None:
    """Read the source as each format would have, until `is_it` accepts the result, which it may also change."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return next(filter(None, map(is_it, map(_with_their_statistics, _candidates(asked)))), None)
