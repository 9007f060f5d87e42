"""Labels and people from a log's own columns, and labels from the names of files."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from nasjax.data import columns, groups
from nasjax.data.columns import Role
from nasjax.data.entries import Entry
from nasjax.data.layouts import split_name, split_of_path
from nasjax.data.recordings.channels import Log
from nasjax.errors import InputError, listed, unknown

_MOST_LABELS = 256
#: A column of labels changes in at most this share of its rows.
_CHANGES = 0.05


def cells_of(log: Log, name: str) -> np.ndarray:
    """A column as text. A gap is empty."""
    if (at := log.names.index(name)) in log.texts:
        return log.texts[at]
    distinct, index = np.unique(log.values[:, at], return_inverse=True)
    return np.array(["" if np.isnan(value) else f"{value:.15g}" for value in distinct])[index]


def _shared_names(logs: Sequence[Log]) -> list[str]:
    return [
        name
        for name in logs[0].names
        if all(name in log.names for log in logs) and not re.fullmatch(r"-( \(\d+\))?", name)
    ]


def _named(logs: Sequence[Log], wanted: str) -> str | None:
    return next((name for name in _shared_names(logs) if columns.key_of(name) == columns.key_of(wanted)), None)


def _is_steady(logs: Sequence[Log], name: str) -> bool:
    """Whether it holds a few names or whole numbers, each for many rows."""
    changes, distinct = 0, set[Any]()
    for log in logs:
        at = log.names.index(name)
        own = log.texts.get(at, np.nan_to_num(log.values[:, at], nan=-1))
        if at not in log.texts and (own % 1).any():
            return False
        changed = np.flatnonzero(own[1:] != own[:-1]) + 1
        if at in log.texts:
            changed = changed[np.char.lower(own[changed].astype(str)) != np.char.lower(own[changed - 1].astype(str))]
        changes, distinct = changes + len(changed), distinct | {own[0], *own[changed[: 10 * _MOST_LABELS]]}
    return changes <= _CHANGES * sum(len(log.values) for log in logs) and 1 < len(distinct) <= _MOST_LABELS


def people_column(logs: Sequence[Log], wanted: str | None) -> str | None:
    if wanted is not None:
        return _named(logs, wanted)
    return next((name for name in _shared_names(logs) if groups.is_named_for_people(name)), None)


def label_column(logs: Sequence[Log], wanted: Sequence[str], people: str | None, has_labels: bool) -> str | None:
    """Where the files have labels already, only a column that is named for them, and tells several in most files."""
    if wanted:
        if (found := _named(logs, wanted[0])) is None or len(wanted) > 1:
            raise unknown("one column of labels", ",".join(wanted), _shared_names(logs))
        return found
    names = [name for name in _shared_names(logs) if name != people]
    named = [name for name in names if columns.words_of(name) & (columns.LABELS | {"state", "action"})]
    steady = [name for name in named or ([] if has_labels else names) if _is_steady(logs, name)]
    if not named:
        steady = [name for name in steady if not columns.words_of(name) & (columns.CLOCKS | columns.SLOW_SENSORS)]
    if has_labels:
        several = [[len(set(np.unique(cells_of(log, name))) - {"", "0", "-1"}) > 1 for log in logs] for name in steady]
        steady = [name for name, own in zip(steady, several, strict=True) if 2 * sum(own) > len(own)]
    if len(steady) > 1 and not named:
        raise InputError(
            f"Any of {listed(steady)} may be the label. Name the columns with --columns, such as user,label,x,y,z, or"
            " the label with --set input.label_columns=NAME."
        )
    # Of a number and its name, the name.
    return min(steady, key=lambda name: logs[0].names.index(name) not in logs[0].texts, default=None)


def steady_roles(logs: Sequence[Log], label: str, people: str | None) -> dict[str, Role]:
    """In a long log, a number that seldom changes is that of a session or the like, and would give the class away."""
    steady = [
        name
        for name in _shared_names(logs)
        if not columns.words_of(name) & (columns.SLOW_SENSORS | columns.CLOCKS) and _is_steady(logs, name)
    ]
    return dict.fromkeys(steady, Role.CONSTANT) | {label: Role.LABEL} | ({people: Role.GROUP} if people else {})


def split_of(file: Entry) -> str:
    return split_of_path(file.parts[:-1]) or "train"


def has_class_folders(files: Sequence[Entry]) -> bool:
    """Whether their folders differ in more than the split."""
    folders = {file.parts[:-1] for file in files}
    return (
        len({tuple(part for part in own if not ((found := split_name(part)) and not found.rest)) for own in folders})
        > 1
    )


def label_in_name(file: Entry) -> str:
    """`wave` from `wave.csv`, `wave_07.csv` and Edge Impulse's `wave.2f9c.csv`."""
    first = file.name.partition(".")[0]
    return first if file.name.count(".") > 1 else re.sub(r"(?<=\D)[-_ ]*\(?\d+\)?$", "", first).rstrip("-_ ")
