"""The C of the integer layers: their weights as the kernels read them, each stage's record, and the order of turns."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from nasjax.costs.chip.program import Program
from nasjax.costs.chip.stages import FOUR, Kernel, Stage, pairs_of, segments_of
from nasjax.export.c.integers import Arithmetic
from nasjax.export.c.text import array
from nasjax.kernels.kinds import Kind


def _kernel(program: Program, arithmetic: Arithmetic, stage: Stage) -> np.ndarray:
    """Arrange a stage's kernel as (outputs, rows, columns, inputs)."""
    kernel = arithmetic.filter(stage.position).kernel
    if arithmetic.graph[stage.position].kind == Kind.DEPTHWISE and stage.kernel == Kernel.DENSE:
        kernel = kernel * np.eye(len(kernel), dtype=np.int8)[:, :, None, None]
    return kernel.transpose((0, 3, 2, 1) if program.is_signal else (0, 2, 3, 1))


def _of_filter(program: Program, arithmetic: Arithmetic, stage: Stage) -> tuple[np.ndarray, list[int], tuple[int, ...]]:
    """Lay out a filter's weights, its numbers, and its record's `down`, `across`, `words` and `chunk`."""
    kernel, channels = _kernel(program, arithmetic, stage), stage.shape[2]
    numbers = np.stack(arithmetic.filter(stage.position)[1:], axis=1)
    if stage.kernel == Kernel.DENSE:
        segments = segments_of(stage, program.layout.stages[stage.sources[0]].shape)
        runs = kernel.reshape(channels, segments.down * segments.across, -1)
        flat = np.pad(runs, [(0, 0), (0, 0), (0, -runs.shape[2] % FOUR)]).reshape(channels, -1)
        chunks = np.split(flat, range(FOUR * segments.chunk, flat.shape[1], FOUR * segments.chunk), axis=1)
        weights, sizes = np.concatenate([chunk.ravel() for chunk in chunks]), tuple(segments)
    else:
        fours = np.minimum(np.arange(0, channels, FOUR), channels - FOUR)[:, None] + np.arange(FOUR)
        taps = kernel.reshape(channels, -1)
        taps = np.pad(taps, [(0, 0), (0, taps.shape[1] % 2)])[fours].reshape(len(fours), 2, 2, -1, 2)
        # Each pair of taps and two channels holds both channels' first tap, then their second.
        weights, numbers, sizes = taps.transpose(0, 3, 1, 4, 2), numbers[fours], (0, 0, 2 * pairs_of(stage), 0)
    return weights, [arithmetic.zero(stage.position), *numbers.ravel().tolist()], sizes


def _numbers(program: Program, arithmetic: Arithmetic, stage: Stage) -> np.ndarray | list[int] | None:
    """Compute the constants of a kernel that has no weights, if it needs any."""
    at, layer = stage.position, arithmetic.graph[stage.position]
    makers: dict[Kernel, Callable[[], np.ndarray | list[int]]] = {
        Kernel.PIXELS: lambda: arithmetic.pixels(at),
        Kernel.POOL: lambda: [int(layer.kind == Kind.AVERAGE_POOL)],
        Kernel.AVERAGE: lambda: arithmetic.averaging(at),
        Kernel.GATE: lambda: [arithmetic.gating(at), arithmetic.zero(layer.inputs[1]), arithmetic.zero(at)],
        Kernel.JOIN: lambda: [program.layout.stride(stage.sources[1])],
    }
    return makers[stage.kernel]() if stage.kernel in makers else None


def _adding(program: Program, arithmetic: Arithmetic, stage: Stage) -> list[int]:
    first, second, offset = arithmetic.adding(stage.holds)
    is_second = arithmetic.graph[stage.holds].inputs[1] == program.layout.stages[stage.added or 0].holds
    return [*((first, second) if is_second else (second, first)), offset, arithmetic.lowest(stage.holds)]


def _of_stage(program: Program, arithmetic: Arithmetic, index: int, taps: str) -> tuple[list[str], str]:
    """Write a stage's arrays and its record."""
    layout = program.layout
    stage, turns, stride = layout.stages[index], layout.schedule.turns[index], layout.stride(index)
    weights, numbers = None, _numbers(program, arithmetic, stage)
    sizes: tuple[int, ...] = (*stage.window[:2], 0, 0) if stage.kernel == Kernel.POOL else (0,) * 4
    if stage.is_padded:
        weights, numbers, sizes = _of_filter(program, arithmetic, stage)
    arrays = {
        "weights": weights,
        "table": None if stage.table is None else arithmetic.table(stage.table),
        "numbers": numbers,
        "adding": None if stage.added is None else _adding(program, arithmetic, stage),
    }
    pointers = [
        "0" if values is None else f"nj_{name}_{index}{' + 1' * (name == 'numbers' and stage.is_padded)}"
        for name, values in arrays.items()
    ]
    margin, source, other = turns.margin * stage.shape[2], *(*stage.sources, 0, 0)[:2]
    filled = (turns.kept * stride + margin) * bool(turns.top + turns.bottom + margin)
    fields = (
        *("0" if stage.kernel == Kernel.INPUT else f"nj_{stage.kernel}", taps, *pointers),
        *(layout.buffers[index], layout.scratches[index], stride, margin, filled, source, other, stage.added or 0),
        *(turns.height, *stage.shape[1:], turns.top, turns.bottom, turns.kept, turns.tile, *stage.before, *sizes),
        *(*stage.window[2:], *stage.pooled, arithmetic.zero(stage.holds)),
        arithmetic.lowest(stage.position) if stage.is_padded else -128,
    )
    written = [
        array("int8_t" if name in ("weights", "table") else "int32_t", f"nj_{name}_{index}", values, " NJ_ALIGNED")
        for name, values in arrays.items()
        if values is not None
    ]
    return written, f"  {{{', '.join(map(str, fields))}}},"


def layers(program: Program, arithmetic: Arithmetic) -> Iterator[str]:
    """Yield the C of the integer layers, ending with `nj_layers`, which runs them all."""
    layout, functions, records = program.layout, dict[int, str](), []
    for number, (offsets, stages) in enumerate(program.patterns.items()):
        pairs = (
            f"NJ_PAIR({offsets[2 * at]}, {offsets[min(2 * at + 1, len(offsets) - 1)]})"
            for at in range(math.ceil(len(offsets) / 2))
        )
        yield f"NJ_TAPS(nj_taps_{number},\n" + "\n".join(f"        {pair}" for pair in pairs) + ")"
        functions |= dict.fromkeys(stages, f"nj_taps_{number}")
    for index in range(len(layout.stages)):
        arrays, record = _of_stage(program, arithmetic, index, functions.get(index, "0"))
        yield from arrays
        records.append(record)
    yield "\n".join(["static const nj_stage nj_stages[] = {", *records, "};"])
    yield array("uint8_t" if len(records) <= 256 else "uint16_t", "nj_order", layout.schedule.order)
    yield f"""
/* From the integers at the arena's start to those of the outputs. */
NJ_APART const int8_t *nj_layers(int8_t *arena) {{
  int32_t turn;
  nj_fill(arena + {layout.counters}, 0, {FOUR * len(records)});
  for (turn = 0; turn < {len(layout.schedule.order)}; ++turn) {{
    nj_take_turn(nj_stages, (nj_counter *)(void *)(arena + {layout.counters}), nj_order[turn], arena);
  }}
  return arena + {layout.buffers[-1]};
}}"""
