"""From arrays of examples and labels to `Images`. Every reader ends here."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import groups as grouping
from nasjax.data import label_spelling, pixels, signals, signatures, splits
from nasjax.data import labels as labelling
from nasjax.data.images import (
    Images,
    Origin,
    Part,
    SignalSource,
    Split,
    channel_statistics,
    origin_of,
    taken,
    with_origin,
)
from nasjax.data.recordings import overlaps
from nasjax.data.rules import Rules
from nasjax.errors import InputError, listed, require_fraction, warn

_PROBED, _OTHER_SCALE = 1024, 20


class Form(NamedTuple):
    """What a model's examples were like. `span` is the source's values that became 0 and 255."""

    shape: tuple[int, int, int]
    span: tuple[float, ...]
    signal: SignalSource | None
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, runner: Any) -> "Form":
        """Of a model or an exported file of which nothing else is known."""
        (height, width, channels), signal = runner.shape, runner.signal
        shape = height, round(width * signal.kept_share) if signal else width, channels
        return cls(shape, runner.value_range, signal and signal._replace(stretch=None), runner.classes)


class Reading(NamedTuple):
    """How arrays are read. The fields are `from_arrays`'s arguments, and what a folder's reader found out."""

    classes: Sequence[str] | None = None
    size: tuple[int, int] | None = None
    channels_first: bool | None = None
    validation_share: float | None = None
    regress: bool = False
    signal: bool = False
    longest_side: int | None = None
    deep: tuple[float, float] | None = None
    source: SignalSource | None = None
    like: Form | None = None
    rules: Rules = Rules()
    roles: Mapping[str, str] = {}
    window: str | int | None = None
    rate: float | None = None
    recordings: Any = ()
    #: Whether the reader may hold out stretches of time.
    divides: bool = True


class Asked(NamedTuple):
    """What a reader is given: a source's name or its `Part`s, a `Reading`, and for a name a `Finding`."""

    source: Any
    reading: Reading
    finding: Any = None


def from_arrays(
    images: Any,
    labels: Any,
    *,
    validation: tuple[Any, ...] | None = None,
    test: tuple[Any, ...] | None = None,
    classes: Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    channels_first: bool | None = None,
    validation_share: float | None = None,
    groups: Any = None,
    regress: bool = False,
    signal: bool = False,
    near_copies: bool = True,
    exact_labels: bool = False,
) -> Images:
    """Prepare images or signals for a search.

    A split that is not given is held out of the training examples: 15% of each class, and at most 10,000. Copies stay
    in one split, and so does each group. The choice depends on the examples' content alone, so every run and seed sees
    the same splits, and new examples move few old ones. From a split that is given, copies of training examples and
    examples of their groups are left out.

    Args:
        images: (count, height, width), or with channels first or last. Any numeric type and range.
        labels: Integers from any base, strings, or one-hot rows. Fractions imply `regress`.
        validation: (images, labels), or those and groups, that score the candidates.
        test: Likewise, for the final score.
        classes: Names for the labels 0, 1, ..., or for the columns of numbers to predict.
        size: Resize to this (height, width). For signals, (1, length).
        channels_first: Needed only where the shape leaves it in doubt.
        validation_share: Hold out this share for validation instead.
        groups: (count,) such as the person or the recording that each example is from.
        regress: The labels are numbers to predict: (count,) or (count, numbers).
        signal: The examples are (count, time, channels) or (count, time), and stay floats.
        near_copies: Whether examples that were saved again, resized, brightened, mirrored or turned count as copies.
        exact_labels: Make a class of every spelling of a label, also of `NA`, of -1, and of `Cat` beside `cat`.

    Returns:
        The three splits, with the names of the outputs and the training examples' statistics.

    Example:
        >>> data = from_arrays(np.random.default_rng(0).random((40, 3, 8, 8)), ["cat", "dog"] * 20)
        >>> data.shape, data.classes, len(data.validation.labels)
        ((8, 8, 3), ('cat', 'dog'), 6)
    """
    given = {"train": (images, labels, groups), "validation": validation, "test": test}
    parts = {name: Part(*part) for name, part in given.items() if part is not None}
    reading = Reading(classes, size, channels_first, validation_share, regress, signal)
    own = reading._replace(rules=Rules(near_copies, exact_labels))
    return as_asked(prepared(labelled(parts, own), own), Asked(parts, own))


