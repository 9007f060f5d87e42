"""Where each tensor lies in a microcontroller's arena.

An output goes to the other end than its input, and a sum takes the place of one of its terms. A convnet then needs
just the bytes that are live at its widest point, which a search can count without making the plan.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nasjax.costs.operations import Kind, Operation, aligned


class Plan(NamedTuple):
    """For each operation: the offset of its output, and the bytes that are taken while it runs."""

    offsets: list[int]
    taken: list[int]


class _Place(NamedTuple):
    """`start` and `stop` count from its end of the arena."""

    far_end: bool
    start: int
    stop: int


def scratch_of_mean(channels: Any) -> Any:
    """TFLite Micro keeps a sum of four bytes for each channel, between the two ends."""
    return aligned(4 * channels)


def plan(operations: Sequence[Operation]) -> Plan:
    last_read = {source: position for position, own in enumerate(operations) for source in own.inputs}
    places: list[_Place] = []
    taken, live = [], set[int]()
    for position, own in enumerate(operations):
        dying = {source for source in own.inputs if last_read[source] == position}
        if own.kind in (Kind.ADD, Kind.RELU) and dying:
            places.append(min((places[source] for source in sorted(dying)), key=lambda place: place.start))
        else:
            far_end = bool(own.inputs) and not places[own.inputs[0]].far_end
            start = _first_gap([places[other] for other in live if places[other].far_end == far_end], own.size)
            places.append(_Place(far_end, start, start + own.size))
        live.add(position)
        ends = [max([0, *(places[each].stop for each in live if places[each].far_end == far)]) for far in (False, True)]
        taken.append(sum(ends) + (scratch_of_mean(own.shape[2]) if own.kind == Kind.MEAN else 0))
        live -= dying
    return Plan([max(taken) - place.stop if place.far_end else place.start for place in places], taken)


def _first_gap(others: list[_Place], size: int) -> int:
    start = 0
    for other in sorted(others):
        if start + size <= other.start:
            break
        start = max(start, other.stop)
    return start
