"""Turning a time limit into a plan, by timing a few steps on this machine."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from nasjax.commands.assembling import Setup
from nasjax.core.network import Parameters
from nasjax.core.space import fixed_archs
from nasjax.data.dataset import Dataset, Split
from nasjax.differentiable import passes_of
from nasjax.errors import InputError
from nasjax.evaluators.proxies import Panel
from nasjax.evaluators.tuning import tuning_of
from nasjax.evaluators.windows import Windows
from nasjax.families import FAMILIES
from nasjax.runs.jobs import Job
from nasjax.runs.one_shot import SCREENED
from nasjax.runs.session import agreed
from nasjax.settings.config import Config
from nasjax.strategies import templates
from nasjax.strategies.cells import lasting
from nasjax.strategies.pretrained import Pretrained, usual_probes
from nasjax.strategies.strategy import Final
from nasjax.strategies.timetable import OVERHEAD, usual_trials
from nasjax.training.programs import programs_for
from nasjax.training.trainer import Trainer

_TIMINGS = 3
#: What the briefest command of each kind takes on two cores, once its data is read.
_LEAST_SECONDS = {"train": 10, "convnets": 20, "pretrained": 40, "cells": 45}
#: What testing and saving a model take.
_ENDING_SECONDS = 3.0
#: The share of a time limit after which the trials of whole networks stop.
_TRIALS_END_BY = 0.5
#: In less work than this for each, a few dozen steps would choose among pretrained finalists by noise.
_WORK_FOR_A_FINALIST = 110
#: The share of what compiling leaves of a time limit that screening may take.
_MOST_FOR_SCREENING = 0.4
_CELLS, _SCREENED_OF, _SECONDS_A_TIMING = 8, 8, 0.06
#: What compiling and running a surrogate takes, and how much slower a step is in a supernet than alone.
_SURROGATE_SECONDS, _SHARING_OVERHEAD = 15.0, 1.15
#: A step of the VAE's training, and a move of E2NAS's code.
_VAE_STEP_SECONDS, _MOVE_SECONDS = 0.03, 0.004
_PASSES_OF_E2NAS, _PASSES_WITH_COMPANIONS = 4.3, 3
_LEAST_SCALE, _MOST_SCALE, _LEAST_VALIDATION, _LATENESS = 0.02, 1e4, 256, 1.04
#: The passes over the validation split that follow the training of a cell, the test's among them.
_SCORINGS = 3
#: A supernet ranks better the longer it trains, so up to this length it gets all of any further time.
_AMPLE_STEPS = 16_000


class Timed(NamedTuple):
    """The seconds that compiling took, and those of one step. The `weights` are as the timing left them."""

    compiling: float
    step: float
    weights: Parameters


def time_steps(trainer: Trainer, archs: np.ndarray, data: Any, steps: int = 8) -> Timed:
    """Time a training. `data` is on the devices, and as the network reads it."""
    programs, started = programs_for(trainer, archs), time.monotonic()
    training = programs.start(jax.random.key(0), archs, _TIMINGS * steps + 1)
    training = jax.block_until_ready(programs.advance(training, archs, data, np.int32(1)))
    marks = [time.monotonic()]
    for _ in range(_TIMINGS):
        training = jax.block_until_ready(programs.advance(training, archs, data, np.int32(steps)))
        marks.append(time.monotonic())
    # The median leaves out a hiccup, but not another process that goes on running.
    compiling, step = agreed(marks[0] - started, float(np.median(np.diff(marks))) / steps)
    return Timed(compiling, step, training.state.weights)


def least_seconds(config: Config, may_be_pretrained: bool) -> float:
    kind = "convnets" if FAMILIES[config.space or ""].whole_networks else "cells"
    return _LEAST_SECONDS["train" if config.command == "train" else "pretrained" if may_be_pretrained else kind]


def require_enough(config: Config, seconds: float, began: float) -> None:
    """Refuse a time limit that compiling for so many `seconds` would overrun. The data has been read since `began`."""
    if config.time_limit is None:
        return
    (least,) = agreed(time.monotonic() - began + seconds)
    if config.time_limit < least:
        raise InputError(
            f"--time-limit {config.time_limit:g} is too short to read this data, to compile and to train. Give"
            f" {5 * math.ceil(least / 5) + 5} seconds or more."
        )


def planned(setup: Setup, began: float) -> Setup:
    """Plan a search so that it ends within its time limit, which starts at `began`."""
    assert setup.config.time_limit is not None
    return (_of_cells if setup.has_cells else _of_whole_networks)(setup, setup.config.time_limit, began)


def on_time(job: Job, setup: Setup, final: Final, began: float) -> Job:
    """Have the winner's training end with the time limit, unless it keeps its steps, as a resumed one does."""
    limit, data = setup.config.time_limit, setup.problem.data
    if limit is None or setup.is_resumed or not final.is_elastic:
        return job
    if setup.has_cells:
        return job._replace(ends_at=began + limit - _ENDING_SECONDS, scorings=_SCORINGS)
    scored = sum(len(split.labels) for split in (data.validation, data.test) if split is not None)
    scoring, slowness = setup.timetable.step_seconds(job.archs[0], scored) / 2, max(limit / setup.budget.seconds, 1)
    ending = min((_ENDING_SECONDS + scoring) * slowness, _ENDING_SECONDS + limit / 20)
    return job._replace(ends_at=began + limit - ending)


