"""The flash, the RAM and the instructions of a program on a core: sums of what it holds and does, at fitted prices."""

import collections
import functools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nasjax.costs.chip.memory import in_words
from nasjax.costs.chip.program import Program
from nasjax.costs.chip.stages import FOUR, Kernel, pairs_of, segments_of
from nasjax.data.dataset import SignalSource
from nasjax.errors import unknown
from nasjax.kernels.kinds import Kind

#: `experiments/chip.py` writes it.
PRICES = Path(__file__).with_name("prices.json")
#: A stage's record takes this many bytes.
_RECORD = 84
_OVER_CHANNELS = ("stream", "resample", "difference", "magnitude")
Counts = collections.Counter[str]


class Target(NamedTuple):
    """A core. `code` names the one whose instructions it runs, and `cycles` is the mean for an instruction.

    That allows for loads, branches and slow flash.
    """

    code: str
    cycles: float


TARGETS = {
    "cortex-m0": Target("cortex-m0", 2.0),
    "cortex-m4": Target("cortex-m4", 2.0),
    "cortex-m7": Target("cortex-m4", 1.5),
    "cortex-m33": Target("cortex-m4", 2.0),
    "rv32imc": Target("rv32imc", 2.0),
}
USUAL_TARGET = "cortex-m4"


class Costs(NamedTuple):
    """A program's costs: `flash` for weights and code, `ram` for arena and stack, and an example's `instructions`."""

    flash: int
    ram: int
    instructions: int


def target_named(name: str | None) -> Target:
    if (name or USUAL_TARGET) not in TARGETS:
        raise unknown("target", name, TARGETS)
    return TARGETS[name or USUAL_TARGET]


def _of_stage(program: Program, index: int) -> dict[str, float]:
    layout = program.layout
    stage, turns = layout.stages[index], layout.schedule.turns[index]
    source, (_, width, channels) = layout.stages[stage.sources[0]].shape, stage.shape
    rows = min(turns.taken * turns.tile, turns.height)
    pixels, values = rows * width, rows * width * channels
    # Rows without margins follow each other, and are one run.
    runs = turns.taken if width == 1 else rows
    work = {"turn": turns.taken, "moved": turns.moved * layout.stride(index)}
    work["filled"] = bool(turns.top + turns.bottom + turns.margin) * (turns.kept + turns.bottom) * layout.stride(index)
    work |= {"looked up": values * (stage.table is not None), "added": values * (stage.added is not None)}
    work["run after"] = rows * ((stage.table is not None) + (stage.added is not None))
    if stage.kernel == Kernel.DENSE:
        segments, row_groups = segments_of(stage, source), width * math.prod(stage.pooled) / FOUR
        groups = rows // turns.tile * math.ceil(turns.tile * row_groups) + math.ceil(rows % turns.tile * row_groups)
        chunks = math.ceil(segments.total / segments.chunk)
        kind = "partial sums" if chunks > 1 else "pooled sums" if stage.pooled != (1, 1) else "sums"
        pieces = {
            "group": 1,
            "segment": segments.down * segments.across + chunks - 1,
            "widened": segments.total,
            kind: chunks * channels,
            "scaled": channels / math.prod(stage.pooled),
            # Each kind has its own copy of the inner loop, and a Cortex-M0 has too few registers for some.
            f"product for {kind}": segments.total * channels,
        }
        return work | {name: groups * count for name, count in pieces.items()}
    if stage.kernel == Kernel.DEPTHWISE:
        fours, pairs = math.ceil(channels / FOUR), pairs_of(stage)
        pieces = {"spread": turns.taken * pairs, "run": runs, "filtered": pixels, "pair": pixels * pairs}
        return work | {name: fours * count for name, count in pieces.items()}
    if stage.kernel == Kernel.POOL:
        return work | {"pool pixel": pixels, "pool value": values, "pool tap": values * math.prod(stage.window[:2])}
    read, lines = rows * source[1] * channels, runs if stage.kernel == Kernel.COPY else rows * channels
    return work | {f"{stage.kernel} value": read, f"{stage.kernel} row": lines}


