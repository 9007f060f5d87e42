"""The host loop over a search."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.e2nas.search import LatentSearch
from nasjax.errors import InputError, require_positive
from nasjax.evaluators.evaluator import Evaluator
from nasjax.runs.compilation import compiled
from nasjax.runs.latent_loop import check_scorings, run_latent
from nasjax.runs.result import TRIAL_COLUMNS, Result, Trial
from nasjax.runs.session import CHECKPOINT_SECONDS, Session, Stage, open_for, typed
from nasjax.runs.windows import Windows
from nasjax.runs.writing import Row, shortest, write_csv, write_json
from nasjax.search import Info, Search, SearchState
from nasjax.training.devices import place


def run(
    search: Search | LatentSearch,
    data: Any = None,
    *,
    key: Array,
    budget: int | None = None,
    directory: str | os.PathLike[str] | None = None,
    progress: bool = False,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    time_limit: float | None = None,
) -> Result:
    """Run a search to its end. With a `directory` it is checkpointed, and the same call resumes it.

    Args:
        budget: How many distinct architectures to evaluate. A later call may raise it.
            For E2NAS, whose recipe fixes its length, how often the current cell is scored; by default 10.
        progress: Show a bar on standard error.
        checkpoint_seconds: The time between checkpoints inside a round. Each round ends with one.
        time_limit: Stop after this many seconds, with what has been found.
    """
    require_positive(time_limit=time_limit)
    key = typed(key)
    if isinstance(search, Search):
        check_budget(search, budget)
        settings: dict[str, Any] = {
            "budget": budget,
            "searcher": search.searcher.settings,
            "evaluator": search.evaluator.settings,
        }
    else:
        settings = {"searcher": search.settings, "scorings": check_scorings(search, budget)}
    options = {"checkpoint_seconds": checkpoint_seconds, "deadline": time_limit and time.monotonic() + time_limit}
    with open_for(directory, settings, key, data, progress=progress, **options) as session:
        if isinstance(search, Search):
            return run_rounds(session, search, data, key, budget or 0)
        return run_latent(session, search, data, key, settings["scorings"])


def with_cost(evaluator: Evaluator, cost: Callable[[Array], Array] | None) -> Evaluator:
    """The evaluator, with a JAX function of the architecture as each trial's cost."""

    def finish(state: Any, batch: Any) -> Any:
        scores, state = evaluator.finish(state, batch)
        return scores._replace(columns=scores.columns | {"cost": jax.vmap(cost)(batch.archs)}), state  # type: ignore[type-var, misc]

    return evaluator if cost is None else evaluator._replace(finish=finish)


def check_budget(search: Search, budget: int | None) -> None:
    size = search.searcher.batch
    if budget is None or budget != int(budget) or not 0 < budget < 2**31:
        raise InputError(f"The budget must be a positive whole number of trials, not {budget}.")
    if search.evaluator.whole_batches and budget % size:
        raise InputError(
            f"With shared weights the budget must be a multiple of the batch, {size}, not {budget}."
            f" Use {-(-budget // size) * size}, or change the batch."
        )


