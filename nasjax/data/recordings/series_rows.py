"""Tables with a row for each series, and its class in one column. A log has a row for each step instead."""

import re
from collections.abc import Sequence

import numpy as np

from nasjax.data import columns, companions
from nasjax.data.entries import Entry
from nasjax.data.image_files import UnreadableError
from nasjax.data.images import Part
from nasjax.data.layouts import split_name, split_of
from nasjax.data.reading import Finding, Reading
from nasjax.data.recordings import labelling, logs, sensors
from nasjax.data.recordings.channels import Log
from nasjax.data.splits import SPLIT_NAMES
from nasjax.errors import InputError, warn

_MOST_FILES, _FEWEST_STEPS, _MOST_CLASSES, _PROBED_ROWS = 16, 16, 256, 2000
#: So many columns, whose rows do not follow from each other, are steps even if their neighbours are unrelated too.
_MANY_STEPS, _UNRELATED = 48, 0.3


def _is_wide(file: Entry) -> bool:
    return any(
        len(re.findall(r"[,;\t]|\d +[-\d]", line)) >= _FEWEST_STEPS
        for line in companions.head_of(file).split("\n", 5)[:5]
    )


def _steps(log: Log, label: int) -> list[int]:
    """The columns of a series. In a header they are numbered, as `t0`, `t1` and so on, or are numbers."""
    numeric = [at for at in range(len(log.names)) if at != label and at not in log.texts]
    stems = [re.sub(r"[\d.]+", "0", log.names[at]) for at in numeric]
    usual = max(set(stems), key=stems.count, default="")
    return [at for at, stem in zip(numeric, stems, strict=True) if stem == usual and "0" in usual]


def _label_column(found: Sequence[Log], finding: Finding, regress: bool) -> int | None:
    """The one that is named so, or else the last or the first if it holds a few words or whole numbers."""
    names = found[0].names
    wanted = set(map(columns.key_of, finding.label_columns or columns.LABEL_NAMES))
    named = [
        at
        for at, name in enumerate(names)
        if columns.key_of(name) in wanted or (not finding.label_columns and columns.words_of(name) & columns.LABELS)
    ]
    if named or regress:
        return named[0] if named else len(names) - 1
    for at in (len(names) - 1, 0):
        cells = np.concatenate([labelling.cells_of(log, names[at]) for log in found])
        is_whole = at in found[0].texts or not any("." in cell for cell in set(cells))
        if is_whole and 1 < len(set(cells)) <= min(_MOST_CLASSES, len(cells) / 3):
            return at
    return None


def _correlation(values: np.ndarray) -> float:
    """Between each row and the next."""
    return float(np.sum(values[1:] * values[:-1]) / max(np.square(values).sum(), 1e-30))


def _runs_along_rows(values: np.ndarray, labels: np.ndarray) -> bool:
    """In a log, a label lasts for many rows, and each row follows from the one above."""
    if np.mean(labels[1:] != labels[:-1]) > 0.2:
        return True
    values, labels = np.nan_to_num(values[:_PROBED_ROWS]), labels[:_PROBED_ROWS]
    for label in np.unique(labels):
        values[labels == label] -= values[labels == label].mean(axis=0)
    values /= np.maximum(values.std(axis=0), 1e-30)
    down, along = _correlation(values), _correlation(values.T)
    return along > down + _UNRELATED or (down < _UNRELATED and values.shape[1] >= _MANY_STEPS)


def series_in_rows(entries: Sequence[Entry], reading: Reading, finding: Finding) -> dict[str, Part] | None:
    """Read each split's series, if the tables are of this kind. `--window` or `--inputs` says that they are logs."""
    files = [each for each in entries if each.suffix in (".csv", ".tsv", ".txt") and not sensors.is_note(each)]
    like = reading.like
    takes_logs = like is not None and like.signal is not None and (like.signal.windows or like.shape[2] > 1)
    if reading.window or finding.inputs or len(files) > _MOST_FILES or takes_logs:
        return None
    try:
        found = {file: logs.read_log(file, False, finding.columns) for file in files if _is_wide(file)}
    except UnreadableError:
        return None
    if (
        len({log.names for log in found.values()}) != 1
        or (at := _label_column([*found.values()], finding, reading.regress)) is None
    ):
        return None
    first = next(iter(found.values()))
    steps, names = _steps(first, at), first.names
    labels = {file: log.texts[at] if at in log.texts else log.values[:, at] for file, log in found.items()}
    has_clock = any(
        columns.words_of(name) & {"time", "timestamp", "elapsed"}
        for place, name in enumerate(names)
        if place not in steps
    )
    values, every = np.vstack([log.values[:, steps] for log in found.values()]), np.concatenate([*labels.values()])
    if (
        len(steps) < _FEWEST_STEPS
        or has_clock
        or not _runs_along_rows(values, np.zeros(len(every)) if reading.regress else every)
    ):
        return None
    for fault in (log.faults[place] for log in found.values() for place in steps if place in log.faults):
        raise InputError(f"{fault}.")
    warn(f"Each row is read as a series of {len(steps):,} steps, labelled by {names[at]}. For a log, give --window.")
    people, parts = labelling.people_column([*found.values()], finding.groups), {}
    for split in SPLIT_NAMES:
        if own := [file for file in found if _split_of(file) == split]:
            groups = np.concatenate([labelling.cells_of(found[file], people) for file in own]) if people else None
            examples = np.vstack([found[file].values[:, steps] for file in own])[..., None]
            parts[split] = Part(examples, np.concatenate([labels[file] for file in own]), groups)
    return parts if "train" in parts else {"train": next(iter(parts.values()))}


def _split_of(file: Entry) -> str:
    named = split_name(file.stem)
    return named.split if named and named.split != "other" else split_of(file)
