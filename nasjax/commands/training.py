"""What `train` does, and what a search does with its winner."""

import functools
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nasjax.commands import continuing, latency, time_limit
from nasjax.commands.assembling import Setup
from nasjax.commands.earlier import Earlier
from nasjax.commands.planning import opened, prepare
from nasjax.commands.summary import RunResult
from nasjax.data.dataset import Dataset
from nasjax.errors import InputError
from nasjax.models.finishing import Known
from nasjax.models.scoring import scoring_of
from nasjax.runs.jobs import Job
from nasjax.runs.running import run_stage, run_stages
from nasjax.runs.session import Session
from nasjax.runs.training import train_final
from nasjax.settings.plan import Request
from nasjax.settings.quantities import require_within
from nasjax.storage.result import Result
from nasjax.storage.writing import Row
from nasjax.strategies.strategy import Choice


def chosen_for(session: Session, setup: Setup, arch: np.ndarray) -> Choice:
    """Have the strategy find out how to train an architecture."""
    stages = setup.strategy().train(setup.problem, setup.budget, arch)
    return run_stages(stages, functools.partial(run_stage, session))


def deploy(
    session: Session, setup: Setup, choice: Choice, arch: np.ndarray, began: float, earlier: Earlier | None = None
) -> Row:
    """Train an architecture in full and write `model.npz`. Give its costs and scores."""
    final, key, problem = choice.final(arch), setup.methods().key("final"), setup.problem
    job = time_limit.on_time(Job(arch[None], key, final.steps, final.weights), setup, final, began)
    also_seen = final.also_seen
    if earlier is not None:
        assert isinstance(final.data, Dataset)
        job = job._replace(weights=continuing.starting_weights(earlier.model, final.data, final.trainer, arch, key))
        also_seen = continuing.seen_by(earlier)
    known = Known(also_seen, final.held_out, problem.background)
    model, measured = train_final(session, final.trainer, job, final.data, known, final.taught)
    facts = problem.counted(arch) | ({"deploy": problem.target.format} if isinstance(problem.data, Dataset) else {})
    if problem.has_latency:
        facts["latency"] = latency.remembered(session, setup, arch)
    measure = session.facts["measure"]
    scores = {f"validation_{measure}": model.validation_score, f"test_{measure}": model.test_score}
    facts |= {} if earlier is None else continuing.earlier_scores(earlier.model, final.data)  # type: ignore[arg-type]
    return facts | final.facts | measured | scores


def _costs(setup: Setup, arch: np.ndarray) -> Mapping[str, float]:
    costs = setup.problem.counted(arch)
    # A search's own winner comes with its prices. It was measured then, and a busy machine must not refuse it now.
    if setup.config.max_latency and not setup.plan.latency_prices:
        (costs["latency"],) = latency.measured(setup.problem, setup.config.latency_function, [arch])
    return costs


def train(request: Request, out: Path, progress: bool = False, began: float | None = None) -> RunResult:
    """Train the request's `arch`, or resume that. `began` is when a time limit starts."""
    began, config = time.monotonic() if began is None else began, request.config
    if config.arch is None or config.table is not None:
        raise InputError("Training needs an architecture and data: give a search's folder, or --arch and --data.")
    setup, earlier = prepare(request, out, began=began), None
    arch, task = setup.problem.network.space.parse(config.arch), setup.methods().final.task
    if config.start_from is not None:
        earlier, arch = Earlier(Path(config.start_from)), continuing.narrowed(setup.problem, arch)
    if not setup.is_resumed:
        require_within(setup.problem.limits, _costs(setup, arch))
    with opened(setup, out, progress) as session:
        session.facts |= scoring_of(task, setup.problem.data)
        trained = deploy(session, setup, chosen_for(session, setup, arch), arch, began, earlier)
        score = trained[f"validation_{session.facts['measure']}"]
        best = {"arch": setup.problem.network.space.format(arch), "score": score, "kind": "confirmed"}
        summary = session.publish({"minimize": task.minimize, "best": best} | trained)
    return RunResult.of(Result([], "budget", task.minimize), setup.config, out, summary)
