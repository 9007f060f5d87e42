"""Choosing the reader for a source of images or signals."""

import contextlib
import itertools
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from nasjax.data import array_files, cifar, folders, idx, image_files
from nasjax.data.arrays import Asked, Form, Reading, as_asked, labelled, prepared
from nasjax.data.downloads import locate
from nasjax.data.entries import Entry, listing
from nasjax.data.files import require_known_table
from nasjax.data.groups import NONE
from nasjax.data.images import Images, Part, SignalSource
from nasjax.data.label_files import Finding
from nasjax.data.recordings import logs, series_files, sound
from nasjax.data.recordings.reading import read_recordings
from nasjax.data.rules import Rules
from nasjax.errors import InputError, require_positive

EMBEDDED = Path(__file__).parent / "embedded"
_RECORDINGS = sound.EXTENSIONS | logs.EXTENSIONS | logs.PLAIN_TEXT | {".ts"}
_PROBED_FILES = 2000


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
    columns: Sequence[str] = (),
    inputs: Sequence[str] = (),
    groups: str | None = None,
    near_copies: bool = True,
    exact_labels: bool = False,
    window: str | int | None = None,
    rate: float | None = None,
) -> Images:
    """Read labelled images, sounds or signals. Anything that is left out or in doubt gives a warning.

    Args:
        source: A folder or a `.zip` with a file for each example or recording, one long log or sound, an `.npz` or
            `.ts` file,
            IDX files, CIFAR's archive or folder,
            or a name: `digits` (embedded), `cifar10`, `cifar100` or `fashion-mnist` (downloaded).
        size: Resize to this (height, width). For signals, (1, length).
        longest_side: Without a `size`, shrink the examples until neither side is longer than this.
        validation_share: The share to hold out for validation, if the source has no such split.
        labels: A CSV file with a row for each example's file, or for each span of time. Without it, the subfolders
            are the classes, unless there is a `_classes.csv` or a `metadata.csv`.
        label_columns: The columns that hold the labels, where that is not plain.
        regress: The labels are numbers to predict. Fractions imply it.
        signal: The examples are signals: arrays of (count, time, channels), or logs. Sound needs no such word.
        channels_first: For arrays whose shape leaves it in doubt.
        skip_damaged: Go on without the files that cannot be read.
        columns: Names for the columns of signals, or of a file of labels, that have no header. `-` skips one.
        inputs: The columns of signals that are the channels. By default all that hold a sensor's readings.
        groups: The column or array that names each example's person or object, or a regular expression whose first
            group is read from each file's path, or `none`. By default it is recognised.
        near_copies: As in `from_arrays`.
        exact_labels: As in `from_arrays`.
        window: Cut recordings into examples of this length: `2s`, `500ms` or a number of steps.
        rate: In hertz: that of logs without a clock, and the one that all recordings are brought to.

    Returns:
        The examples, split as by `from_arrays`.

    Example:
        >>> load_images("digits").shape
        (8, 8, 1)
    """
    signal = signal or window is not None or holds_signals(source)
    reading = Reading(
        None, size, channels_first, validation_share, regress, signal, longest_side, window=window, rate=rate
    )
    finding = Finding(None if labels is None else Path(labels), label_columns, skip_damaged, columns, inputs, groups)
    return loaded(source, reading._replace(rules=Rules(near_copies, exact_labels)), finding)


def loaded(source: str | os.PathLike[str], reading: Reading, finding: Finding) -> Images:
    require_positive(longest_side=reading.longest_side, rate=reading.rate)
    if reading.size is not None:
        require_positive(height=reading.size[0], width=reading.size[1])
    return as_asked(prepared(*read_parts(source, reading, finding)), Asked(source, reading, finding))


def like(form: Form, regress: bool, rules: Rules) -> Reading:
    """For a model that learned from examples of this form."""
    first = True if form.signal and form.signal.channels_first else None
    signal = form.signal is not None
    return Reading(size=form.shape[:2], channels_first=first, regress=regress, signal=signal, like=form, rules=rules)


