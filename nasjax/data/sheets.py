"""A CSV file whose columns have no fixed names: labels, or one signal."""

import csv
import dataclasses
import io
from pathlib import Path

import numpy as np

from nasjax.data import limits
from nasjax.data.entries import Entry
from nasjax.data.files import read_text
from nasjax.data.numbers import are_numbers, is_decimal, read_numbers
from nasjax.errors import InputError

#: Where several give every row as many fields, the earlier one holds: commas may be decimal.
_DELIMITERS, _PROBED_LINES = "\t;,", 50


@dataclasses.dataclass(frozen=True)
class Sheet:
    """`lines` are those of the `rows` in the file."""

    source: str
    names: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str

    def without_header(self) -> "Sheet":
        """Its first line is a row like the others."""
        names = [f"column {number + 1}" for number in range(len(self.names))]
        return Sheet(self.source, names, [self.names, *self.rows], [1, *self.lines], self.delimiter)

    def _cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        return are_numbers(self._cells(column))

    def numbers(self, column: int) -> np.ndarray:
        name, columns = f"The column {self.names[column]!r} of {self.source}", map(self._cells, range(len(self.names)))
        return read_numbers(self._cells(column), self.lines, name, self.delimiter, columns)


def _usual_fields(lines: list[str], delimiter: str) -> int:
    counts = sorted(len(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if row)
    return counts[len(counts) // 2] if counts else 0


def _is_part_of_a_row(cells: list[str]) -> bool:
    """A line with one measurement and gaps is no title."""
    return len(cells) > 1 and any(map(is_decimal, cells))


def read_sheet(file: Path | Entry) -> Sheet:
    """The first line with several fields is taken for the header, so a title may come before it."""
    text = read_text(file, "bytes in a table")
    limits.check("rows in a table", text.count("\n"), file)
    try:
        first = text.split("\n", _PROBED_LINES)[:_PROBED_LINES]
        delimiter = next((each for each in _DELIMITERS if _usual_fields(first, each) > 1), ",")
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InputError(f"Cannot read {file}: {error}. Look for an unclosed quote.") from None
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows[:_PROBED_LINES]]
    # A header may lack the name of a column of row numbers.
    least = 2 if sorted(filled or [0])[len(filled) // 2] > 1 else 1
    starts = (at for at, count in enumerate(filled) if count >= least or _is_part_of_a_row(rows[at][1]))
    rows = rows[next(starts, 0) :]
    if len(rows) < 2:
        raise InputError(f"{file} has no rows.")
    (_, names), *rows = rows
    needed = max(at for at, name in enumerate(names) if name.strip()) + 1
    for line, row in rows:
        if len(row) < needed or any(map(str.strip, row[needed:])):
            raise InputError(
                f"{file}, line {line}: {len(row)} fields where the first line has {needed}. Give every row all its"
                f" fields, and quote any that holds {delimiter!r}."
            )
    names = [name.strip() for name in names[:needed]]
    return Sheet(str(file), names, [row[:needed] for _, row in rows], [line for line, _ in rows], delimiter)
