"""What a model makes of a long recording, from start to end."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy

from nasjax.costs.chip.program import HOPS, SMOOTHED
from nasjax.data.recordings.recording import Recording
from nasjax.data.recordings.windows import starts_in, window_at
from nasjax.models import inputs
from nasjax.models.familiar import distances
from nasjax.models.inputs import Runner


class Stretch(NamedTuple):
    """A span of a recording.

    Attributes:
        start: In seconds, or in steps where the rate is unknown. So is `end`.
        label: The likeliest class. For numbers, each one by its name.
        confidence: The class's mean probability.
        accepted: Whether that reaches the model's threshold, and the signal is familiar. If not, it is of no class.
    """

    start: float
    end: float
    label: Any
    confidence: float = 1.0
    accepted: bool = True


def followed(runner: Runner, recording: Recording) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run a model along a recording. Give each window's start, its numbers or probabilities, and if it is unfamiliar.

    An unfamiliar window's probabilities are all zero.
    """
    source, values = runner.signal, recording.values
    assert source is not None
    steps = inputs.steps_of(recording, source)
    starts, pieces = np.array(starts_in(0, len(values), steps, -(-steps // HOPS))), []
    for piece in np.split(starts, range(inputs.PIECE, len(starts), inputs.PIECE)):
        windows = np.array([window_at(values, start, steps) for start in piece])
        rows = inputs.at_length(windows[:, None], runner.shape[1], source)
        pieces.append((runner.logits(rows), distances(runner.familiar, rows) > 1))
    outputs, is_far = map(np.concatenate, zip(*pieces, strict=True))
    return starts, outputs if runner.regresses else scipy.special.softmax(outputs, axis=1) * ~is_far[:, None], is_far


def decided(runner: Runner, probabilities: np.ndarray, is_far: np.ndarray) -> np.ndarray:
    """Give each window's class, or -1 for none of them."""
    is_accepted = (probabilities.max(axis=1) >= (runner.threshold or 0)) & ~is_far
    return np.where(is_accepted, probabilities.argmax(axis=1), -1)


def timeline(runner: Runner, recording: Recording) -> list[Stretch]:
    """Divide a recording into stretches of one decision. Each window decides the time around its middle."""
    assert runner.signal is not None
    values, steps = recording.values, inputs.steps_of(recording, runner.signal)
    starts, outputs, is_far = followed(runner, recording)
    edges = recording.time_at(np.concatenate([[0], (starts[1:] + starts[:-1] + steps) // 2, [len(values)]]))
    times = (np.round(edges, 3) if recording.rate else edges.astype(int)).tolist()
    if runner.regresses:
        numbers = (dict(zip(runner.classes, row, strict=True)) for row in outputs.tolist())
        return [
            Stretch(*span, by_name, accepted=not far)
            for span, by_name, far in zip(itertools.pairwise(times), numbers, is_far, strict=True)
        ]
    probabilities = scipy.ndimage.uniform_filter1d(outputs, SMOOTHED, axis=0, mode="nearest")
    decisions = decided(runner, probabilities, is_far)
    stretches = []
    for first, last in itertools.pairwise([*np.flatnonzero(np.diff(decisions, prepend=-2)), len(decisions)]):
        means = probabilities[first:last].mean(axis=0)
        decision = runner.classes[means.argmax()], round(float(means.max()), 4), bool(decisions[first] >= 0)
        stretches.append(Stretch(times[first], times[last], *decision))
    return stretches
