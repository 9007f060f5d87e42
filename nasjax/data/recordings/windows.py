"""From recordings to examples of one length: each whole and padded, or cut into windows."""

import collections
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import limits
from nasjax.data.images import Origin, Part, Split
from nasjax.data.recordings.recording import Recording, Span
from nasjax.data.signatures import contents
from nasjax.data.splits import SHARE, SPLIT_NAMES, shape_keys
from nasjax.errors import InputError, listed, warn

#: For sound and for sensors: the longest window that is tried in seconds, and the most steps of a sensor's.
_LONGEST_SECONDS, _MOST_STEPS, _STEPS_WITHOUT_A_RATE = {True: 2, False: 8}, 2048, 256
#: A sound of more seconds is cut into windows. So is a log of more steps, where a class has only a few.
_LONG_SECONDS, _LONG_STEPS, _FEW = 12, 1024, 12
_FEWEST_STEPS, _FEWEST_WINDOWS, _FEWEST_UNITS = 8, 12, 3
#: Windows overlap by three quarters, or by less where they would take more bytes than this.
MOST_OVERLAP, _ROOMY_BYTES = 4, 2**27
#: Stretches of the validation time that are held out apart.
_BLOCKS = 4


class Cutting(NamedTuple):
    """`length` is in the recordings' steps. With `windows`, they are taken to be longer than one example."""

    length: int
    windows: bool


