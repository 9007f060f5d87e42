"""The rounds of E2NAS: the code's walk, and the scoring of the cells that it visits."""

import contextlib
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.e2nas.search import SCORINGS, LatentSearch, LatentState
from nasjax.errors import InputError
from nasjax.runs.compilation import compiled
from nasjax.runs.rounds import Rounds
from nasjax.runs.windows import Windows
from nasjax.storage.writing import Row, shortest

#: For each cell that is fine-tuned, so many of the latest are scored as they are.
SCREENED = 6
#: Of the progress bar: the steps of the walk that a trial counts for.
_STEPS_A_TRIAL = 25


class LatentRounds(Rounds):
    """As published: the current cell is scored at even intervals. A trial's signal is its step, so the last is best."""

    def __init__(self, search: LatentSearch, data: Any, budget: int | None) -> None:
        self.search, self.data, self.init = search, data, search.init
        self.budget = min(SCORINGS, search.steps) if budget is None else budget
        self.total, self.minimize = search.steps, False
        if not 0 < self.budget <= search.steps:
            raise InputError(
                f"For E2NAS the budget is how many cells are scored: 1 to its {search.steps} steps, not {budget}."
            )
        self._space = search.deployed.space
        self._steps = compiled(self._steps_until, donate=True, quickly=search.kernels == "cpp")
        self._score = jax.jit(search.score)

    @functools.cached_property
    def _windows(self) -> Windows:
        return Windows(self.data)

    def working(self, directory: Path | None) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def blank_record(self) -> dict[str, Any]:
        return {"trials": [], "references": [], "visited": []}

    def done(self, state: LatentState, record: dict[str, Any]) -> int:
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

    def _walked(self, state: LatentState, record: dict[str, Any], due: int) -> LatentState:
        """One dispatch further. The visited cells are in the order of their last visits."""
        step, count = int(state.step), self.search.steps_per_dispatch
        end = min(step + count, due)
        state, archs = self._steps(state, self._windows[step // count], np.int32(end))
        visited = [*record["visited"], *map(self._space.format, np.asarray(archs)[: end - step])]
        record["visited"] = list(dict.fromkeys(visited[::-1]))[::-1]
        return state

    def advance(self, state: LatentState, record: dict[str, Any]) -> LatentState | None:
        due = (len(record["trials"]) + 1) * self.search.steps // self.budget
        if (state := self._walked(state, record, due)).step == due:
            score, loss, _ = jax.device_get(self._score(state, self._windows[0]))
            self._add_trial(record, jax.device_get(state.arch), score, loss, due)
        return state

    def _add_trial(self, record: dict[str, Any], arch: np.ndarray, score: Any, loss: Any, signal: float) -> None:
        number = len(record["trials"])
        row: Row = {"trial": number, "round": number, "arch": self._space.format(arch), "score": shortest(score)}
        row |= {"status": "ok" if math.isfinite(score + signal) else "failed", "loss": shortest(loss), "signal": signal}
        row |= {"visited": len(record["visited"]), **self.search.deployed.costs(arch)._asdict(), "kind": "estimate"}
        record["trials"].append(row)


class BestVisited(LatentRounds):
    """After the walk, the latest cells are screened with the shared weights, and the best of those are fine-tuned."""

    def __init__(self, search: LatentSearch, data: Any, budget: int | None) -> None:
        super().__init__(search, data, budget)
        self.total += _STEPS_A_TRIAL * self.budget
        self._tuned = compiled(search.tuned, quickly=search.kernels == "cpp")

    def blank_record(self) -> dict[str, Any]:
        return super().blank_record() | {"screened": []}

    def done(self, state: LatentState, record: dict[str, Any]) -> int:
        return int(state.step) + _STEPS_A_TRIAL * len(record["trials"])

    def _measured(self, state: LatentState, text: str, steps: int) -> np.ndarray:
        return np.asarray(self._tuned(state, self._windows[0], self._space.parse(text), np.int32(steps)))

    def _try(self, state: LatentState, record: dict[str, Any], text: str) -> None:
        score, loss, signal = self._measured(state, text, self.search.tuning_steps)
        self._add_trial(record, self._space.parse(text), score, loss, shortest(signal))

    def _best_first(self, record: dict[str, Any]) -> list[str]:
        signals = np.nan_to_num(np.array(record["screened"], float), nan=-np.inf)
        return [record["visited"][-1 - at] for at in np.argsort(-signals, kind="stable")]

    def advance(self, state: LatentState, record: dict[str, Any]) -> LatentState | None:
        if state.step < self.search.steps:
            return self._walked(state, record, self.search.steps)
        latest, screened = record["visited"][::-1][: SCREENED * self.budget], record["screened"]
        if len(screened) < len(latest):
            screened += [shortest(self._measured(state, text, 0)[2]) for text in latest[len(screened) :][:SCREENED]]
        elif len(record["trials"]) < len(latest):
            self._try(state, record, self._best_first(record)[len(record["trials"])])
        else:
            return None
        return state

    def cut_short(self, state: LatentState, record: dict[str, Any]) -> None:
        if texts := self._best_first(record) or record["visited"][-1:]:
            self._try(state, record, texts[0])
