"""Labels from a CSV file with a row for each example's file."""

import collections
import dataclasses
import posixpath
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import groups as grouping
from nasjax.data.columns import SKIP, Role, key_of, words_of
from nasjax.data.entries import Entry, as_text
from nasjax.data.label_spelling import missing_among
from nasjax.data.labels import are_fractional, is_one_hot
from nasjax.data.layouts import split_name, split_of_path
from nasjax.data.numbers import are_numbers, is_decimal
from nasjax.data.rules import Rules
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
_LABEL = ("label", "labels", "class", "class_name", "category", "target", "y", "choice")
_SPLIT = ("split", "set", "subset", "partition", "usage")
_GROUP = ("group", "groups", "group_id", "subject", "subject_id", "patient", "patient_id")
_NO_LABEL = ("", "id", "index", "unnamed:_0")
_PROBED_ROWS = 200
#: What a labelling tool puts before the name of an uploaded file.
_PREFIX = re.compile(r"^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{6,})[-_]+(?=.)")
_YES, _NO = ("1", "true", "yes"), ("0", "false", "no")


class Finding(NamedTuple):
    """How a source's examples, labels and groups are found. The fields are `load_images`'s arguments."""

    labels: Path | None = None
    label_columns: Sequence[str] = ()
    skip_damaged: bool = False
    columns: Sequence[str] = ()
    inputs: Sequence[str] = ()
    groups: str | None = None


class Labelled(NamedTuple):
    """A row. `label` is a class's name or number, or an array of numbers to predict."""

    file: Entry
    label: Any
    split: str
    group: str | None


class Labels(NamedTuple):
    """`outputs` are the names of the numbers to predict, if that is what the labels are."""

    rows: list[Labelled]
    outputs: list[str] | None
    roles: dict[str, Role]


class FileFinder:
    """Finds a file by any end of its path, with or without its extension."""

    def __init__(self, examples: Sequence[Entry]) -> None:
        self._by_name = collections.defaultdict(list)
        self._by_rest = collections.defaultdict(list)
        for example in examples:
            *folders, name = (part.lower() for part in example.parts)
            for ending in {name, posixpath.splitext(name)[0]}:
                self._by_rest[_PREFIX.sub("", ending)].append(example)
                for depth in range(len(folders) + 1):
                    self._by_name[(*folders[depth:], ending)].append(example)

    def _as_written(self, parts: tuple[str, ...]) -> list[Entry]:
        for depth in range(len(parts)):
            if found := self._by_name.get(tuple(part.lower() for part in parts[depth:])):
                whole = [each for each in found if each.parts == parts[depth:]]
                return whole or [each for each in found if each.name == parts[-1]] or found
        return []

    def candidates(self, text: str) -> list[Entry]:
        """A path from another machine matches by as much of its end as exists here. One side may have a prefix."""
        parts = tuple(part for part in re.split(r"[\\/]", as_text(text.strip())) if part not in ("", "."))
        if not parts or (found := self._as_written(parts)):
            return found if parts else []
        name = re.sub(r"^\?d=|\?.*", "", urllib.parse.unquote(parts[-1])).rpartition("/")[2].lower()
        bare = _PREFIX.sub("", name)
        spellings = (self._by_name.get((each,)) for each in (name, bare, bare.replace("_", " ")))
        return next(filter(None, spellings), None) or self._by_rest.get(name, [])


def _column(sheet: Sheet, names: Sequence[str]) -> int | None:
    keys = list(map(key_of, sheet.names))
    return next((keys.index(name) for name in names if name in keys), None)


def _with_file_column(sheet: Sheet, finder: FileFinder, given: Sequence[str]) -> tuple[Sheet, int]:
    """The column that names most files. If its first line does too, the file has no header."""
    rows = sheet.rows[:_PROBED_ROWS]

    named = [[finder.candidates(row[column])[:1] for row in rows] for column in range(len(sheet.names))]
    counts = [len({file for found in own for file in found}) for own in named]
    if not any(counts):
        raise InputError(f"No column of {sheet.source} names the data's files. Its first row is {listed(rows[0])}.")

    def merit(column: int) -> tuple[int, ...]:
        """Where the files are numbered, row numbers name them too."""
        name, has_extension = key_of(sheet.names[column]), any(posixpath.splitext(row[column])[1] for row in rows)
        is_likely = 2 * counts[column] > max(counts)
        return is_likely, name in _FILE, has_extension, counts[column], name not in _LABEL, bool(name)

    column, *others = sorted(range(len(sheet.names)), key=merit, reverse=True)
    if others and merit(others[0]) == merit(column) and named[others[0]] != named[column]:
        raise InputError(
            f"Both {sheet.names[column]!r} and {sheet.names[others[0]]!r} of {sheet.source} may name the files. Call"
            " the right column 'file'."
        )
    if finder.candidates(sheet.names[column]):
        return sheet.without_header(given), column
    # A title may have as many fields as the header below it.
    for at, row in enumerate(rows[: next(at for at, found in enumerate(named[column]) if found)]):
        if key_of(row[column]) in _FILE:
            below = {"rows": sheet.rows[at + 1 :], "lines": sheet.lines[at + 1 :]}
            return dataclasses.replace(sheet, names=[name.strip() for name in row], **below), column  # type: ignore[arg-type]
    return sheet, column


