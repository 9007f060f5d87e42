"""What a reader is asked for."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from nasjax.data.dataset import SignalSource
from nasjax.data.recordings.recording import Recording

#: This value of `--groups` turns grouping off.
NONE = "none"
#: These values of `--labels` say that the classes are the outermost folders, or the folders inside them.
FOLDERS, SUBFOLDERS = Path("folders"), Path("subfolders")


class _Runner(Protocol):
    """A model or an exported file, as far as it tells what it takes."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def value_range(self) -> tuple[float, ...]: ...
    @property
    def signal(self) -> SignalSource | None: ...
    @property
    def classes(self) -> tuple[str, ...]: ...


class Form(NamedTuple):
    """What a model's examples were like. `span` is the source's values that became 0 and 255."""

    shape: tuple[int, int, int]
    span: tuple[float, ...]
    signal: SignalSource | None
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, runner: _Runner) -> "Form":
        """Infer the form from a model or an exported file of which nothing else is known."""
        (height, width, channels), signal = runner.shape, runner.signal
        shape = height, round(width * signal.kept_share) if signal else width, channels
        return cls(shape, runner.value_range, signal and signal._replace(stretch=None), runner.classes)


class Reading(NamedTuple):
    """How examples become arrays: the arguments of `load_images`, and then what the reader has found out.

    Attributes:
        finds_grey: Whether files of colour that are all grey give one channel.
        like: The form that a model needs.
        divides: Whether the reader may hold out stretches of time.
        span: The source's values that became 0 and 255.
        roles: The role of each of the source's columns, by its name.
        grouping: The columns or the patterns that gave the groups, each as `--groups` takes it.
        guesses_groups: Whether further groups are looked for by content.
        recordings: The long recordings that the examples were cut from.
    """

    classes: Sequence[str] | None = None
    size: tuple[int, int] | None = None
    channels_first: bool | None = None
    validation_share: float | None = None
    regress: bool = False
    signal: bool = False
    longest_side: int | None = None
    window: str | int | None = None
    rate: float | None = None
    near_copies: bool = True
    exact_labels: bool = False
    finds_grey: bool = True
    like: Form | None = None
    divides: bool = True
    span: tuple[float, float] = (0.0, 255.0)
    source: SignalSource | None = None
    roles: Mapping[str, str] = {}
    grouping: tuple[str, ...] = ()
    guesses_groups: bool = False
    recordings: Sequence[Recording] = ()

    @property
    def known_classes(self) -> tuple[str, ...]:
        """The classes of the model that the examples are read for, if there is one."""
        return self.like.classes if self.like else ()

    @property
    def known_signal(self) -> SignalSource | None:
        """The form of that model's signals, if it takes signals."""
        return self.like.signal if self.like else None

    def as_for(self, form: Form) -> "Reading":
        """Read for a model that learned from examples of this form."""
        first = True if form.signal and form.signal.channels_first else None
        reading = self._replace(signal=form.signal is not None, longest_side=None, window=None)
        return reading._replace(size=form.shape[:2], channels_first=first, like=form)


class Finding(NamedTuple):
    """How a source's examples, labels and groups are found: the arguments of `load_images`.

    `earlier_grouping` is that of the run which the examples are for. It holds wherever it applies to them.
    `earlier_groups` are the digests of that run's groups.
    """

    labels: Path | None = None
    label_columns: Sequence[str] = ()
    skip_damaged: bool = False
    columns: Sequence[str] = ()
    inputs: Sequence[str] = ()
    groups: str | None = None
    earlier_grouping: Sequence[str] = ()
    earlier_groups: frozenset[int] = frozenset()

    def after(self, grouping: Sequence[str], groups: Iterable[int]) -> "Finding":
        """Add the grouping and the groups of the run that a model came from."""
        return self._replace(earlier_grouping=grouping, earlier_groups=frozenset(map(int, groups)))

    @property
    def table(self) -> Path | None:
        """The user's file of labels."""
        return None if self.labels in (FOLDERS, SUBFOLDERS) else self.labels


class Asked(NamedTuple):
    """What a reader is given. The `source` is a name or a path, or a `Part` for each split."""

    source: Any
    reading: Reading
    finding: Finding = Finding()
