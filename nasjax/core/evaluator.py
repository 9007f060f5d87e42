"""What every evaluator is: a bounded number of steps that end in a score for each architecture of a batch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.calling import UserFunction
from nasjax.core.searcher import Batch, Searcher
from nasjax.core.space import Space
from nasjax.core.task import Task
from nasjax.identity import Record


class Scores(NamedTuple):
    """The outcome of a round. Every array is (batch,).

    Attributes:
        score: In the user's terms. NaN or infinity for a failure.
        merit: What the searcher is told; higher is better. `trials.csv` has it as `signal`.
        columns: Anything else to record for each trial. `cost` is told to the searcher too.
        references: Architectures measured beside the batch, under `arch`, with their own columns.
    """

    score: Array
    merit: Array
    columns: dict[str, Array]
    references: dict[str, Array] | None = None


class Pieces(NamedTuple):
    """How a round's work is cut up: some pieces for all its architectures, and then as many for each group of them.

    Attributes:
        shared: The first pieces, such as a supernet's training.
        each: The pieces of one group.
        lanes: The architectures in a group. None is the whole batch.
        references: Architectures that take part beside the batch.
        spare_groups: How many more groups there may be, because some architectures cannot share one.
    """

    shared: int = 0
    each: int = 1
    lanes: int | None = 1
    references: int = 0
    spare_groups: int = 0

    def groups(self, size: int) -> int:
        """Count the groups of a batch of this size."""
        field = size + self.references
        return min(field, math.ceil(field / (self.lanes or field)) + self.spare_groups)

    def within_group(self, index: int) -> int:
        """Number a piece as if its group were the first, so that every group sees the same part of streamed data."""
        return index if index < self.shared else self.shared + (index - self.shared) % self.each


class Facts(NamedTuple):
    """What a loop needs to know of an evaluator.

    Attributes:
        settings: What it was made from, as plain values. A run is resumed only with the same.
        space: The space that it can score, or None for any.
        task: The one that it trains, if any.
        function: The user's function that it calls, if any.
        minimize: Whether a lower score is better.
        estimates: Whether a score only stands in for that of the architecture trained in full.
        whole_batches: Whether a score depends on the rest of its batch.
        on_host: Whether `step` must be called outside `jit`.
        kernels: Those that do the work of `step`. Around `cpp`, it can be compiled with less effort.
        is_small: Whether a step is too short to fill a CPU's cores, so that groups are better off side by side.
        fidelities: The prices of a searcher's fidelities, once it is paired with one that has them.
    """

    settings: Record
    pieces: Pieces = Pieces()
    space: Space | None = None
    task: Task | None = None
    function: UserFunction | None = None
    minimize: bool = False
    estimates: bool = False
    whole_batches: bool = False
    on_host: bool = False
    kernels: str = "xla"
    is_small: bool = False
    fidelities: tuple[float, ...] = ()


class Evaluator(NamedTuple):
    """Pure functions that score a batch, and the facts about them.

    Attributes:
        init: `init(key, batch_size)` gives a state.
        step: `step(state, batch, index, data)` does the round's piece of work number `index`.
        finish: `finish(state, batch)` gives the round's `Scores` and the state.
        facts: How its work is cut into pieces, what its scores mean, and what it was made from.
        start: `start(state, batch)` gives the state at the start of a round.
        describe: `describe(arch, fidelity, data)`, on the host, gives columns that need no evaluation or are exact.
        join: If groups train apart: `join(state, other, batch, group)` takes that group's results from a state in
            which only it has worked.
        paired: If it depends on its searcher: `paired(searcher)` gives the searcher and the evaluator to compose, or
            None if both are right as they are.
    """

    init: Callable[[Array, int], chex.ArrayTree]
    step: Callable[..., chex.ArrayTree]
    finish: Callable[..., tuple[Scores, chex.ArrayTree]]
    facts: Facts
    start: Callable[..., chex.ArrayTree] = lambda state, batch: state
    describe: Callable[[np.ndarray, int, Any], Record] = lambda arch, fidelity, data: {}
    join: Callable[..., chex.ArrayTree] | None = None
    paired: Callable[[Searcher], tuple[Searcher, "Evaluator"] | None] | None = None

    def steps(self, size: int) -> int:
        """Count the pieces of work in a round.

        Args:
            size: The rows of a batch.

        Returns:
            How often `step` is called between `start` and `finish`.
        """
        pieces = self.facts.pieces
        return pieces.shared + pieces.groups(size) * pieces.each


def group_of(archs: Array, number: Array, lanes: int) -> tuple[Array, Array]:
    """Give the rows of one group of lanes, and their architectures. A short last group repeats its last."""
    rows = jnp.minimum(number * lanes + jnp.arange(lanes), len(archs) - 1)
    return rows, archs[rows]


def changed(evaluator: Evaluator, again: Callable[[Evaluator], Evaluator], **functions: Any) -> Evaluator:
    """Replace some of an evaluator's functions. `again` makes the same change to the one that its pairing gives."""
    pair = evaluator.paired

    def paired(searcher: Searcher) -> tuple[Searcher, Evaluator] | None:
        both = pair(searcher) if pair else None
        return both and (both[0], again(both[1]._replace(paired=None)))

    return evaluator._replace(paired=pair and paired, **functions)


def with_description(evaluator: Evaluator, more: Callable[[np.ndarray, Record], Record]) -> Evaluator:
    """Record `more(arch, columns)` for each trial, in place of the columns that the evaluator describes it by."""

    def describe(arch: np.ndarray, fidelity: int, data: Any) -> Record:
        return more(arch, evaluator.describe(arch, fidelity, data))

    return changed(evaluator, lambda inner: with_description(inner, more), describe=describe)


def with_cost(evaluator: Evaluator, cost: Callable[[Array], Array] | None) -> Evaluator:
    """Record a JAX function of the architecture as each trial's cost."""
    if cost is None:
        return evaluator

    def finish(state: chex.ArrayTree, batch: Batch) -> tuple[Scores, chex.ArrayTree]:
        scores, state = evaluator.finish(state, batch)
        return scores._replace(columns=scores.columns | {"cost": jax.vmap(cost)(batch.archs)}), state

    return changed(evaluator, lambda inner: with_cost(inner, cost), finish=finish)
