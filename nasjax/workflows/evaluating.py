"""What `evaluate` does: score a model or an exported file on labelled examples."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import labels as labelling
from nasjax.data.arrays import Form, Reading, as_stored, prepared
from nasjax.data.images import Images, Part, Split, held_out_digest
from nasjax.data.loading import is_digits, load_images, read_like
from nasjax.data.splits import SPLIT_NAMES
from nasjax.errors import DataWarning, InputError, unknown, warn
from nasjax.export.runtimes import Exported, open_file
from nasjax.models.evaluation import Evaluation, evaluation_of
from nasjax.models.examples import contents
from nasjax.models.model import Model
from nasjax.workflows.earlier import Earlier

Runner = Model | Exported


class Chosen(NamedTuple):
    """Examples with their labels in the model's order, and in words which they are."""

    split: Split
    description: str


def evaluate(
    model: Model | str | os.PathLike[str],
    data: Any = None,
    *,
    split: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    label_columns: Sequence[str] = (),
    skip_damaged: bool = False,
) -> Evaluation:
    """Score a model of images or signals.

    Args:
        model: A `Model`, a run's folder, a `model.npz`, or an exported `.onnx` or `.tflite` file.
        data: A source as `load_images` takes it, `Images`, or a pair of examples and their labels. None is the run's
            own test split.
        split: `train`, `validation`, `test` or `all`. By default the test split if the data has one or is what the
            model learned from, and otherwise all of it.
        labels: A CSV file with a row for each example's file.
        label_columns: The columns that hold the labels, where that is not plain. By default the run's.
        skip_damaged: Go on without the files that cannot be read.

    Returns:
        The accuracy with its interval, the balanced accuracy, each class's figures and the confusion matrix; or R² and
        the mean absolute error.
    """
    return evaluated(model, data, split, labels=labels, label_columns=label_columns, skip_damaged=skip_damaged)[0]


def evaluated(model: Any, data: Any, split: str | None, **finding: Any) -> tuple[Evaluation, str]:
    """Also says which examples were scored. `finding` is for `read_like`."""
    if split not in (None, "all", *SPLIT_NAMES):
        raise unknown("split", split, [*SPLIT_NAMES, "all"])
    (runner, earlier), finding = _opened(model), {name: value for name, value in finding.items() if value}
    if earlier is not None and data is None and "labels" in finding:
        data = earlier.settings.get("data")
    if isinstance(data, tuple):
        chosen = Chosen(_from_parts(runner, [Part(*data)], None, runner.prepare), "all the examples")
    elif isinstance(data, Images):
        chosen = _of_images(runner, data, split or "test")
    elif (
        earlier is not None
        and "labels" not in finding
        and (own := _own_examples(earlier, data, split or "test")) is not None
    ):
        chosen = own
    elif data is None:
        raise InputError("This model has no examples beside it. Say what to score it on, with --data.")
    elif is_digits(data):
        chosen = _of_images(runner, load_images(data), split or "test")
    else:
        chosen = _of_source(runner, earlier, data, split, (earlier.finding(data) if earlier else {}) | finding)
    images, true = chosen.split
    return evaluation_of(runner.logits(images), true, runner.classes), chosen.description


def _opened(model: Any) -> tuple[Runner, Earlier | None]:
    if isinstance(model, Model):
        model.require_images()
        return model, None
    path = Path(model).expanduser()
    if path.suffix.lower() in (".onnx", ".tflite") and not path.is_dir():
        return open_file(path), None
    return (earlier := Earlier(path)).model, earlier


def _own_examples(earlier: Earlier, source: Any, split: str) -> Chosen | None:
    """Of the run's own source, split as the run did."""
    if source is not None and not earlier.is_source(source):
        return None
    kept = earlier.examples
    if source is None and split == "test" and kept and kept.test and len(kept.test.labels) == kept.test_count:
        return Chosen(kept.test, "the test split")
    if earlier.unchanged_data is not None:
        chosen = _of_images(earlier.model, earlier.unchanged_data, split)
        return _unseen(chosen, earlier) if split == "validation" else chosen
    if source is None and split == "test" and kept and kept.test:
        return Chosen(kept.test, f"a sample of the {kept.test_count:,} test examples")
    return None


def _in_order_of(runner: Runner, labels: Any, names: Any) -> np.ndarray:
    if runner.regresses:
        return labelling.as_numbers_of(labels, names, runner.classes)
    return labelling.as_classes_of(labels, names, runner.classes)


def _of_images(runner: Runner, data: Images, name: str) -> Chosen:
    splits = [split for each in SPLIT_NAMES if name in (each, "all") and (split := getattr(data, each))]
    if not splits:
        raise InputError(f"The data has no {name} split.")
    images, labels = map(np.concatenate, zip(*splits, strict=True))
    description = "all the examples" if name == "all" else f"the {name} split"
    return Chosen(Split(images, _in_order_of(runner, labels, data.classes)), description)


def _from_parts(runner: Runner, parts: list[Part], names: Any, prepare: Callable[[Any], np.ndarray]) -> Split:
    images = np.concatenate([prepare(part.examples) for part in parts])
    labels = np.concatenate([_in_order_of(runner, part.labels, names) for part in parts])
    if len(images) != len(labels):
        raise InputError(f"There are {len(images)} examples but {len(labels)} labels.")
    return Split(images, labels)


def _form(runner: Runner, earlier: Earlier | None) -> Form:
    if earlier is not None:
        return earlier.form
    if isinstance(runner, Model):
        return Form(runner.network.input_shape, tuple(runner.pixels["range"].tolist()), runner.signal)
    return Form(runner.shape, runner.value_range, runner.signal)


def _split_as_learned(runner: Runner, parts: dict[str, Part], reading: Reading) -> Images | None:
    """None unless this is the source that the model learned from. Any other may be too small to split."""
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            data = prepared(parts, reading)
    except InputError:
        return None
    return data if held_out_digest(data) == runner.held_out else None


def _unseen(chosen: Chosen, earlier: Earlier | None) -> Chosen:
    """Without the examples that the run's weights were trained on."""
    if earlier is None or earlier.examples is None:
        return chosen
    seen = np.isin(contents(chosen.split), earlier.examples.trained_on)
    if seen.all():
        raise InputError("The model was trained on all these examples. To score them anyway, add --split all.")
    if not seen.any():
        return chosen
    warn(f"{seen.sum():,} examples are left out, because the model was trained on them.")
    return Chosen(Split(*(part[~seen] for part in chosen.split)), "the examples that it was not trained on")


def _of_source(runner: Runner, earlier: Earlier | None, source: Any, split: str | None, finding: Any) -> Chosen:
    parts, reading = read_like(source, _form(runner, earlier), runner.regresses, **finding)

    def joined(own: list[Part], description: str) -> Chosen:
        stored = functools.partial(as_stored, reading=reading)
        return Chosen(_from_parts(runner, own, reading.classes, stored), description)

    if split == "all":
        return joined(list(parts.values()), "all the examples")
    if split == "train":
        return _of_images(runner, prepared(parts, reading), split)
    if (name := split or "test") in parts:
        return _unseen(joined([parts[name]], f"the {name} split"), earlier)
    if split is not None:
        return _unseen(_of_images(runner, prepared(parts, reading), split), earlier)
    if (own := _split_as_learned(runner, parts, reading)) is not None:
        return _unseen(_of_images(runner, own, "test"), earlier)
    if earlier is None or earlier.examples is None:
        warn("Every example is scored. Any that the model was trained on flatter it: its run's folder can tell which.")
    return _unseen(joined(list(parts.values()), "all the examples"), earlier)
