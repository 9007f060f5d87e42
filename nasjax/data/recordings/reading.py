"""Reading a source of recordings: finding their labels, their people and their rate, and cutting them."""

import contextlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nasjax.data import damage, file_labels, groups, layouts, signals
from nasjax.data.columns import Role
from nasjax.data.dataset import SignalSource
from nasjax.data.entries import Entry
from nasjax.data.files import require_known_table
from nasjax.data.label_files import Labels
from nasjax.data.manifest import Row, rows_by_file
from nasjax.data.pools import Pool
from nasjax.data.reading import Finding, Reading
from nasjax.data.recordings import files, labelling, logs, marking, rates, sound, spans, window_lengths, windows
from nasjax.data.recordings.channels import Log, roles_of
from nasjax.data.recordings.contents import Contents, contents_of
from nasjax.data.recordings.files import file_of
from nasjax.data.recordings.pieces import Columns, Recorded, recorded_in
from nasjax.data.recordings.recording import Recording
from nasjax.errors import InputError, listed, warn


def _labels(
    source: Path,
    entries: Sequence[Entry],
    contents: Contents,
    how: Columns,
    reading: Reading,
    finding: Finding,
    missing: list[str],
) -> Labels:
    """Make a row for each span, or for each take. A take that its own column labels has no label yet."""
    first = files.first_files(contents.takes)
    takes = list(map(file_of, contents.takes))
    if contents.spans:
        rows = [row for table_spans in contents.spans for row in table_spans.labels.rows]
        if unmarked := sorted(set(takes) - {row.file for row in rows}, key=str):
            warn(f"{len(unmarked):,} recordings have no span, and are left out: {listed(unmarked)}.")
        return contents.spans[0].labels._replace(rows=rows)
    if how.label and not contents.is_told:
        return file_labels.with_notes(takes, contents.tables)
    tables = [table._replace(finder=table.finder.standing_for(first)) for table in contents.tables]
    return file_labels.labelled_files(source, entries, takes, tables, reading, finding, missing)


def _label_and_people_columns(
    log_by_file: dict[Entry, Log], contents: Contents, finding: Finding
) -> tuple[str | None, str | None]:
    """Find the logs' columns of labels and of people. Even where a table gives the labels, they are no inputs."""
    folders = (
        [labelling.class_folders(file) for file in log_by_file] if layouts.has_class_folders(log_by_file) else None
    )
    all_logs, label = list(log_by_file.values()), None
    people = labelling.people_column(all_logs, finding.groups)
    wanted = finding.label_columns
    if contents.is_told:
        told = [
            name
            for table_spans in contents.spans
            for name, role in table_spans.labels.roles.items()
            if role == Role.LABEL
        ]
        wanted = [name for name in (*wanted, *told) if labelling.column_named(all_logs, name)][:1]
    with contextlib.suppress(*[InputError] * contents.is_told):
        label = labelling.label_column(all_logs, wanted, people, folders)
    return label, people or (labelling.wearer_column(all_logs, label) if label and finding.groups is None else None)


def _with_roles(
    rows: Sequence[Row], log_by_file: dict[Entry, Log], how: Columns, reading: Reading, finding: Finding
) -> Columns:
    """Add each column's role, and the source but for its length and its rate."""
    by_file = rows_by_file(rows)
    labelled_logs = [log_by_file[file] for file in by_file]
    labels = [marks[-1].label if len({str(row.label) for row in marks}) == 1 else None for marks in by_file.values()]
    known = labelling.steady_roles(labelled_logs, how.label, how.people) if how.label else {}
    if (like := reading.like) is not None and like.signal is not None:
        roles = roles_of(labelled_logs, labels) | known
        wanted = like.signal.channel_names or roles
        roles |= {name: Role.CONSTANT for name, role in roles.items() if role == Role.INPUT and name not in wanted}
        return how._replace(source=like.signal, channels=like.shape[2], roles=roles)
    roles, source = logs.chosen(labelled_logs, labels, finding.inputs, known)
    count = sum(role == Role.INPUT for role in roles.values())
    return how._replace(
        source=source._replace(channels_first=bool(reading.channels_first)), channels=count, roles=roles
    )


