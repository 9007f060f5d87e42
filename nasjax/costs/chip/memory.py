"""Where to cut the stages so that the arena is smallest, and where each buffer then lies."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from nasjax.costs.arena import first_gap
from nasjax.costs.chip.schedule import Schedule, Turns, estimated, outline, readers_of, scheduled
from nasjax.costs.chip.stages import FOUR, Kernel, Stage, pairs_of, segments_of

_MOST_IN_TURN = 14


class Layout(NamedTuple):
    """Offsets in the arena: of each stage's buffer and its scratch memory, and of the stages' counters.

    The input lies at the start.
    """

    stages: list[Stage]
    schedule: Schedule
    buffers: list[int]
    scratches: list[int]
    counters: int

    @property
    def size(self) -> int:
        return self.counters + FOUR * len(self.stages)

    def stride(self, index: int) -> int:
        return stride_of(self.stages[index], self.schedule.turns[index])


def in_words(size: int) -> int:
    return FOUR * math.ceil(size / FOUR)


def stride_of(stage: Stage, turns: Turns) -> int:
    """Count the bytes from one row of a stage's buffer to the next."""
    return 0 if stage.kernel == Kernel.AVERAGE else (stage.shape[1] + turns.margin) * stage.shape[2]


def buffer_size(stage: Stage, turns: Turns, rows: int) -> int:
    """Count the bytes of a stage's buffer.

    A dense kernel reads whole words, and so up to three bytes too far. An average has its sums after its output.
    """
    if stage.kernel == Kernel.AVERAGE:
        return in_words(stage.shape[2]) + FOUR * stage.shape[2]
    return in_words(rows * stride_of(stage, turns) + turns.margin * stage.shape[2] + FOUR - 1)


def _scratch_size(stages: Sequence[Stage], stage: Stage) -> int:
    if stage.kernel != Kernel.DENSE:
        return 16 * pairs_of(stage) * (stage.kernel == Kernel.DEPTHWISE)
    segments = segments_of(stage, stages[stage.sources[0]].shape)
    # Four words follow the columns, of which the first marks their end.
    return 32 * segments.chunk + 16 + 16 * stage.shape[2] * (segments.chunk < segments.total)


def _cuts(
    stages: Sequence[Stage], turns: Sequence[Turns], ends: Sequence[int], scratches: Sequence[int]
) -> tuple[int, ...]:
    """Choose the cuts that give the lowest peak, and as many as that allows, since taking turns costs time."""
    wholes = [buffer_size(stage, turn, turn.whole) for stage, turn in zip(stages, turns, strict=True)]
    savings, passing = [0] * (len(stages) + 1), [0] * (len(stages) + 1)
    for index, end in enumerate(ends):
        for cut in range(index + 1, end + 1):
            passing[cut] += wholes[index]
    last_read_by: list[list[int]] = [[] for _ in savings]
    for index, (stage, turn) in enumerate(zip(stages, turns, strict=True)):
        savings[index] = wholes[index] - buffer_size(stage, turn, turn.kept)
        last_read_by[ends[index]].append(index)
    peaks = {}
    for start in range(1, len(stages)):
        size, scratch = passing[start], 0
        for last in range(start, min(start + _MOST_IN_TURN, len(stages))):
            size += wholes[last] - sum(savings[index] for index in last_read_by[last] if index >= start)
            peaks[start, last + 1] = size + (scratch := max(scratch, scratches[last]))
    lowest = {1: 0.0}
    for (start, end), peak in peaks.items():
        lowest[end] = min(lowest.get(end, math.inf), max(lowest[start], peak))
    best = {1: (1,)}
    for (start, end), peak in peaks.items():
        if start in best and peak <= lowest[len(stages)] and len(best[start]) >= len(best.get(end, ())):
            best[end] = (*best[start], end)  # type: ignore[assignment]
    return best[len(stages)]


def _placed(sizes: Sequence[int], lives: Sequence[tuple[int, int]]) -> list[int]:
    """Place the buffers: the first at the start, then the long-lived and large ones, each in the first gap."""
    offsets: dict[int, int] = {}
    for index in sorted(range(len(sizes)), key=lambda at: (at > 0, lives[at][0] == lives[at][1], -sizes[at])):
        born, dies = lives[index]
        others = [at for at in offsets if lives[at][0] <= dies and born <= lives[at][1]]
        offsets[index] = first_gap([(offsets[at], offsets[at] + sizes[at]) for at in others], sizes[index])
    return [offsets[index] for index in range(len(sizes))]


def layout_of(stages: list[Stage]) -> Layout:
    """Schedule the stages, and place their buffers in the smallest arena."""
    bare, ends = outline(stages), [max(readers, default=len(stages)) for readers in readers_of(stages)]
    scratches = [_scratch_size(stages, stage) for stage in stages]
    schedule = scheduled(bare, cuts := _cuts(stages, estimated(bare), ends, scratches))
    parts = [max(bisect.bisect_right(cuts, index) - 1, 0) for index in range(len(stages) + 1)]
    sizes = [buffer_size(stage, turns, turns.kept) for stage, turns in zip(stages, schedule.turns, strict=True)]
    sizes += [max(scratches[start:end]) for start, end in itertools.pairwise(cuts)]
    lives = [(parts[index], parts[end]) for index, end in enumerate(ends)] + [
        (part, part) for part in range(len(cuts) - 1)
    ]
    offsets = _placed(sizes, lives)
    size = max(offset + length for offset, length in zip(offsets, sizes, strict=True))
    return Layout(stages, schedule, offsets[: len(stages)], [offsets[len(stages) + part] for part in parts[:-1]], size)
