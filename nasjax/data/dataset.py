"""Labelled images or signals, split three ways."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from nasjax.data.manifest import Manifest
from nasjax.data.pixels import resize
from nasjax.data.recordings.recording import Recording
from nasjax.data.signals import kept_share
from nasjax.data.signatures import Signatures, contents, name_keys, only_digests, places_in

if TYPE_CHECKING:
    from nasjax.data.reading import Asked

_STATISTICS_VALUES, _CACHED_VALUES = 2**25, 2**15
_MOST_SAMPLED, _SAMPLE_BYTES, _FEWEST_SAMPLED = 1024, 2**24, 32


class Part(NamedTuple):
    """A split that comes as arrays."""

    examples: Any
    labels: Any
    groups: Any = None


class SignalSource(NamedTuple):
    """The form in which signals were recorded.

    Attributes:
        length: Their steps before any resampling.
        channel_names: The channels' names, if the files had any.
        columns: All columns of the files, by which the channels are found in a file without a header.
        rate: The steps in a second, if they are known.
        sound: Whether they are sound, from -1 to 1.
        windows: Whether they were cut from long recordings.
        stretch: For a model that reads the middle of its data's examples, their steps.
    """

    length: int
    channels_first: bool = False
    channel_names: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    rate: float | None = None
    sound: bool = False
    windows: bool = False
    stretch: int | None = None

    @classmethod
    def stored(cls, fields: dict[str, Any] | None) -> "SignalSource | None":
        """Rebuild a source from the fields that `as_json` gave."""
        if fields is None:
            return None
        names, columns = (tuple(fields.get(name) or ()) or None for name in ("channel_names", "columns"))
        return cls(**fields)._replace(channel_names=names, columns=columns)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value or name in self._fields[:3]}

    @property
    def kept_share(self) -> Fraction:
        """The share of the recorded steps that a `Dataset` holds."""
        return kept_share(self.rate if self.sound else None)


class Split(NamedTuple):
    """Examples and their labels, in a shuffled order.

    `images` holds the examples as (count, height, width, channels): uint8 images, or float32 signals of height 1.
    `labels` holds (count,) int32 classes, or (count, numbers) float32 numbers to predict.
    """

    images: Any
    labels: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled images or signals in three splits, as a pytree to pass as `data`.

    Make one with `from_arrays` or `load_images`.

    Attributes:
        train: The examples that weights learn from, with their (count,) `labels`. Its field `images` holds
            (count, height, width, channels) uint8 images, or float32 signals of height 1.
        validation: The examples that score the candidates.
        test: Read only after the final training. A search is never given it.
        mean: (channels,) the mean of the training examples. For images it is on the scale 0 to 255.
        std: (channels,) their standard deviation. For images it is at least 1.
        classes: The names, in the order of the labels; or those of the numbers to predict.
        value_range: The values of the source that became 0 and 255.
        signal: The form in which signals were recorded, or None for images. Signals keep their own scale, and so do
            `mean` and `std`.
        label_scale: (2, numbers) the mean and the standard deviation of the numbers to predict. None for classes.
        validation_groups: (count,) equal for the validation examples that must stay together. None if any may part.
    """

    train: Split
    validation: Split
    test: Split | None
    mean: np.ndarray
    std: np.ndarray
    classes: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    value_range: tuple[float, float] = dataclasses.field(default=(0.0, 255.0), metadata={"static": True})
    signal: SignalSource | None = dataclasses.field(default=None, metadata={"static": True})
    label_scale: np.ndarray | None = None
    validation_groups: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (height, width, channels) of one example."""
        return self.train.images.shape[1:]

    def normalise(self, images: Array) -> Array:
        """Standardise each channel with the training examples' statistics.

        Args:
            images: (count, height, width, channels) images on the scale 0 to 255, or signals in their own units.

        Returns:
            (count, height, width, channels) float32, as a network reads them.
        """
        return normalise(images, self.mean, self.std)


class Origin(NamedTuple):
    """What the reader found out beside the arrays. The first three fields have a row for each example that it read.

    Attributes:
        recorded: Each signal's (steps, channels) before any resampling. None for an image.
        roles: The role of each of the source's columns.
        grouping: The columns or the patterns that gave the groups.
        recordings: The long recordings that the examples were cut from.
        asked: What the reader was asked for.
    """

    manifest: Manifest = Manifest.of([])
    signatures: Signatures = only_digests(np.zeros(0, np.uint64))
    recorded: np.ndarray = np.zeros(0, object)
    roles: Mapping[str, str] = {}
    grouping: tuple[str, ...] = ()
    recordings: Sequence[Recording] = ()
    asked: "Asked | None" = None

    def rows_of(self, examples: ArrayLike) -> np.ndarray | None:
        """Find these examples by their content. None if the reader did not see them all."""
        return places_in(self.signatures.digests, contents(examples))

    def groups_of(self, examples: ArrayLike) -> np.ndarray | None:
        return None if (rows := self.rows_of(examples)) is None else name_keys(self.manifest.group[rows])


def origin_of(data: object) -> Origin:
    """Return what the reader found out about the data. It is empty for data that no reader made."""
    return getattr(data, "_origin", Origin())


def with_origin(data: Dataset, origin: Origin) -> Dataset:
    """Attach the origin to the data. It is no field, so data that is changed or put on a device forgets it."""
    object.__setattr__(data, "_origin", origin)
    return data


def regrouped(data: Dataset, **splits: Any) -> Dataset:
    """Replace splits by others of the same examples, and keep what the reader found out about them."""
    return with_origin(dataclasses.replace(data, **splits), origin_of(data)._replace(asked=None))


def taken(split: Split, rows: np.ndarray) -> Split:
    return Split(np.ascontiguousarray(split.images[rows]), split.labels[rows])


def concatenated(*splits: Split) -> Split:
    return Split(*map(np.concatenate, zip(*splits, strict=True)))


def all_examples(data: Dataset) -> Split:
    """Join the train, the validation and any test split, in that order."""
    return concatenated(*filter(None, (data.train, data.validation, data.test)))


def _moments(examples: np.ndarray) -> Sequence[np.ndarray]:
    """NumPy's own are several times slower along the first axes, and beyond the cache."""
    values = np.asarray(examples).reshape(-1, examples.shape[-1])
    pieces = np.array_split(values, min(math.ceil(values.size / _CACHED_VALUES), len(values)))
    mean = np.sum([piece.T.astype(float, order="C").sum(axis=1) for piece in pieces], axis=0) / len(values)
    deviations = (piece.T.astype(float, order="C") - mean[:, None] for piece in pieces)
    return mean, np.sqrt(sum(np.vecdot(piece, piece) for piece in deviations) / len(values))


