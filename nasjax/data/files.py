"""Reading whole files, plain or gzipped, as bytes or as text in the encodings that people save."""

import gzip
from pathlib import Path

import charset_normalizer

from nasjax.data import limits
from nasjax.data.entries import Entry
from nasjax.errors import InputError

#: With ASCII among them, the library accepts plausible UTF-8 at once.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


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


def read_text(path: Path | Entry, limit: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or else Windows-1252. Lines end in LF."""
    content = read_bytes(path, limit)
    # With the default threshold, a table of NAS-Bench-201 strings has too much punctuation to pass for text.
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False)
    # Its own order goes by which text looks most like a language, which a table of symbols does not.
    match = min(
        matches,
        key=lambda m: ("\0" in str(m), not m.bom, m.encoding not in ("ascii", "utf_8"), m.encoding != "cp1252"),
        default=None,
    )
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
