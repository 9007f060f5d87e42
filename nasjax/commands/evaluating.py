"""What `evaluate` does: score a model or an exported file on labelled examples that it has not seen."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasjax.commands import language_model_use
from nasjax.commands.earlier import Earlier, run_of
from nasjax.data import labels as labelling
from nasjax.data import loading
from nasjax.data.dataset import Dataset, Origin, Split, concatenated, origin_of, taken
from nasjax.data.dividing import origin_from
from nasjax.data.reading import Asked, Finding, Form, Reading
from nasjax.data.seen import Home, Seen, are_faint, joined
from nasjax.data.splits import SPLIT_NAMES
from nasjax.errors import InputError, unknown, warn
from nasjax.export.runtimes import Exported, open_file
from nasjax.models import inputs
from nasjax.models.evaluation import Evaluation, scores_of
from nasjax.models.events import with_listening
from nasjax.models.language_model import LanguageModel, Perplexity
from nasjax.models.model import Model
from nasjax.models.past import Past, TrainedOn

Runner = Model | Exported
_CANNOT_TELL = "which may include some that it was trained on"


class Offered(NamedTuple):
    """Examples with their labels in the model's order, and what they are recognised by."""

    split: Split
    marks: Seen
    origin: Origin = Origin()


def evaluate(
    model: Model | LanguageModel | str | os.PathLike[str],
    data: Any = None,
    *,
    split: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    label_columns: Sequence[str] = (),
    skip_damaged: bool = False,
    groups: str | None = None,
) -> Any:
    """Score a model, leaving out what it was trained on, and the copies, times and groups of that.

    Args:
        model: A `Model`, a run's folder, a `model.npz`, or an exported `.onnx`, `.tflite` or `.c` file. A file knows
            what it was trained on only if its run's folder lies near it or near the working directory.
        data: A source as `load_images` takes it, `Dataset`, or a pair of examples and their labels. None is the run's
            own test split.
        split: `train`, `validation`, `test` or `all`. By default the data's test split if it has one, and otherwise
            all of it. `train` and `all` leave nothing out.
        labels: A CSV file with a row for each example's file.
        label_columns: The columns that hold the labels, where that is not plain. By default the run's.
        skip_damaged: Go on without the files that cannot be read.
        groups: As in `load_images`. By default they are found as the run found its own.

    Returns:
        The accuracy, the balanced accuracy, each class's figures and the confusion matrix; or R² and the mean absolute
        error. Each score has its interval. For a language model, the perplexity of a text.
    """
    finding = {"labels": labels, "label_columns": label_columns, "skip_damaged": skip_damaged, "groups": groups}
    return evaluated(model, data, split, **finding)[0]


def evaluated(model: Any, data: Any, split: str | None, **finding: Any) -> tuple[Evaluation | Perplexity, str]:
    """Score a model, and say which examples were scored. `finding` has fields of a `Finding`."""
    if split not in (None, "all", *SPLIT_NAMES):
        raise unknown("split", split, [*SPLIT_NAMES, "all"])
    if isinstance(model, LanguageModel):
        return language_model_use.evaluated(model, None, data, split)
    if not isinstance(model, Model) and (run := Earlier(Path(model))).language_model:
        return language_model_use.evaluated(run.language_model, run, data, split)
    (runner, earlier), finding = _opened(model), {name: value for name, value in finding.items() if value}
    past = earlier or (runner._past if isinstance(runner, Model) else None)
    is_runs_test = data is None and split in (None, "test") and "labels" not in finding
    # Events are counted in the recordings themselves.
    needs_source = runner.signal and runner.signal.windows and earlier and earlier.unchanged_data
    if (
        is_runs_test
        and earlier
        and earlier.record
        and earlier.record.test
        and isinstance(runner, Model)
        and not needs_source
    ):
        return earlier.record.test.scores_for(runner), "the test split"
    seen = past.seen if past else None
    if isinstance(data, tuple):
        offered = {"train": _of_pair(runner, _form(runner, earlier), *data)}
    elif isinstance(data, Dataset):
        offered, split = _of_dataset(runner, data, split or "test"), split or "test"
    elif is_runs_test and (test := _runs_test(past, earlier)) is not None:
        source = past.data if isinstance(past, TrainedOn) else earlier.unchanged_data if earlier else None
        offered = {"test": Offered(test, Seen.new(test, runner.classes, source), origin_of(source))}
    elif data is None and (earlier is None or earlier.config.data is None):
        raise InputError("This model's examples are not at hand. Say what to score it on, with --data.")
    else:
        offered = _of_source(
            runner, _asked(runner, past, earlier, data, finding), split if seen is None else split or "test"
        )
    every, marks = (
        concatenated(*(each.split for each in offered.values())),
        joined(*(each.marks for each in offered.values())),
    )
    if seen is None:
        kept, description = _unchecked(offered, split)
    else:
        kept, description = _unseen(list(offered), split or "test", seen, marks, are_faint(every.images))
    scores = scores_of(runner, chosen := taken(every, kept), marks.groups[kept])
    return with_listening(scores, runner, chosen, next(iter(offered.values())).origin), description


def _opened(model: Any) -> tuple[Runner, Earlier | None]:
    if not isinstance(model, Model):
        path = Path(model).expanduser()
        if path.suffix.lower() in (".onnx", ".tflite", ".c") and not path.is_dir():
            return (file := open_file(path)), run_of(file.metadata.get("model"), path)
        model = Earlier(path).model
    model.require_images()
    if not isinstance(earlier := model._past, Earlier) or earlier.model.digest != model.digest:
        return model, None
    return model, earlier if earlier.settings or earlier.seen else run_of(model.digest, earlier.file)