def _splits_by_value(name: str, cells: Sequence[str]) -> dict[str, str | None] | None:
    """The split that each value of a column stands for, if it is a column of splits. `is_valid` may be one too."""
    values = set(cells)
    if {value.lower() for value in values} <= {*_YES, *_NO} and (flag := split_name(name)) and flag.split != "other":
        other = "test" if flag.split == "train" else "train"
        is_flag = flag.rest <= {"is", "in", "for"} and (flag.rest or name.lower() != "valid")
        return {value: flag.split if value.lower() in _YES else other for value in values} if is_flag else None
    found = {value: split_name("validation" if value.lower() == "eval" else value) for value in values}
    splits = {value: own.split if own and own.split != "other" else None for value, own in found.items()}
    named = set(splits.values()) - {None}
    is_mostly = 2 * sum(splits[cell] is not None for cell in cells) > len(cells)
    return splits if is_mostly and (len(named) > 1 or None not in splits.values()) else None


def _split_column(sheet: Sheet, others: Sequence[int], trusting: bool) -> tuple[int | None, dict[str, str | None]]:
    named = _column(sheet, _SPLIT if trusting else _SPLIT[:1])
    for column in () if trusting else sorted(others, key=lambda at: key_of(sheet.names[at]) not in _SPLIT):
        if key_of(sheet.names[column]) not in _LABEL and (
            found := _splits_by_value(sheet.names[column], sheet.cells(column))
        ):
            return column, found
    return named, {} if named is None else {cell: split_of_path([cell]) for cell in sheet.cells(named)}


def _label_columns(sheet: Sheet, taken: set[int | None], wanted: Sequence[str]) -> list[int]:
    for name in wanted:
        if _column(sheet, [key_of(name)]) is None:
            raise unknown(f"column of {sheet.source}", name, sheet.names)
    named = [_column(sheet, [key_of(name)]) for name in wanted] or [_column(sheet, _LABEL)]
    if not wanted and named == [_column(sheet, ["y"])] and _column(sheet, ["x"]) is not None:
        # A coordinate, and not the label.
        named = []
    others = [at for at, name in enumerate(sheet.names) if at not in taken and key_of(name) not in _NO_LABEL]
    return [column for column in named if column is not None and (wanted or column not in taken)] or others


def _without_gaps(sheet: Sheet, columns: Sequence[int]) -> Sheet:
    """Among numbers, a word for no label is an empty cell. Among names it is left to `label_spelling`."""
    rows = [list(row) for row in sheet.rows]
    for column in columns:
        values = set(sheet.cells(column))
        gaps = {value for value in missing_among(values) if not re.fullmatch("#.*[!?]", value)}
        gaps |= {value for value in values if value.lower() == "unknown"}
        for row in rows if values - gaps and are_numbers(list(values - gaps)) else ():
            row[column] = "" if row[column].strip() in gaps else row[column]
    return dataclasses.replace(sheet, rows=rows)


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