def _with_constants(rows: Sequence[Row], log_by_file: dict[Entry, Log], how: Columns, finding: Finding) -> list[Row]:
    """Note the columns that never change within a file, since one of them may name its group."""
    names = [name for name, role in how.roles.items() if role in (Role.CONSTANT, Role.TEXT) or name == finding.groups]
    constants = {
        name: {file: log_by_file[file].constant(name) for file in {row.file for row in rows}} for name in names
    }
    constants = {name: values for name, values in constants.items() if None not in values.values()}
    return [
        row._replace(notes={name: str(values[row.file]) for name, values in constants.items()} | dict(row.notes))
        for row in rows
    ]


def _in_seconds(labels: Labels, contents: Contents, recorded: dict[Entry, Recorded], reading: Reading) -> Labels:
    """Put the times of the tables' spans on their recordings' clocks."""
    by_file = rows_by_file(row for table in contents.spans for row in spans.in_seconds(table, recorded))
    rows = file_labels.with_splits([row for file in recorded for row in by_file.get(file, ())])
    for file, marked in () if labels.is_manifest else by_file.items():
        marking.require_one_class_at_a_time(marked, 1 / (recorded[file].rate or 1))
    return file_labels.respelled(labels._replace(rows=rows), reading)


def _cut(
    recordings: list[Recording], whole: list[Recording], source: SignalSource, reading: Reading, is_manifest: bool
) -> tuple[Pool, Reading]:
    """Cut the recordings into examples of one length, and pool them."""
    share, like = signals.kept_share(source.rate) if source.sound else 1, reading.known_signal
    if like:
        is_long = like.windows or any(recording.label is None for recording in recordings)
        cutting = window_lengths.Cutting(round((like.stretch or like.length) * share), is_long)
    else:
        steps = None if reading.window is None else window_lengths.steps_in(reading.window, source.rate, source.sound)
        window = steps and round(steps * share)
        cutting = window_lengths.cutting_for(recordings, window, source.sound, is_manifest)
        # The length must be a whole number of steps at the recorded rate too.
        cutting = cutting._replace(length=math.ceil(cutting.length / share.numerator) * share.numerator)
        if reading.rate and cutting.length < window_lengths.FEWEST_STEPS // 2:
            raise InputError(f"--rate {reading.rate:g} leaves an example only {cutting.length} steps. Raise it.")
    are_streams = like is not None and all(len(recording.values) > 2 * cutting.length for recording in recordings)
    reading = reading._replace(
        source=source._replace(length=round(cutting.length / share), windows=cutting.windows, stretch=None),
        longest_side=None if source.sound or cutting.windows else reading.longest_side,
        recordings=recordings if cutting.windows or are_streams else (),
    )
    return windows.pool_of(windows.windows_of(recordings, cutting, reading), cutting.length, whole, reading), reading


def _marked(labels: Labels, pieces: dict[Entry, list[Recording]], reading: Reading) -> list[Recording]:
    """Give the recordings their labels. Spans of one file that differ in their split or group are taken apart."""
    by_file = rows_by_file(labels.rows)
    if all(math.isnan(row.start) for row in labels.rows):
        recordings = [marking.like_its_row(piece, rows[0]) for file, rows in by_file.items() for piece in pieces[file]]
        if recordings[0].spans is None:
            return recordings
        return marking.with_time_accounted_for(marking.with_spelled_spans(recordings, reading), reading, False)
    if labels.is_manifest or any(len({(row.split, row.group) for row in rows}) > 1 for rows in by_file.values()):
        return [recording for file, rows in by_file.items() for recording in marking.cut_out(pieces[file], rows)]
    recordings = [recording for file, rows in by_file.items() for recording in marking.with_spans(pieces[file], rows)]
    return marking.with_time_accounted_for(recordings, reading, True)


def _require_its_kind(source: Path, entries: Sequence[Entry], contents: Contents, reading: Reading) -> bool:
    """Refuse a source that cannot serve, and say whether it holds sound."""
    if not contents.takes:
        for entry in entries:
            require_known_table(entry)
        raise InputError(f"Found no sound files, and no .npy, .csv or .txt signals, in {source}.")
    is_sound, like = files.is_sound([file_of(contents.takes[0])]), reading.known_signal
    if like and like.sound != is_sound:
        raise InputError(
            f"The model takes {'sound' if like.sound else 'logs of sensors'}, which {source} does not hold."
        )
    if is_sound and reading.size and not like:
        raise InputError("--size is for images and sensors. For sound, give --rate or --window.")
    return is_sound


