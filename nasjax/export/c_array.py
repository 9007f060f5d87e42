"""A `.tflite` file as a C header, for firmware."""

import re
from collections.abc import Iterable

from nasjax.costs.footprint import RUNTIME_FLASH
from nasjax.costs.steps import ALIGNMENT
from nasjax.export.runtimes import Tflite

FIRST_WORDS = "/* Written by nasjax."
_BYTES_IN_A_LINE = 16
_COLOURS = {1: ("grey",), 3: ("red", "green", "blue")}
_ENDS = {"lowest": -128, "highest": 127}


def _literal(text: str) -> str:
    """Octal escapes keep any name text: no quote ends it, and no question marks make a trigraph."""
    plain = re.compile(rb"[\w .,:+-]")
    content = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in content) + '"'


def _floats(name: str, values: Iterable[float]) -> str:
    return f"static const float {name}[] = {{{', '.join(f'{value:.8e}f' for value in values)}}};"


def _channel_names(file: Tflite) -> Iterable[str]:
    named = _COLOURS.get(file.shape[2]) if file.signal is None else file.signal.channel_names
    return named or (f"channel {number}" for number in range(file.shape[2]))


def header(stem: str, content: bytes, arena: int, operations: Iterable[str]) -> str:
    """Its names begin with the file's `stem`, so that firmware can hold several models."""
    name, file = re.sub(r"[^a-z0-9]", "_", stem.lower()), Tflite(content)
    name = name if name[0].isalpha() else f"model_{name}"
    sizes = {"SIZE": len(content), "ARENA_SIZE": arena, "OUTPUTS": len(file.classes)}
    sizes |= dict(zip(("INPUT_HEIGHT", "INPUT_WIDTH", "INPUT_CHANNELS"), file.shape, strict=True))
    rows = (content[first : first + _BYTES_IN_A_LINE] for first in range(0, len(content), _BYTES_IN_A_LINE))
    lines = [
        f"{FIRST_WORDS} Operations to register: {', '.join(operations)}. */",
        f"#ifndef NASJAX_{name.upper()}_H",
        f"#define NASJAX_{name.upper()}_H",
        "",
        "#include <stdalign.h>",
        "",
        f"/* Align the arena to {ALIGNMENT} bytes. It has room for CMSIS-NN's kernels too. */",
        "/* Beside this file, TFLite Micro takes about {:,} bytes of flash, and {:,} with CMSIS-NN. */".format(
            *RUNTIME_FLASH
        ),
        *(f"#define {name.upper()}_{what} {size}" for what, size in sizes.items()),
        "",
        f"static const char *const {name}_classes[] = {{{', '.join(map(_literal, file.classes))}}};",
        "",
        "/* The input's channels are its last axis, in this order. Clip each to its range. */",
        f"static const char *const {name}_channels[] = {{{', '.join(map(_literal, _channel_names(file)))}}};",
        *(_floats(f"{name}_input_{end}", file.steps[0] * integer + file.offsets[0]) for end, integer in _ENDS.items()),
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
