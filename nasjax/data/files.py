"""Reading whole files, plain or gzipped, as bytes or as text in the encodings that people save."""

import codecs
import gzip
import zlib
from pathlib import Path

from nasjax.data import limits
from nasjax.errors import InputError


def read_bytes(path: Path, limit: str) -> bytes:
    """The file's content, unpacked if it is gzip. `limit` names an entry of `limits.LIMITS`."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            if not packed:
                limits.check(limit, path.stat().st_size, path)
            stream, parts, size = gzip.GzipFile(fileobj=file) if packed else file, [], 0
            while part := stream.read(2**24):
                parts.append(part)
                size += len(part)
                limits.check(limit, size, path)
            return b"".join(parts)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_text(path: Path, limit: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or else Windows-1252. Lines end in LF."""
    content = read_bytes(path, limit)
    start = content[:2000]
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif start.count(0) > len(start) / 3:
        encodings = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not a text file. Save it as UTF-8 text.")