def read_parts(source: str | os.PathLike[str], reading: Reading, finding: Finding) -> tuple[dict[str, Part], Reading]:
    """A source's own splits, and how to read on."""
    path, finding = path_of(source), finding._replace(labels=finding.labels and finding.labels.expanduser())
    if (finding.inputs and not reading.signal) or (finding.columns and not (reading.signal or finding.labels)):
        raise InputError("--inputs and --columns are for the columns of signals. Add --signal, or leave them out.")
    if reading.rate and not reading.signal:
        raise InputError("--rate is for sound and signals. Add --signal, or leave it out.")
    is_one_file = reading.signal and path.is_file() and path.suffix.lower() in _RECORDINGS
    names = None
    if path.is_dir() or path.suffix.lower() == ".zip" or is_one_file:
        with contextlib.nullcontext(_with_its_fellows(path)) if is_one_file else listing(path) as entries:
            # A picture may lie beside a data set of arrays. Deep inside a tree of pictures, arrays are strays.
            has_images = any(entry.suffix in image_files.EXTENSIONS for entry in entries)
            near = [entry for entry in entries if not has_images or len(entry.parts) <= 2]
            found = None if finding.labels else packed_among(path, near)
            if reading.signal and not finding.labels and (series := series_files.series_among(entries, path.stem)):
                found, names = series
                reading = reading._replace(channels_first=False)
            if found is None:
                read = reading.rules.signals or read_recordings if reading.signal else folders.read_folder
                return read(path, entries, reading, finding)
    elif finding.labels:
        raise InputError(f"--labels is for a folder or a .zip of files. {path} holds its own labels.")
    else:
        found = read_file(path, finding.groups, reading.rules.trusting)
    if finding.groups not in (None, NONE) and found[0]["train"].groups is None:
        raise InputError(f"{path} has no columns and no paths for --groups to read. Leave that out.")
    if reading.window is not None:
        raise InputError(f"{path} holds examples that are cut already. Leave out --window.")
    reading = reading._replace(classes=found[1])
    if names is not None:
        reading = reading._replace(
            source=SignalSource(found[0]["train"].examples.shape[1], False, names, rate=reading.rate)
        )
    return labelled(found[0], reading), reading


def _with_its_fellows(path: Path) -> list[Entry]:
    """A sound may have its spans beside it, and a set of series its test file."""
    stem = re.sub(r"(?i)_(train|test)$", "", path.stem) if series_files.is_ucr(path.name) else path.stem
    with listing(path.parent, deep=False) as entries:
        if series_files.is_ucr(path.name):
            return [
                each
                for each in entries
                if re.fullmatch(rf"(?i){re.escape(stem)}(_train|_test)?{path.suffix}", each.name)
            ]
        is_sound = path.suffix.lower() in sound.EXTENSIONS
        return [
            each
            for each in entries
            if Path(str(each.place)) == path or (is_sound and each.name in (f"{stem}.txt", f"{stem}.csv"))
        ]


def _first_names(source: str | os.PathLike[str], count: int) -> list[str]:
    """Of a folder's files, of all of a zip's, or of the source itself."""
    if (path := Path(source).expanduser()).is_dir():
        return list(itertools.islice((name for _, _, own in os.walk(path, followlinks=True) for name in own), count))
    if zipfile.is_zipfile(path) and path.suffix.lower() == ".zip":
        with contextlib.suppress(*Entry.ERRORS), zipfile.ZipFile(path) as archive:
            return archive.namelist()
    return [os.fspath(source)]


def image_files_in(source: str | os.PathLike[str], most: int) -> int:
    """`most` for a folder with too many files to look at."""
    names = _first_names(source, 4 * most)
    count = sum(Path(name).suffix.lower() in image_files.EXTENSIONS for name in names)
    return most if len(names) >= 4 * most else min(count, most)


def holds_signals(source: str | os.PathLike[str]) -> bool:
    """Whether the first files of a source are mostly sounds or UCR's series, which can be nothing else."""
    names = _first_names(source, _PROBED_FILES)
    suffixes = [Path(name).suffix.lower() for name in names]
    return sum(suffix in sound.EXTENSIONS or suffix == ".ts" for suffix in suffixes) > sum(
        suffix in image_files.EXTENSIONS for suffix in suffixes
    ) or any(name.endswith("_TRAIN.tsv") for name in names)


def is_digits(source: str | os.PathLike[str]) -> bool:
    return source == "digits" and not Path(source).exists()


def path_of(source: str | os.PathLike[str]) -> Path:
    return EMBEDDED / "digits.npz" if is_digits(source) else locate(source)


def packed_among(path: Path, entries: Sequence[Entry], upright: bool = True) -> array_files.Arrays | None:
    """The data set in IDX or CIFAR's files among these, if there is one."""
    if files := [entry for entry in entries if idx.is_idx(entry.name)]:
        parts, name = idx.read_idx(files, path), idx.set_name(files[0].name)
        return idx.as_emnist(parts, name, entries) if upright and name.startswith("emnist") else parts, None
    members = cifar.members_among(entries)
    return cifar.read_cifar(members, path) if members else None


def read_file(path: Path, groups: str | None = None, by_name: bool = False) -> array_files.Arrays:
    require_known_table(path)
    if cifar.is_archive(path):
        return cifar.read_cifar(cifar.members_of(path), path)
    if path.suffix.lower() == ".npz":
        return array_files.read_npz(path, groups=groups, by_name=by_name)
    if idx.is_idx(path.name):
        with listing(path.parent, deep=False) as entries:
            own = [
                each
                for each in entries
                if not idx.is_idx(each.name) or idx.set_name(each.name) == idx.set_name(path.name)
            ]
            if found := packed_among(path, own):
                return found
    raise InputError(
        f"{path} is not a folder or a .zip of examples, an .npz file, an IDX file or a CIFAR archive. For text, add"
        " --space recurrent, and for a log --signal."
    )
