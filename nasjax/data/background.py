"""The classes of signals that are no event, such as noise and other words."""

import re
from collections.abc import Sequence

import numpy as np

from nasjax.data.dataset import Dataset, origin_of
from nasjax.errors import InputError, unknown

_NOISE = {"noise", "noises", "background", "bg", "silence", "silent", "ambient", "ambience", "idle", "nothing", "null"}
_OTHER_WORDS = {"unknown", "other", "others", "negative", "filler", "garbage", "none"}
#: Each class is judged by so many examples, each cut into so many parts.
_EXAMPLES, _PARTS = 32, 16
#: In decibels: the most by which a steady sound varies, the least by which an event does, and a far quieter sound.
_STEADY, _VARIED, _QUIETER = 8, 15, 15


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", name.lower())) - {"word", "words", "sound", "sounds", "room"}


def by_name(classes: Sequence[str]) -> tuple[str, ...]:
    """Find the classes whose whole names say that they are no event."""
    named = tuple(name for name in classes if _words(name) and _words(name) <= _NOISE | _OTHER_WORDS)
    return named if len(named) < len(classes) else ()


def is_noise(name: str) -> bool:
    """Tell a background that may sound beneath an event from one that holds other words."""
    return _words(name).isdisjoint(_OTHER_WORDS)


def _by_content(data: Dataset) -> list[str]:
    """Find steady sounds among short events. They must be far quieter too, or the only long recordings."""
    sounds, labels = map(np.asarray, data.train)
    origin, measures = origin_of(data), {}
    for label in np.unique(labels) if sounds.shape[2] >= _PARTS else ():
        examples = sounds[np.flatnonzero(labels == label)[:_EXAMPLES]]
        levels = 10 * np.log10([part.var(axis=(1, 2, 3)) + 1e-12 for part in np.array_split(examples, _PARTS, axis=2)])
        rows = origin.rows_of(examples)
        is_long = rows is not None and np.isfinite(origin.manifest.start[rows]).mean() > 0.5
        measures[data.classes[label]] = np.median(np.ptp(levels, axis=0)), np.median(levels.max(axis=0)), is_long
    events = [level for swing, level, is_long in measures.values() if swing > _VARIED and not is_long]
    if 2 * len(events) < max(len(measures), 1):
        return []
    quiet = np.median(events) - _QUIETER
    return [
        name for name, (swing, level, is_long) in measures.items() if swing < _STEADY and (is_long or level < quiet)
    ]


def background_of(data: object, named: Sequence[str] = ()) -> tuple[str, ...]:
    """Give the classes that are no event: the `named` ones, or else those that their names or their content tell."""
    if not isinstance(data, Dataset) or data.signal is None or data.label_scale is not None:
        if named:
            raise InputError("--background is for classes of sound or of signals.")
        return ()
    if tuple(named) == ("none",) and "none" not in data.classes:
        return ()
    for name in (name for name in named if name not in data.classes):
        raise unknown("class for --background", name, data.classes)
    if set(named) == set(data.classes):
        raise InputError("--background names every class, which leaves no event.")
    found = set(named) or {*by_name(data.classes), *(_by_content(data) if data.signal.sound else ())}
    return tuple(name for name in data.classes if name in found) if len(found) < len(data.classes) else ()
