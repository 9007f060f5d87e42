"""The rounds of E2NAS: at even intervals, the current cell is scored."""

import contextlib
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.e2nas.search import LatentSearch, LatentState
from nasjax.errors import InputError
from nasjax.runs.windows import Windows
from nasjax.storage.writing import Row, shortest

_SCORINGS = 10


class LatentRounds:
    """A trial's signal is its step, so the last is best."""

    def __init__(self, search: LatentSearch, data: Any, budget: int | None) -> None:
        self.search, self.data, self.init = search, data, search.init
        self.budget = min(_SCORINGS, search.steps) if budget is None else budget
        self.total, self.minimize = search.steps, False
        if not 0 < self.budget <= search.steps:
            raise InputError(
                f"For E2NAS the budget is how often a cell is scored: 1 to its {search.steps} steps, not {budget}."
            )
        self._space = search.deployed.space
        self._steps, self._score = jax.jit(self._steps_until, donate_argnums=0), jax.jit(search.score)

    @functools.cached_property
    def _windows(self) -> Windows:
        return Windows(self.data)

    def working(self, directory: Path | None) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def blank_record(self) -> dict[str, Any]:
        return {"trials": [], "references": [], "visited": []}

    def done(self, state: LatentState) -> int:
        return int(state.step)

    def worth_saving_after_error(self, state: LatentState) -> bool:
        return False

    def _steps_until(self, state: LatentState, data: Any, end: Array) -> tuple[LatentState, Array]:
        """Also the cells that the steps trained, in the first rows of a fixed number."""

        def one(index: Array, carry: tuple[LatentState, Array]) -> tuple[LatentState, Array]:
            state, info = self.search.step(carry[0], data)
            return state, carry[1].at[index].set(info.arch)

        blank = jnp.zeros((self.search.steps_per_dispatch, len(self._space.sizes)), jnp.int32)
        state, visited = lax.fori_loop(0, end - state.step, one, (state, blank))
        return state, jax.vmap(self._space.canonical)(visited)

    def advance(self, state: LatentState, record: dict[str, Any]) -> LatentState:
        step, count, number = int(state.step), self.search.steps_per_dispatch, len(record["trials"])
        due = (number + 1) * self.search.steps // self.budget
        end = min(step + count, due)
        state, archs = self._steps(state, self._windows[step // count], np.int32(end))
        visited = map(self._space.format, np.asarray(archs)[: end - step])
        record["visited"] = list(dict.fromkeys([*record["visited"], *visited]))
        if end == due:
            record["trials"].append(self._trial(state, number, len(record["visited"])))
        return state

    def _trial(self, state: LatentState, number: int, visited: int) -> Row:
        measured, arch = jax.device_get((self._score(state, self._windows[0]), state.arch))
        return {
            "trial": number,
            "round": number,
            "arch": self._space.format(arch),
            "score": shortest(measured.score),
            "status": "ok" if math.isfinite(measured.score) else "failed",
            "loss": shortest(measured.loss),
            "signal": int(state.step),
            "visited": visited,
            **self.search.deployed.costs(arch)._asdict(),
            "kind": "estimate",
        }
