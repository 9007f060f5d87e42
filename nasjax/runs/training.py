"""Training one architecture to the end, and testing it."""

import dataclasses
import functools
import math
import os
from typing import Any

import jax
import numpy as np
from jax import Array

from nasjax import modules
from nasjax.data.images import Images, Split
from nasjax.data.seen import Home, Seen, joined
from nasjax.data.text import Text
from nasjax.identity import identify
from nasjax.kernels.lowering import Lowering
from nasjax.models import examples, intervals
from nasjax.models.evaluation import evaluation_of
from nasjax.models.model import Model
from nasjax.modules.task import splits_of
from nasjax.networks.masked import MaskedNetwork
from nasjax.networks.network import Parameters
from nasjax.networks.packed import PackedNetwork
from nasjax.runs.jobs import Job, digest, for_network, train_each
from nasjax.runs.scoring import scoring_of
from nasjax.runs.session import Session, code_of, data_of, open_for, typed
from nasjax.runs.windows import Windows
from nasjax.storage.writing import Row, shortest
from nasjax.training.devices import place
from nasjax.training.programs import Programs, programs_for
from nasjax.training.recipe import Recipe
from nasjax.training.task import Measured, Task
from nasjax.training.trainer import Trainer

_MOST_PIECES, _LARGE_PIECE = 8, 2048
#: Of a cross-entropy. Beyond it the training has diverged.
_LARGEST_ERROR = 100


def train_final(
    session: Session, trainer: Trainer, job: Job, source: Images | Text, seen_before: Seen | None = None
) -> tuple[Model, Row]:
    """Train one architecture, then read the test split. Also gives its steps, and each score's count and interval.

    `seen_before` is what the job's weights were trained on.
    """
    (arch,), programs = job.archs, programs_for(trainer, job.archs)
    data = for_network(source, programs.trainer)
    results, training = train_each(session, f"final-{digest(arch)}", "Training", trainer, [job], data, curves=True)
    tested = _Tested(programs, training.state.weights, job.archs, Windows(data)[0])
    validated = tested.on(data.validation)
    trained = training.state.weights, validated.statistics
    weights, statistics = jax.tree.map(lambda leaf: np.asarray(leaf)[0], trained)
    network = programs.trainer.task.network
    if isinstance(network, PackedNetwork):
        network, weights, statistics = network.network, network.unpack(weights), network.unpack_statistics(statistics)
    elif isinstance(network, MaskedNetwork):
        weights, statistics = network.at_true_size(weights, arch), network.statistics_at_true_size(statistics, arch)
        network = dataclasses.replace(network.network, input_shape=network.input_shape)
    model = Model.of(network, arch, weights, statistics, data, results[0][0]["score"], math.nan)
    facts: Row = {"steps": int(training.step)}
    if isinstance(source, Text):
        model = dataclasses.replace(model, test_score=shortest((measured := tested.text(source)).score[0]))
        return model, facts | _of_words("validation", validated) | _of_words("test", measured)
    if not math.isfinite(model.validation_score):
        return model, facts
    seen = functools.cache(lambda: _seen(source, seen_before))
    session.write(examples.FILE, lambda path: examples.Examples.of(source).save(path))
    session.write(examples.SEEN, lambda path: examples.save_seen(path, seen(), model.digest))
    model = dataclasses.replace(model, _seen=seen)
    if model.regresses or getattr(trainer.task, "class_counts", None):
        model, scores = _with_scores_of_outputs(model, data)
        return model, facts | scores
    model = dataclasses.replace(model, test_score=tested.accuracy(data))
    facts |= _counted("validation", model.validation_score, scoring_of(trainer.task, data)["scored_examples"])
    return model, facts | (_counted("test", model.test_score, len(data.test.labels)) if data.test else {})


def _seen(data: Images, before: Seen | None) -> Seen:
    own = Seen.of(data, data.classes).compact()
    if before is None:
        return own
    is_gone = ~np.isin(before.signatures.digests, own.signatures.digests)
    return joined(own, before.at(is_gone & (before.homes == Home.TRAIN)))


def _counted(split: str, accuracy: float, count: int) -> Row:
    return {f"{split}_examples": count, f"{split}_interval": intervals.wilson(accuracy, count)}


def _of_words(split: str, measured: Measured) -> Row:
    error, words = float(measured.statistics["error"][0]), int(measured.statistics["words"][0])
    interval = intervals.of_perplexity(float(measured.score[0]), error) if error < _LARGEST_ERROR else None
    return {f"{split}_examples": words, f"{split}_interval": interval, "word_error": error * math.sqrt(words)}


