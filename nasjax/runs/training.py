"""Training one architecture to the end, and testing it."""

import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from nasjax import modules
from nasjax.data.images import Images
from nasjax.data.seen import Seen
from nasjax.data.text import Text
from nasjax.identity import identify
from nasjax.kernels.lowering import Lowering
from nasjax.models import intervals
from nasjax.models.evaluation import predictions_of
from nasjax.models.model import Model
from nasjax.models.past import FILE as PAST
from nasjax.models.past import Record, TrainedOn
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

#: Of a cross-entropy. Beyond it the training has diverged.
_LARGEST_ERROR = 100


class _Ended(NamedTuple):
    """One training at its end: its weights, what its last validation measured, and a function that scores a split."""

    trainer: Trainer
    weights: Parameters
    validated: Measured
    score: float
    steps: int
    measure: Callable[..., Measured]


def _to_the_end(session: Session, trainer: Trainer, job: Job, data: Any) -> _Ended:
    programs, is_module = programs_for(trainer, job.archs), isinstance(data, modules.Splits)
    name = f"final-{digest(job.archs)}"
    ((row,),), training = train_each(session, name, "Training", trainer, [job], data, curves=not is_module)
    resident = Windows(data)[0]

    def measure(split: Any, own: Programs = programs) -> Measured:
        seen = modules.Splits(resident.train, split) if is_module else dataclasses.replace(resident, validation=split)
        return _only_lane(own.validate(training.state.weights, job.archs, place(seen)))

    weights = _only_lane(training.state.weights)
    return _Ended(programs.trainer, weights, measure(data.validation), row["score"], int(training.step), measure)


def _only_lane(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], tree)


def train_final(
    session: Session, trainer: Trainer, job: Job, source: Images | Text, seen_before: Seen | None = None
) -> tuple[Model, Row]:
    """Train one architecture, read the test split, and write the model. Also gives its steps and its scores' facts.

    `seen_before` is what the job's weights were trained on.
    """
    data = for_network(source, programs_for(trainer, job.archs).trainer)
    (arch,), ended = job.archs, _to_the_end(session, trainer, job, data)
    network, weights, statistics = ended.trainer.task.network, ended.weights, ended.validated.statistics
    if isinstance(network, PackedNetwork):
        network, weights, statistics = network.network, network.unpack(weights), network.unpack_statistics(statistics)
    elif isinstance(network, MaskedNetwork):
        weights, statistics = network.at_true_size(weights, arch), network.statistics_at_true_size(statistics, arch)
        network = dataclasses.replace(network.network, input_shape=network.input_shape)
    model, facts = Model.of(network, arch, weights, statistics, data, ended.score), dict[str, Any](steps=ended.steps)
    if not math.isfinite(ended.score):
        return model, facts
    if isinstance(source, Text):
        whole = dataclasses.replace(trainer.task, validation_size=None)  # type: ignore[type-var]
        tested = ended.measure(source.test, Programs(dataclasses.replace(ended.trainer, task=whole)))
        model = dataclasses.replace(model, test_score=shortest(tested.score))
        facts |= _of_words("validation", ended.validated) | _of_words("test", tested)
    else:
        model, scores = _tested(session, model, trainer.task, TrainedOn(source, seen_before))
        facts |= scores
    session.write("model.npz", model.save)
    return model, facts


def _of_words(split: str, measured: Measured) -> Row:
    error, words = float(measured.statistics["error"]), int(measured.statistics["words"])
    interval = intervals.of_perplexity(float(measured.score), error) if error < _LARGEST_ERROR else None
    return {f"{split}_examples": words, f"{split}_interval": interval, "word_error": error * math.sqrt(words)}


def _tested(session: Session, model: Model, task: Task, past: TrainedOn) -> tuple[Model, Row]:
    """The stored graph is scored, as it will be deployed, and calibrated."""
    data, count = past.data, scoring_of(task, past.data)["scored_examples"]
    predictions = {"test": predictions_of(model, data.test)} if data.test else {}
    facts: Row = {
        "validation_examples": count,
        "validation_interval": intervals.wilson(max(model.validation_score, 0), count),
    }
    others: tuple[str, ...] = ()
    # The task's own score is then not the plain one, or does not tell all.
    if model.regresses or getattr(task, "class_counts", None):
        predictions["validation"] = predictions_of(model, data.validation)
        others = ("mae", "mae_interval") if model.regresses else ("balanced_accuracy", "balanced_interval")
    changes: dict[str, Any] = {"_past": past}
    for name, scores in ((name, each.scores(model.classes)) for name, each in predictions.items()):
        changes[f"{name}_score"] = scores.score
        facts |= {f"{name}_{other}": getattr(scores, other) for other in ("examples", "interval", *others)}
    session.write(PAST, lambda path: Record(past.seen, data.shape, predictions.get("test")).save(path, model.digest))
    return dataclasses.replace(model.calibrated(past.examples.train.images), **changes), facts


def _train_module(session: Session, trainer: Trainer, job: Job, data: modules.Splits) -> modules.Trained:
    ended = _to_the_end(session, trainer, job, data)
    test = math.nan if data.test is None else shortest(ended.measure(data.test).score)
    network: Any = trainer.task.network
    module, variables = network.chosen(ended.weights, job.archs[0], ended.validated.statistics)
    return modules.Trained(module, variables, ended.score, test)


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
        return train_final(session, trainer, job, data)[0]  # type: ignore[arg-type]
