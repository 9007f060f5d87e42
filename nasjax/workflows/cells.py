"""The procedure for cells: a supernet or short trainings score them, and the best few are confirmed alone."""

import dataclasses
import math
from typing import Any

import numpy as np

from nasjax import e2nas, evaluators
from nasjax.errors import unknown
from nasjax.families import FAMILIES, recognise
from nasjax.runs.halving import Contest, Heat, halve
from nasjax.runs.jobs import Job, digest
from nasjax.runs.scoring import scoring_of
from nasjax.runs.session import Session
from nasjax.settings.config import Cell, Config
from nasjax.settings.plan import Plan
from nasjax.spaces import Space, limit
from nasjax.storage.result import Result
from nasjax.storage.writing import Row
from nasjax.training.trainer import Trainer
from nasjax.workflows import cell_timing
from nasjax.workflows.run import ENDING_SECONDS, Final, Procedure, Run, handling_of, kept
from nasjax.workflows.searchers import make_searcher


def _network(config: Config, plan: Plan, data: Any) -> Any:
    family, is_written = FAMILIES[config.space or ""], config.arch is not None and config.cell == Cell()
    space = recognise([config.arch or ""], config.space) if is_written else family.make_space(vars(config.cell))
    return family.make_network(space, handling_of(config).sizes(data, config.input, config.final))


@kept
def _feasible(run: Run) -> Space:
    space = run.space
    for name, most in run.deployment.limits.items():
        space = limit(space, run.deployment.traced(name), most, name=name)
    return space


def _searching(run: Run) -> Trainer:
    size = run.plan.validation_size or run.config.search.validation_size
    return run.trainer(dataclasses.replace(run.config.search, validation_size=size), run.plan.search_steps)


def _evaluator(run: Run) -> evaluators.Evaluator:
    config, trainer = run.config, _searching(run)
    options = {"lanes": run.lanes, "dispatch": run.plan.dispatch, "lowering": trainer.lowering, "deployed": run.network}
    if config.evaluator == "alone":
        return evaluators.alone(trainer.task, trainer.recipe, **options)
    if config.evaluator != "shared":
        raise unknown("evaluator", config.evaluator, ["shared", "alone"])
    if config.sharing.complementation:
        options["companions"] = e2nas.complementation(run.space, config.e2nas.epsilon)
    options |= {name: value for name, value in vars(config.sharing).items() if name != "complementation"}
    return evaluators.shared(trainer.task, trainer.recipe, **options)


def _final(run: Run, arch: np.ndarray) -> Final:
    """A search's plan has turned its time limit into steps."""
    config, trainer = run.config, run.trainer(run.config.final)
    seconds = config.time_limit - ENDING_SECONDS if config.time_limit and config.command == "train" else None
    return Final(trainer, run.data, run.plan.final_steps or trainer.recipe.steps, seconds)


def _confirm(session: Session, run: Run, result: Result, state: Any) -> tuple[Run, list[tuple[np.ndarray, Row]]]:
    """All train with one seed. E2NAS may have scored a cell twice."""
    texts = list(dict.fromkeys(trial.arch for trial in result.ranked))[: run.config.confirm]
    if not texts:
        return run, []
    archs = np.array(list(map(run.space.parse, texts)))
    final = _final(run, archs[0])
    jobs = [Job(arch[None], run.key("confirm"), math.ceil(run.config.confirm_share * final.steps)) for arch in archs]
    heat = Heat(f"confirm-{digest(archs)}", "Confirming", final.trainer, jobs, list(np.arange(len(archs))[:, None]))
    counts = {name: count for name, count in scoring_of(final.trainer.task, run.data).items() if "examples" in name}
    return run, [(arch, row | counts) for arch, row in halve(session, Contest(archs, lambda *_: [heat]), run.data)]


CELLS = Procedure(
    network=_network,
    feasible=_feasible,
    timed=cell_timing.timed,
    searching=_searching,
    searcher=lambda run, cost, **options: make_searcher(run.config, run.feasible, cost, **options),
    evaluator=_evaluator,
    confirm=_confirm,
    final=_final,
)
