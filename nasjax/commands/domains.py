"""For each kind of data: how it is read, and the task that trains a network on it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nasjax.core.task import Task
from nasjax.data import loading
from nasjax.data.dataset import Dataset
from nasjax.data.labels import counts_if_unbalanced
from nasjax.data.reading import Asked, Finding, Form, Reading
from nasjax.data.text import Text, load_text
from nasjax.errors import InputError, listed, unknown
from nasjax.families import FAMILIES, Domain, Sizes
from nasjax.importing import Late
from nasjax.settings.config import Config, Input, TrainingSettings

if TYPE_CHECKING:
    from nasjax import training
else:
    training = Late("nasjax.training")

_STRIDED_ABOVE = 20
_NAMED_CLASSES = 10


class Handling(NamedTuple):
    """What the commands need to know of a domain.

    Attributes:
        load: Reads the data that a configuration names.
        sizes: Of a network for this data, under these settings.
        task: For a network and this data, under these settings.
        overview: Lines that tell the user what was read.
    """

    load: Callable[[Config], Dataset | Text]
    sizes: Callable[[Any, Input, TrainingSettings], Sizes]
    task: Callable[[Any, Any, Input, TrainingSettings], Task]
    overview: Callable[[Any], list[str]]


def finding_of(config: Config) -> Finding:
    given = config.input
    labels = None if given.labels is None else Path(given.labels)
    return Finding(labels, given.label_columns, given.skip_damaged, given.columns, given.inputs, given.groups or None)


def asked_by(config: Config, form: Form | None = None) -> Asked:
    """Say what these settings ask of the reader. With a `form`, the examples are read as an earlier run's were."""
    given = config.input
    if given.size is not None and len(given.size) not in ((1,) if given.signal else (1, 2)):
        wanted = "a number of steps" if given.signal else "a side, or a height and a width such as 32x48"
        raise InputError(f"The size must be {wanted}, not {given.size}.")
    size = (1 if given.signal else given.size[0], given.size[-1]) if given.size else None
    reading = Reading(**{name: value for name, value in vars(given).items() if name in Reading._fields})._replace(
        size=size
    )
    return Asked(config.data or "", reading if form is None else reading.as_for(form), finding_of(config))


def _image_sizes(data: Dataset, given: Input, settings: TrainingSettings) -> Sizes:
    stride = given.stem_stride
    if stride is None:
        stride = 2 if min(data.shape[:2]) > _STRIDED_ABOVE else 1
    auxiliary = settings.auxiliary_weight > 0
    return Sizes(
        settings.channels, settings.cells, settings.hidden, len(data.classes), data.shape, stride, auxiliary, given.stem
    )


def _image_task(network: Any, data: Dataset, given: Input, settings: TrainingSettings) -> Task:
    kind = training.Classification if data.label_scale is None else training.Regression
    counts = counts_if_unbalanced(data.train.labels, len(data.classes)) if given.balance else None
    return kind(
        network,
        batch_size=settings.batch_size,
        crop=given.crop,
        flip=given.flip,
        turn=given.turn,
        half_turn=given.half_turn,
        class_counts=None if counts is None else tuple(counts.tolist()),
        label_smoothing=settings.label_smoothing,
        cutout=settings.cutout,
        colour=given.colour,
        mixup=settings.mixup,
        drop_path=settings.drop_path,
        auxiliary_weight=settings.auxiliary_weight,
        validation_size=settings.validation_size,
    )


def _image_overview(data: Dataset) -> list[str]:
    examples = ("signals of {1} steps by {2} channels" if data.signal else "images of {}x{}x{}").format(*data.shape)
    if data.signal and data.signal.rate:
        examples = (
            f"{'sounds' if data.signal.sound else examples + ','} of {data.signal.length / data.signal.rate:.3g} s"
            f" at {data.signal.rate:g} Hz"
        )
    outputs = f"{len(data.classes)} classes" if data.label_scale is None else "to predict"
    return [f"{len(data.train.labels):,} training {examples}, {outputs}: {listed(data.classes, _NAMED_CLASSES)}"]


def _text_sizes(data: Text, given: Input, settings: TrainingSettings) -> Sizes:
    return Sizes(settings.channels, settings.cells, settings.hidden, len(data.words))


def _language_modelling(network: Any, data: Text, given: Input, settings: TrainingSettings) -> Task:
    return training.LanguageModelling(
        network,
        batch_size=settings.batch_size,
        length=given.length,
        dropout=settings.dropout,
        validation_size=settings.validation_size,
    )


DOMAINS = {
    Domain.IMAGES: Handling(
        load=lambda config: loading.loaded(asked_by(config)),
        sizes=_image_sizes,
        task=_image_task,
        overview=_image_overview,
    ),
    Domain.TEXT: Handling(
        load=lambda config: load_text(config.data or "", vocabulary=config.input.vocabulary),
        sizes=_text_sizes,
        task=_language_modelling,
        overview=lambda data: [],
    ),
}


def handling_of(config: Config) -> Handling:
    if config.space not in FAMILIES:
        raise unknown("space to train", config.space, FAMILIES)
    return DOMAINS[FAMILIES[config.space].domain]
