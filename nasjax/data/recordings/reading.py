"""Reading a source of recordings: finding their labels, their people and their rate, and cutting them."""

import collections
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import damage, folders, groups, label_files, label_spelling, signals
from nasjax.data.arrays import Reading
from nasjax.data.columns import Role
from nasjax.data.entries import Entry
from nasjax.data.images import Part, SignalSource
from nasjax.data.label_files import Finding, Labelled, Labels
from nasjax.data.recordings import files, labelling, logs, sound, spans, windows
from nasjax.data.recordings.channels import Log, roles_of
from nasjax.data.recordings.files import Take, file_of
from nasjax.data.recordings.recording import Recording, Span, are_one_rate, usual_rate
from nasjax.errors import InputError, listed, warn

#: The class of the time outside the spans, where those have only one.
BACKGROUND = "background"
Marks = dict[Entry, list[spans.Marked]] | None


def _spans_beside(entries: Sequence[Entry]) -> dict[Entry, Entry]:
    """For each sound, the file of spans that has its name."""
    sounds = {(*each.parts[:-1], each.name.rpartition(".")[0]): each for each in entries if files.is_sound([each])}
    beside = ((sounds.get((*each.parts[:-1], each.name.rpartition(".")[0])), each) for each in entries)
    return {
        own: each
        for own, each in beside
        if own and each.suffix in (".txt", ".csv", ".tsv") and spans.sheet_of_spans(each)
    }


def _marks(takes: Sequence[Take], beside: dict[Entry, Entry], finding: Finding) -> Marks:
    pairs: list[Any] = [(file, [own]) for own, file in beside.items()]
    if finding.labels:
        pairs = [(finding.labels, [file for take in takes for file in take.values()])]
    first, marks = {file: file_of(take) for take in takes for file in take.values()}, collections.defaultdict(list)
    for file, named in pairs:
        if (sheet := spans.sheet_of_spans(file)) is None:
            return None
        for each in spans.marked_in(sheet, named, finding.label_columns):
            marks[first[each.file]].append(each)
    return marks or None


def _by_names(named: Sequence[Entry]) -> Labels:
    rows = [Labelled(file, labelling.label_in_name(file), labelling.split_of(file), None) for file in named]
    classes = sorted({row.label for row in rows})
    if len(classes) < 2 or not all(any(map(str.isalpha, name)) for name in classes):
        raise InputError(
            f"Found no labels for {listed(named)}. Put each class's files in a subfolder named after it, or name them"
            " as in wave_01, or give --labels FILE.csv with a row for each file or each span of time. For a column of"
            " labels without a header, give --columns, such as x,y,z,label."
        )
    warn(f"The files' names give the classes: {listed(classes, 10)}.")
    return Labels(rows, None, {})


def _grouped(
    rows: Sequence[Labelled], found: Sequence[Log], roles: dict[str, Role], pattern: str | None
) -> list[Labelled]:
    """Unless the file of labels has groups, a column of the signals may, or else the paths."""
    labels, names = [row.label for row in rows], None
    if pattern == groups.NONE or Role.GROUP in roles.values():
        return list(rows)
    others = (name for name, role in roles.items() if role in (Role.CONSTANT, Role.TEXT) or name == pattern)
    constants = {name: [log.constant(name) for log in found] for name in others}
    if constants := {name: own for name, own in constants.items() if own and None not in own}:
        named, names = groups.of_columns(constants, None if isinstance(labels[0], np.ndarray) else labels, pattern)  # type: ignore[arg-type]
        roles |= dict.fromkeys(named, Role.GROUP)
    names = names or groups.of_paths([row.file for row in rows], labels, pattern, list(roles))
    return list(rows) if names is None else [row._replace(group=name) for row, name in zip(rows, names, strict=True)]


def _columns(
    rows: Sequence[Labelled], found: Sequence[Log], how: files.Columns, reading: Reading, finding: Finding
) -> files.Columns:
    """With each column's role, and the source but for its length and its rate."""
    trained = [place for place, row in enumerate(rows) if row.split == "train"]
    own, labels = [found[place] for place in trained], [rows[place].label for place in trained]
    known = labelling.steady_roles(own, how.label, how.people) if how.label else {}
    if (like := reading.like) is not None and like.signal is not None:
        roles = roles_of(own, labels) | known
        roles |= {
            name: Role.CONSTANT
            for name, role in roles.items()
            if role == Role.INPUT and name not in (like.signal.channel_names or roles)
        }
        return how._replace(source=like.signal, channels=like.shape[2], roles=roles)
    roles, source = logs.chosen(own, labels, finding.inputs, False, known)
    count = sum(role == Role.INPUT for role in roles.values())
    return how._replace(
        source=source._replace(channels_first=bool(reading.channels_first)), channels=count, roles=roles
    )


