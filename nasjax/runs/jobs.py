"""The host loop that trains given architectures alone: to fill a table, or to deploy one."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from nasjax.core.network import Parameters
from nasjax.data.dataset import Dataset
from nasjax.evaluators.windows import Windows
from nasjax.identity import digest_of
from nasjax.runs.curves import as_rows, follow
from nasjax.runs.session import Session, agreed
from nasjax.storage.writing import Row, shortest, write_csv
from nasjax.training.classification import CALIBRATION_IMAGES
from nasjax.training.devices import place
from nasjax.training.programs import programs_for
from nasjax.training.trainer import Trainer, Training

#: A training with an end in time counts the steps that it has left at these shares of its steps or of its time.
_LEGS = (0.02, 0.25, 0.55, 0.8, 0.93)


class Job(NamedTuple):
    """One training.

    Attributes:
        archs: (lanes, length) architectures that train side by side.
        weights: To go on from, with the lanes on their first axis.
        ends_at: When it should end, on the clock of `time.monotonic`. `steps` is then a first guess.
        most_steps: However much time is left.
        scorings: The passes over the validation split that must fit before `ends_at` too.
    """

    archs: np.ndarray
    key: Array
    steps: int
    weights: Parameters | None = None
    ends_at: float | None = None
    most_steps: int = 2**31 - 1
    scorings: float = 0


def train_each(
    session: Session,
    name: str,
    title: str,
    trainer: Trainer,
    jobs: Sequence[Job],
    data: Dataset | Any,
    after_job: Callable[[list[list[Row]]], None] = lambda results: None,
    curves: bool = False,
    placed: Windows | None = None,
) -> tuple[list[list[Row]], Training]:
    """Give the `score`, `loss` and `seconds` of each job's architectures, and the last job's training.

    With `curves`, it writes how the one job's losses went. `placed` is that job's data, if already on the devices.
    """

    @functools.lru_cache(maxsize=1)
    def windows_of(side: int | None) -> Windows:
        return placed or Windows(programs.trainer.features(data))

    ends = np.cumsum([0, *(job.steps for job in jobs)]).tolist()
    with session.phase(name, title, ends[-1]) as phase:
        first = programs_for(trainer, jobs[0].archs).trainer
        blank: tuple[Any, Row] = None, {"results": [], "started": []}
        training, record = phase.restore(first.start_alone, jobs[0].key, jobs[0].archs) or blank
        # A larger budget changes the cells of a last job that was filled up.
        same = [started == digest_of(job.archs) for started, job in zip(record["started"], jobs, strict=False)]
        kept = [*same, False].index(False)
        record |= {name: record[name][:kept] for name in ("results", "started")}
        for number in range(len(record["results"]), len(jobs)):
            job = jobs[number]
            programs = programs_for(trainer, job.archs)
            windows, archs = windows_of(programs.trainer.side), place(job.archs)
            if len(record["started"]) == number:
                training, record["seconds"] = programs.start(job.key, job.archs, job.steps, job.weights), 0.0
                record["started"].append(digest_of(job.archs))
            # No update: any compilation happens here, and is not counted as the architecture's time.
            training = programs.advance(training, archs, windows[0], place(np.int32(0)))
            count, seen = programs.trainer.steps_per_dispatch(len(job.archs), jax.default_backend()), _seen(training)
            pacer = _Pacer(job, int(seen.step), job.scorings and job.scorings * _cost_in_steps(trainer, data))
            while seen.step < seen.steps and not seen.failed.all():
                began = time.monotonic()
                training = programs.advance(training, archs, windows[int(seen.step) // count], place(np.int32(count)))
                training = pacer.paced(training)
                seen = _seen(training)
                record["seconds"] += time.monotonic() - began
                if curves:
                    validate = functools.partial(programs.validate, training.state.weights, archs, windows[0])
                    follow(record.setdefault("curve", []), seen, validate, _cost_in_steps(trainer, data))
                phase.bar.note = f"loss {seen.losses.mean():.3f}"
                phase.step(training, record, ends[number] + int(seen.step) * job.steps // int(seen.steps))
            score, loss, _ = jax.device_get(programs.validate(training.state.weights, archs, windows[0]))
            measures = np.where(seen.failed, np.float32("nan"), [score, loss]).T
            seconds = round(record["seconds"] / len(job.archs), 2)
            record["results"].append(
                [{"score": shortest(one), "loss": shortest(other), "seconds": seconds} for one, other in measures]
            )
            after_job(record["results"])
            phase.step(training, record, ends[number + 1], milestone=True)
    if curves and record.get("curve"):
        session.write("curves.csv", write_csv, as_rows(record["curve"]))
    return record["results"], training


def _cost_in_steps(trainer: Trainer, data: Any) -> float:
    """Estimate what a validation costs. Without a gradient, an example takes a third of the time."""
    count = len(data.validation.labels) + CALIBRATION_IMAGES if isinstance(data, Dataset) else len(data.validation)
    return count / trainer.task.examples / 3


def _seen(training: Training) -> Any:
    """Fetch a training's counters. The weights stay where they are."""
    return jax.device_get(training._replace(state=None, key=None))  # type: ignore[arg-type]


class _Pacer:
    """Fits a training's length to its end in time. The length is part of its state, so a checkpoint keeps it."""

    def __init__(self, job: Job, step: int, spare_steps: float) -> None:
        self._ends_at, self._most, self._legs = job.ends_at, job.most_steps, [] if job.ends_at is None else list(_LEGS)
        self._began, self._spare_steps = time.monotonic(), spare_steps
        self._since = self._began, step

    def paced(self, training: Training) -> Training:
        seen = _seen(training)
        step, now = int(seen.step), time.monotonic()
        if self._ends_at is None or not self._legs:
            return training
        is_time = now - self._began >= self._legs[0] * (self._ends_at - self._began)
        if step < self._legs[0] * seen.steps and not agreed(is_time)[0]:
            return training
        del self._legs[0]
        speed = (step - self._since[1]) / (now - self._since[0])
        self._since = now, step
        # However late it is, the learning rate needs some steps to fall.
        fewest = min(step / 8, (int(seen.steps) - step) / 2)
        (left,) = agreed(max(speed * (self._ends_at - now) - self._spare_steps, fewest))
        return training._replace(steps=place(np.int32(min(step + max(left, 1), self._most))))
