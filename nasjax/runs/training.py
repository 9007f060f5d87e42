"""Training one architecture to the end, and testing it."""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from nasjax import modules
from nasjax.core.network import Parameters
from nasjax.core.task import Measured, Task
from nasjax.data.background import background_of
from nasjax.data.dataset import Dataset
from nasjax.data.text import Text
from nasjax.evaluators.windows import Windows
from nasjax.identity import digest_of, identify
from nasjax.kernels.lowering import Lowering
from nasjax.memory import release_memory
from nasjax.models import intervals, weight_files
from nasjax.models.finishing import Known, finished
from nasjax.models.model import Model
from nasjax.models.past import FILE as PAST
from nasjax.modules.task import splits_of
from nasjax.networks.masked import MaskedNetwork
from nasjax.networks.packed import PackedNetwork
from nasjax.runs.jobs import Job, train_each
from nasjax.runs.session import Session, code_of, data_of, open_for, typed
from nasjax.storage.configuration import holds_run, read_unedited
from nasjax.storage.folder import TRAINED
from nasjax.storage.writing import Row, shortest
from nasjax.training.devices import place
from nasjax.training.programs import Programs, programs_for
from nasjax.training.recipe import Recipe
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


def _to_the_end(session: Session, trainer: Trainer, job: Job, data: Any, curves: bool = True) -> _Ended:
    programs, is_module = programs_for(trainer, job.archs), isinstance(data, modules.Splits)
    name, windows = f"final-{digest_of(job.archs)}", Windows(programs.trainer.features(data))
    ((row,),), training = train_each(
        session, name, "Training", trainer, [job], data, curves=curves and not is_module, placed=windows
    )
    resident = windows[0]
    release_memory()

    def measure(split: Any, scoring: Programs = programs) -> Measured:
        seen = modules.Splits(resident.train, split) if is_module else dataclasses.replace(resident, validation=split)
        return _only_lane(scoring.validate(training.state.weights, job.archs, place(seen)))

    weights = _only_lane(training.state.weights)
    return _Ended(programs.trainer, weights, measure(resident.validation), row["score"], int(training.step), measure)


def _only_lane(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], tree)


def train_final(
    session: Session,
    trainer: Trainer,
    job: Job,
    source: Dataset | Text,
    known: Known,
    taught: Dataset | None = None,
) -> tuple[Model, Row]:
    """Train one architecture, read the test split, and write the model. Also gives its steps and its scores' facts.

    `taught` is the source with a teacher's examples among the training ones.
    """
    (arch,), ended = job.archs, _to_the_end(session, trainer, job, taught or source, known.held_out is None)
    network, weights, statistics = ended.trainer.task.network, ended.weights, ended.validated.statistics
    if isinstance(network, PackedNetwork):
        network, weights, statistics = network.network, network.unpack(weights), network.unpack_statistics(statistics)
    elif isinstance(network, MaskedNetwork):
        weights, statistics = network.at_true_size(weights, arch), network.statistics_at_true_size(statistics, arch)
        network = network.network
    model, facts = Model.of(network, arch, weights, statistics, source, ended.score), dict[str, Any](steps=ended.steps)
    if not math.isfinite(ended.score):
        return model, facts
    if isinstance(source, Text):
        whole = dataclasses.replace(trainer.task, validation_size=None)  # type: ignore[type-var]
        tested = ended.measure(source.test, Programs(dataclasses.replace(ended.trainer, task=whole)))
        model = dataclasses.replace(model, test_score=shortest(tested.score))
        facts |= _of_words("validation", ended.validated) | _of_words("test", tested)
    else:
        # It holds the training images as the network reads them, which may be enlarged.
        del ended
        release_memory()
        model, scores, record = finished(model, trainer.task, source, known)
        session.write(PAST, lambda path: record.save(path, model.digest))
        facts |= scores
    session.write("model.npz", model.save)
    return model, facts


def _of_words(split: str, measured: Measured) -> Row:
    error, words = float(measured.statistics["error"]), int(measured.statistics["words"])
    interval = intervals.of_perplexity(float(measured.score), error) if error < _LARGEST_ERROR else None
    return {f"{split}_examples": words, f"{split}_interval": interval, "word_error": error * math.sqrt(words)}


def _train_module(session: Session, trainer: Trainer, job: Job, data: modules.Splits) -> modules.Trained:
    ended = _to_the_end(session, trainer, job, data)
    test = math.nan if data.test is None else shortest(ended.measure(data.test).score)
    network: Any = trainer.task.network
    module, variables = network.chosen(ended.weights, job.archs[0], ended.validated.statistics)
    trained = modules.Trained(module, variables, ended.score, test, network.space.format(job.archs[0]))
    trainer.task._require_reproduced(trained, data.validation)  # type: ignore[attr-defined]
    session.write(weight_files.MODULE_FILE, weight_files.save_module, trained)
    return trained


def train(
    task: Task,
    recipe: Recipe,
    arch: Any,
    data: Dataset | Text | modules.Splits,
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
        directory: Where it is checkpointed, and `model.npz` is written. The same call resumes it. In a search's
            folder, that is the subfolder `trained`, where `load_model` and `load_module` look too.
        lowering: By default, the one that suits the platform.
        progress: Show a bar on standard error.
        same_code: Resume although your module or its loss was edited, because it still means the same.

    Returns:
        The trained `Model`, with its scores. For your own module it is `modules.Trained`, in `module.npz`.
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
    if (
        directory is not None
        and holds_run(folder := Path(directory).expanduser())
        and "searcher" in read_unedited(folder)
    ):
        directory = folder / TRAINED
    data = data_of(directory, data)
    with open_for(directory, settings, typed(key), data, code_of(task), same_code, progress=progress) as session:
        job = Job(np.asarray(cell, np.int32)[None], typed(key), recipe.steps)
        if isinstance(task, modules.Task):
            return _train_module(session, trainer, job, splits_of(data))
        return train_final(session, trainer, job, data, Known(background=background_of(data)))[0]  # type: ignore[arg-type]