def _with_scores_of_outputs(model: Model, data: Images) -> tuple[Model, Row]:
    """The task's own score is not the plain one, or does not tell all."""
    plain, facts = {}, dict[str, Any]()
    others = ("mae", "mae_interval") if model.regresses else ("balanced_accuracy", "balanced_interval")
    for name, split in (("validation", data.validation), ("test", data.test)):
        if split is not None:
            scores = evaluation_of(model.logits(split.images), split.labels, model.classes)
            plain[f"{name}_score"] = scores.score
            facts |= {f"{name}_{other}": getattr(scores, other) for other in ("examples", "interval", *others)}
    return dataclasses.replace(model, **plain), facts  # type: ignore[arg-type]


@dataclasses.dataclass
class _Tested:
    """Trained weights, and the data on the devices, from which their statistics are measured."""

    programs: Programs
    weights: Parameters
    archs: np.ndarray
    resident: Any

    def on(self, split: Any, programs: Programs | None = None) -> Measured:
        seen = dataclasses.replace(self.resident, validation=place(split))
        return jax.device_get((programs or self.programs).validate(self.weights, self.archs, seen))

    def text(self, data: Text) -> Measured:
        trainer = self.programs.trainer
        task = dataclasses.replace(trainer.task, validation_size=None)  # type: ignore[type-var]
        return self.on(data.test, Programs(dataclasses.replace(trainer, task=task)))

    def accuracy(self, data: Images) -> float:
        if data.test is None:
            return math.nan
        # In pieces shaped like the validation split, whose compiled function then serves, unless that makes many.
        room, total = len(data.validation.labels), len(data.test.labels)
        if total > _MOST_PIECES * room:
            room = max(room, min(total, _LARGE_PIECE))
        size, correct = min(room, getattr(self.programs.trainer.task, "validation_size", None) or room), 0.0
        for first in range(0, total, size):
            rows = first + np.arange(room)
            piece = Split(data.test.images[rows % total], np.where(rows < total, data.test.labels[rows % total], -1))
            correct += float(np.rint(self.on(piece).score[0] * min(size, total - first)))
        return correct / total


def _train_module(session: Session, trainer: Trainer, job: Job, data: modules.Splits) -> modules.Trained:
    network: Any = trainer.task.network
    _, training = train_each(session, f"final-{digest(job.archs)}", "Training", trainer, [job], data)

    def on(split: Any) -> Measured:
        seen = place(modules.Splits(data.train, split))
        return jax.device_get(programs_for(trainer, job.archs).validate(training.state.weights, job.archs, seen))

    validated = on(data.validation)
    weights, statistics = jax.tree.map(lambda leaf: leaf[0], (training.state.weights, validated.statistics))
    test = math.nan if data.test is None else shortest(on(data.test).score[0])
    module, variables = network.chosen(weights, job.archs[0], statistics)
    return modules.Trained(module, variables, shortest(validated.score[0]), test)


def train(
    task: Task,
    recipe: Recipe,
    arch: Any,
    data: Images | Text | modules.Splits,
    *,
    key: Array,
    directory: str | os.PathLike[str] | None = None,
    lowering: Lowering | None = None,
    progress: bool = False,
    same_code: bool = False,
) -> Any:
    """Train one architecture, and test it.

    Args:
        task: The network, and how it is fed.
        recipe: The optimiser and the number of steps.
        arch: (length,) the architecture, or its notation.
        data: The three splits.
        key: Decides the initial weights and the batches.
        directory: Where it is checkpointed, and `model.npz` is written. The same call resumes it.
        lowering: By default, the one that suits the platform.
        progress: Show a bar on standard error.
        same_code: Resume although your module or its loss was edited, because it still means the same.

    Returns:
        The trained `Model`, with its scores. For your own module it is `modules.Trained`, and no file is written.
    """
    space, trainer = task.network.space, Trainer(task, recipe, lowering or Lowering())
    written: Any = arch if isinstance(arch, str | dict) else space.format(arch)
    cell = space.parse(written)
    settings = {
        "arch": space.format(cell),
        "task": identify(task),
        "recipe": recipe.settings,
        "precision": trainer.lowering.precision,
    }
    data = data_of(directory, data)
    with open_for(directory, settings, typed(key), data, code_of(task), same_code, progress=progress) as session:
        job = Job(np.asarray(cell, np.int32)[None], typed(key), recipe.steps)
        if isinstance(task, modules.Task):
            return _train_module(session, trainer, job, splits_of(data))
        model, _ = train_final(session, trainer, job, data)  # type: ignore[arg-type]
        session.write("model.npz", model.save)
    return model
