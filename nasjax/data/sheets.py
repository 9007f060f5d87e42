"""A CSV file whose columns have no fixed names: labels, or one signal."""

import csv
import dataclasses
import io
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nasjax.data import limits
from nasjax.data.entries import Entry
from nasjax.data.files import read_text, require_known_table
from nasjax.data.numbers import are_numbers, is_decimal, is_number, read_numbers
from nasjax.errors import InputError

#: Where several give every row as many fields, the earlier one holds: commas may be decimal.
_DELIMITERS, _PROBED_LINES = "\t;,|", 200
#: The lines that may come before the rows.
TITLE_LINES = 20
_COMMENT = re.compile(r"\s*(#(?!\w+[/.].*|\w+[!?]$|$)|//|% )")
_UNIT = re.compile(r"|[(\[].*[)\]]|.*[/°%²].*|[mnµu]?[sgvat]|sec|deg|rad|dps|h?pa|hz|[mc]?m|c|-", re.IGNORECASE)
#: A path may hold spaces, and so may the label after it.
_PATH_AND_REST = re.compile(r"(.+?\.[a-z]\w{1,3})\s+(.+)", re.IGNORECASE)
#: A row with its line in the file.
Line = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """`names` is its first line, whether or not that is a header. `lines` are those of the `rows` in the file."""

    source: str
    names: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str
    first_line: int = 1

    def without_header(self, names: Sequence[str] = ()) -> "Sheet":
        """Its first line is a row like the others."""
        if names and len(names) != len(self.names):
            raise InputError(f"--columns names {len(names)} columns, but {self.source} has {len(self.names)}.")
        own = list(names) or [f"column {number + 1}" for number in range(len(self.names))]
        return Sheet(self.source, own, [self.names, *self.rows], [self.first_line, *self.lines], self.delimiter)

    def cells(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        return are_numbers(self.cells(column))

    def numbers(self, column: int) -> np.ndarray:
        name, columns = f"The column {self.names[column]!r} of {self.source}", map(self.cells, range(len(self.names)))
        return read_numbers(self.cells(column), self.lines, name, self.delimiter, columns)


def table_text(file: Path | Entry) -> str:
    require_known_table(file)
    text = read_text(file, "bytes in a table")
    limits.check("rows in a table", text.count("\n") - TITLE_LINES, file)
    return text


def csv_rows(text: str, delimiter: str, source: object) -> list[Line]:
    """Without the blank ones."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: {error}. Look for an unclosed quote up to it.") from None


def require_fields(rows: list[Line], most: int, delimiter: str, source: object) -> None:
    """Each row needs as many as the first has in use, and may fill the `most`."""
    first_line, needed = rows[0][0], _used(rows[0][1])
    for line, row in rows:
        if len(row) < needed or any(map(str.strip, row[most:])):
            raise InputError(
                f"{source}, line {line}: {len(row)} fields where line {first_line} has {needed}. Give every row all its"
                f" fields, and quote any that holds {delimiter!r}."
            )


def numeric_columns(rows: Sequence[list[str]]) -> list[int]:
    """Those that hold numbers in most of these rows."""
    width = statistics.mode(map(len, rows))
    return [at for at in range(width) if 2 * sum(at < len(row) and is_number(row[at]) for row in rows) > len(rows)]


def is_heading(row: list[str], numeric: Sequence[int]) -> bool:
    """Whether it has words over the columns of numbers. A gap or a spreadsheet's error is no word."""
    cells = [row[at].strip() for at in numeric if at < len(row)]
    words = [cell for cell in cells if not are_numbers([cell]) and not re.fullmatch(r"#[A-Z/0]+[!?]", cell)]
    return bool(words) and 2 * len(words) >= len(numeric)


def _usual_fields(lines: list[str], delimiter: str) -> int:
    try:
        counts = sorted(len(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if row)
    except csv.Error:  # A wide row is too long for one field.
        return 0
    return counts[len(counts) // 2] if counts else 0


def _at_spaces(line: str) -> list[str]:
    found = _PATH_AND_REST.fullmatch(line := line.strip())
    return line.split() if found is None else [found[1], found[2]]


def _without_semicolons(text: str) -> str:
    """Some loggers end each row of values between commas with one."""
    lines = [line.strip() for line in text.split("\n", _PROBED_LINES)[:_PROBED_LINES] if line.strip()]
    ended = sum(line.find(";") == len(line) - 1 and line.count(",") > 1 for line in lines)
    return re.sub(r",?;[ \t]*\n?", "\n", text) if 2 * ended > len(lines) else text


def _split(text: str, source: object) -> tuple[list[Line], str]:
    first = [line for line in text.split("\n", _PROBED_LINES)[:_PROBED_LINES] if not _COMMENT.match(line)]
    # Notes above the header may outnumber a short file's rows.
    late = [line for line in first if line.strip()]
    late = late[len(late) // 2 :]
    delimiter = next((each for each in _DELIMITERS if _usual_fields(late, each) > 1), None)
    if delimiter is None and late and statistics.median_low(len(_at_spaces(line)) for line in late) > 1:
        lines = [(number, _at_spaces(re.sub(r"^# ", "#", line))) for number, line in enumerate(text.split("\n"), 1)]
        return [(number, row) for number, row in lines if row], " "
    # A comment's stray quote would swallow the lines below it.
    text = re.sub(r'(?m)^(# [^"\n]*)"([^"\n]*)$', r"\1\2", text)
    return csv_rows(text, delimiter or ",", source), delimiter or ","


def _is_part_of_a_row(cells: list[str]) -> bool:
    """A line with one measurement and gaps is no title."""
    return len(cells) > 1 and any(map(is_decimal, cells))


def _below_titles(rows: list[Line]) -> list[Line]:
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows[:_PROBED_LINES]]
    # A header may lack the name of a column of row numbers.
    least = 2 if sorted(filled or [0])[len(filled) // 2] > 1 else 1
    starts = (at for at, count in enumerate(filled) if count >= least or _is_part_of_a_row(rows[at][1]))
    return rows[next(starts, 0) :]


def _used(row: list[str]) -> int:
    return max(at for at, cell in enumerate(row) if cell.strip()) + 1


def _without_notes(rows: list[Line]) -> list[Line]:
    """From the header on, or from the first row. A header may be a comment, and have a line of units below it."""
    plain = [row for _, row in rows[:_PROBED_LINES] if not _COMMENT.match(row[0])]
    if len(plain) < 2:
        return rows
    body = plain[len(plain) // 2 :]
    width, numeric = max(map(_used, body)), numeric_columns(body)

    def is_note(row: list[str]) -> bool:
        if not _COMMENT.match(row[0]):
            return False
        return not (_used(row) == width and is_heading(row, numeric) and not re.search("[:=]", "".join(row)))

    rows = _below_titles([(line, row) for line, row in rows if not is_note(row)])
    fits = [width <= _used(row) <= max(map(len, body)) for _, row in rows[:_PROBED_LINES]]
    headings = [at for at, fit in enumerate(fits) if fit and is_heading(rows[at][1], numeric)]
    if len(numeric) < 2 or not headings:
        # Numbers under a header that is too short may have decimal commas, which must not pass for more columns.
        is_title = len(numeric) < 2 and any(fits) and len(rows[0][1]) != len(body[-1])
        return rows[fits.index(True) if is_title else 0 :]

    def is_record(row: list[str]) -> bool:
        return len(row) >= width and not is_heading(row, numeric) and any(is_number(row[at]) for at in numeric)

    records = [is_record(row) for _, row in rows[:_PROBED_LINES]]
    first = next((at for at in range(len(records)) if all(records[at : at + 3])), 0)
    if not (above := [at for at in headings if at < first]):
        return rows
    has_units = above[-2:-1] == [above[-1] - 1] and all(
        _UNIT.fullmatch(rows[above[-1]][1][at].strip()) for at in numeric
    )
    header = rows[above[-1 - has_units]]
    if any(records[: above[-1]]) and not re.search(r"[^\W\d]{2}|^[^\W\d]$", header[1][numeric[0]] + header[1][0]):
        return rows
    return [header, *(each for each in rows[above[-1] + 1 :] if each[1] != header[1])]


def read_sheet(file: Path | Entry) -> Sheet:
    """Titles, comments and a logger's notes may come before the header."""
    rows, delimiter = _split(_without_semicolons(table_text(file)), file)
    rows = _without_notes(rows)
    if len(rows) < 2:
        raise InputError(f"{file} has no rows.")
    require_fields(rows, needed := _used(rows[0][1]), delimiter, file)
    (first_line, names), *rows = rows
    names, cells = [name.strip() for name in names[:needed]], [row[:needed] for _, row in rows]
    return Sheet(str(file), names, cells, [line for line, _ in rows], delimiter, first_line)
