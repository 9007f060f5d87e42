"""Ways to share weights among given cells, all on one compiled step."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from nasjax.data.images import Split
from nasjax.workflows.run import Run

#: Cells are repeated to this many rows, so that rounds of any size share one compilation.
_ROWS = 48
_PIECE, _PIECES = 1024, 4


class Bench:
    """A method takes a key, the cells and the steps for each, and gives (cells, pieces, 2) scores and losses."""

    def __init__(self, parts: Run) -> None:
        self.space, self.data = parts.space, jax.device_put(dataclasses.replace(parts.data, test=None))
        self.trainer = dataclasses.replace(
            parts.trainer(parts.config.final), task=parts.trainer(parts.config.final).task.sharing()
        )
        self.fresh = jax.jit(lambda key: self.trainer.start_shared(key, _ROWS, 1))
        self.advance = jax.jit(functools.partial(self.trainer.advance_shared, lanes=1))
        self.again = jax.jit(self.trainer.again)
        self.extract = jax.jit(jax.vmap(self.trainer.task.network.extract, (None, 0)))
        self.validate, self.sample = jax.jit(self.trainer.validate), jax.jit(jax.vmap(self.space.sample))

    def train(self, training: Any, cells: np.ndarray, steps: int) -> Any:
        return self.advance(self.again(training, steps), np.resize(cells, (_ROWS, cells.shape[1])), self.data, steps)

    def score(self, supernet: Any, cells: np.ndarray, tuning: int) -> np.ndarray:
        measured = []
        for cell in cells[:, None]:
            weights = self.extract(self.train(supernet, cell, tuning).state.weights, cell)
            for first in range(0, _PIECE * _PIECES, _PIECE):
                piece = Split(*(part[first : first + _PIECE] for part in self.data.validation))
                measured.append(self.validate(weights, cell, dataclasses.replace(self.data, validation=piece))[:2])
        return np.array(measured).reshape(len(cells), _PIECES, 2)

    def rounds(self, key: Any, cells: np.ndarray, steps: int, size: int, tuned: float, carried: bool = False) -> Any:
        supernet, results = self.fresh(key), []
        for group in np.split(cells, len(cells) // size):
            supernet = self.train(supernet if carried else self.fresh(key), group, round(size * steps * (1 - tuned)))
            results.append(self.score(supernet, group, round(steps * tuned)))
        return np.concatenate(results)

    def one_shot(self, key: Any, cells: np.ndarray, steps: int, tuned: float) -> np.ndarray:
        total = round(len(cells) * steps * (1 - tuned))
        supernet = self.again(self.fresh(key), total)
        for turn in range(-(-total // _ROWS)):
            drawn = self.sample(jax.random.split(jax.random.fold_in(key, turn), _ROWS))
            supernet = self.advance(supernet, drawn, self.data, _ROWS)
        return self.score(supernet, cells, round(steps * tuned))

    def halving(self, key: Any, cells: np.ndarray, steps: int, size: int, tuned: float) -> np.ndarray:
        """Half of the tuning is spread over all cells, and half over the better half, which then rank first."""
        results = []
        for group in np.split(cells, len(cells) // size):
            supernet = self.train(self.fresh(key), group, round(size * steps * (1 - tuned)))
            results.append(self.score(supernet, group, round(steps * tuned / 2)))
            better = np.argsort(results[-1][..., 1].mean(axis=1))[: size // 2]
            results[-1][better] = self.score(supernet, group[better], round(steps * tuned)) + np.array([1, -1])
        return np.concatenate(results)


def signals(measured: np.ndarray) -> dict[str, np.ndarray]:
    """What to rank by, from a method's result."""
    accuracy, loss = np.moveaxis(measured.mean(axis=-2), -1, 0)
    return {"loss": -loss, "accuracy": accuracy, "a mix": accuracy - loss / 3, "a quarter": -measured[..., 0, 1]}
