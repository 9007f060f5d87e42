"""A `.tflite` file as a C header, for firmware."""

from collections.abc import Iterable, Iterator

from nasjax.costs.footprint import RUNTIME_FLASH
from nasjax.costs.steps import ALIGNMENT
from nasjax.export.c.text import FIRST_WORDS, array, guard_of, literal, name_of
from nasjax.export.metadata import stated
from nasjax.export.runtimes import Tflite

FIRST_LINE = f"{FIRST_WORDS} Operations to register:"
_BYTES_IN_A_LINE = 16
_COLOURS = {1: ("grey",), 3: ("red", "green", "blue")}
_ENDS = {"lowest": -128, "highest": 127}


def _channel_names(file: Tflite) -> Iterable[str]:
    if file.front_end is not None:
        return (f"feature {number}" for number in range(file.input_shape[2]))
    named = _COLOURS.get(file.shape[2]) if file.signal is None else file.signal.channel_names
    return named or (f"channel {number}" for number in range(file.shape[2]))


def _about_signals(name: str, file: Tflite) -> Iterator[str]:
    if file.signal and file.signal.rate:
        yield f"#define {name.upper()}_RATE {file.signal.rate:g} /* In hertz. */"
    if file.threshold is not None:
        yield (
            f"#define {name.upper()}_THRESHOLD {file.threshold:.4f}f /* Below this softmax of the outputs, it is"
            " none of the classes. */"
        )
    if file.front_end is None or file.signal is None:
        return
    graph, weights = file.front_end
    yield from (
        "",
        "/* TFLite Micro has no operations for this front end, so the firmware computes the input, in floats:",
    )
    yield from (f"   x{position}: {line}" for position, line in enumerate(stated(graph, f"{name}_")))
    yield f"   The input is x{len(graph) - 1}. */"
    if names := file.signal.channel_names:
        yield f"static const char *const {name}_sensors[] = {{{', '.join(map(literal, names))}}};"
    yield from (
        array("float", f"{name}_{role}_{at}", values)
        for at, arrays in weights.items()
        for role, values in arrays.items()
    )
    yield from (array("float", f"{name}_edges", layer.bands.edges) for layer in graph if layer.bands)


def header(stem: str, content: bytes, arena: int, operations: Iterable[str]) -> str:
    """Write the header's text. Its names begin with the file's `stem`, so that firmware can hold several models."""
    name, file = name_of(stem), Tflite(content)
    sizes = {"SIZE": len(content), "ARENA_SIZE": arena, "OUTPUTS": len(file.classes)}
    sizes |= dict(zip(("INPUT_HEIGHT", "INPUT_WIDTH", "INPUT_CHANNELS"), file.input_shape, strict=True))
    rows = (content[first : first + _BYTES_IN_A_LINE] for first in range(0, len(content), _BYTES_IN_A_LINE))
    lines = [
        f"{FIRST_LINE} {', '.join(operations)}. */",
        f"#ifndef {guard_of(stem)}_TFLITE",
        f"#define {guard_of(stem)}_TFLITE",
        "",
        "#include <stdalign.h>",
        "",
        f"/* Align the arena to {ALIGNMENT} bytes. It has room for CMSIS-NN's kernels too. */",
        "/* Beside this file, TFLite Micro takes about {:,} bytes of flash, and {:,} with CMSIS-NN. */".format(
            *RUNTIME_FLASH
        ),
        *(f"#define {name.upper()}_{what} {size}" for what, size in sizes.items()),
        *_about_signals(name, file),
        "",
        f"static const char *const {name}_classes[] = {{{', '.join(map(literal, file.classes))}}};",
        "",
        "/* The input's channels are its last axis, in this order. Clip each to its range. */",
        f"static const char *const {name}_channels[] = {{{', '.join(map(literal, _channel_names(file)))}}};",
        *(
            array("float", f"{name}_input_{end}", file.steps[0] * integer + file.offsets[0])
            for end, integer in _ENDS.items()
        ),
        "",
        "/* For each channel of the input, and for each output: value = step * integer + offset. */",
        *(
            array("float", f"{name}_{end}_{what}", values[index])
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
