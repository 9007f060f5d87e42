"""Reading whole files, plain or gzipped, as bytes or as text in the encodings that people save."""

import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from nasjax.data import limits
from nasjax.data.entries import Entry
from nasjax.errors import InputError

#: With ASCII among them, the library accepts plausible UTF-8 at once.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
#: It takes a short tail with it, since a few bytes say little about their encoding.
_BLOCK = re.compile(rb"(?s).{1,4000000}[\x80-\xff]*(.{1,1000}\Z)?")
_LETTERS = 2**18
_OTHER_TABLES = {
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", "read_parquet(FILE)")),
    **dict.fromkeys((".jsonl", ".ndjson"), ("JSON Lines", "read_json(FILE, lines=True)")),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), ("a spreadsheet", "read_excel(FILE)")),
    ".json": ("JSON", "read_json(FILE)"),
}


def require_known_table(path: Path | Entry) -> None:
    """These are common, and pandas converts them in a line."""
    suffixes = Path(path.name.lower()).suffixes[-2:]
    if found := next((_OTHER_TABLES[suffix] for suffix in suffixes if suffix in _OTHER_TABLES), None):
        raise InputError(
            f"{path} is {found[0]}, which nasjax does not read. Save it as CSV, such as by pandas.{found[1]}.to_csv("
            "'table.csv', index=False). If it holds the examples themselves, write them to a folder for each class, or"
            " to an .npz file with the arrays x and y."
        )


def read_bytes(path: Path | Entry, limit: str) -> bytes:
    """The file's content, unpacked if it is gzip. `limit` names an entry of `limits.LIMITS`."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"  # type: ignore[attr-defined]
            if not packed:
                limits.check(limit, path.size if isinstance(path, Entry) else path.stat().st_size, path)
            stream = gzip.GzipFile(fileobj=file) if packed else file
            parts, size = [], 0
            while part := stream.read(2**24):
                parts.append(part)
                size += len(part)
                limits.check(limit, size, path)
            return b"".join(parts)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except Entry.ERRORS as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _encoding(content: bytes, path: Path | Entry) -> str:
    # With the default threshold, a table of NAS-Bench-201 strings has too much punctuation to pass for text.
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False)
    # Its own order goes by which text looks most like a language, which a table of symbols does not.
    match = min(
        matches,
        key=lambda m: ("\0" in str(m), not m.bom, m.encoding not in ("ascii", "utf_8"), m.encoding != "cp1252"),
        default=None,
    )
    if match is None or "\0" in str(match):
        raise _not_text(path)
    return match.encoding


def _not_text(path: Path | Entry) -> InputError:
    return InputError(f"{path} is not a text file. Save it as UTF-8 text.")


def read_pieces(path: Path | Entry, limit: str) -> Iterator[str]:
    """The text of `read_text`, cut between words. As one string it takes up to four bytes for each letter."""
    content = read_bytes(path, limit)
    # Only the encodings without zero bytes can be cut before any ASCII character.
    blocks = [content] if b"\0" in content or not content else (found[0] for found in _BLOCK.finditer(content))
    encoding = max((_encoding(block, path) for block in blocks), key=_ENCODINGS.index)
    stream, rest = io.TextIOWrapper(io.BytesIO(content), "utf_8_sig" if encoding == "utf_8" else encoding), ""
    try:
        while piece := stream.read(max(_LETTERS, len(rest))):
            piece = rest + piece
            rest = "" if piece[-1].isspace() else piece.rsplit(maxsplit=1)[-1]
            yield piece.removesuffix(rest)
    except UnicodeError:
        raise _not_text(path) from None
    yield rest


def read_text(path: Path | Entry, limit: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or else Windows-1252. Lines end in LF."""
    return "".join(read_pieces(path, limit))
