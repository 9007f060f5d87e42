"""A quantised model as a C source and its header. Until they are written, `@name@` stands for the files' stem."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.costs.chip import prices
from nasjax.costs.chip.program import HOPS, RELEASED, SMOOTHED, Program
from nasjax.costs.chip.stages import Kernel
from nasjax.errors import InputError
from nasjax.export.c.front_end import front_end
from nasjax.export.c.header import header
from nasjax.export.c.integers import Arithmetic
from nasjax.export.c.layers import layers
from nasjax.export.c.self_test import self_test
from nasjax.export.c.text import FIRST_WORDS, array, guard_of, in_a_comment, literal, name_of, number
from nasjax.export.metadata import metadata_of
from nasjax.export.quantising import Quantised, Rounding
from nasjax.kernels.kinds import Kind
from nasjax.models import familiar
from nasjax.models.model import Model

ROUNDING = Rounding()
_METADATA, _BETWEEN = "/* nasjax: ", "@source@\n"
#: A stage's record has 16 bits for a side.
_LONGEST = 60_000


def program_of(model: Model) -> Program:
    return Program(model.folded.graph, model.signal)


def text_bytes(model: Model) -> int:
    return prices.text_bytes(model.classes, model.signal, model.regresses)


def _sections() -> dict[str, str]:
    texts = (Path(__file__).with_name(f"{name}.c").read_text() for name in ("kernels", "spectra", "signals", "camera"))
    _, *parts = re.split(r"(?m)^/// (\w+)\n", "\n".join(texts))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def metadata_in(source: str) -> dict[str, Any]:
    return json.loads(source.partition(_METADATA)[2].partition(" */")[0])


def _outputs(model: Model, quantised: Quantised) -> Iterator[str]:
    scale, zero = quantised.values[-1]
    if model.regresses:
        widths, middles = (
            np.outer([1, 0], np.ones(len(model.classes))) if quantised.outputs is None else quantised.outputs
        )
        yield from (
            array("float", "nj_units", scale * widths),
            array("float", "nj_zeros", middles - zero * scale * widths),
        )
        body = "for (at = 0; at < @NAME@_OUTPUTS; ++at) outputs[at] = nj_units[at] * (float)logits[at] + nj_zeros[at];"
    else:
        body = f"""float total = 0;
  for (at = 1; at < @NAME@_OUTPUTS; ++at) best = logits[at] > logits[best] ? at : best;
  for (at = 0; at < @NAME@_OUTPUTS; ++at) total += outputs[at] = nj_exp2((float)(logits[at] - logits[best]) *
  {number(scale / np.log(2))});
  for (at = 0; at < @NAME@_OUTPUTS; ++at) outputs[at] /= total;"""
    yield f"""
NJ_APART int nj_outputs(const int8_t *logits, float *outputs) {{
  int at, best = 0;
  {body}
  return best;
}}"""


def _entries(model: Model, program: Program) -> Iterator[str]:
    channels = model.signal and model.signal.channel_names
    for what, names in {"classes": model.classes, **({"channels": channels} if channels else {})}.items():
        yield f"const char *const @name@_{what}[] = {{{', '.join(map(literal, names))}}};"
    first = program.features * program.is_signal
    yield "@name@_input_t *@name@_input(void *arena)"
    yield f"{{ return (@name@_input_t *)(void *)((int8_t *)arena + {first}); }}"


def _of_signals(model: Model, program: Program, sections: dict[str, str]) -> Iterator[str]:
    """Yield what takes a signal or a stream of it, and says when it is unfamiliar."""
    sizes = dict(zip(("SPAN", "HOP"), program.span_and_hop, strict=True))
    sizes |= {"HOPS": HOPS, "SMOOTHED": SMOOTHED, "RELEASED": RELEASED, "STREAM_ARENA": program.stream_arena}
    sizes |= {"SCRATCH": program.features + program.raw(model.shape[1]), "SOUND": int(program.is_sound)}
    yield from (f"#define NJ_{name} {size}" for name, size in sizes.items())
    yield array("float", "nj_familiar", familiar.factors(model.familiar or (familiar.Channel(),) * model.shape[2]))
    events = (str(int(name not in model.background)) for name in model.classes)
    yield from (
        f"const uint8_t @name@_is_event[] = {{{', '.join(events)}}};\n",
        sections["distance"],
        sections["stream"],
    )


def _source(model: Model, program: Program, quantised: Quantised) -> Iterator[str]:
    arithmetic, sections, kinds = Arithmetic(quantised), _sections(), {layer.kind for layer in program.front_end}
    described = metadata_of(model) | {"shape": model.shape, "arena": program.arena, "stream": program.stream}
    yield from (f"{FIRST_WORDS} */", f"{_METADATA}{in_a_comment(described)} */", '#include "@file@"\n')
    used = {"core", "widening", *(stage.kernel for stage in program.layout.stages)} - {Kernel.INPUT}
    used |= {"exponential"} if not model.regresses or kinds & {Kind.ROOT, Kind.MAGNITUDE} else set()
    used |= {"logarithm"} if kinds & {Kind.LOG, Kind.ROOT, Kind.MAGNITUDE} else set()
    yield from (text for name, text in sections.items() if name in used)
    yield from front_end(program, arithmetic, sections["spectrum"]) if program.is_signal else ()
    yield from (*layers(program, arithmetic), *_outputs(model, quantised), "", *_entries(model, program))
    yield from _of_signals(model, program, sections) if program.is_signal else [sections["image"]]
    yield from [sections["camera"]] * program.takes_frames
    yield from self_test(program, arithmetic)
    yield "\n#ifdef __clang__\n#undef for\n#undef while\n#endif"


def build(model: Model, quantised: Quantised) -> bytes:
    """Build the header and the source as one text, which `apart` splits."""
    program = program_of(model)
    if max(max(stage.shape) for stage in program.layout.stages) > _LONGEST:
        raise InputError(f"In C, a layer has at most {_LONGEST:,} steps or channels.")
    parts = (header(model, program), _source(model, program, quantised))
    return _BETWEEN.join("\n".join(lines) + "\n" for lines in parts).encode()


def apart(content: bytes, path: Path) -> dict[Path, str]:
    """Split what `build` gave into the header's text and the source's, by their paths."""
    if re.search(r"""["'\\\x00-\x1f]|\?\?|@\w+@""", path.stem):
        raise InputError(f"{path.name!r} cannot be included in C. Name it without quotes, backslashes, ?? and @.")
    name, header_path, text = name_of(path.stem), path.with_suffix(".h"), content.decode()
    for mark, word in {
        "name": name,
        "NAME": name.upper(),
        "guard": guard_of(path.stem),
        "file": header_path.name,
    }.items():
        text = text.replace(f"@{mark}@", word)
    return dict(zip((header_path, path), text.split(_BETWEEN), strict=True))
