"""A `.tflite` file as a C header, for firmware."""

import re
from collections.abc import Iterable

from nasjax.costs.operations import ALIGNMENT, Kind
from nasjax.export.runtimes import Tflite

FIRST_WORDS = "/* Written by nasjax."
_BYTES_IN_A_LINE = 16


def _literal(text: str) -> str:
    """Octal escapes keep any name text: no quote ends it, and no question marks make a trigraph."""
    plain = re.compile(rb"[\w .,:+-]")
    content = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in content) + '"'


def _floats(name: str, values: Iterable[float]) -> str:
    return f"static const float {name}[] = {{{', '.join(f'{value:.8e}f' for value in values)}}};"


def header(stem: str, content: bytes, arena: int, kinds: Iterable[Kind]) -> str:
    """Its names begin with the file's `stem`, so that firmware can hold several models."""
    name, file = re.sub(r"[^a-z0-9]", "_", stem.lower()), Tflite(content)
    name = name if name[0].isalpha() else f"model_{name}"
    sizes = {"SIZE": len(content), "ARENA_SIZE": arena, "OUTPUTS": len(file.classes)}
    sizes |= dict(zip(("INPUT_HEIGHT", "INPUT_WIDTH", "INPUT_CHANNELS"), file.shape, strict=True))
    notes = []
    if file.signal is not None:
        sizes["SOURCE_LENGTH"] = file.signal.length
        notes.append("/* Resample each signal from SOURCE_LENGTH steps to INPUT_WIDTH, where those differ. */")
    rows = (content[first : first + _BYTES_IN_A_LINE] for first in range(0, len(content), _BYTES_IN_A_LINE))
    lines = [
        f"{FIRST_WORDS} Operations to register: {', '.join(kind.name for kind in sorted(kinds))}. */",
        f"#ifndef NASJAX_{name.upper()}_H",
        f"#define NASJAX_{name.upper()}_H",
        "",
        "#include <stdalign.h>",
        "",
        f"/* Align the arena to {ALIGNMENT} bytes. Optimised kernels, such as CMSIS-NN's, need more of it. */",
        *notes,
        *(f"#define {name.upper()}_{what} {size}" for what, size in sizes.items()),
        "",
        f"static const char *const {name}_classes[] = {{{', '.join(map(_literal, file.classes))}}};",
        "",
        "/* For each channel of the input, and for each output: value = step * integer + offset. */",
        *(
            _floats(f"{name}_{end}_{what}", values[index])
            for index, end in enumerate(("input", "output"))
            for what, values in (("step", file.steps), ("offset", file.offsets))
        ),
        "",
        f"alignas({ALIGNMENT}) static const unsigned char {name}_data[] = {{",
        *("  " + " ".join(f"0x{byte:02x}," for byte in row) for row in rows),
        "};",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"