def run_rounds(session: Session, search: Search, data: Any, key: Array, budget: int) -> Result:
    """The parts of a round are compiled apart, so a growing history never recompiles the training."""
    evaluator, size, steps = search.evaluator, search.searcher.batch, search.steps_per_round
    propose, conclude, start, finish = map(
        compiled, (search.propose, search.conclude, evaluator.start, evaluator.finish)
    )
    work = evaluator.step if evaluator.on_host else compiled(evaluator.step, donate=True)
    windows = None if evaluator.on_host else Windows(data)

    def publish(record: dict[str, Any], stopped: str) -> Result:
        result = Result(list(map(Trial.from_row, record["trials"])), stopped, evaluator.minimize, record["references"])
        session.write("trials.csv", write_csv, record["trials"], TRIAL_COLUMNS)
        session.write("result.json", write_json, result.summary())
        if record["references"]:
            session.write("remeasured.csv", write_csv, record["references"])
        return result

    def evaluate(stage: Stage, state: SearchState, record: dict[str, Any]) -> SearchState:
        """The rest of the round's work, or as much as there is time for."""
        for index in range(int(state.piece), steps):
            began = time.monotonic()
            try:
                seen = data if windows is None else windows[evaluator.window(index)]
                worked = work(state.evaluator, state.batch, np.int32(index), seen)
            except BaseException:
                if evaluator.on_host and index:
                    stage.save(state, record)
                raise
            state = state._replace(evaluator=jax.block_until_ready(worked), piece=jnp.int32(index + 1))
            record["seconds"] += time.monotonic() - began
            if index + 1 < steps:
                stage.step(state, record, int(state.searcher.round) * steps + index + 1)
            if stage.out_of_time and record["trials"]:
                break
        return state

    with session.stage("search", "Searching", -(-budget // size) * steps) as stage:
        state, record = stage.resume(search.init, key, record={"trials": [], "references": [], "seconds": 0.0})
        stopped = "budget"
        while len(record["trials"]) < budget:
            if stage.out_of_time and record["trials"]:
                stopped = "time limit"
                break
            if state.piece == 0:
                roomy = place(search.searcher.reserve(state.searcher, len(record["trials"]) + size))
                batch, asked = propose(roomy, np.int32(budget))
                if not np.any(batch.valid):
                    stopped = "exhausted"
                    break
                state = place(state._replace(searcher=asked, evaluator=start(state.evaluator, batch), batch=batch))
            state = evaluate(stage, state, record)
            if state.piece < steps:
                continue
            scores, finished = finish(place(state.evaluator), state.batch)
            told, info = conclude(state.searcher, state.batch, scores)
            _record_round(search, record, jax.device_get(info), int(state.searcher.round), data)
            state = place(state._replace(searcher=told, evaluator=finished, piece=jnp.int32(0)))
            best = publish(record, "running").best
            stage.bar.note = f"{len(record['trials'])} trials" + (f", best {best.score:.5g}" if best else "")
            stage.step(state, record, int(told.round) * steps, milestone=True)
    return publish(record, stopped)


def _record_round(search: Search, record: dict[str, Any], info: Info, number: int, data: Any) -> None:
    evaluator, space, (batch, scores, costs) = search.evaluator, search.searcher.space, info
    for index in np.nonzero(batch.valid)[0].tolist():
        arch, score = np.asarray(batch.archs[index]), shortest(scores.score[index])
        row: Row = {"trial": len(record["trials"]), "round": number, "arch": space.format(arch), "score": score}
        row["status"] = "ok" if math.isfinite(score) and math.isfinite(scores.signal[index]) else "failed"
        columns = {**scores.columns, "cost": costs} | ({"signal": scores.signal} if evaluator.estimates else {})
        row |= {name: shortest(values[index]) for name, values in columns.items() if np.isfinite(values[index])}
        row |= evaluator.describe(arch, data) | ({"kind": "estimate"} if evaluator.estimates else {})
        if batch.forecast is not None and np.isfinite(batch.forecast[index]).all():
            points = sorted(batch.forecast[index] * (-1 if evaluator.minimize and not evaluator.estimates else 1))
            row |= dict(zip(("forecast_low", "forecast", "forecast_high"), map(shortest, points), strict=True))
        if evaluator.estimates:
            row["seconds"] = round(record["seconds"] / int(np.sum(batch.valid)), 2)
        record["trials"].append(row)
    references = dict(scores.references or {})
    for index, arch in enumerate(references.pop("arch", ())):
        measures = {name: shortest(values[index]) for name, values in references.items()}
        record["references"].append({"kind": "reference", "round": number, "arch": space.format(arch), **measures})
    record["seconds"] = 0.0
