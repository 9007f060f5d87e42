"""Labels from a CSV file with a row for each example's file."""

import collections
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasjax.data.entries import Entry, as_text
from nasjax.data.labels import are_fractional, is_one_hot
from nasjax.data.layouts import split_name
from nasjax.data.numbers import are_numbers, is_decimal
from nasjax.data.sheets import Sheet, read_sheet
from nasjax.errors import InputError, listed, unknown, warn

#: Roboflow's and Hugging Face's.
FOUND_BY_NAME = ("_classes.csv", "metadata.csv")
_FILE = (
    "file_name",
    "filename",
    "file",
    "path",
    "filepath",
    "file_path",
    "image",
    "image_path",
    "image_name",
    "image_id",
)
_LABEL = ("label", "labels", "class", "class_name", "category", "target", "y")
_SPLIT = ("split", "set", "subset", "partition", "usage")
_GROUP = ("group", "groups", "group_id", "subject", "subject_id", "patient", "patient_id")
_NO_LABEL = ("", "id", "index", "unnamed:_0")
_PROBED_ROWS = 200


class Labelled(NamedTuple):
    """A row. `label` is a class's name or number, or an array of numbers to predict."""

    file: Entry
    label: Any
    split: str
    group: str | None


class _Finder:
    """Finds a file by any end of its path, with or without its extension."""

    def __init__(self, examples: Sequence[Entry]) -> None:
        self._by_name = collections.defaultdict(list)
        for example in examples:
            *folders, name = (part.lower() for part in example.parts)
            for ending in {name, posixpath.splitext(name)[0]}:
                for depth in range(len(folders) + 1):
                    self._by_name[(*folders[depth:], ending)].append(example)

    def candidates(self, text: str) -> list[Entry]:
        """A path from another machine matches by as much of its end as exists here."""
        parts = tuple(part for part in re.split(r"[\\/]", as_text(text.strip())) if part not in ("", "."))
        for depth in range(len(parts)):
            if found := self._by_name.get(tuple(part.lower() for part in parts[depth:])):
                whole = [each for each in found if each.parts == parts[depth:]]
                return whole or [each for each in found if each.name == parts[-1]] or found
        return []


def _split_of_path(parts: Sequence[str]) -> str | None:
    named = (split_name(part) for part in parts)
    return next((found.split for found in named if found and not found.rest and found.split != "other"), None)


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _column(sheet: Sheet, names: Sequence[str]) -> int | None:
    keys = list(map(_key, sheet.names))
    return next((keys.index(name) for name in names if name in keys), None)


def _with_file_column(sheet: Sheet, finder: _Finder) -> tuple[Sheet, int]:
    """The column that names most files. If its first line does too, the file has no header."""
    rows = sheet.rows[:_PROBED_ROWS]

    named = [[finder.candidates(row[column])[:1] for row in rows] for column in range(len(sheet.names))]
    counts = [len({file for found in own for file in found}) for own in named]
    if not any(counts):
        raise InputError(f"No column of {sheet.source} names the data's files. Its first row is {listed(rows[0])}.")

    def merit(column: int) -> tuple[int, ...]:
        """Where the files are numbered, row numbers name them too."""
        name, has_extension = _key(sheet.names[column]), any(posixpath.splitext(row[column])[1] for row in rows)
        is_likely = 2 * counts[column] > max(counts)
        return is_likely, name in _FILE, has_extension, counts[column], name not in _LABEL, bool(name)

    column, *others = sorted(range(len(sheet.names)), key=merit, reverse=True)
    if others and merit(others[0]) == merit(column) and named[others[0]] != named[column]:
        raise InputError(
            f"Both {sheet.names[column]!r} and {sheet.names[others[0]]!r} of {sheet.source} may name the files. Call"
            " the right column 'file'."
        )
    return (sheet.without_header() if finder.candidates(sheet.names[column]) else sheet), column


def _label_columns(sheet: Sheet, taken: set[int | None], wanted: Sequence[str]) -> list[int]:
    for name in wanted:
        if _column(sheet, [_key(name)]) is None:
            raise unknown(f"column of {sheet.source}", name, sheet.names)
    named = [_column(sheet, [_key(name)]) for name in wanted] or [_column(sheet, _LABEL)]
    if not wanted and named == [_column(sheet, ["y"])] and _column(sheet, ["x"]) is not None:
        # A coordinate, and not the label.
        named = []
    others = [at for at, name in enumerate(sheet.names) if at not in taken and _key(name) not in _NO_LABEL]
    return [column for column in named if column is not None and column not in taken] or others


def _is_meant_for_numbers(sheet: Sheet, column: int, among_others: bool) -> bool:
    """A cell such as #DIV/0! must not turn measurements into classes. Whole numbers and a word may be classes."""
    cells = [row[column] for row in sheet.rows[:_PROBED_ROWS] if row[column].strip()]
    numbers = [cell for cell in cells if are_numbers([cell])]
    is_likely = 2 * len(numbers) > len(cells) and (among_others or any(map(is_decimal, numbers)))
    return is_likely or sheet.is_numeric(column)