def as_asked(data: Images, asked: Asked) -> Images:
    return with_origin(data, origin_of(data)._replace(asked=asked))


def labelled(parts: Mapping[str, Part], reading: Reading) -> dict[str, Part]:
    """Without the examples whose label is missing, and with each class in one spelling."""
    if reading.rules.exact_labels:
        return dict(parts)
    regress = reading.regress or labelling.are_fractional(parts["train"].labels)
    known = reading.like.classes if reading.like else ()
    kept = {}
    for name, (rows, labels) in label_spelling.cleaned({n: p.labels for n, p in parts.items()}, known, regress).items():
        examples, _, groups = parts[name][:3]
        if rows.all():
            kept[name] = Part(examples, labels, groups)
        elif len(examples) != len(rows) or (groups is not None and np.size(groups) != len(rows)):
            raise InputError(f"The {name} split has {len(rows)} labels, and another number of examples or groups.")
        elif rows.any():
            kept[name] = Part(np.asarray(examples)[rows], labels, None if groups is None else np.ravel(groups)[rows])
    return kept


def prepared(parts: Mapping[str, Part], reading: Reading) -> Images:
    """`parts` begins with `train`."""
    require_fraction(validation_share=reading.validation_share)
    arrays = {name: _shaped(part.examples, name, reading) for name, part in parts.items()}
    if reading.signal and reading.rules.near_copies and parts["train"].groups is None and parts["train"].places is None:
        parts = {**parts, "train": overlaps.in_blocks(parts["train"], arrays["train"])}
        arrays["train"] = arrays["train"] if parts["train"].groups is None else parts["train"].examples
    regress = reading.regress or labelling.are_fractional(parts["train"].labels)
    encode = labelling.as_numbers if regress else labelling.as_classes
    names, labels = encode({name: part.labels for name, part in parts.items()}, reading.classes)
    span = _span(arrays["train"], reading)
    size = reading.size or pixels.fitted(arrays["train"].shape[1:3], reading.longest_side)

    given, marks, stored = {}, {}, []
    for name, x in arrays.items():
        if len(x) != len(labels[name]):
            kind = "signals" if reading.signal else "images"
            raise InputError(f"The {name} split has {len(x)} {kind} but {len(labels[name])} labels.")
        _require_like_train(arrays["train"], x, name, reading)
        classes = np.zeros(len(x), int) if regress else labels[name]
        images, marks[name], kept = _converted(name, parts[name], x, classes, span, size, reading)
        given[name] = Split(images, labels[name])
        stored.append(kept._replace(edges=kept.edges[:, : signatures.PLAIN_VIEWS]))

    chosen, together = _split(given, splits.divided(marks, reading.validation_share, reading.rules), marks)
    for name, split in {} if regress else chosen.items():
        if len(lacking := np.setdiff1d(np.arange(len(names)), split.labels)):
            warn(f"The {name} split has no example of {listed([names[index] for index in lacking])}.")
    if (counts := labelling.counts_if_unbalanced(chosen["train"].labels, len(names))) is not None:
        fewest, most = (f"{names[index]} has {counts[index]:,}" for index in (counts.argmin(), counts.argmax()))
        warn(f"The classes are unbalanced: {fewest} training examples, and {most}.")
    source = reading.source or SignalSource(arrays["train"].shape[2], bool(reading.channels_first), rate=reading.rate)
    (mean, std), targets = channel_statistics(chosen["train"].images), chosen["train"].labels
    data = Images(
        **chosen,
        mean=mean,
        std=std,
        classes=names,
        value_range=reading.deep or span,
        signal=source if reading.signal else None,
        label_scale=np.array(channel_statistics(targets[:, None, None])) if regress else None,
        validation_groups=together,
    )
    groups = np.concatenate([each.groups for each in marks.values()])
    places = {
        digest: place
        for own, part in zip(stored, parts.values(), strict=True)
        for digest, place in zip(own.digests.tolist(), part.places or (), strict=False)
    }
    return with_origin(data, Origin(signatures.joined(stored), groups, reading.roles, places, reading.recordings))


