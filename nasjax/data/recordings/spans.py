"""Labels for stretches of time, from a file with a start, an end and a label in each row."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasjax.data import columns
from nasjax.data.entries import Entry, as_text
from nasjax.data.files import read_text
from nasjax.data.label_files import FileFinder
from nasjax.data.numbers import are_numbers
from nasjax.data.recordings.clocks import UNITS, Clock, of_dates
from nasjax.data.recordings.recording import Span
from nasjax.data.sheets import Sheet, read_sheet
from nasjax.errors import InputError, listed

_STARTS, _ENDS = (
    {"start", "begin", "onset", "from", "tmin", "starttime"},
    {"end", "stop", "offset", "to", "tmax", "endtime"},
)
_STEPS = {"sample", "samples", "index", "idx", "row", "step"}
_TIME = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")
#: Audacity's, which may be a single line.
_LINE = re.compile(r"([\d.,]+)\t([\d.,]+)\t(.*)")
#: A span may end so many seconds after its recording does.
_OVERHANG = 1.0


class Marked(NamedTuple):
    """A row. `unit` is in seconds, and 0 for steps, or None where the file does not say."""

    file: Entry
    start: float
    end: float
    unit: float | None
    label: str
    where: str


def _column(sheet: Sheet, words: set[str] | frozenset[str]) -> int | None:
    return next((at for at, name in enumerate(sheet.names) if columns.words_of(name) & words), None)


def _are_times(cells: Sequence[str]) -> bool:
    return all(cells) and (are_numbers(list(cells)) or all(map(_TIME.fullmatch, cells)))


def sheet_of_spans(file: Path | Entry) -> Sheet | None:
    """With a header. None if the file is of another kind."""
    lines = [(at, line) for at, line in enumerate(read_text(file, "bytes in a table").split("\n"), 1) if line.strip()]
    rows = [(at, _LINE.fullmatch(line)) for at, line in lines if not line.startswith("\\")]
    if rows and all(found and "\t" not in found[3].strip() for _, found in rows):
        sheet = Sheet(
            str(file),
            ["start", "end", "label"],
            [list(own.groups()) for _, own in rows if own],
            [at for at, _ in rows],
            "\t",
        )
        return sheet if (sheet.numbers(0) <= sheet.numbers(1)).all() else None
    try:
        sheet = read_sheet(file)
    except InputError:
        return None
    if _column(sheet, _STARTS) is not None and _column(sheet, _ENDS | {"duration", "length"}) is not None:
        return sheet
    bare = sheet.without_header()
    times = [at for at in range(len(bare.names)) if _are_times(bare.cells(at))]
    if len(times) != 2 or times[1] != times[0] + 1 or not 3 <= len(bare.names) <= 4:
        return None
    names = (
        [*["file"] * times[0], "start", "end", "label"]
        if times[0] < len(bare.names) - 2
        else [*["file", "label"][-times[0] :], "start", "end"]
    )
    if len(names) != len(bare.names) or names.count("file") > 1:
        return None
    named = sheet.without_header(names)
    return named if (_times(named, times[0])[0] < _times(named, times[1])[0]).all() else None


def _times(sheet: Sheet, column: int) -> tuple[np.ndarray, float | None]:
    cells, words = sheet.cells(column), columns.words_of(sheet.names[column])
    if all(found := [_TIME.fullmatch(cell) for cell in cells]):
        parts = [[float((part or "0").replace(",", ".")) for part in each.groups()] for each in found if each]
        return np.array(parts) @ [3600, 60, 1], 1.0
    if (dates := of_dates(np.array(cells))) is not None:
        return dates, 1.0
    unit = 0.0 if words & _STEPS else next((UNITS[word] for word in sorted(words & UNITS.keys())), None)
    return sheet.numbers(column), unit


def marked_in(sheet: Sheet, files: Sequence[Entry], label_columns: Sequence[str]) -> list[Marked]:
    start, end = _column(sheet, _STARTS) or 0, _column(sheet, _ENDS)
    (starts, unit), (ends, end_unit) = (
        _times(sheet, at) for at in (start, _column(sheet, {"duration", "length"}) or 0 if end is None else end)
    )
    ends = ends * (end_unit / unit if unit and end_unit else 1) + (starts if end is None else 0)
    finder = FileFinder(files)
    others = [
        at
        for at, name in enumerate(sheet.names)
        if not columns.words_of(name) & (_STARTS | _ENDS | {"duration", "length"})
    ]
    counts = {at: sum(bool(finder.candidates(cell)) for cell in set(sheet.cells(at))) for at in others}
    named = _column(sheet, {"file", "filename", "path", "recording"})
    of_files = named if named is not None or len(files) == 1 else max(counts, key=counts.__getitem__, default=None)
    if len(files) > 1 and (of_files is None or not counts.get(of_files)):
        raise InputError(f"No column of {sheet.source} names the recordings' files, which are {listed(files)}.")
    others = [at for at in others if at != of_files]
    wanted = [at for at in others if columns.key_of(sheet.names[at]) in map(columns.key_of, label_columns)]
    labels = (
        wanted or [at for at in others if columns.words_of(sheet.names[at]) & (columns.LABELS | {"event"})] or others
    )
    if len(labels) != 1:
        raise InputError(f"{sheet.source} needs one column of labels. Name it with --set input.label_columns=NAME.")
    marked = []
    for row, line, first, last in zip(sheet.rows, sheet.lines, starts, ends, strict=True):
        where, found = (
            f"{sheet.source}, line {line}",
            list(files) if of_files is None else finder.candidates(row[of_files]),
        )
        if len(found) != 1:
            raise InputError(f"{where} names {row[of_files or 0]!r}, which is {listed(found) or 'no recording'}.")
        if not 0 <= first <= last:
            raise InputError(f"{where} must have a start, and an end that comes after it.")
        marked.append(Marked(found[0], first, last, unit, as_text(row[labels[0]].strip()), where))
    return marked


def spans_of(marked: Sequence[Marked], steps: int, rate: float | None, clock: Clock | None) -> tuple[Span, ...]:
    """Of one file. Times count from its start, or are those of its clock."""
    if not marked:
        return ()
    times, own = np.array([(each.start, each.end) for each in marked]), marked[0].unit
    if own != 0 and rate is None:
        raise InputError(f"{marked[0].where} gives times, and {marked[0].file} has no clock. Give its --rate.")
    if own == 0 or rate is None:
        places = times
    else:
        seconds = np.arange(steps) / rate if clock is None else np.maximum.accumulate(clock.seconds)
        readings = [
            (scale, start)
            for scale in ([own] if own else [1.0, clock.unit if clock else 1.0])
            for start in (0.0, seconds[0])
        ]
        overhangs = [
            np.maximum(times * scale + start - seconds[-1] - 1 / rate, seconds[0] - times * scale - start).max(axis=1)
            for scale, start in readings
        ]
        if (fitting := next((at for at, each in enumerate(overhangs) if each.max() <= _OVERHANG), None)) is None:
            raise InputError(
                f"{marked[int(overhangs[1].argmax())].where} lies beyond the {seconds[-1] - seconds[0]:.5g} seconds"
                f" of {marked[0].file}."
                " Write times in seconds, or name their unit as in start_ms or start_sample."
            )
        places = np.searchsorted(seconds, times * readings[fitting][0] + readings[fitting][1] - 0.5 / rate)
    if own == 0 and times.max() > steps + 1:
        raise InputError(
            f"{marked[int(times[:, 1].argmax())].where} lies beyond the {steps:,} steps of {marked[0].file}."
        )
    # Each sensor's file of a take may have a row for the same span.
    rows = {
        Span(int(a), min(int(b), steps), each.label): each.where
        for (a, b), each in zip(places, marked, strict=True)
        if a < b and each.label
    }
    found = tuple(sorted(rows))
    for one, other in itertools.pairwise(found):
        if one.label != other.label and 4 * (one.stop - other.start) > other.stop - other.start + 4:
            raise InputError(f"{rows[one]} and {rows[other]} give one time two classes. Give each time one.")
    return found
