"""The rounds of a composed search: ask for a batch, evaluate it piece by piece, and tell."""

import functools
import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nasjax.errors import InputError
from nasjax.runs.compilation import compiled
from nasjax.runs.windows import Windows
from nasjax.search import Info, Search, SearchState
from nasjax.storage.writing import Row, shortest
from nasjax.training.devices import place


def _checked_budget(search: Search, budget: int | None) -> int:
    size = search.searcher.batch
    if budget is None or budget != int(budget) or not 0 < budget < 2**31:
        raise InputError(f"The budget must be a positive whole number of trials, not {budget}.")
    if search.evaluator.whole_batches and budget % size:
        raise InputError(
            f"With shared weights the budget must be a multiple of the batch, {size}, not {budget}."
            f" Use {math.ceil(budget / size) * size}, or change the batch."
        )
    return budget


class BatchRounds:
    """The parts of a round are compiled apart, so a growing history never recompiles the training."""

    def __init__(self, search: Search, data: Any, budget: int | None) -> None:
        self.search, self.data, self.init = search, data, search.init
        self.budget, self.minimize = _checked_budget(search, budget), search.evaluator.minimize
        self.total = math.ceil(self.budget / search.searcher.batch) * search.steps_per_round

    @functools.cached_property
    def _windows(self) -> Windows:
        return Windows(self.data)

    def blank_record(self) -> dict[str, Any]:
        return {"trials": [], "references": [], "seconds": 0.0}

    def done(self, state: SearchState) -> int:
        return int(state.searcher.round) * self.search.steps_per_round + int(state.piece)

    def worth_saving_after_error(self, state: SearchState) -> bool:
        return self.search.evaluator.on_host and int(state.piece) > 0

    def advance(self, state: SearchState, record: dict[str, Any]) -> SearchState | None:
        if state.piece == 0:
            state = self._begin(state, len(record["trials"]))
            if not np.any(state.batch.valid):
                return None
        # A deadline can leave a checkpoint with all of a round's work done, and nothing told.
        if state.piece < self.search.steps_per_round:
            began = time.monotonic()
            state = self._work(state)
            record["seconds"] += time.monotonic() - began
        return self._end(state, record) if state.piece == self.search.steps_per_round else state

    def _begin(self, state: SearchState, trials: int) -> SearchState:
        searcher = self.search.searcher
        roomy = place(searcher.reserve(state.searcher, trials + searcher.batch))
        batch, asked = compiled(self.search.propose)(roomy, np.int32(self.budget))
        started = compiled(self.search.evaluator.start)(state.evaluator, batch)
        return place(state._replace(searcher=asked, evaluator=started, batch=batch))

    def _work(self, state: SearchState) -> SearchState:
        evaluator, index = self.search.evaluator, int(state.piece)
        if evaluator.on_host:
            step, data = evaluator.step, self.data
        else:
            step = compiled(evaluator.step, donate=True, quickly=evaluator.kernels == "cpp")
            data = self._windows[evaluator.window(index)]
        worked = step(state.evaluator, state.batch, np.int32(index), data)
        return state._replace(evaluator=jax.block_until_ready(worked), piece=jnp.int32(index + 1))

    def _end(self, state: SearchState, record: dict[str, Any]) -> SearchState:
        scores, finished = compiled(self.search.evaluator.finish)(place(state.evaluator), state.batch)
        told, info = compiled(self.search.conclude)(state.searcher, state.batch, scores)
        self._record(record, jax.device_get(info), int(state.searcher.round))
        return place(state._replace(searcher=told, evaluator=finished, piece=jnp.int32(0)))

    def _record(self, record: dict[str, Any], info: Info, number: int) -> None:
        valid = np.nonzero(info.batch.valid)[0].tolist()
        for index in valid:
            row = {"trial": len(record["trials"]), "round": number, **self._row(info, index)}
            if self.search.evaluator.estimates:
                row["seconds"] = round(record["seconds"] / len(valid), 2)
            record["trials"].append(row)
        references = dict(info.scores.references or {})
        for index, arch in enumerate(references.pop("arch", ())):
            measures = {name: shortest(values[index]) for name, values in references.items()}
            text = self.search.searcher.space.format(arch)
            record["references"].append({"kind": "reference", "round": number, "arch": text, **measures})
        record["seconds"] = 0.0

    def _row(self, info: Info, index: int) -> Row:
        evaluator, (batch, scores, costs) = self.search.evaluator, info
        arch, score = np.asarray(batch.archs[index]), shortest(scores.score[index])
        succeeded = math.isfinite(score) and math.isfinite(scores.signal[index])
        row: Row = {"arch": self.search.searcher.space.format(arch), "score": score}
        row["status"] = "ok" if succeeded else "failed"
        columns = {**scores.columns, "cost": costs}
        if evaluator.estimates:
            columns["signal"] = scores.signal
        row |= {name: shortest(values[index]) for name, values in columns.items() if np.isfinite(values[index])}
        row |= evaluator.describe(arch, self.data)
        if evaluator.estimates:
            row["kind"] = "estimate"
        if batch.forecast is not None and np.isfinite(batch.forecast[index]).all():
            # The searcher forecasts what it is told: a signal, or minus a score that is minimised.
            sign = -1 if evaluator.minimize and not evaluator.estimates else 1
            points = sorted(sign * batch.forecast[index])
            row |= dict(zip(("forecast_low", "forecast", "forecast_high"), map(shortest, points), strict=True))
        return row