def _each_file(read: Callable[[Entry], Recorded], rows: Sequence[Row], damaged: list[str]) -> dict[Entry, Recorded]:
    distinct = list(dict.fromkeys(row.file for row in rows))
    return {distinct[place]: recorded for place, recorded in damage.read_each(read, distinct, damaged).items()}


def _grouped(
    labels: Labels, pieces: dict[Entry, list[Recording]], log_by_file: dict[Entry, Log], how: Columns, finding: Finding
) -> tuple[Labels, dict[Entry, list[Recording]], tuple[str, ...]]:
    """Assign the groups: from the logs' column of people, unless a manifest gives them, or else from the rows."""
    if how.people and not labels.is_manifest:
        spelled = {
            file: [piece._replace(group=groups.spelled([piece.group])[0]) for piece in parts]
            for file, parts in pieces.items()
        }
        return labels, spelled, (how.people,)
    rows = labels.rows if how.source.sound else _with_constants(labels.rows, log_by_file, how, finding)
    rows, grouping = groups.with_groups(rows, list(labels.roles), finding, labels.is_manifest)
    return (
        labels._replace(rows=rows),
        {file: [piece._replace(group="") for piece in parts] for file, parts in pieces.items()},
        grouping,
    )


def read_recordings(source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding) -> tuple[Pool, Reading]:
    """Read the sounds or the logs into a pool of examples, and add what was found out to the `Reading`."""
    damaged, unread = list[str](), list[str]()
    contents = contents_of(entries, reading, finding, damaged)
    is_sound, like = _require_its_kind(source, entries, contents, reading), reading.known_signal

    def inspect(take: files.Take) -> Any:
        """Read a sound's rate, or a whole log."""
        if is_sound:
            return sound.rate_of(file_of(take))
        return files.log_of(take, bool(reading.channels_first), finding.columns)

    opened = damage.read_each(inspect, contents.takes, unread)
    if not (by_file := {file_of(contents.takes[place]): content for place, content in opened.items()}):
        damage.settle(unread, False)

    rate, is_told = reading.rate or (like.rate if like else None), contents.is_told
    how = Columns(like or SignalSource(0, sound=is_sound), 1, rate=rate, skips=finding.skip_damaged)
    if not is_sound:
        by_file = dict(zip(by_file, logs.with_names(list(by_file.values())), strict=True))
        label, people = _label_and_people_columns(by_file, contents, finding)
        how = how._replace(label=label, people=people if label or contents.spans else None, regress=reading.regress)
    labels = _labels(source, entries, contents, how, reading, finding, damaged)
    # A file that no table labels may be damaged without harm.
    wanted = {str(row.file) for row in labels.rows if row.file not in by_file}
    damaged += [cause for cause in unread if not is_told or any(cause.startswith(f"{file} (") for file in wanted)]
    if not (rows := [row for row in labels.rows if row.file in by_file]):
        damage.settle(damaged, False)
        raise InputError(f"{source} has no labelled example to train on.")

    if is_sound:
        rate = sound_rate = rates.of_sounds([by_file[file] for file in {row.file for row in rows}], reading)
        recorded = _each_file(lambda file: files.sound_in(file, sound_rate, by_file[file]), rows, damaged)
        pieces = {file: sound_file.pieces for file, sound_file in recorded.items()}
    else:
        how = _with_roles(rows, by_file, how, reading, finding)
        are_named = not (labels.roles or how.label or layouts.has_class_folders(by_file))
        how = how._replace(label=None if is_told else how.label, holds_takes=are_named)
        recorded = _each_file(lambda file: recorded_in(by_file[file], file, how), rows, damaged)
        pieces = rates.at_one_rate(recorded, like.rate if like else rate)
        rate = next((parts[0].rate for parts in pieces.values()), None)
        labels = labels._replace(roles={**how.roles, **labels.roles})
    damage.settle(damaged, finding.skip_damaged and bool(recorded), damage.SKIPPING)
    labels = labels._replace(rows=[row for row in rows if row.file in recorded])
    labels = _in_seconds(labels, contents, recorded, reading) if contents.spans else labels
    labels, pieces, grouping = _grouped(labels, pieces, by_file, how, finding)
    if how.label and how.regress:
        labels = labels._replace(outputs=[how.label])
    reading = labels.read_on(reading, grouping)
    whole = [piece for parts in pieces.values() for piece in parts]
    return _cut(_marked(labels, pieces, reading), whole, how.source._replace(rate=rate), reading, labels.is_manifest)