def _of_whole_networks(setup: Setup, seconds: float, began: float) -> Setup:
    """Time one network against the timetable's formula, which tells how much work fits the time that is left."""
    config, problem, strategy, methods = setup.config, setup.problem, setup.strategy(), setup.methods()
    if isinstance(strategy, Pretrained):
        template = strategy.template(problem, setup.budget)
        arch = strategy.space(problem, setup.budget).smallest if template is None else template
        trainer = strategy.fine_tuning(methods.trial, problem)
    else:
        arch, trainer = templates.templates_of(problem.network.space)[0], methods.trial
    few = Split(*(part[: 4 * config.search.batch_size] for part in problem.data.train))
    data = trainer.for_arch(arch).features(dataclasses.replace(problem.data, train=few, validation=few, test=None))
    compiling, step, _ = time_steps(trainer, arch[None], Windows(data)[0])
    (left,) = agreed(seconds - (time.monotonic() - began))
    speed = float(setup.timetable.step_seconds(arch)) / step
    work = round(max(left * speed * (1 - OVERHEAD / 2), 1.0), 1)
    setup = setup.planned(work_seconds=work, search_seconds=round(seconds - (1 - _TRIALS_END_BY) * left, 1))
    if isinstance(strategy, Pretrained):
        trials, finalists = usual_probes(setup.budget), int(work / _WORK_FOR_A_FINALIST)
    elif setup.is_masked:
        trials, finalists = setup.plan.budget, config.confirm
    else:
        # Where compiling is slow, few candidates are worth it. Their validation is compiled too.
        affordable = max(int(OVERHEAD * left / (1.5 * compiling)), 1)
        of_templates = setup.plan.budget if problem.data.signal and config.searcher == "auto" else math.inf
        trials, finalists = int(min(usual_trials(work, config.batch), affordable, of_templates)), affordable // 3
    return setup.planned(budget=config.budget or trials, finalists=min(config.confirm, finalists))


class _Seconds(NamedTuple):
    compiling: float = 0.0
    step: float = 0.0
    validation: float = 0.0


def _measured(setup: Setup, trainer: Trainer, cells: np.ndarray) -> _Seconds:
    data, began = Windows(setup.problem.data)[0], time.monotonic()
    first, validate = time_steps(trainer, cells[0], data, 1), programs_for(trainer, cells[0]).validate
    jax.block_until_ready(validate(first.weights, cells[0], data))
    warm = time.monotonic()
    jax.block_until_ready(validate(first.weights, cells[0], data))
    validation, steps = time.monotonic() - warm, math.ceil(_SECONDS_A_TIMING / first.step)
    step = first.step if steps == 1 else np.mean([time_steps(trainer, cell, data, steps).step for cell in cells])
    return _Seconds(*agreed(warm - began - validation, float(step), validation))


def _of_proxies(setup: Setup, trainer: Trainer, seconds: _Seconds) -> float:
    """Estimate the seconds of one cell's proxies. Each takes about as long as a training step."""
    return len(Panel.of(trainer.task, setup.config.sharing.proxies, 1).names) * seconds.step