def _of_front_end(program: Program) -> Counts:
    """Count a front end's work. Each layer is computed as often as the later ones ask for its values."""
    graph, work = program.front_end, Counts()
    asked = [0.0] * (len(graph) - 1) + [math.prod(graph[-1].shape)]
    work["rounded"] = round(asked[-1])
    work["sound compared" if program.is_sound else "compared"] = math.prod(graph[0].shape)
    work["bounded"] = graph[0].shape[2]
    for position in range(len(graph) - 1, 0, -1):
        layer, source = graph[position], graph[graph[position].inputs[0]].shape
        work[layer.kind.name.lower()] += round(asked[position])
        reads = {Kind.DIFFERENCE: 2, Kind.MAGNITUDE: source[2] / layer.shape[2]}.get(layer.kind, 1)
        if layer.kind == Kind.RESAMPLE:
            work["resampled tap"] += round(asked[position] * (reads := 2 * max(source[1] / layer.shape[1], 1)))
        if layer.bands:
            work["framed"] = round(asked[position] * (reads := layer.window.width / layer.bands.count))
            work["butterfly"] = work["framed"] * (layer.window.width.bit_length() - 2)
        for at in layer.inputs:
            asked[at] += asked[position] * reads * (graph[at].shape[2] / layer.shape[2] if len(layer.inputs) > 1 else 1)
    return work


def work_of(program: Program) -> Counts:
    """Count each kind of work that a program does for one example."""
    work = Counts({"call": 1, "output": program.graph[-1].shape[2]})
    for index in range(1, len(program.layout.stages)):
        work.update(_of_stage(program, index))
    return work + _of_front_end(program) if program.is_signal else work


def code_of(program: Program) -> Counts:
    """Count the functions that a program holds."""
    code = Counts({"core", *(stage.kernel.value for stage in program.layout.stages[1:])})
    code.update(pattern=len(program.patterns), pair=sum(math.ceil(len(offsets) / 2) for offsets in program.patterns))
    code.update(["camera"] * program.takes_frames)
    if program.is_signal:
        parts = ["stream", *(layer.kind.name.lower() for layer in program.front_end[1:])]
        # With one channel, a compiler drops the loops over them, and merges equal calls.
        looping = [f"{part} of channels" for part in parts if part in _OVER_CHANNELS]
        code.update(parts + looping * (program.graph[0].shape[2] > 1))
    return code


def data_of(program: Program) -> int:
    """Count the bytes of a program's weights and tables."""
    layout = program.layout
    size = len(layout.schedule.order) * (1 + (len(layout.stages) > 256))
    for stage in layout.stages:
        channels = stage.shape[2]
        size += _RECORD + 256 * (stage.table is not None) + 16 * (stage.added is not None)
        if stage.kernel == Kernel.DENSE:
            size += channels * (8 + FOUR * segments_of(stage, layout.stages[stage.sources[0]].shape).total)
        elif stage.kernel == Kernel.DEPTHWISE:
            size += math.ceil(channels / FOUR) * (32 + 8 * pairs_of(stage))
        else:
            size += 8 * channels if stage.kernel == Kernel.PIXELS else 12
    size += (16 * program.graph[0].shape[2] + in_words(program.graph[-1].shape[2])) * program.is_signal
    for layer in program.front_end[1:]:
        size += 8 * layer.shape[2] * (layer.kind == Kind.SCALE)
        size += FOUR * (layer.window.width // 2 + layer.bands.count + 3) if layer.bands else 0
    return size


def text_bytes(classes: Sequence[str], signal: SignalSource | None, regresses: bool = False) -> int:
    """Count the bytes of the names that a program holds.

    Each name has a pointer and an end, and begins at a word. Each number to predict has its unit and its zero.
    """
    names = (*classes, *((signal and signal.channel_names) or ()))
    return sum(FOUR * (2 + len(name.encode(errors="replace")) // FOUR) for name in names) + 8 * len(classes) * regresses


@functools.cache
def _prices() -> dict[str, dict[str, dict[str, float]]]:
    return json.loads(PRICES.read_text())


def costs_of(program: Program, target: str | None, text: int) -> Costs:
    """Price a program on a core. `text` is from `text_bytes`."""
    prices = _prices()[target_named(target).code]
    code, work = (
        sum(prices[name][what] * count for what, count in counts.items() if count)
        for name, counts in (("code", code_of(program)), ("work", work_of(program)))
    )
    stack = prices["stack"]["signal" if program.is_signal else "image"]
    return Costs(math.ceil(data_of(program) + text + code), program.memory + round(stack), round(work))