def steps_in(window: str | int, rate: float | None) -> int:
    """From `2s`, `500ms` or a number of steps."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|s|min|)", str(window).strip().lower())
    if not found or not float(found[1]) or (not found[2] and float(found[1]) % 1):
        raise InputError(f"--window reads 2s, 500ms, or a number of steps such as 128, not {window!r}.")
    if found[2] and rate is None:
        raise InputError(
            f"--window {window} needs the rate, and the files have no clock. Give --rate, or a number of steps."
        )
    return max(
        round(float(found[1]) * {"": 1, "ms": (rate or 0) / 1000, "s": rate or 0, "min": 60 * (rate or 0)}[found[2]]), 1
    )


def _spans(recording: Recording) -> tuple[Span, ...]:
    return (Span(0, len(recording.values), recording.label),) if recording.spans is None else recording.spans


def _class(label: Any) -> Any:
    """Numbers to predict are all of one."""
    return "" if label is None or isinstance(label, np.ndarray) else label


def cutting_for(recordings: Sequence[Recording], window: int | None, is_sound: bool) -> Cutting:
    """Without a `window`, a long recording's is the longest that a search may choose."""
    lengths, rate = np.array([len(each.values) for each in recordings]), recordings[0].rate
    has_spans = any(each.label is None for each in recordings)
    if window is not None:
        if window > lengths.max():
            most = f"{lengths.max() / rate:.4g} seconds" if rate else f"{lengths.max():,} steps"
            raise InputError(f"The window is longer than every recording: the longest has {most}. Lower --window.")
        return Cutting(window, has_spans or np.median(lengths) > 1.5 * window)
    fewest = min(collections.Counter(_class(each.label) for each in recordings).values())
    usual = np.median(lengths)
    is_long = usual > _LONG_SECONDS * (rate or 0) if is_sound else usual > _LONG_STEPS and fewest < _FEW
    if not (has_spans or is_long or (fewest < _FEWEST_UNITS and usual >= _FEWEST_WINDOWS * _FEWEST_STEPS)):
        return Cutting(int(lengths[lengths <= 2 * np.quantile(lengths, 0.9, method="lower")].max()), False)
    runs = collections.defaultdict(list)
    for span in (span for each in recordings for span in _spans(each) if span.stop - span.start >= _FEWEST_STEPS):
        runs[_class(span.label)].append(span.stop - span.start)
    longest = _LONGEST_SECONDS[is_sound] * rate if rate else _STEPS_WITHOUT_A_RATE
    # A short event fits in one window, and a lasting state gives several.
    bounds = [min(1.25 * np.quantile(own, 0.9), sum(own) / 8) for own in runs.values()]
    length = min(longest if is_sound else min(longest, _MOST_STEPS), *bounds, np.median(lengths))
    return Cutting(max(int(length) // _FEWEST_STEPS, 1) * _FEWEST_STEPS, True)


def starts_in(start: int, stop: int, length: int, hop: int) -> list[int]:
    """Of windows that reach both ends of a stretch. A short one lies in the middle of one window."""
    if stop - start <= length:
        return [start - (length - stop + start) // 2]
    return [*range(start, stop - length, hop), stop - length]


def window_at(values: np.ndarray, start: int, length: int) -> np.ndarray:
    """Past the recording's ends it holds the mean."""
    inside = values[max(start, 0) : start + length]
    if len(inside) == length:
        return inside
    window = np.tile(values.mean(axis=0), (length, 1))
    window[max(-start, 0) :][: len(inside)] = inside
    return window


class _Window(NamedTuple):
    recording: Recording
    start: int
    label: Any
    split: str
    group: str


def _cut(recording: Recording, cutting: Cutting, hop: int) -> list[_Window]:
    length, found = cutting.length, []
    for span in _spans(recording):
        if recording.spans is None or span.stop - span.start >= min(_FEWEST_STEPS, length):
            found += [(start, span.label) for start in starts_in(span.start, span.stop, length, hop)]
    if recording.series is not None:
        middles = recording.series[np.clip([start + length // 2 for start, _ in found], 0, len(recording.series) - 1)]
        found = [(start, label) for (start, _), label in zip(found, middles, strict=True) if np.isfinite(label).all()]
    # Two sources may name their files alike.
    own = (
        f"recording {shape_keys([recording.values[:: len(recording.values) // 4096 + 1]])[0]}" if len(found) > 1 else ""
    )
    return [_Window(recording, start, label, recording.split, recording.group or own) for start, label in found]


def _by_time(windows: list[_Window], length: int, wanted: Sequence[str], share: float) -> list[_Window]:
    """Each class's last windows are held out. Between two splits lies a gap of half a window or more."""
    homes, by_class = [("train", 0)] * len(windows), collections.defaultdict(list)
    for place, window in enumerate(windows):
        by_class[_class(window.label)].append(place)
    for places in by_class.values():
        left, total = places, len(places)
        for split in wanted:
            count = min(max(round(total * (SHARE if split == "test" else share)), 1), len(left) - 1)
            left, held = left[: len(left) - count], left[len(left) - count :]
            for rank, place in enumerate(held):
                homes[place] = split, rank * _BLOCKS // count if split == "validation" and count >= 8 * _BLOCKS else 0
    # The training windows give way to the others, and the validation windows to the test's.
    ranks = [(list(SPLIT_NAMES).index(split), block) for split, block in homes]
    order = sorted(
        range(len(windows)),
        key=lambda at: (windows[at].recording.name, windows[at].recording.first + windows[at].start),
    )
    kept = np.ones(len(windows), bool)
    for position, place in enumerate(order):
        own = windows[place]
        for later in (order[at] for at in range(position + 1, len(order))):
            other = windows[later]
            apart = other.recording.first + other.start - own.recording.first - own.start
            if other.recording.name != own.recording.name or apart >= 1.5 * length:
                break
            if ranks[place] != ranks[later]:
                kept[min(place, later, key=ranks.__getitem__)] = False
    has_blocks = any(block for _, block in homes)
    groups = [f"validation time {block}" if split == "validation" and has_blocks else "" for split, block in homes]
    return [
        own._replace(split=home[0], group=group)
        for own, home, group, stays in zip(windows, homes, groups, kept, strict=True)
        if stays
    ]


def parts_of(
    recordings: Sequence[Recording], cutting: Cutting, validation_share: float | None = None, divides: bool = True
) -> dict[str, Part]:
    """With `divides`, a class of too few people or recordings to hold any out has all the data split by time."""
    length, channels = cutting.length, recordings[0].values.shape[1]
    overlap = (
        np.clip(_ROOMY_BYTES // sum(each.values.nbytes for each in recordings), 1, MOST_OVERLAP)
        if cutting.windows
        else 1
    )
    windows = [own for each in recordings for own in _cut(each, cutting, math.ceil(length / overlap))]
    limits.check("bytes of decoded images", 4 * len(windows) * length * channels, "The data", "Use a part of it.")
    if not cutting.windows and (longer := [each.name for each in recordings if len(each.values) > length]):
        warn(
            f"{len(longer):,} recordings are over {length:,} steps long, and are cut into several examples:"
            f" {listed(longer)}."
        )
    labels = {_class(span.label) for each in recordings for span in _spans(each)}
    if fleeting := labels - {_class(each.label) for each in windows}:
        warn(f"The label {listed(sorted(map(str, fleeting)))} never lasts for {_FEWEST_STEPS} steps, and is left out.")
    trained, wanted = (
        [each for each in windows if each.split == "train"],
        [name for name in ("test", "validation") if all(each.split != name for each in windows)],
    )
    units = collections.Counter(
        label for label, _ in {(_class(each.label), each.group or id(each)) for each in trained}
    )
    if (
        divides
        and wanted
        and any(each.group.startswith("recording ") or cutting.windows for each in trained)
        and np.median(list(units.values())) <= len(wanted)
    ):
        warn(
            "There are too few people or recordings to hold any out, so each class's last stretches of time are the"
            f" {' and the '.join(reversed(wanted))} split."
            " Scores on a new recording may be lower."
        )
        given = [each._replace(group="") for each in windows if each.split != "train"]
        windows = _by_time(trained, length, wanted, validation_share or SHARE) + given
    parts = {}
    for split in SPLIT_NAMES:
        if own := [each for each in windows if each.split == split]:
            examples = np.empty((len(own), length, channels), np.float32)
            for row, each in zip(examples, own, strict=True):
                row[:] = window_at(each.recording.values, each.start, length)
            groups = [each.group for each in own] if any(each.group for each in own) else None
            places = [(each.recording.name, each.recording.first + each.start) for each in own]
            keys = shape_keys(each.recording.values[max(each.start, 0) : each.start + length] for each in own)
            parts[split] = Part(examples, [each.label for each in own], groups, keys, places=places)
    return parts


def scored_stretches(origin: Origin, split: Split) -> list[Recording]:
    """The long recordings whose windows are all in this split, and what its windows cover of the others."""
    own, starts = set(contents(split.images).tolist()), collections.defaultdict(list)
    for digest, (name, start) in origin.places.items() if origin.recordings else ():
        starts[name].append((start, digest in own))
    stretches, length = [], split.images.shape[2]
    for recording in origin.recordings:
        marks = sorted(
            (start - recording.first, is_own)
            for start, is_own in starts[recording.name]
            if 0 <= start + length // 2 - recording.first < len(recording.values)
        )
        for is_own, run in itertools.groupby(marks, lambda mark: mark[1]):
            first, last = (found := list(run))[0][0], found[-1][0] + length
            if is_own:
                stretches.append(recording if len(found) == len(marks) else recording.part(max(first, 0), last))
    return stretches