def _with_spelled_spans(recordings: list[Recording], reading: Reading, are_marked: bool) -> list[Recording]:
    """In one spelling, without those whose label is missing, and with numbers where all are."""
    labels = np.array([span.label for each in recordings for span in each.spans or ()])
    if not len(labels):
        raise InputError("No stretch of the recordings has a label.")
    kept, known = np.ones(len(labels), bool), reading.like.classes if reading.like else ()
    if not reading.rules.exact_labels:
        kept, labels = label_spelling.cleaned({"train": labels}, known, reading.regress)["train"]
    if reading.regress:
        labels = [np.array([label]) for label in labels]  # type: ignore[assignment]
    is_kept, names = iter(kept), iter(labels)
    own = [
        each._replace(
            spans=_joined(
                [span._replace(label=_plain(next(names))) for span in each.spans or () if next(is_kept)], are_marked
            )
        )
        for each in recordings
    ]
    if are_marked and not reading.regress and (BACKGROUND in known or (len(set(labels)) == 1 and not known)):
        warn(f"The spans have one class, so the rest of the time is the class {BACKGROUND}.")
        return [each._replace(spans=tuple(sorted((*(each.spans or ()), *_gaps(each))))) for each in own]
    total = sum(len(each.values) for each in own)
    if (left := sum(span.stop - span.start for each in own for span in _gaps(each)) / total) > 0.05:
        warn(
            f"{left:.0%} of the time has no label, and is left out. To have it recognised as none of these, give it a"
            " class."
        )
    return own


def _joined(own: list[Span], are_marked: bool) -> tuple[Span, ...]:
    """Rows that spell one label in two ways are one span. Spans that the user marked stay apart."""
    joined: list[Span] = []
    for span in own:
        goes_on = joined and not are_marked and joined[-1].stop == span.start and joined[-1].label == span.label
        joined.append(joined.pop()._replace(stop=span.stop) if goes_on else span)
    return tuple(joined)


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def _gaps(recording: Recording) -> list[Span]:
    gaps, reached = [], 0
    for start, stop, _ in (*(recording.spans or ()), Span(len(recording.values), 0, None)):
        gaps += [Span(reached, start, BACKGROUND)] * (start > reached)
        reached = max(reached, stop)
    return gaps


def _at_one_rate(recordings: list[Recording], wanted: float | None) -> list[Recording]:
    rates = [each.rate for each in recordings if each.rate is not None and each.split == "train"]
    rate = wanted or (usual_rate(rates) if rates else None)
    if rate and (others := [each for each in recordings if each.rate and not are_one_rate(each.rate, rate)]):
        warn(
            f"{len(others):,} recordings have other rates, such as {others[0].rate:.4g} Hz, and are brought to"
            f" {rate:g} Hz."
        )
    return [each.at_rate(rate)._replace(rate=rate) for each in recordings]


def _cut(recordings: list[Recording], source: SignalSource, reading: Reading) -> tuple[dict[str, Part], SignalSource]:
    share, like = signals.kept_share(source.rate) if source.sound else 1, reading.like and reading.like.signal
    if like:
        is_long = like.windows or any(each.label is None for each in recordings)
        cutting = windows.Cutting(round((like.stretch or like.length) * share), is_long)
    else:
        window = None if reading.window is None else round(windows.steps_in(reading.window, source.rate) * share)
        cutting = windows.cutting_for(recordings, window, source.sound)
        # The length must be a whole number of steps at the recorded rate too.
        cutting = cutting._replace(length=math.ceil(cutting.length / share.numerator) * share.numerator)
    parts = windows.parts_of(recordings, cutting, reading.validation_share, reading.divides)
    return parts, source._replace(length=round(cutting.length / share), windows=cutting.windows, stretch=None)


