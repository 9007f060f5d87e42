"""Listening to a long recording as firmware does, and counting each class's misses and false alarms."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy

from nasjax.costs.chip.program import HOPS, RELEASED, SMOOTHED
from nasjax.data.dataset import Origin, Split
from nasjax.data.recordings.recording import Recording, Span
from nasjax.data.recordings.windows import scored_stretches
from nasjax.models import inputs, intervals
from nasjax.models.evaluation import EVENT_COUNTS, Evaluation
from nasjax.models.inputs import Runner
from nasjax.models.timeline import decided, followed
from nasjax.storage.writing import Row

#: A span that is shorter than so many windows is one event, and a second for it is a false alarm.
_SHORT = 2


def fired(decisions: Sequence[int], is_event: Sequence[bool]) -> list[int]:
    """Find the decisions that begin an event. One lasts until another begins, or `RELEASED` in a row are not of it."""
    places, held, away = [], -1, 0
    for place, decision in enumerate(decisions):
        if decision >= 0 and is_event[decision] and decision != held:
            places.append(place)
            held = decision
        away = 0 if decision == held else away + 1
        held = -1 if away >= RELEASED else held
    return places


def heard(runner: Runner, recording: Recording) -> list[tuple[int, int]]:
    """List the step and the class of each event. A file of C that has its own stream runs that."""
    assert runner.signal is not None
    steps = inputs.steps_of(recording, runner.signal)
    can_listen = hasattr(runner, "listen") and steps == runner.signal.length <= len(recording.values)
    if can_listen and (events := runner.listen(recording.values)) is not None:  # type: ignore[attr-defined]
        return events
    starts, probabilities, is_far = followed(runner, recording)
    counts = np.minimum(np.arange(1, len(starts) + 1), SMOOTHED)[:, None]
    decisions = decided(
        runner, scipy.signal.lfilter(np.ones(SMOOTHED), 1, probabilities, axis=0) / counts, is_far
    ).tolist()
    places = fired(decisions, [name not in runner.background for name in runner.classes])
    return [(int(starts[place]) + steps, decisions[place]) for place in places]


def tally(runner: Runner, recordings: Sequence[Recording]) -> list[Row]:
    """Count, for each class that is no background, its true `events`, those `missed`, and its `false_alarms`.

    An event is true if a span of its class overlaps one of the windows that were averaged for it.
    """
    assert runner.signal is not None
    events = (name for name in runner.classes if name not in runner.background)
    rows: dict[str, Row] = {name: {"name": name} | dict.fromkeys(EVENT_COUNTS, 0) for name in events}
    for recording in recordings:
        steps, found = inputs.steps_of(recording, runner.signal), heard(runner, recording)
        reach = steps + (SMOOTHED - 1) * steps / HOPS
        spans = [Span(0, len(recording.values), recording.label)] if recording.spans is None else recording.spans
        for name, row in rows.items():
            starts, stops = np.reshape([span[:2] for span in spans if str(span.label) == name], (-1, 2)).T
            is_open, is_missed = np.ones((2, len(starts)), bool)
            for step in (step for step, label in found if runner.classes[label] == name):
                if not len(fitting := np.flatnonzero(is_open & (starts < step) & (step - reach < stops))):
                    row["false_alarms"] += 1
                    continue
                at = fitting[is_missed[fitting].argmax()]
                is_missed[at], is_open[at] = False, stops[at] - starts[at] >= _SHORT * steps
            row["events"] += len(starts)
            row["missed"] += int(is_missed.sum())
    return list(rows.values())


def with_listening(scores: Evaluation, runner: Runner, split: Split, origin: Origin) -> Evaluation:
    """Count the events in the long recordings that a split was cut from, if any, in place of those of its examples."""
    stretches = scored_stretches(origin, split) if runner.threshold is not None else []
    if not stretches:
        return scores
    events = tally(runner, stretches)
    scores = dataclasses.replace(scores, events=events, false_alarms=(count := sum(e["false_alarms"] for e in events)))
    if not stretches[0].rate:
        return scores
    hours = sum(len(each.values) for each in stretches) / stretches[0].rate / 3600
    return dataclasses.replace(
        scores, hours=hours, false_alarms_an_hour=count / hours, false_alarms_interval=intervals.of_rate(count, hours)
    )
