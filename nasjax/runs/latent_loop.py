"""The host loop over E2NAS."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.e2nas.search import LatentSearch, LatentState
from nasjax.errors import InputError
from nasjax.runs.result import TRIAL_COLUMNS, Result, Trial
from nasjax.runs.session import Session
from nasjax.runs.windows import Windows
from nasjax.runs.writing import shortest, write_csv, write_json

_SCORINGS = 10


def check_scorings(search: LatentSearch, budget: int | None) -> int:
    scorings = min(_SCORINGS, search.steps) if budget is None else budget
    if not 0 < scorings <= search.steps:
        raise InputError(
            f"For E2NAS the budget is how often a cell is scored: 1 to its {search.steps} steps, not {budget}."
        )
    return scorings


def run_latent(session: Session, search: LatentSearch, data: Any, key: Array, scorings: int) -> Result:
    """A trial is the current cell at one of `scorings` even intervals. Its signal is the step, so the last is best."""
    space, count, windows = search.deployed.space, search.steps_per_dispatch, Windows(data)

    def steps(state: LatentState, data: Any, end: Array) -> tuple[LatentState, Array]:
        def one(index: Array, carry: tuple[LatentState, Array]) -> tuple[LatentState, Array]:
            state, info = search.step(carry[0], data)
            return state, carry[1].at[index].set(info.arch)

        state, visited = lax.fori_loop(
            0, end - state.step, one, (state, jnp.zeros((count, len(space.sizes)), jnp.int32))
        )
        return state, jax.vmap(space.canonical)(visited)

    advance, score = jax.jit(steps, donate_argnums=0), jax.jit(search.score)

    def publish(stopped: str) -> Result:
        result = Result(list(map(Trial.from_row, record["trials"])), stopped)
        session.write("trials.csv", write_csv, record["trials"], TRIAL_COLUMNS)
        session.write("result.json", write_json, result.summary())
        return result

    with session.stage("search", "Searching", search.steps) as stage:
        state, record = stage.resume(search.init, key, record={"trials": [], "visited": []})
        while (number := len(record["trials"])) < scorings and not (stage.out_of_time and number):
            step, due = int(state.step), (number + 1) * search.steps // scorings
            end = min(step + count, due)
            state, archs = advance(state, windows[step // count], np.int32(end))
            record["visited"] = list(
                dict.fromkeys([*record["visited"], *map(space.format, np.asarray(archs)[: end - step])])
            )
            if end == due:
                measured, arch = jax.device_get((score(state, windows[0]), state.arch))
                row = {"trial": number, "round": number, "arch": space.format(arch), "score": shortest(measured.score)}
                row |= {"status": "ok" if math.isfinite(measured.score) else "failed", "loss": shortest(measured.loss)}
                row |= {
                    "signal": end,
                    "visited": len(record["visited"]),
                    **search.deployed.costs(arch)._asdict(),
                    "kind": "estimate",
                }
                record["trials"].append(row)
                publish("running")
            stage.bar.note = f"{len(record['visited'])} cells visited"
            stage.step(state, record, end, milestone=end == due)
    return publish("budget" if len(record["trials"]) == scorings else "time limit")
