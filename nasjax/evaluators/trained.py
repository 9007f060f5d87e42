"""Evaluators that train: each cell alone, or a round's cells in one supernet."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.core.evaluator import Evaluator, Pieces, Scores, group_of, with_description
from nasjax.core.network import Network, Parameters
from nasjax.core.searcher import Batch
from nasjax.core.space import fixed_archs
from nasjax.core.task import Task
from nasjax.errors import InputError, require_not_negative, require_positive
from nasjax.evaluators.in_turn import (
    Lesson,
    always,
    costs_of,
    finish_alone,
    for_any_fidelities,
    in_turn,
    training_facts,
)
from nasjax.evaluators.tuning import SETTLED_AFTER, favouring_size, merit_of, tuning_of
from nasjax.identity import Record, given
from nasjax.kernels.lowering import Lowering
from nasjax.networks.convnet import ConvNetwork
from nasjax.networks.masked import MaskedNetwork
from nasjax.training.recipe import Recipe
from nasjax.training.trainer import Companions, Trainer, Training, lanes_with


class AloneState(NamedTuple):
    """A round of cells that train alone.

    Attributes:
        key: Decides the initial weights and the batches, alike for every cell.
        training: Of the group of cells now in the lanes.
        measured: (3, batch) score, validation loss and training loss.
    """

    key: Array
    training: Training
    measured: Array


class SharedState(NamedTuple):
    """A round of cells that share a supernet.

    Attributes:
        key: Decides the initial weights and the batches, alike for every round.
        training: Of the round's supernet.
        references: (references, length) cells that take part in every round.
        anchors: (references,) their merits in the first round.
        measured: (3, batch + references) score, validation loss and training loss.
    """

    key: Array
    training: Training
    references: Array
    anchors: Array
    measured: Array


def _measure(
    trainer: Trainer, weights: Parameters, archs: Array, failed: Array, trained: Array | None, data: Any
) -> Array:
    """Validate cells. One that has no training loss of its own gets its validation loss twice."""
    score, loss, _ = trainer.validate(weights, archs, data)
    return jnp.where(failed[None], jnp.nan, jnp.stack([score, loss, loss if trained is None else trained]))


def round_offset(changes: Array) -> Array:
    """Average the references' changes, and shrink that to nothing within two standard errors. NaN is left out.

    Subtracting a mean that is mostly noise would add that noise to every cell of the round.
    """
    count, mean = jnp.isfinite(changes).sum(), jnp.nanmean(changes)
    squared_error = jnp.nanvar(changes) / jnp.maximum(count - 1, 1)
    return jnp.nan_to_num(mean * jnp.maximum(1 - 4 * squared_error / mean**2, 0), posinf=0, neginf=0)


def alone(
    task: Task,
    recipe: Recipe,
    *,
    lanes: int = 1,
    lowering: Lowering | None = None,
    deployed: Network | None = None,
    steps: Callable[[np.ndarray], int] | None = None,
    survivors: int = 0,
    favourite: np.ndarray | None = None,
    dispatch: int | None = None,
) -> Evaluator:
    """Train each cell from scratch, and score it on the validation split.

    Every cell gets the same initial draws and the same batches. The searcher is told minus the mean of the
    validation loss and the late training loss. For a searcher with `fidelities`, the highest has the recipe's steps,
    and each other its share of them.

    Args:
        task: The network, its batches and its score.
        recipe: For each cell.
        lanes: How many train side by side. Convnets then run in their masked form.
        lowering: How the network is turned into device code. None follows the platform.
        deployed: The network whose costs are recorded, if it is not the task's.
        steps: For convnets: from an architecture to the length of its training, in place of the recipe's. Each
            further fidelity trains as long again, from the weights that were kept.
        survivors: For convnets: the state keeps the weights of so many of the best, to go on from.
        favourite: An architecture that always has one of two or more such places, if it was tried.
        dispatch: For cells: the steps in one piece of work. By default a few seconds' on a CPU.

    Returns:
        An evaluator. The search's `data` is the task's: `Dataset` or `Text`. For convnets, which are compiled
        one by one or a resolution at a time, its `step` runs on the host.
    """
    require_positive(lanes=lanes, dispatch=dispatch)
    require_not_negative(survivors=survivors)
    if isinstance(task.network, ConvNetwork) and lanes > 1:
        task = dataclasses.replace(task, network=task.network.masked())  # type: ignore[type-var]
    trainer = Trainer(task, recipe, lowering or Lowering())
    if isinstance(task.network, ConvNetwork | MaskedNetwork):
        length = steps or (lambda arch: recipe.steps)
        evaluator = in_turn(
            trainer,
            lambda arch, *_: Lesson(trainer, length(arch)),
            lanes=lanes,
            survivors=survivors,
            incumbent=favourite,
        )
        if steps is not None:
            some_archs = [np.array(task.network.space.sizes) // part for part in (2, 3)]
            evaluator.facts.settings["steps"] = given(list(map(steps, some_archs)))
        return with_description(evaluator, lambda arch, columns: (deployed or task.network).costs(arch)._asdict())
    if steps is not None or survivors:
        raise InputError("steps and survivors are for convnets. Cells all train for the recipe's steps.")
    count = dispatch or trainer.steps_per_dispatch(lanes)
    pieces = math.ceil(recipe.steps / count)

    def init(key: Array, size: int) -> AloneState:
        archs = jnp.zeros((lanes, len(task.network.space.sizes)), jnp.int32)
        return AloneState(key, trainer.start_alone(key, archs), jnp.zeros((3, size)))

    def step(state: AloneState, batch: Batch, index: Array, data: Any) -> AloneState:
        rows, archs = group_of(batch.archs, index // pieces, lanes)
        wanted = batch.valid[rows].any()
        training = lax.cond(index % pieces == 0, lambda: trainer.start_alone(state.key, archs), lambda: state.training)
        training = trainer.advance_alone(training, archs, data, jnp.where(wanted, count, 0))
        measured = lax.cond(
            wanted & (index % pieces == pieces - 1),
            lambda: _measure(trainer, training.state.weights, archs, training.failed, training.losses, data),
            lambda: jnp.zeros((3, lanes)),
        )
        return AloneState(state.key, training, state.measured.at[:, rows].set(measured))

    def join(state: AloneState, other: AloneState, batch: Batch, group: int) -> AloneState:
        rows, _ = group_of(batch.archs, jnp.int32(group), lanes)
        return other._replace(measured=state.measured.at[:, rows].set(other.measured[:, rows]))

    settings = {"name": "alone", "lanes": lanes, "dispatch": dispatch}
    is_small = lanes == 1 and trainer.is_small
    facts = training_facts(trainer, settings, Pieces(each=pieces, lanes=lanes), is_small=is_small)
    evaluator = Evaluator(init, step, finish_alone, facts, describe=costs_of(deployed or task.network), join=join)
    return for_any_fidelities(evaluator, trainer, always(Lesson(trainer, recipe.steps)))


def shared(
    task: Task,
    recipe: Recipe,
    *,
    lanes: int = 1,
    references: int = 2,
    fine_tuning: float = 0.2,
    settled_after: int = SETTLED_AFTER,
    size_prior: float = 0.0,
    rate_by_size: bool = False,
    companions: Companions | None = None,
    lowering: Lowering | None = None,
    deployed: Network | None = None,
    dispatch: int | None = None,
) -> Evaluator:
    """Train one fresh supernet on each round's cells, and score each with batch-norm statistics of its own.

    The searcher is told minus the mean of the validation loss and the fine-tuning's loss, less the round's offset.

    Args:
        task: The network, its batches and its score.
        recipe: For the supernet of one round.
        lanes: K, the sub-architectures in one step.
        references: Random cells that take part in every round. The change in their losses gives the offset.
        fine_tuning: Before it is scored, each cell trains a copy of the supernet by itself, for this share of
            the recipe's steps. Zero is BONAS as published.
        settled_after: The longer a supernet trains beyond so many steps, the lower is the fine-tuning's rate, and the
            nearer its length to 100 steps. Zero turns that off.
        size_prior: A cell's losses count for this share less with each e-fold of its parameters.
        rate_by_size: The learning rate falls sooner for small cells than for large ones, which are slower to learn.
        companions: Further cells for each step, such as `e2nas.complementation` or `training.sandwich` gives.
        lowering: How the network is turned into device code. None follows the platform.
        deployed: The network whose costs are recorded, if it is not the task's.
        dispatch: The steps in one piece of work. By default a few seconds' on a CPU.

    Returns:
        An evaluator of whole batches. The search's `data` is the task's: `Dataset` or `Text`.
    """
    require_positive(lanes=lanes, dispatch=dispatch)
    require_not_negative(references=references, fine_tuning=fine_tuning, settled_after=settled_after)
    require_not_negative(size_prior=size_prior)
    trainer = Trainer(task.sharing(), recipe, lowering or Lowering())
    network = trainer.task.network
    width = lanes_with(companions, lanes, network.space)
    count = dispatch or trainer.steps_per_dispatch(width)
    pieces = math.ceil(recipe.steps / count)
    tuning, rate = tuning_of(recipe, fine_tuning, settled_after)
    scored = 1 if fine_tuning else lanes

    def init(key: Array, size: int) -> SharedState:
        keys = jax.random.split(jax.random.fold_in(key, 3), max(references, 1))
        cells = jax.vmap(network.space.sample)(keys)
        training = trainer.start_shared(key, size + references, width)
        return SharedState(
            key, training, cells, jnp.full(len(cells), np.float32("nan")), jnp.zeros((3, size + references))
        )

    def start(state: SharedState, batch: Batch) -> SharedState:
        """Every round starts from the same weights and sees the same batches, which keeps its offset small."""
        return state._replace(training=trainer.start_shared(state.key, len(batch.archs) + references, width))

    def cells_of(state: SharedState, batch: Batch) -> Array:
        return jnp.concatenate([batch.archs, state.references[:references]])

    def recorded(
        state: SharedState, rows: Array, group: Array, tuned: Training | None, weights: Parameters, data: Any
    ) -> SharedState:
        failed, losses = state.training.failed[rows], None
        if tuned is not None:
            failed, losses = failed | tuned.failed, tuned.losses
        measured = _measure(trainer, weights, group, failed, losses, data)
        return state._replace(measured=state.measured.at[:, rows].set(measured))

    def step_in_one_lane(state: SharedState, batch: Batch, index: Array, data: Any) -> SharedState:
        """A cell is fine-tuned by the supernet's own step, which is then compiled only once."""
        archs, sharing = cells_of(state, batch), index < pieces
        rows, group = group_of(archs, jnp.maximum(index - pieces, 0), 1)
        training = lax.cond(sharing, lambda: state.training, lambda: trainer.again(state.training, tuning))
        cells = jnp.where(sharing, archs, group)
        length, share = jnp.where(sharing, count, tuning), jnp.where(sharing, 1.0, rate)
        training = trainer.advance_shared(training, cells, data, length, 1, companions, share, rate_by_size and sharing)

        def score() -> SharedState:
            weights = jax.vmap(network.extract, (None, 0))(training.state.weights, group)
            tuned = training._replace(failed=training.failed.any(), losses=training.losses[:1])
            return recorded(state, rows, group, tuned, weights, data)

        return lax.cond(sharing, lambda: state._replace(training=training), score)

    def step_in_groups(state: SharedState, batch: Batch, index: Array, data: Any) -> SharedState:
        """The cells are fine-tuned and scored side by side."""
        archs, place = cells_of(state, batch), jnp.maximum(index - pieces, 0)
        rows, group = group_of(archs, place * scored // lanes, lanes)

        def share() -> SharedState:
            training = trainer.advance_shared(
                state.training, archs, data, count, lanes, companions, by_size=rate_by_size
            )
            return state._replace(training=training)

        def score() -> SharedState:
            apart = trainer.apart(state.training, group, tuning)
            tuned = trainer.advance_alone(apart, group, data, tuning, rate) if fine_tuning else None
            return recorded(state, rows, group, tuned, (tuned or apart).state.weights, data)

        # With fine-tuning each cell counts as a piece, as stored runs have it. A group's work falls on its last.
        is_last = (place + 1) * scored > rows[-1]
        return lax.switch(jnp.where(index < pieces, 0, 1 + is_last), [share, lambda: state, score])

    def join(state: SharedState, other: SharedState, batch: Batch, group: int) -> SharedState:
        return state._replace(measured=state.measured.at[:, group].set(other.measured[:, group]))

    def finish(state: SharedState, batch: Batch) -> tuple[Scores, SharedState]:
        size = len(batch.archs)
        (score, reference_score), (loss, reference_loss) = (jnp.split(row, [size]) for row in state.measured[:2])
        params = jax.vmap(network.costs)(cells_of(state, batch)).params if size_prior else 1
        merit, reference_merit = jnp.split(favouring_size(merit_of(*state.measured[1:]), params, size_prior), [size])
        if not references:
            return Scores(score, merit, {"loss": loss}), state
        anchors = jnp.where(jnp.isfinite(state.anchors), state.anchors, reference_merit)
        offset = round_offset(reference_merit - anchors)
        remeasured = {"arch": state.references, "score": reference_score, "loss": reference_loss}
        columns = {"loss": loss, "offset": jnp.broadcast_to(offset, loss.shape)}
        scores = Scores(score, merit - offset, columns, remeasured | {"signal": reference_merit})
        return scores, state._replace(anchors=anchors)

    settings: Record = {"name": "shared", "lanes": lanes, "references": references, "fine_tuning": fine_tuning}
    settings |= {"companions": companions is not None, "dispatch": dispatch}
    settings |= {"settled_after": settled_after} if rate != 1 else {}
    settings |= {"size_prior": size_prior} if size_prior else {}
    settings |= {"rate_by_size": True} if rate_by_size else {}
    if companions is not None:
        previous, chosen = np.split(fixed_archs(network.space), 2)
        settings["accompanied_by"] = given(*jax.jit(companions)(jax.random.key(0), previous, chosen))
    layout = Pieces(shared=pieces, lanes=scored, references=references)
    facts = training_facts(trainer, settings, layout, whole_batches=True, is_small=trainer.is_small)
    step = step_in_one_lane if fine_tuning and lanes == 1 else step_in_groups
    return Evaluator(init, step, finish, facts, start, costs_of(deployed or network), join if lanes == 1 else None)