def _shaped(examples: Any, name: str, reading: Reading) -> np.ndarray:
    shape = signals.as_rows if reading.signal else pixels.as_images
    shaped = shape(examples, f"the {name} examples", reading.channels_first)
    if reading.like is not None and shaped.shape[3] != reading.like.shape[2]:
        raise InputError(
            f"The model takes {reading.like.shape[2]} channels, but the {name} examples have {shaped.shape[3]}."
        )
    return shaped


def _span(train: np.ndarray, reading: Reading) -> tuple[float, float]:
    if reading.signal or train.dtype == np.uint8:
        return 0.0, 255.0
    own, usual = pixels.robust_range(train, "The train split"), ((0, 1), (0, 255))
    if reading.like is None or (own in usual and reading.like.span in usual):
        return own
    return reading.like.span[0], reading.like.span[1]


def as_stored(part: Part, reading: Reading) -> tuple[np.ndarray, splits.Marks]:
    """Its examples as `prepared` would hold them, and their marks but for the classes. The reading has a size."""
    x = _shaped(part.examples, "given", reading)
    classes, size = np.zeros(len(x), int), reading.size or x.shape[1:3]
    images, marks, kept = _converted("given", part, x, classes, _span(x, reading), size, reading)
    return images, marks._replace(signatures=kept)


def _converted(
    name: str, part: Part, x: np.ndarray, classes: np.ndarray, span: tuple[float, float], size: Any, reading: Reading
) -> tuple[np.ndarray, splits.Marks, signatures.Signatures]:
    """The examples as kept, their marks as read, and those marks' signatures with the digests of what is kept."""
    read = x if reading.signal else pixels.to_bytes(x, span, f"The {name} split")
    kept = pixels.resize(read, (size[0], size[1]), reading.rules.dense, reading.rules.exact)
    marks = _marks(name, part, read, classes, reading.rules)
    own = marks.signatures
    return kept, marks, own if kept is read else own._replace(digests=signatures.contents(kept))


def _marks(name: str, part: Part, examples: np.ndarray, classes: np.ndarray, rules: Rules) -> splits.Marks:
    if rules.near_copies:
        own = signatures.signatures_of(examples, part.sketches)
    else:
        own = signatures.only_digests(signatures.contents(examples))
    keys, blank = splits.shape_keys(examples) if part.keys is None else part.keys, np.zeros(len(examples), np.uint64)
    groups = blank if part.groups is None else grouping.keys_of(part.groups, len(examples), name)
    return splits.Marks(own, keys, groups, blank if part.originals is None else part.originals, classes)


def _split(
    given: Mapping[str, Split], sources: Mapping[str, splits.Rows], marks: Mapping[str, splits.Marks]
) -> tuple[dict[str, Split], np.ndarray | None]:
    """All three splits, shuffled but for a test split that was given, and the `validation_groups`."""
    rng, chosen, together = np.random.default_rng(0), {}, None
    for name, (source, rows, units) in sources.items():
        order = np.arange(len(rows)) if source == "test" else rng.permutation(len(rows))
        is_whole = source == "test" and len(rows) == len(given[source].labels)
        chosen[name] = given[source] if is_whole else taken(given[source], rows[order])
        distinct = len(np.unique(marks[source].signatures.digests[rows]))
        if name == "validation" and units.any() and (marks[source].groups.any() or len(np.unique(units)) < distinct):
            together = units[order].astype(np.uint32)
    return chosen, together


def _require_like_train(train: np.ndarray, other: np.ndarray, name: str, reading: Reading) -> None:
    if other.shape[3] != train.shape[3] or (reading.size is None and other.shape[1:] != train.shape[1:]):
        raise InputError(f"The {name} examples have shape {other.shape[1:]} but the train examples {train.shape[1:]}.")
    if other is train:
        return
    (low, high), (own_low, own_high) = (pixels.usual_extremes(each[:_PROBED]) for each in (train, other))
    narrow, wide = sorted((high - low, own_high - own_low))
    if 0 < narrow * _OTHER_SCALE < wide:
        message = (
            f"The {name} values run from {own_low:g} to {own_high:g}, but those of train from {low:g} to {high:g}."
        )
        # A signal's extremes may well differ so much.
        if not reading.signal:
            raise InputError(f"{message} Put them on one scale.")
        warn(f"{message} Are they in one unit?")