def _a_round(setup: Setup, trainer: Trainer, seconds: _Seconds, steps: int, validation: float) -> float:
    """Estimate the seconds of a round, or of a whole walk. `validation` is the share of the examples scored."""
    config, sharing, lanes = setup.config, setup.config.sharing, setup.budget.lanes
    step, scoring = seconds.step * lanes, seconds.validation * validation
    recipe = dataclasses.replace(trainer.recipe, steps=steps)
    tuning = tuning_of(recipe, sharing.fine_tuning, sharing.settled_after).steps
    if config.searcher == "darts":
        return steps * step * passes_of(trainer.task.network) + setup.plan.budget * scoring  # type: ignore[arg-type]
    if config.searcher == "e2nas":
        walk = steps * (step * _SHARING_OVERHEAD * _PASSES_OF_E2NAS + _MOVE_SECONDS)
        return walk + setup.plan.budget * (tuning * step + scoring * (1 + SCREENED * bool(tuning)))
    if config.evaluator == "proxy":
        return config.batch * _of_proxies(setup, trainer, seconds)
    if config.evaluator != "shared":
        return config.batch * (steps * step / lanes + scoring)
    step *= _SHARING_OVERHEAD * (_PASSES_WITH_COMPANIONS if sharing.complementation else 1)
    cells = config.batch + sharing.references
    return step * (steps + math.ceil(cells / lanes) * tuning) + cells * scoring


def _of_cells(setup: Setup, seconds: float, began: float) -> Setup:
    """Scale the number of rounds and every training's length, so that the run ends `seconds` after `began`."""
    config, problem, budget, methods = setup.config, setup.problem, setup.budget, setup.methods()
    search, final = (
        lasting(methods.trial, budget.trial_length, problem),
        lasting(methods.final, budget.final_length, problem),
    )
    drawn = fixed_archs(setup.strategy().space(problem, budget), _CELLS * (_SCREENED_OF if budget.screened else 1))
    # Screening keeps large cells, which are slower than random ones.
    cells = np.array(sorted(drawn, key=lambda cell: problem.network.costs(cell).macs)[-_CELLS:])[:, None]
    validation = problem.data.validation
    final_trainings, is_one_shot = config.confirm * config.confirm_share + config.train, config.is_one_shot
    trial, last = _measured(setup, search, cells), _measured(setup, final, cells) if final_trainings else _Seconds()
    (left,) = agreed(seconds - (time.monotonic() - began))
    left -= (
        trial.compiling * (3 if is_one_shot else 1)
        + _SURROGATE_SECONDS
        + (config.confirm + _SCORINGS) * last.validation
    )
    screenable = math.inf
    if config.sharing.proxies and config.searcher != "darts":
        screenable = _MOST_FOR_SCREENING * left / (of_a_cell := _of_proxies(setup, search, trial))
        screened = setup.with_screening(screenable).budget.screened
        left -= trial.compiling * (1 + 2 * bool(screened)) + screened * of_a_cell
    if config.needs_vae and config.e2nas.vae is None:
        left -= config.e2nas.vae_steps * _VAE_STEP_SECONDS
    available, afterwards = (
        len(validation.labels if isinstance(problem.data, Dataset) else validation),
        final.recipe.steps * last.step * final_trainings,
    )
    size = min(config.search.validation_size or available, available)

    def scale_for(rounds: int) -> float:
        def excess(scale: float) -> float:
            steps = math.ceil(scale * search.recipe.steps)
            return rounds * _a_round(setup, search, trial, steps, min(scale, 1)) + scale * afterwards - left

        if excess(_LEAST_SCALE) >= 0:
            return _LEAST_SCALE
        if excess(_MOST_SCALE) <= 0:
            return _MOST_SCALE
        return scipy.optimize.brentq(excess, _LEAST_SCALE, _MOST_SCALE, rtol=1e-3)

    rounds = 1 if is_one_shot else math.ceil(setup.plan.budget / config.batch)
    if config.budget is None:
        ample = max(_AMPLE_STEPS / search.recipe.steps, 1) if config.evaluator == "shared" else 1
        # Proxies have no length that further time could go to.
        scale = min(scale_for(rounds), 1) if config.evaluator == "proxy" else scale_for(rounds)
        rounds = max(1, round(rounds * math.sqrt(min(scale, 1) * max(scale / ample, 1))))
    scale = scale_for(rounds)
    # A late search may take half of the winner's steps, since that training counts them again.
    needed = scale * (afterwards - config.train * final.recipe.steps * last.step / 2)
    return setup.planned(
        budget=config.budget or rounds * config.batch,
        # The shortest trainings would tell nothing of the finalists, and overrun the limit.
        finalists=0 if scale < 2 * _LEAST_SCALE else None,
        search_steps=math.ceil(scale * search.recipe.steps),
        validation_size=min(max(math.ceil(min(scale, 1) * size), _LEAST_VALIDATION), available),
        final_steps=math.ceil(scale * final.recipe.steps),
        search_seconds=round(max(_LATENESS * seconds - needed, 1), 1),
    ).with_screening(screenable)
