"""Choosing the reader for a source of images or signals."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nasjax.data import array_files, cifar, folders, idx, image_files, pixels, released
from nasjax.data.arrays import Form, Reading, prepared
from nasjax.data.downloads import locate
from nasjax.data.entries import Entry, listing
from nasjax.data.images import Images, Part, remember
from nasjax.errors import InputError, require_positive

EMBEDDED = Path(__file__).parent / "embedded"


def load_images(
    source: str | os.PathLike[str] = "digits",
    *,
    size: tuple[int, int] | None = None,
    longest_side: int | None = None,
    validation_share: float | None = None,
    labels: str | os.PathLike[str] | None = None,
    label_columns: Sequence[str] = (),
    regress: bool = False,
    signal: bool = False,
    channels_first: bool | None = None,
    skip_damaged: bool = False,
) -> Images:
    """Read labelled images or signals. Anything that is left out or in doubt gives a warning.

    Args:
        source: A folder or a `.zip` with a file for each example, an `.npz` file, IDX files, CIFAR's archive or folder,
            or a name: `digits` (embedded), `cifar10`, `cifar100` or `fashion-mnist` (downloaded).
        size: Resize to this (height, width). For signals, (1, length).
        longest_side: Without a `size`, shrink the examples until neither side is longer than this.
        validation_share: The share to hold out for validation, if the source has no such split.
        labels: A CSV file with a row for each example's file. Without it, the subfolders are the classes, unless
            there is a `_classes.csv` or a `metadata.csv`.
        label_columns: The columns that hold the labels, where that is not plain.
        regress: The labels are numbers to predict. Fractions imply it.
        signal: The examples are signals: arrays of (count, time, channels), or `.npy` or `.csv` files.
        channels_first: For arrays whose shape leaves it in doubt.
        skip_damaged: Go on without the files that cannot be read.

    Returns:
        The examples, split as by `from_arrays`.

    Example:
        >>> load_images("digits").shape
        (8, 8, 1)
    """
    require_positive(longest_side=longest_side)
    if size is not None:
        require_positive(height=size[0], width=size[1])
    as_released = functools.partial(load_as_released, source, size, longest_side, validation_share)
    if is_digits(source) and not (regress or signal or labels):
        return as_released()
    path, reading = _path(source), Reading(None, size, channels_first, validation_share, regress, signal, longest_side)
    finding = folders.Finding(None if labels is None else Path(labels).expanduser(), label_columns, skip_damaged)
    return remember(prepared(*_read(path, reading, finding)), as_released)


def read_like(
    source: str | os.PathLike[str], form: Form, regress: bool, labels: Any = None, **finding: Any
) -> tuple[dict[str, Part], Reading]:
    """A source's own splits, for a model that learned from examples of this form."""
    signal = form.signal is not None
    first = True if form.signal and form.signal.channels_first else None
    reading = Reading(size=form.shape[:2], channels_first=first, regress=regress, signal=signal, like=form)
    return _read(_path(source), reading, folders.Finding(labels and Path(labels).expanduser(), **finding))


def _read(path: Path, reading: Reading, finding: folders.Finding) -> tuple[dict[str, Part], Reading]:
    if path.is_dir() or path.suffix.lower() == ".zip":
        with listing(path) as entries:
            # A picture may lie beside a data set of arrays. Deep inside a tree of pictures, arrays are strays.
            has_images = any(entry.suffix in image_files.EXTENSIONS for entry in entries)
            near = [entry for entry in entries if not has_images or len(entry.parts) <= 2]
            found = None if finding.labels else _packed(path, near)
            if found is None:
                return folders.read_folder(path, entries, reading, finding)
    elif finding.labels:
        raise InputError(f"--labels is for a folder or a .zip of files. {path} holds its own labels.")
    else:
        found = _file(path)
    return found[0], reading._replace(classes=found[1])


def is_digits(source: str | os.PathLike[str]) -> bool:
    return source == "digits" and not Path(source).exists()


def _path(source: str | os.PathLike[str]) -> Path:
    return EMBEDDED / "digits.npz" if is_digits(source) else locate(source)


def _packed(path: Path, entries: Sequence[Entry], upright: bool = True) -> array_files.Arrays | None:
    """The data set in IDX or CIFAR's files among these, if there is one."""
    if files := [entry for entry in entries if idx.is_idx(entry.name)]:
        parts, name = idx.read_idx(files, path), idx.set_name(files[0].name)
        return idx.as_emnist(parts, name, entries) if upright and name.startswith("emnist") else parts, None
    members = cifar.members_among(entries)
    return cifar.read_cifar(members, path) if members else None


def _file(path: Path) -> array_files.Arrays:
    if cifar.is_archive(path):
        return cifar.read_cifar(cifar.members_of(path), path)
    if path.suffix.lower() == ".npz":
        return array_files.read_npz(path)
    if idx.is_idx(path.name):
        with listing(path.parent, deep=False) as entries:
            own = [
                each
                for each in entries
                if not idx.is_idx(each.name) or idx.set_name(each.name) == idx.set_name(path.name)
            ]
            if found := _packed(path, own):
                return found
    raise InputError(
        f"{path} is not a folder or a .zip of examples, an .npz file, an IDX file or a CIFAR archive. For text, add"
        " --space recurrent."
    )


def load_as_released(
    source: str | os.PathLike[str], size: tuple[int, int] | None, longest_side: int | None, share: float | None
) -> Images:
    """With the examples and the splits of format 1."""
    path, found = _path(source), None
    if path.is_dir():
        with listing(path) as entries:
            near = [each for each in entries if len(each.parts) == 1 or each.parts[0].startswith("cifar-")]
            found = _packed(path, near, upright=False)
        if found is None:
            return released.from_folder(path, size, longest_side, share)
    parts: dict[str, Part]
    parts, classes = found or (
        array_files.read_npz(path, guess=False) if path.suffix.lower() == ".npz" else _file(path)
    )
    if size is None and longest_side is not None:
        size = pixels.fitted(pixels.channels_last(parts["train"].examples, "the train images").shape[1:3], longest_side)
    return released.from_parts(parts, classes, size, None, share)
