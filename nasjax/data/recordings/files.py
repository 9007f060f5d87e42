"""Which files of a source are recordings, and from each take's files to its `Recording`s."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import damage, signals
from nasjax.data.columns import Role
from nasjax.data.entries import Entry, warn_of_skipped
from nasjax.data.image_files import UnreadableError
from nasjax.data.images import SignalSource
from nasjax.data.recordings import labelling, logs, sensors, sound, spans
from nasjax.data.recordings.channels import Log, roles_of
from nasjax.data.recordings.clocks import Clock, clock_of
from nasjax.data.recordings.recording import Recording, runs_of
from nasjax.errors import InputError, warn

#: A take's files by their sensors.
Take = dict[str, Entry]
#: In a log of more steps, a pause of the clock ends a recording.
_LONG_STEPS = 1024
#: Blank lines part takes if they leave so many, of so many rows.
_FEWEST_TAKES, _FEWEST_ROWS = 3, 8


class Columns(NamedTuple):
    """How a source's logs are read.

    Attributes:
        rate: That of files without a clock, if the user gave it.
        label: The column that labels each row, and `people` the one that names its person.
        holds_takes: Whether blank lines part takes even of unequal lengths.
        skips: Whether a clock that jumps back only ends a recording.
    """

    source: SignalSource
    channels: int
    roles: Mapping[str, Role] | None = None
    rate: float | None = None
    label: str | None = None
    people: str | None = None
    regress: bool = False
    holds_takes: bool = False
    skips: bool = False


def is_sound(files: Sequence[Any]) -> bool:
    """Each sound may have a file of notes beside it."""
    sounds = sum(file.suffix.lower() in sound.EXTENSIONS for file in files)
    return sounds > 0 and 2 * sounds >= sum(file.suffix.lower() in logs.EXTENSIONS for file in files)


def takes_among(entries: Sequence[Entry], others: Collection[Entry] = ()) -> list[Take]:
    """It says how many other files it skips."""
    entries = [entry for entry in entries if entry not in others]
    kinds = [sound.EXTENSIONS] if is_sound(entries) else [logs.EXTENSIONS, {".json"}, logs.PLAIN_TEXT]
    plain = [entry for entry in entries if not sensors.is_note(entry) or entry.suffix in sound.EXTENSIONS]
    files = next(filter(None, ([entry for entry in plain if entry.suffix in kind] for kind in kinds)), [])
    warn_of_skipped(entries, files, "signals")
    return [{"": file} for file in files] if is_sound(files) else sensors.takes_among(files)


def file_of(take: Take) -> Entry:
    return next(iter(take.values()))


def name_of(take: Take) -> str:
    return "/".join(file_of(take).parts)


def log_of(take: Take, channels_first: bool, columns: Sequence[str] = ()) -> Log:
    own = {sensor: logs.read_log(file, channels_first, columns) for sensor, file in take.items()}
    try:
        return sensors.joined(own)
    except InputError as error:
        raise UnreadableError(f"{file_of(take)} ({error})") from None


def _between_takes(log: Log, how: Columns) -> list[int]:
    rows = np.diff([0, *log.breaks, len(log.values)])
    are_takes = len(rows) >= _FEWEST_TAKES and np.median(rows) >= _FEWEST_ROWS
    return list(log.breaks) if are_takes and (how.holds_takes or 4 * rows.min() >= 3 * rows.max()) else []


def _changes(log: Log, column: str | None) -> list[int]:
    cells = labelling.cells_of(log, column) if column in log.names and column else np.zeros(1)
    return (np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist()


def _cuts(log: Log, file: Entry, clock: Clock | None, how: Columns) -> list[int]:
    """The steps at which another recording begins."""
    cuts = {*_between_takes(log, how), *_changes(log, how.people)}
    if clock is None:
        return sorted(cuts)
    marks = [name for name, role in (how.roles or {}).items() if role in (Role.LABEL, Role.TEXT, Role.CONSTANT)]
    explained = {*cuts, *log.breaks}.union(*(_changes(log, name) for name in marks if name != clock.name))
    setbacks = clock.setbacks.tolist()
    if (unexplained := sorted(set(setbacks) - explained)) or clock.is_reversed:
        cause = (
            f"{file} (its clock {clock.name!r} runs backwards at row {unexplained[0] + 1 if unexplained else 2:,}."
            " Sort its rows, or cut it there)"
        )
        if clock.is_reversed or not how.skips:
            raise UnreadableError(cause)
        warn(f"Cutting {cause}.")
    is_long = how.label is not None or len(log.values) > _LONG_STEPS
    return sorted({*cuts, *setbacks, *(clock.pauses.tolist() if is_long else ())})


def recordings_in(log: Log, take: Take, how: Columns, marked: Sequence[spans.Marked] | None = None) -> list[Recording]:
    """At their own rate."""
    values = logs.channels_of(log, file_of(take), how.source, how.channels)
    how = how._replace(roles=how.roles or roles_of([log], [None]))
    clock = clock_of(log, how.roles or {})
    cuts = _cuts(log, file_of(take), clock, how)
    whole = Recording(name_of(take), values, how.rate if clock is None else clock.rate(how.rate))
    if marked is not None:
        whole = whole._replace(spans=spans.spans_of(marked, len(values), whole.rate, clock))
    elif how.label is not None and how.regress:
        whole = whole._replace(series=log.values[:, [log.names.index(how.label)]])
    elif how.label is not None:
        whole = whole._replace(spans=runs_of(labelling.cells_of(log, how.label)))
    people = None if how.people is None else labelling.cells_of(log, how.people)
    return [
        whole.part(start, stop)._replace(group=None if people is None else str(people[start]))
        for start, stop in itertools.pairwise([0, *cuts, len(values)])
    ]


def sound_in(
    take: Take, rate: int, marked: Sequence[spans.Marked] | None = None, may_be_silent: bool = False
) -> list[Recording]:
    values, kept = sound.read_sound(file_of(take), rate, may_be_silent), rate * signals.kept_share(rate)
    if marked:
        own = sound.rate_of(file_of(take))
        marked = [each._replace(unit=1 / own) if each.unit == 0 else each for each in marked]
    return [
        Recording(
            name_of(take),
            values,
            float(kept),
            spans=None if marked is None else spans.spans_of(marked, len(values), float(kept), None),
        )
    ]


def recordings_for(takes: Sequence[Take], source: SignalSource, channels: int) -> list[list[Recording]]:
    """Each take's, for a model to classify."""
    damaged: list[str] = []

    def read(take: Take) -> list[Recording]:
        if is_sound([file_of(take)]) != source.sound:
            raise InputError(
                f"This model takes {'sound' if source.sound else 'a log of sensors'}, which {file_of(take)} is not."
            )
        if source.sound:
            return sound_in(take, round(source.rate or 0), may_be_silent=True)
        own = recordings_in(log_of(take, source.channels_first), take, Columns(source, channels, rate=source.rate))
        return [each.at_rate(source.rate) for each in own]

    found = damage.each(read, takes, damaged)
    damage.settle(damaged, False)
    return list(found.values())