def _with_roles(sheet: Sheet, files: int, regress: bool, finding: Finding, rules: Rules) -> tuple[Any, ...]:
    """Each row's label, split and group, the names of any numbers to predict, and each column's role."""
    others = [at for at, name in enumerate(sheet.names) if at != files and name != SKIP]
    splits, split_of = _split_column(sheet, others, rules.trusting)
    if rules.trusting:
        people = {_column(sheet, _GROUP)}
    else:
        people = {at for at in others if grouping.is_named_for_people(sheet.names[at])}
        people |= {at for at in others if "id" in words_of(sheet.names[at]) and key_of(sheet.names[at]) != "class_id"}
        people |= {_column(sheet, [key_of(finding.groups or SKIP)])}
    skipped = {files, splits, *(at for at, name in enumerate(sheet.names) if name == SKIP)}
    # With nothing else, the person is what is to be recognised.
    columns = _label_columns(sheet, skipped | people, finding.label_columns) or _label_columns(sheet, skipped, ())
    labels, outputs = _labels(sheet if rules.exact_labels else _without_gaps(sheet, columns), columns, regress)

    rest = {sheet.names[at]: sheet.cells(at) for at in others if at != splits and at not in columns}
    if rules.trusting:
        named = [sheet.names[at] for at in people if at is not None]
        groups = rest.get(named[0]) if named else None
    elif finding.groups == grouping.NONE:
        named, groups = [], None
    else:
        if any(grouping.is_named_for_people(sheet.names[at]) for at in columns):
            rest = {name: cells for name, cells in rest.items() if not grouping.is_named_for_people(name)}
        named, groups = grouping.of_columns(rest, None if outputs else labels, finding.groups)
    roles = dict.fromkeys(sheet.names, Role.UNUSED) | dict.fromkeys(named, Role.GROUP)
    roles |= {sheet.names[at]: Role.LABEL for at in columns} | {sheet.names[files]: Role.FILE}
    for line, label, cell in zip(sheet.lines, labels, rest[named[0]] if named else (), strict=False):
        if not cell and label is not None and (finding.groups or grouping.is_named_for_people(named[0])):
            raise InputError(f"{sheet.source}, line {line} has no {named[0]}. Give every example one.")
    given = [None] * len(labels) if splits is None else [split_of[cell] for cell in sheet.cells(splits)]
    if splits is not None:
        roles[sheet.names[splits]] = Role.SPLIT
        for line, label, split, cell in zip(sheet.lines, labels, given, sheet.cells(splits), strict=True):
            if split is None and label is not None:
                raise InputError(f"{sheet.source}, line {line} has the split {cell!r}. Write train, val or test.")
    return labels, given, groups or [None] * len(labels), outputs, roles


def _read_one(
    file: Path | Entry, examples: Sequence[Entry], regress: bool, finding: Finding, rules: Rules, missing: list[str]
) -> Labels:
    finder = FileFinder(examples)
    sheet, files = _with_file_column(read_sheet(file), finder, finding.columns)
    labels, splits, groups, outputs, roles = _with_roles(sheet, files, regress, finding, rules)
    rows, names = [], sheet.cells(files)
    candidates = list(map(finder.candidates, names))
    # Where the splits number their files alike, a file that is gone must not be taken from another split.
    names_repeat = any(len({split_of_path(each.parts[:-1]) for each in found}) > 1 for found in candidates)
    for name, found, label, split, group, line in zip(
        names, candidates, labels, splits, groups, sheet.lines, strict=True
    ):
        where = f"{sheet.source}, line {line}"
        if names_repeat and not split_of_path(re.split(r"[\\/]", name)[:-1]):
            own = [each for each in found if split_of_path(each.parts[:-1]) == (split or "train")]
            found = own if own or split is None else found
        if len(found) > 1:
            raise InputError(f"{where}: {name!r} may be {listed(found)}. Write its folder and extension too.")
        if not found:
            missing.append(f"{name} (named in {where}, but not found)")
        elif label is not None:
            rows.append(Labelled(found[0], label, split or split_of_path(found[0].parts[:-1]) or "train", group))
    return Labels(rows, outputs, roles)


def has_labels(file: Entry) -> bool:
    """A `metadata.csv` may hold only captions or other notes."""
    return file.name.lower() != "metadata.csv" or _column(read_sheet(file), _LABEL) is not None


def read_labels(
    files: Sequence[Path | Entry],
    examples: Sequence[Entry],
    regress: bool,
    finding: Finding,
    rules: Rules,
    missing: list[str],
) -> Labels:
    """Files that are not there join `missing`. A file inside the data names the examples of its own folder."""
    by_file: dict[Entry, Labelled] = {}
    found = []
    for file in files:
        folder = file.parts[:-1] if isinstance(file, Entry) else ()
        own = [each for each in examples if each.parts[: len(folder)] == folder]
        found.append(_read_one(file, own, regress, finding, rules, missing))
        for row in found[-1].rows:
            earlier = by_file.setdefault(row.file, row)
            if not np.array_equal(earlier.label, row.label) or earlier[2:] != row[2:]:
                raise InputError(f"{file} has two rows for {row.file} that differ. Keep one.")
    if any(each.outputs != found[0].outputs for each in found):
        if not regress:
            return read_labels(files, examples, True, finding, rules, [])
        raise InputError(f"{listed(files)} have different columns of numbers. Give them the same.")
    if unlabelled := [example for example in examples if example not in by_file]:
        warn(f"{len(unlabelled):,} files have no label, and are left out: {listed(unlabelled)}.")
    return found[0]._replace(rows=sorted(by_file.values(), key=lambda row: row.file.parts))