def _labels(sheet: Sheet, columns: list[int], regress: bool) -> tuple[list[Any], list[str] | None]:
    """Each row's label, or None, and the names of the numbers to predict, if that is what they are."""
    names = [sheet.names[column] for column in columns]
    choose = InputError(
        f"{sheet.source} needs one column of labels, or one-hot columns, but has {listed(names) or 'none'}. Name one"
        " with --set input.label_columns=NAME, or add --regress to predict several numbers."
    )
    if not columns:
        raise choose
    if not regress and not all(_is_meant_for_numbers(sheet, column, len(columns) > 1) for column in columns):
        if len(columns) > 1:
            raise choose
        return [as_text(row[columns[0]].strip()) or None for row in sheet.rows], None
    values = np.transpose([sheet.numbers(column) for column in columns])
    known = ~np.isnan(values).any(axis=1)
    if regress or are_fractional(values[known]):
        return [row if is_known else None for row, is_known in zip(values, known, strict=True)], names
    if len(columns) == 1:
        return [int(row[0]) if is_known else None for row, is_known in zip(values, known, strict=True)], None
    known &= values.any(axis=1)
    if not is_one_hot(values[known]):
        if np.isin(values[known], (0, 1)).all():
            line = sheet.lines[np.argmax(values.sum(axis=1) > 1)]
            raise InputError(f"{sheet.source}, line {line} has several classes. Give each example one.")
        raise choose
    return [names[row.argmax()] if is_known else None for row, is_known in zip(values, known, strict=True)], None


def _read_one(
    file: Path | Entry, examples: Sequence[Entry], regress: bool, wanted: Sequence[str], missing: list[str]
) -> tuple[list[Labelled], list[str] | None]:
    finder = _Finder(examples)
    sheet, files = _with_file_column(read_sheet(file), finder)
    splits, groups = _column(sheet, _SPLIT), _column(sheet, _GROUP)
    labels, names = _labels(sheet, _label_columns(sheet, {files, splits, groups}, wanted), regress)
    rows, candidates = [], [finder.candidates(row[files]) for row in sheet.rows]
    # Where the splits number their files alike, a file that is gone must not be taken from another split.
    names_repeat = any(len({_split_of_path(each.parts[:-1]) for each in found}) > 1 for found in candidates)
    for row, found, label, line in zip(sheet.rows, candidates, labels, sheet.lines, strict=True):
        where, split = f"{sheet.source}, line {line}", None
        if splits is not None and (split := _split_of_path([row[splits]])) is None:
            raise InputError(f"{where} has the split {row[splits]!r}. Write train, val or test.")
        if groups is not None and not row[groups].strip():
            raise InputError(f"{where} has no {sheet.names[groups]}. Give every example one.")
        if names_repeat and not _split_of_path(re.split(r"[\\/]", row[files])[:-1]):
            own = [each for each in found if _split_of_path(each.parts[:-1]) == (split or "train")]
            found = own if own or split is None else found
        if len(found) > 1:
            raise InputError(f"{where}: {row[files]!r} may be {listed(found)}. Write its folder and extension too.")
        if not found:
            missing.append(f"{row[files]} (named in {where}, but not found)")
        elif label is not None:
            split = split or _split_of_path(found[0].parts[:-1]) or "train"
            rows.append(Labelled(found[0], label, split, None if groups is None else row[groups].strip()))
    return rows, names


def has_labels(file: Entry) -> bool:
    """A `metadata.csv` may hold only captions or other notes."""
    return file.name.lower() != "metadata.csv" or _column(read_sheet(file), _LABEL) is not None


def read_labels(
    files: Sequence[Path | Entry], examples: Sequence[Entry], regress: bool, columns: Sequence[str], missing: list[str]
) -> tuple[list[Labelled], list[str] | None]:
    """The labelled examples, and the names of any numbers to predict. Files that are not there join `missing`.

    A file inside the data names the examples of its own folder.
    """
    by_file: dict[Entry, Labelled] = {}
    outputs = []
    for file in files:
        folder = file.parts[:-1] if isinstance(file, Entry) else ()
        rows, names = _read_one(
            file, [each for each in examples if each.parts[: len(folder)] == folder], regress, columns, missing
        )
        outputs.append(names)
        for row in rows:
            earlier = by_file.setdefault(row.file, row)
            if not np.array_equal(earlier.label, row.label) or earlier[2:] != row[2:]:
                raise InputError(f"{file} has two rows for {row.file} that differ. Keep one.")
    if any(names != outputs[0] for names in outputs):
        if not regress:
            return read_labels(files, examples, True, columns, [])
        raise InputError(f"{listed(files)} have different columns of numbers. Give them the same.")
    if unlabelled := [example for example in examples if example not in by_file]:
        warn(f"{len(unlabelled):,} files have no label, and are left out: {listed(unlabelled)}.")
    return sorted(by_file.values(), key=lambda row: row.file.parts), outputs[0]
