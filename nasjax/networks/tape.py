"""The cell engine: a run of equal cells as a program over a tape of node states.

Each instruction reads entries of a tape, applies a layer and adds the result to later entries. The code
for a layer is compiled once, however many cells there are, and the instructions are data. The backward
pass walks them in reverse and needs only the final tape, because an entry never changes once it is read.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from nasjax.kernels.batch_norm import Moments
from nasjax.kernels.interface import Weights
from nasjax.kernels.lowering import Lowering

#: (input, weights, moments) to (output, statistics), with tape entries joined along the channels.
Branch = Callable[[Array, Weights, Moments], tuple[Array, Array]]
Tapes = tuple[Array, ...]


@dataclasses.dataclass(frozen=True)
class InstructionSet:
    """Instructions that share their code.

    Attributes:
        branches: The functions that an instruction chooses among.
        branch_free: The same as one function, whose first argument is the choice.
        statistics_shape: Of what one instruction measures.
        width: How many adjacent entries an instruction reads.
        reads: The tape that it reads. Results always go to the last tape.
    """

    branches: Sequence[Branch]
    branch_free: Callable[[Array, Array, Weights, Moments], tuple[Array, Array]]
    statistics_shape: tuple[int, ...]
    width: int = 1
    reads: int = -1


class Instructions(NamedTuple):
    """One set's instructions. Every field has the leading shape (cells, rows)."""

    choice: Array
    source: Array
    target: Array
    active: Array
    given: Array | None


def run(
    sets: Sequence[InstructionSet],
    lowering: Lowering,
    tapes: Tapes,
    weights: Sequence[Weights],
    programs: Sequence[Instructions],
) -> tuple[Array, list[Array]]:
    """Run each cell's instructions, set by set. Returns the last tape and each set's statistics.

    Tapes are (entries, channel, row, column, batch). Weights have the leading shape of their instructions.
    """
    machine = _Machine(sets, lowering)

    def forward(tapes: Tapes, weights: list[Weights], programs: list[Instructions]) -> tuple[Any, Any]:
        tapes, statistics, pullbacks = machine.forward(tapes, weights, programs, keep=machine.keeps_pullbacks)
        # Saving a tape that no instruction reads would cost a copy when the caller writes on.
        read = {kind.reads: tapes[kind.reads] for kind in sets}
        return (tapes[-1], statistics), (read, weights, programs, statistics, pullbacks)

    def backward(saved: Any, cotangents: Any) -> tuple[Tapes, list[Weights], None]:
        inputs = tuple(jnp.zeros(shape, cotangents[0].dtype) for shape in shapes[:-1])
        return *machine.backward((*inputs, cotangents[0]), *saved), None

    @jax.custom_vjp
    def apply(tapes: Tapes, weights: list[Weights], programs: list[Instructions]) -> tuple[Array, list[Array]]:
        tapes, statistics, _ = machine.forward(tapes, weights, programs, keep=False)
        return tapes[-1], statistics

    shapes = [tape.shape for tape in tapes]
    apply.defvjp(forward, backward)
    return apply(tapes, list(weights), list(programs))