def channel_statistics(
    examples: np.ndarray, moments: Callable[[np.ndarray], Sequence[np.ndarray]] = _moments
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each channel's mean and standard deviation from the first examples."""
    mean, std = np.array(moments(examples[: max(1, _STATISTICS_VALUES // examples[0].size)]), np.float32)
    return mean, np.maximum(std, 1) if examples.dtype == np.uint8 else np.where(std > 0, std, np.float32(1))


def normalise(examples: Array, mean: Array | np.ndarray, std: Array | np.ndarray) -> Array:
    return (examples.astype(jnp.float32) - jnp.reshape(mean, (1, 1, 1, -1))) / jnp.reshape(std, (1, 1, 1, -1))


def resized(data: Dataset, shape: tuple[int, ...]) -> Dataset:
    """Resize every split to this height and width, for a training. It skips exact rounding, which is slower."""
    if data.shape[:2] == shape[:2]:
        return data
    splits = {name: split for name in ("train", "validation", "test") if (split := getattr(data, name)) is not None}
    size = shape[0], shape[1]
    changed: dict[str, Any] = {
        name: Split(resize(np.asarray(examples), size, exact=False), labels)
        for name, (examples, labels) in splits.items()
    }
    return dataclasses.replace(data, **changed)


class Examples(NamedTuple):
    """The part of a data set on which an exported file is calibrated and checked."""

    train: Split
    validation: Split
    test: Split | None

    @classmethod
    def of(cls, data: Dataset) -> "Examples":
        test = data.test and Split(*map(np.asarray, data.test))
        return cls(_sample(data.train), _sample(data.validation), test)


def evenly(count: int, most: int) -> np.ndarray:
    """Pick at most `most` of `count` rows, evenly spread."""
    return np.arange(min(count, most)) * count // min(count, most)


def _sample(split: Split) -> Split:
    examples, labels = map(np.asarray, split)
    rows = evenly(len(labels), min(_MOST_SAMPLED, max(_SAMPLE_BYTES // examples[0].nbytes, _FEWEST_SAMPLED)))
    return Split(examples[rows], labels[rows])
