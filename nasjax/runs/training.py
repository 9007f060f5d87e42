"""The host loop that trains given cells alone: to confirm them, to fill a table, or to deploy one."""

import dataclasses
import math
import os
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from nasjax.data.images import Images, Split
from nasjax.data.text import Text
from nasjax.identity import identify
from nasjax.kernels.lowering import Lowering
from nasjax.models.model import Model
from nasjax.runs.compilation import compiled
from nasjax.runs.session import Session, open_for, typed
from nasjax.runs.windows import Windows
from nasjax.storage.writing import Row, shortest
from nasjax.training.devices import place
from nasjax.training.recipe import Recipe
from nasjax.training.task import Measured, Task
from nasjax.training.trainer import Trainer, Training


class Job(NamedTuple):
    """(lanes, length) cells that train side by side."""

    archs: np.ndarray
    key: Array
    steps: int


def digest(archs: Any) -> str:
    """For the name of a phase, so that other cells never resume from its checkpoints."""
    return f"{zlib.crc32(np.asarray(archs, np.int32).tobytes()):08x}"


def start(trainer: Trainer, job: Job) -> Training:
    return place(compiled(trainer.start_alone)(job.key, job.archs)._replace(steps=np.int32(job.steps)))


def advancing(trainer: Trainer) -> Callable[..., Training]:
    return compiled(trainer.advance_alone, donate=True, quickly=trainer.kernels == "cpp")


def validating(trainer: Trainer) -> Callable[..., Measured]:
    return compiled(trainer.validate, quickly=trainer.kernels == "cpp")


def train_each(
    session: Session,
    name: str,
    title: str,
    trainer: Trainer,
    jobs: Sequence[Job],
    data: Any,
    after_job: Callable[[list[list[Row]]], None] = lambda results: None,
) -> tuple[list[list[Row]], Training]:
    """Each job's `score`, `loss` and `seconds` for each of its cells, and the last job's training."""
    advance, windows = advancing(trainer), Windows(data)
    count, ends = trainer.steps_per_dispatch(len(jobs[0].archs)), np.cumsum([0, *(job.steps for job in jobs)])
    with session.phase(name, title, int(ends[-1])) as phase:
        training, record = phase.resume(
            trainer.start_alone, jobs[0].key, jobs[0].archs, record={"results": [], "started": []}
        )
        # A larger budget changes the cells of a last job that was filled up.
        same = [started == digest(job.archs) for started, job in zip(record["started"], jobs, strict=False)]
        kept = [*same, False].index(False)
        record |= {name: record[name][:kept] for name in ("results", "started")}
        for number in range(len(record["results"]), len(jobs)):
            job = jobs[number]
            if len(record["started"]) == number:
                training, record["seconds"] = start(trainer, job), 0.0
                record["started"].append(digest(job.archs))
            # No update: any compilation happens here, and is not counted as the cell's time.
            training = jax.block_until_ready(advance(training, job.archs, windows[0], np.int32(0)))
            while (step := int(training.step)) < job.steps and not np.all(training.failed):
                began = time.monotonic()
                training = jax.block_until_ready(advance(training, job.archs, windows[step // count], np.int32(count)))
                record["seconds"] += time.monotonic() - began
                phase.bar.note = f"loss {np.mean(training.losses):.3f}"
                phase.step(training, record, int(ends[number]) + int(training.step))
            score, loss, _ = jax.device_get(validating(trainer)(training.state.weights, job.archs, windows[0]))
            measures = np.where(np.asarray(training.failed), np.float32("nan"), [score, loss]).T
            seconds = round(record["seconds"] / len(job.archs), 2)
            record["results"].append(
                [{"score": shortest(one), "loss": shortest(other), "seconds": seconds} for one, other in measures]
            )
            after_job(record["results"])
            phase.step(training, record, int(ends[number + 1]), milestone=True)
    return record["results"], training


def train_final(
    session: Session, trainer: Trainer, arch: np.ndarray, data: Images | Text, key: Array, steps: int
) -> Model:
    """Train one cell, then read the test split."""
    job = Job(np.asarray(arch, np.int32)[None], key, steps)
    results, training = train_each(session, f"final-{digest(arch)}", "Training", trainer, [job], data)
    weights, resident = training.state.weights, Windows(data)[0]

    def validate(split: Any) -> Any:
        return jax.device_get(
            validating(trainer)(weights, job.archs, dataclasses.replace(resident, validation=place(split)))
        )

    measured, test = validate(data.validation), math.nan
    if isinstance(data, Text):
        whole = dataclasses.replace(trainer, task=dataclasses.replace(trainer.task, validation_size=None))  # type: ignore[type-var]
        test = shortest(
            jax.jit(whole.validate)(
                weights, job.archs, dataclasses.replace(resident, validation=place(data.test))
            ).score[0]
        )
    elif data.test is not None:
        # In pieces shaped like the validation split, whose compiled function then serves.
        room, total = len(data.validation.labels), len(data.test.labels)
        size, correct = min(room, getattr(trainer.task, "validation_size", None) or room), 0.0
        for first in range(0, total, size):
            rows = first + np.arange(room)
            piece = Split(data.test.images[rows % total], np.where(rows < total, data.test.labels[rows % total], -1))
            correct += np.rint(validate(piece).score[0] * min(size, total - first))
        test = float(correct) / total
    weights, statistics = jax.tree.map(lambda leaf: np.asarray(leaf)[0], (weights, measured.statistics))
    return Model.of(trainer.task.network, arch, weights, statistics, data, results[0][0]["score"], test)


def train(
    task: Task,
    recipe: Recipe,
    arch: Any,
    data: Images | Text,
    *,
    key: Array,
    directory: str | os.PathLike[str] | None = None,
    lowering: Lowering | None = None,
    progress: bool = False,
) -> Model:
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

    Returns:
        The trained model, with its scores.
    """
    space, trainer = task.network.space, Trainer(task, recipe, lowering or Lowering())
    cell = space.parse(arch if isinstance(arch, str) else space.format(arch))
    settings = {
        "arch": space.format(cell),
        "task": identify(task),
        "recipe": recipe.settings,
        "precision": trainer.lowering.precision,
    }
    with open_for(directory, settings, typed(key), data, progress=progress) as session:
        model = train_final(session, trainer, cell, data, typed(key), recipe.steps)
        session.write("model.npz", model.save)
    return model