@dataclasses.dataclass(frozen=True)
class _Machine:
    sets: Sequence[InstructionSet]
    lowering: Lowering

    @property
    def keeps_pullbacks(self) -> bool:
        return bool(self.lowering.branch_free) and not self.lowering.rematerialise

    def forward(
        self, tapes: Tapes, weights: list[Weights], programs: list[Instructions], keep: bool
    ) -> tuple[Tapes, list[Array], list[Any]]:
        def instruction(kind: InstructionSet, tape: Array, row: Any) -> tuple[Array, Any]:
            own, step = row

            def apply(branch: Branch) -> tuple[Array, Any, Array]:
                x, moments = _read((*tapes[:-1], tape)[kind.reads], step.source, kind.width), Moments(step.given)
                if keep:
                    return jax.vjp(lambda x, own: branch(x, own, moments), x, own, has_aux=True)
                y, used = branch(x, own, moments)
                return y, None, used

            y, pullback, used = self._dispatch(kind, step, apply)
            return _add(tape, step.target, y), (used, pullback)

        def cell(tape: Array, rows: list[Any]) -> tuple[Array, list[Any]]:
            results = []
            for kind, (own, steps) in zip(self.sets, rows, strict=True):
                blank = jnp.zeros((len(steps.active), *kind.statistics_shape), jnp.float32), None
                tape, result = self._loop(functools.partial(instruction, kind), tape, (own, steps), blank)
                results.append(result)
            return tape, results

        tape, results = lax.scan(cell, tapes[-1], list(zip(weights, programs, strict=True)))
        return (*tapes[:-1], tape), [used for used, _ in results], [pullback for _, pullback in results]

    def backward(self, cotangents: Tapes, read: dict[int, Array], *columns: list[Any]) -> tuple[Tapes, list[Weights]]:
        def instruction(kind: InstructionSet, cotangents: Tapes, row: Any) -> tuple[Tapes, Weights]:
            own, step, used, pullback = row

            def pull_back(branch: Branch) -> tuple[Array, Weights]:
                from_output = _read(cotangents[-1], step.target, kind.statistics_shape[-1] // cotangents[-1].shape[1])
                if pullback is not None:
                    return pullback(from_output)
                x, moments = _read(read[kind.reads], step.source, kind.width), Moments(step.given, used)
                return jax.vjp(lambda x, own: branch(x, own, moments)[0], x, own)[1](from_output)

            to_x, to_own = self._dispatch(kind, step, pull_back)
            updated = list(cotangents)
            updated[kind.reads] = _add(cotangents[kind.reads], step.source, to_x)
            return tuple(updated), to_own

        def cell(cotangents: Tapes, rows: list[Any]) -> tuple[Tapes, list[Weights]]:
            gradients: list[Weights] = []
            for kind, row in reversed(list(zip(self.sets, rows, strict=True))):
                blank = jax.tree.map(jnp.zeros_like, row[0])
                cotangents, gradient = self._loop(functools.partial(instruction, kind), cotangents, row, blank, True)
                gradients.insert(0, gradient)
            return cotangents, gradients

        return lax.scan(cell, cotangents, list(zip(*columns, strict=True)), reverse=True)

    def _dispatch(self, kind: InstructionSet, step: Instructions, use: Callable[[Branch], Any]) -> Any:
        if self.lowering.branch_free:
            return use(_masked(kind, step))
        # Differentiating inside each branch avoids the residuals that a differentiated switch allocates for all.
        return lax.switch(step.choice, [functools.partial(use, branch) for branch in kind.branches])

    def _loop(self, body: Callable[..., Any], carry: Any, rows: Any, blank: Any, reverse: bool = False) -> Any:
        """A scan over a cell's instructions, which skips the inactive ones where it may branch."""
        if self.lowering.branch_free:
            return lax.scan(body, carry, rows, reverse=reverse)
        active = rows[1].active
        count, rank = active.sum(), jnp.cumsum(active)

        def turn(index: Array, state: Any) -> Any:
            row = (rank <= (count - 1 - index if reverse else index)).sum()
            carry, result = body(state[0], jax.tree.map(lambda stacked: _index(stacked, row), rows))
            return carry, jax.tree.map(
                lambda out, new: lax.dynamic_update_index_in_dim(out, new, row, 0), state[1], result
            )

        return lax.fori_loop(0, count, turn, (carry, blank))


def _masked(kind: InstructionSet, step: Instructions) -> Branch:
    def branch(x: Array, weights: Weights, moments: Moments) -> tuple[Array, Array]:
        y, used = kind.branch_free(step.choice, x, weights, moments)
        return jnp.where(step.active, y, 0), jnp.where(step.active, used, 0)

    return branch


def _index(stacked: Array, row: Array) -> Array:
    return lax.dynamic_index_in_dim(stacked, row, keepdims=False, allow_negative_indices=False)


def _read(tape: Array, start: Array, width: int) -> Array:
    return lax.dynamic_slice_in_dim(tape, start, width, allow_negative_indices=False).reshape(-1, *tape.shape[2:])


def _add(tape: Array, start: Array, values: Array) -> Array:
    entries = values.reshape(-1, *tape.shape[1:])
    before = lax.dynamic_slice_in_dim(tape, start, len(entries), allow_negative_indices=False)
    return lax.dynamic_update_slice_in_dim(tape, before + entries, start, 0, allow_negative_indices=False)
