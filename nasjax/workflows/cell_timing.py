"""Turning a time limit into the step counts of a search of cells."""

import dataclasses
import math
import time

import jax
import numpy as np

from nasjax.runs.session import agreed
from nasjax.runs.windows import Windows
from nasjax.settings.plan import Plan
from nasjax.training.programs import programs_for
from nasjax.workflows.run import Run

_CELLS, _SECONDS_A_CELL = 4, 0.4
#: What compiling and running a surrogate takes, and how much slower a step is in a supernet than alone.
_SURROGATE_SECONDS, _SHARING_OVERHEAD = 15.0, 1.15
_VAE_STEP_SECONDS = 0.03
_PASSES_OF_E2NAS, _PASSES_WITH_COMPANIONS = 4, 3
_LEAST_SCALE, _LEAST_VALIDATION, _LATENESS = 0.02, 256, 1.15


def _measure(run: Run) -> tuple[float, float, float]:
    """The seconds to compile the final training, which is needed anyway; for one step; and for one validation."""
    trainer, data, began = run.trainer(run.config.final), Windows(run.data)[0], time.monotonic()
    cells = np.asarray(jax.jit(jax.vmap(run.feasible.sample))(jax.random.split(jax.random.key(0), _CELLS)))[:, None]
    programs = programs_for(trainer, cells[0])
    advance, validate = programs.advance, programs.validate

    def step_seconds(cell: np.ndarray, steps: int) -> tuple[float, object]:
        training, began = jax.block_until_ready(programs.start(jax.random.key(0), cell, steps)), time.monotonic()
        training = jax.block_until_ready(advance(training, cell, data, np.int32(steps)))
        return (time.monotonic() - began) / steps, training.state.weights

    weights = step_seconds(cells[0], 1)[1]
    jax.block_until_ready(validate(weights, cells[0], data))
    warm = time.monotonic()
    jax.block_until_ready(validate(weights, cells[0], data))
    validation = time.monotonic() - warm
    steps = int(agreed(math.ceil(_SECONDS_A_CELL / step_seconds(cells[0], 1)[0]))[0])
    return warm - began - validation, float(np.mean([step_seconds(cell, steps)[0] for cell in cells])), validation


def _work_of_a_round(run: Run) -> tuple[int, float]:
    """How many cells are scored, and how many times the search's number of steps is taken."""
    config, lanes = run.config, run.lanes
    if config.searcher == "e2nas":
        return run.plan.budget, 1
    if config.evaluator == "shared":
        cells = config.batch + config.sharing.references
        return cells, 1 + math.ceil(cells / lanes) * config.sharing.fine_tuning
    return config.batch, config.batch / lanes


def timed(run: Run, seconds: float, began: float) -> Plan:
    """Scale the number of rounds and every training's length, so that the run ends `seconds` after `began`."""
    config, search, final = run.config, run.procedure.searching(run), run.trainer(run.config.final)
    compiling, step, validation, spent = agreed(*_measure(run), time.monotonic() - began)
    latent, shared = config.searcher == "e2nas", config.evaluator == "shared"
    arch = np.zeros(len(run.space.sizes), np.int32)
    ratio = search.task.network.costs(arch).macs / final.task.network.costs(arch).macs
    search_step = step * ratio * search.task.examples / final.task.examples * run.lanes
    if latent:
        search_step *= _SHARING_OVERHEAD * _PASSES_OF_E2NAS
    elif shared:
        search_step *= _SHARING_OVERHEAD * (_PASSES_WITH_COMPANIONS if config.sharing.complementation else 1)
    available = run.handling.count(run.data.validation)
    size = min(config.search.validation_size or available, available)
    scoring = validation * ratio * size / min(config.final.validation_size or available, available)

    cells, trainings = _work_of_a_round(run)
    a_round = search_step * search.recipe.steps * trainings + cells * scoring
    rounds = 1 if latent else math.ceil(run.plan.budget / config.batch)
    final_trainings = config.confirm * config.confirm_share + (1 if config.train else 0)
    afterwards = final.recipe.steps * step * final_trainings
    compilations = 2 if latent else 1
    left = seconds - spent - compiling * compilations - _SURROGATE_SECONDS - (config.confirm + 3) * validation
    if (latent or config.proposal.encoder == "vae") and config.e2nas.vae is None:
        left -= config.e2nas.vae_steps * _VAE_STEP_SECONDS
    scale = max(left / (rounds * a_round + afterwards), _LEAST_SCALE)
    fixed = config.budget is not None
    rounds = rounds if fixed else max(1, round(rounds * math.sqrt(scale)))
    scale = max(left / (rounds * a_round + afterwards), _LEAST_SCALE)
    return dataclasses.replace(
        run.plan,
        budget=config.budget or rounds * config.batch,
        search_steps=math.ceil(scale * search.recipe.steps),
        validation_size=min(max(math.ceil(scale * size), _LEAST_VALIDATION), available),
        final_steps=math.ceil(scale * final.recipe.steps),
        search_seconds=round(max(_LATENESS * seconds - scale * afterwards, 1), 1),
    )
