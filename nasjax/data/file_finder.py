"""Which of a source's files a table names, and in which column."""

import collections
import copy
import functools
import posixpath
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nasjax.data.columns import LABEL_NAMES, key_of
from nasjax.data.entries import Entry, as_text
from nasjax.data.headers import PROBED_LINES
from nasjax.data.sheets import Sheet, read_sheet, unguarded
from nasjax.errors import InputError

FILE_NAMES = (
    *("file_name", "filename", "file", "path", "filepath", "file_path"),
    *("image", "image_path", "image_name", "image_id", "recording", "begin_file", "begin_path"),
)
#: What a labelling tool puts before the name of an uploaded file.
_PREFIX = re.compile(r"^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{6,})[-_]+(?=.)")


class FileFinder:
    """Finds a file by any end of its path, with or without its extension."""

    def __init__(self, examples: Sequence[Entry]) -> None:
        self.examples, self._suffixes = examples, tuple({example.suffix for example in examples} - {""})
        self._by_name: dict[Any, list[Entry]] = collections.defaultdict(list)
        self._by_rest: dict[Any, list[Entry]] = collections.defaultdict(list)
        for example in examples:
            *folders, name = (part.lower() for part in example.parts)
            for ending in {name, posixpath.splitext(name)[0]}:
                self._by_rest[_PREFIX.sub("", ending)].append(example)
                for depth in range(len(folders) + 1):
                    self._by_name[(*folders[depth:], ending)].append(example)

    def standing_for(self, takes: Mapping[Entry, Entry]) -> "FileFinder":
        """Make a finder that gives a take's first file for any of its files."""
        if all(file == first for file, first in takes.items()):
            return self
        own = copy.copy(self)
        own.examples = list(dict.fromkeys(takes[file] for file in self.examples))
        own._by_name, own._by_rest = (
            {name: list(dict.fromkeys(map(takes.__getitem__, files))) for name, files in index.items()}
            for index in (self._by_name, self._by_rest)
        )
        return own

    def has_suffix(self, text: str) -> bool:
        return text.rstrip().lower().endswith(self._suffixes)

    def _as_written(self, parts: tuple[str, ...]) -> list[Entry]:
        for depth in range(len(parts)):
            if found := self._by_name.get(tuple(part.lower() for part in parts[depth:])):
                whole = [each for each in found if each.parts == parts[depth:]]
                return whole or [each for each in found if each.name == parts[-1]] or found
        return []

    def candidates(self, text: str) -> list[Entry]:
        """A path from another machine matches by as much of its end as exists here. One side may have a prefix."""
        parts = tuple(part for part in re.split(r"[\\/]", as_text(unguarded(text.strip()))) if part not in ("", "."))
        if not parts or (found := self._as_written(parts)):
            return found if parts else []
        name = re.sub(r"^\?d=|\?.*", "", urllib.parse.unquote(parts[-1])).rpartition("/")[2].lower()
        bare = _PREFIX.sub("", name)
        spellings = (self._by_name.get((each,)) for each in (name, bare, bare.replace("_", " ")))
        return next(filter(None, spellings), None) or self._by_rest.get(name, [])


class Table(NamedTuple):
    """A sheet about a source's files. `column` names them, and is None if no column does."""

    file: Path | Entry
    sheet: Sheet
    finder: FileFinder
    column: int | None


def _file_column(sheet: Sheet, finder: FileFinder) -> int | None:
    """The column that names most files. A table of a whole data set may lie beside a part of it."""
    rows = sheet.rows[:: len(sheet.rows) // (5 * PROBED_LINES) + 1]
    candidates = functools.cache(finder.candidates)
    named = [[candidates(row[column])[:1] for row in rows] for column in range(len(sheet.names))]
    counts = [len({file for found in own for file in found}) for own in named]
    if not any(counts):
        return None

    def merit(column: int) -> tuple[int, ...]:
        """Where the files are numbered, row numbers name them too."""
        name, has_extension = key_of(sheet.names[column]), any(finder.has_suffix(row[column]) for row in rows)
        is_named = counts[column] > 0 and name in FILE_NAMES and has_extension
        is_likely = 2 * counts[column] > max(counts)
        return (
            is_named,
            is_likely,
            name in FILE_NAMES,
            has_extension,
            counts[column],
            name not in LABEL_NAMES,
            bool(name),
        )

    column, *others = sorted(range(len(sheet.names)), key=merit, reverse=True)
    if others and merit(others[0]) == merit(column) and named[others[0]] != named[column]:
        raise InputError(
            f"Both {sheet.names[column]!r} and {sheet.names[others[0]]!r} of {sheet.source} may name the files. Call"
            " the right column 'file'."
        )
    return column


def read_table(file: Path | Entry, finder: FileFinder, columns: Sequence[str] = ()) -> Table:
    """`columns` are names for a table without a header."""
    sheet = read_sheet(file, FILE_NAMES, lambda cell: finder.has_suffix(cell) or bool(finder.candidates(cell)))
    return Table(file, sheet.named(columns), finder, _file_column(sheet, finder))
