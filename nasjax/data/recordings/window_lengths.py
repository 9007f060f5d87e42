"""How long the examples of some recordings are, and whether they are whole takes or windows."""

import collections
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nasjax.data.recordings.recording import Recording, Span
from nasjax.errors import InputError

#: For sound and for sensors: the longest window that is tried in seconds, and the most steps of a sensor's.
_LONGEST_SECONDS, _MOST_STEPS, _STEPS_WITHOUT_A_RATE = {True: 2, False: 8}, 2048, 256
#: A sound of more seconds is cut into windows. So is a log of more steps, where a class has only a few.
_LONG_SECONDS, _LONG_STEPS, _FEW = 12, 1024, 12
FEWEST_STEPS, _FEWEST_SAMPLES, _FEWEST_WINDOWS, FEWEST_UNITS = 8, 64, 12, 3
#: A class whose recordings are so many times longer than the others is of another kind, such as a background.
_FAR_LONGER = 4


class Cutting(NamedTuple):
    """`length` is in the recordings' steps. With `windows`, they are taken to be longer than one example."""

    length: int
    windows: bool


def steps_in(window: str | int, rate: float | None, is_sound: bool) -> int:
    """From `2s`, `500ms` or a number of steps."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|s|min|)", str(window).strip().lower())
    if not found or not float(found[1]) or (not found[2] and float(found[1]) % 1):
        raise InputError(f"--window reads 2s, 500ms, or a number of steps such as 128, not {window!r}.")
    if found[2] and rate is None:
        raise InputError(
            f"--window {window} needs the rate, and the files have no clock. Give --rate, or a number of steps."
        )
    steps = round(
        float(found[1]) * {"": 1, "ms": (rate or 0) / 1000, "s": rate or 0, "min": 60 * (rate or 0)}[found[2]]
    )
    if steps < (_FEWEST_SAMPLES if is_sound else FEWEST_STEPS // 2 + 1):
        remedy = "Raise it." if found[2] else f"For seconds, write --window {window}s."
        raise InputError(f"--window {window} is only {steps} steps. {remedy}")
    return steps


def spans_of(recording: Recording) -> tuple[Span, ...]:
    return (Span(0, len(recording.values), recording.label),) if recording.spans is None else recording.spans


def class_of(label: Any) -> Any:
    """Numbers to predict are all of one."""
    return "" if label is None or isinstance(label, np.ndarray) else label


def far_longer_classes(recordings: Sequence[Recording]) -> set[Any]:
    lengths = collections.defaultdict(list)
    for each in recordings:
        lengths[class_of(each.label)].append(len(each.values))
    usual = np.median([len(each.values) for each in recordings])
    return {label for label, own in lengths.items() if np.median(own) > _FAR_LONGER * usual and len(own) < 2 * _FEW}


def _as_listed(recordings: Sequence[Recording]) -> Cutting | None:
    """A manifest's rows are its examples. They are windows if they overlap."""
    lengths = np.array([len(each.values) for each in recordings])
    if 2 * np.sum(lengths == lengths.max()) <= len(lengths):
        return None
    pairs = itertools.pairwise(recordings)
    return Cutting(
        int(lengths.max()), any(a.name == b.name and 0 < b.first - a.first < len(a.values) for a, b in pairs)
    )


def cutting_for(recordings: Sequence[Recording], window: int | None, is_sound: bool, are_listed: bool) -> Cutting:
    """Without a `window`, a long recording's is the longest that a search may choose."""
    lengths, rate = np.array([len(each.values) for each in recordings]), recordings[0].rate
    has_spans = any(each.label is None for each in recordings)
    if are_listed and (as_listed := _as_listed(recordings)) and window in (None, as_listed.length):
        return as_listed
    if window is not None:
        if window > lengths.max():
            most = f"{lengths.max() / rate:.4g} seconds" if rate else f"{lengths.max():,} steps"
            between = " between two gaps" * any(each.is_broken for each in recordings)
            raise InputError(
                f"The window is longer than every recording: the longest has {most}{between}. Lower --window."
            )
        return Cutting(window, has_spans or np.median(lengths) > 1.5 * window)
    odd = far_longer_classes(recordings)
    takes = [each for each in recordings if class_of(each.label) not in odd]
    fewest, usual = min(collections.Counter(class_of(each.label) for each in takes).values()), np.median(lengths)
    is_long = usual > _LONG_SECONDS * (rate or 0) if is_sound else usual > _LONG_STEPS and fewest < _FEW
    if not (has_spans or is_long or (fewest < FEWEST_UNITS and usual >= _FEWEST_WINDOWS * FEWEST_STEPS)):
        own = np.array([len(each.values) for each in takes])
        return Cutting(int(own[own <= 2 * np.quantile(own, 0.9, method="lower")].max()), False)
    runs = collections.defaultdict(list)
    for span in (span for each in recordings for span in spans_of(each) if span.stop - span.start >= FEWEST_STEPS):
        runs[class_of(span.label)].append(span.stop - span.start)
    longest = _LONGEST_SECONDS[is_sound] * rate if rate else _STEPS_WITHOUT_A_RATE
    # A short event fits in one window, and a lasting state gives several.
    bounds = [min(1.25 * np.quantile(own, 0.9), sum(own) / 8) for own in runs.values()]
    length = min(longest if is_sound else min(longest, _MOST_STEPS), *bounds, usual)
    return Cutting(max(int(length) // FEWEST_STEPS, 1) * FEWEST_STEPS, True)
