"""Training each candidate alone at its true size, with a program and weights of its own."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.data.images import Images, Split, resized
from nasjax.evaluators.evaluator import Scores
from nasjax.networks.network import Parameters
from nasjax.searchers.searcher import Batch
from nasjax.training.devices import place
from nasjax.training.programs import Programs, programs_for
from nasjax.training.trainer import Trainer, Training

#: A candidate's training is so many pieces of work, between which a checkpoint can fall.
_PIECES = 4
_MOST_EXAMPLES = 2**15


class Survivor(NamedTuple):
    """One of the best candidates so far. An empty place has the signal minus infinity."""

    arch: Array
    signal: Array
    weights: Parameters


class TrueSizeState(NamedTuple):
    """Its arrays change their shapes from one candidate to the next.

    Attributes:
        key: Decides the initial weights and the batches.
        training: Of the candidate in hand.
        measured: (3, batch) score, validation loss and training loss of the round's candidates.
        survivors: The best candidates, best first, with the weights that they can go on from.
    """

    key: Array
    training: Training
    measured: Array
    survivors: tuple[Survivor, ...]


def true_size_parts(trainer: Trainer, steps_of: Callable[[np.ndarray], int], survivors: int) -> dict[str, Any]:
    """The functions of an `Evaluator` that trains a candidate for `steps_of(arch)` steps."""
    shrunk: dict[tuple[int, ...], tuple[Images, Images]] = {}

    def seen_by(programs: Programs, data: Images) -> Images:
        """At the candidate's resolution. It is kept for the next, and so is no larger than a short training needs."""
        shape = programs.trainer.task.network.input_shape  # type: ignore[attr-defined]
        if shape not in shrunk or shrunk[shape][0] is not data:
            validation = Split(*(part[: trainer.task.validation_size] for part in data.validation))  # type: ignore[attr-defined]
            train = Split(*(part[:_MOST_EXAMPLES] for part in data.train))
            few = Images(train, validation, None, data.mean, data.std, data.classes, data.value_range)
            shrunk[shape] = data, place(resized(few, shape))
        return shrunk[shape][1]

    def init(key: Array, size: int) -> TrueSizeState:
        arch = np.zeros(len(trainer.task.network.space.sizes), np.int32)
        form = jax.eval_shape(trainer.at_true_size(arch).start_alone, key, arch[None])
        blank = form._replace(key=None)
        blank = jax.tree.map(lambda leaf: jnp.zeros(1, leaf.dtype), blank)._replace(key=key)
        nobody = Survivor(jnp.asarray(arch), jnp.float32(-jnp.inf), blank.state.weights)
        return TrueSizeState(key, blank, jnp.zeros((3, size)), (nobody,) * survivors)

    def step(state: TrueSizeState, batch: Batch, index: Array, data: Images) -> TrueSizeState:
        row, piece = divmod(int(index), _PIECES)
        if not np.asarray(batch.valid)[row]:
            return state
        archs = np.asarray(batch.archs)[row : row + 1]
        programs, steps = programs_for(trainer, archs), steps_of(archs[0])
        training = programs.start(state.key, archs, steps) if piece == 0 else jax.tree.map(jnp.copy, state.training)
        training = programs.advance(training, archs, seen_by(programs, data), np.int32(math.ceil(steps / _PIECES)))
        if piece < _PIECES - 1:
            return state._replace(training=training)
        score, loss, _ = programs.validate(training.state.weights, archs, seen_by(programs, data))
        measured = np.array(state.measured)
        measured[:, row] = np.nan if np.any(training.failed) else np.concatenate([score, loss, training.losses])
        signal = np.nan_to_num(_signal(measured)[row], nan=-np.inf)
        entrants = [*state.survivors, Survivor(archs[0], signal, training.state.weights)]  # type: ignore[arg-type]
        best = sorted(entrants, key=lambda survivor: -float(survivor.signal))[:survivors]
        return TrueSizeState(state.key, training, measured, tuple(best))  # type: ignore[arg-type]

    def finish(state: TrueSizeState, batch: Batch) -> tuple[Scores, TrueSizeState]:
        return Scores(state.measured[0], _signal(state.measured), {"loss": state.measured[1]}), state

    return {
        "init": init,
        "start": lambda state, batch: state,
        "step": step,
        "steps": lambda size: size * _PIECES,
        "finish": finish,
        "on_host": True,
    }


def _signal(measured: Any) -> Any:
    return -(measured[1] + measured[2]) / 2
