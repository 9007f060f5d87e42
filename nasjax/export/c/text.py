"""Writing values as C."""

import json
import re
import textwrap
import zlib
from collections.abc import Iterable

import numpy as np

FIRST_WORDS = "/* Written by nasjax."


def name_of(stem: str) -> str:
    """Make the prefix of a file's C names from its stem, so that firmware can hold several models.

    A letter of another alphabet becomes its number. The prefix `nj` is that of the file's inner names.
    """
    spelled = "".join(letter if letter.isascii() else f"u{ord(letter):04x}" for letter in stem.lower())
    name = re.sub(r"[^a-z0-9]", "_", spelled)
    return name if re.match(r"(?!nj(_|$))[a-z]", name) else f"model_{name}"


def guard_of(stem: str) -> str:
    """Name a header's guard. Two stems with one prefix then clash when they are compiled, and neither is skipped."""
    return f"NASJAX_{name_of(stem).upper()}_{zlib.crc32(stem.encode(errors='replace')):08X}_H"


def literal(text: str) -> str:
    """Write a C string. Octal escapes keep it text: no quote ends it, and no question marks make a trigraph."""
    plain = re.compile(rb"[\w .,:+-]")
    content = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in content) + '"'


def in_a_comment(value: object) -> str:
    """Write a value as JSON in which no user's text can end a C comment."""
    return re.sub(r"[*/?@]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value))


def number(value: float) -> str:
    return f"{value:.8e}f"


def array(kind: str, name: str, values: Iterable[float | np.ndarray], attribute: str = "") -> str:
    flat = np.ravel(values if isinstance(values, np.ndarray) else list(values)).tolist()
    written = ", ".join(map(number if kind == "float" else str, flat))
    if len(written) > 80:
        written = (
            "\n"
            + textwrap.fill(written, 120, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
            + "\n"
        )
    return f"static const {kind} {name}[]{attribute} = {{{written}}};"