def read_recordings(
    source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding
) -> tuple[dict[str, Part], Reading]:
    """Each split's examples, and how to read on."""
    damaged: list[str] = []
    beside, sheets = _spans_beside(entries), folders.label_files_among(source, entries, finding)
    takes = files.takes_among(entries, {*sheets, *beside.values()})
    if not takes:
        folders.refuse_tables(entries)
        raise InputError(f"Found no sound files, and no .npy, .csv or .txt signals, in {source}.")
    is_sound, marks = files.is_sound([file_of(takes[0])]), _marks(takes, beside, finding)
    like = reading.like and reading.like.signal
    if like and like.sound != is_sound:
        raise InputError(
            f"The model takes {'sound' if like.sound else 'logs of sensors'}, which {source} does not hold."
        )
    if is_sound and reading.size and not like:
        raise InputError("--size is for images and sensors. For sound, give --rate or --window.")
    inspect: Any = functools.partial(files.log_of, channels_first=bool(reading.channels_first), columns=finding.columns)
    unread: list[str] = []
    opened = damage.each((lambda take: sound.rate_of(file_of(take))) if is_sound else inspect, takes, unread)
    found, by_file = (
        {file_of(takes[place]): own for place, own in opened.items()},
        {file_of(take): take for take in takes},
    )
    if not found:
        damage.settle(unread, False)

    how = files.Columns(
        like or SignalSource(0, sound=is_sound),
        1,
        rate=reading.rate or (like.rate if like else None),
        skips=finding.skip_damaged,
    )
    in_folders = labelling.has_class_folders(list(by_file))
    # A phone's notes are called metadata too.
    sheets = (
        [
            each
            for each in sheets
            if label_files.has_labels(each) or (len(sheets) == 1 and len(takes) > 1 and not in_folders)
        ]
        if not finding.labels
        else []
    )
    in_sheets = folders.with_labels(sheets, list(by_file), finding) if marks is None else []
    if not is_sound:
        found = dict(zip(found, logs.with_names(list(found.values())), strict=True))
    if not is_sound and marks is None and not in_sheets:
        people = labelling.people_column(list(found.values()), finding.groups)
        if label := labelling.label_column(list(found.values()), finding.label_columns, people, in_folders):
            how = how._replace(label=label, people=people, regress=reading.regress)
    if marks is not None or how.label:
        labelled = Labels([Labelled(file, None, labelling.split_of(file), None) for file in by_file], None, {})
    elif in_sheets or in_folders:
        labelled = folders.labels_of(
            source, entries, list(by_file), in_sheets, reading, finding._replace(columns=()), damaged
        )
    else:
        labelled, how = _by_names(list(by_file)), how._replace(holds_takes=True)
    rows = labelled.rows if marks is not None or how.label else folders.respelled(labelled, reading)
    damaged += (
        [
            cause
            for cause in unread
            if any(cause.startswith(f"{file} (") for row in rows for file in by_file[row.file].values())
        ]
        if in_sheets
        else unread
    )
    rows = [row for row in rows if row.file in found]
    if all(row.split != "train" for row in rows):
        if not like:
            damage.settle(damaged, False)
            raise InputError(f"{source} has no labelled example to train on.")
        rows = [row._replace(split="train") for row in rows]

    roles, own_logs = dict(labelled.roles), [] if is_sound else [found[row.file] for row in rows]
    if is_sound:
        rate = round(
            like.rate or 0
            if like
            else reading.rate or usual_rate([found[row.file] for row in rows if row.split == "train"])
        )
        how = how._replace(source=how.source._replace(rate=rate))
    else:
        how = _columns(rows, own_logs, how, reading, finding)
        roles |= {name: role for name, role in (how.roles or {}).items() if name not in roles}
    rows = _grouped(rows, own_logs, roles, finding.groups)
    if marks is not None and not finding.labels and (unmarked := [row.file for row in rows if row.file not in marks]):
        warn(f"{len(unmarked):,} sounds have no file of spans beside them, and are left out: {listed(unmarked)}.")
    rows = [row for row in rows if marks is None or row.file in marks]

    def read(row: Labelled) -> list[Recording]:
        take, marked = by_file[row.file], None if marks is None else marks[row.file]
        own = (
            files.sound_in(take, rate, marked) if is_sound else files.recordings_in(found[row.file], take, how, marked)
        )
        return [
            each._replace(
                label=row.label, split=row.split, group=groups.spelled([each.group])[0] if each.group else row.group
            )
            for each in own
        ]

    recordings = [each for own in damage.each(read, rows, damaged).values() for each in own]
    damage.settle(damaged, finding.skip_damaged and any(each.split == "train" for each in recordings), damage.SKIPPING)
    if not is_sound:
        recordings = _at_one_rate(recordings, how.rate if not like else like.rate)
        how = how._replace(source=how.source._replace(rate=recordings[0].rate))
    if recordings[0].spans is not None:
        recordings = _with_spelled_spans(recordings, reading, marks is not None)
    parts, form = _cut(recordings, how.source, reading)
    outputs = [how.label] if how.label and how.regress else labelled.outputs
    changes: dict[str, Any] = {
        "classes": outputs,
        "regress": reading.regress or outputs is not None,
        "roles": roles,
        "source": form,
    }
    changes |= {"longest_side": None} if is_sound or form.windows else {}
    return parts, reading._replace(
        channels_first=False if reading.channels_first else None,
        recordings=recordings if form.windows else (),
        **changes,
    )