def _runs_test(past: Past | None, earlier: Earlier | None) -> Split | None:
    source = (earlier and earlier.unchanged_data) or (past and past.examples)
    return source.test if source else None


def _form(runner: Runner, earlier: Earlier | None) -> Form:
    return earlier.form if earlier else Form.of(runner)


def _labels(runner: Runner, examples: Any, labels: Any, names: Any) -> np.ndarray:
    in_order = labelling.as_numbers_of if runner.regresses else labelling.as_classes_of
    if len(found := in_order(labels, names, runner.classes)) != len(examples):
        raise InputError(f"There are {len(examples)} examples but {len(found)} labels.")
    return found


def _of_pair(runner: Runner, form: Form, examples: Any, labels: Any, *_: Any) -> Offered:
    if form.signal is None:
        examples = inputs.as_images(examples, form.shape, (form.span[0], form.span[1]))
    else:
        whole = form.signal._replace(length=form.signal.stretch or form.signal.length, stretch=None)
        examples, owners = inputs.as_signals(examples, form.shape, whole)
        labels = np.asarray(labels)[owners] if len(labels) == owners[-1] + 1 else labels
    split = Split(examples, _labels(runner, examples, labels, None))
    return Offered(split, Seen.new(split, runner.classes))


def _of_dataset(runner: Runner, data: Dataset, name: str) -> dict[str, Offered]:
    offered = {}
    for each in (each for each in SPLIT_NAMES if name in (each, "all") and getattr(data, each)):
        images, labels = map(np.asarray, getattr(data, each))
        split = Split(images, _labels(runner, images, labels, data.classes))
        offered[each] = Offered(split, Seen.new(split, runner.classes, data), origin_of(data))
    if not offered:
        raise InputError(f"The data has no {name} split.")
    return offered


def _asked(runner: Runner, past: Past | None, earlier: Earlier | None, source: Any, given: Any) -> Asked:
    if earlier is None:
        finding = Finding().after(past.grouping, past.seen.groups) if past and past.seen else Finding()
        asked = Asked(source, Reading(regress=runner.regresses).as_for(Form.of(runner)), finding)
    else:
        asked = earlier.asked_for(earlier.config.data if source is None else source)
    finding = asked.finding._replace(**given | ({"labels": Path(given["labels"])} if "labels" in given else {}))
    return Asked(
        asked.source, asked.reading._replace(divides=bool(earlier and earlier.is_source(asked.source))), finding
    )


def _of_source(runner: Runner, asked: Asked, split: str | None) -> dict[str, Offered]:
    pool, reading = loading.read_pool(asked)
    origin, given, offered = origin_from(pool, reading), pool.manifest.split, {}
    # The enlarged views find copies that were cropped or turned.
    whole = origin._replace(signatures=pool.signatures._replace(digests=pool.digests))
    for name in [split] if split and split in given else [name for name in SPLIT_NAMES if name in given]:
        rows = np.flatnonzero(given == name)
        labels = _labels(runner, rows, pool.manifest.label[rows], reading.classes)
        offered[name] = Offered(
            Split(pool.images[rows], labels), Seen.read(whole, rows, labels, runner.classes), origin
        )
    return offered


def _unchecked(offered: dict[str, Offered], split: str | None) -> tuple[np.ndarray, str]:
    """Choose the examples to score where nothing says what the model was trained on."""
    given = np.repeat(list(offered), [len(each.split.labels) for each in offered.values()])
    if split in (None, "all"):
        if split is None:
            warn("Every example is scored. Any that the model was trained on flatter it: its run's folder knows which.")
        return np.ones(len(given), bool), f"all the examples, {_CANNOT_TELL}"
    if split not in offered:
        raise InputError(
            f"The data has no {split} examples of its own, and only the model's run folder knows which were held out."
            " Put the file in that folder, or leave out --split."
        )
    return given == split, f"the data's own {split} examples, {_CANNOT_TELL}"


def _unseen(offered: Sequence[str], name: str, seen: Seen, marks: Seen, faint: np.ndarray) -> tuple[np.ndarray, str]:
    """Choose the examples to score for the split `name`, from a source that has the `offered` splits."""
    if name == "all":
        return np.ones(len(faint), bool), f"all the examples, {_CANNOT_TELL}"
    homes, wanted = seen.homes_of(marks, faint), Home[name.upper()]
    if name == "train":
        kept = homes == wanted if wanted in homes else np.ones(len(homes), bool)
    else:
        kept = homes >= wanted if name in offered or name == "test" else homes == wanted
    if not kept.any() and (homes < wanted).all():
        raise InputError(
            "The model was trained or chosen on all these examples, or on copies, times or groups of them. To score"
            " them anyway, add --split all. If their groups only share names with trained ones: --groups none"
        )
    if not kept.any():
        raise InputError("None of these is one of the model's validation examples. Leave out --split.")
    are_the_runs, is_whole = (homes[kept] == wanted).all(), kept.sum() == np.sum(seen.homes == wanted)
    if name == "train":
        return kept, "examples that it was trained on" if are_the_runs else "the data's train split"
    if (dropped := np.sum(homes < wanted)) and not (are_the_runs and is_whole and name == "test"):
        warn(
            f"{dropped:,} examples are left out, because the model was trained or chosen on them, or on copies, times"
            " or groups of them."
        )
    if are_the_runs:
        return kept, f"the {name} split" if is_whole else f"examples of the {name} split"
    return (
        kept,
        f"the data's {name} split" if name in offered and not dropped else "the examples that it has not seen",
    )
