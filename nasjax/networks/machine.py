"""Runs a tape's instructions as JAX loops, with any kernels."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from nasjax.kernels.batch_norm import Moments
from nasjax.kernels.indexing import written
from nasjax.kernels.interface import Weights
from nasjax.kernels.lowering import Lowering, kernels_used
from nasjax.networks.instructions import Branch, Instructions, InstructionSet, Tapes


@dataclasses.dataclass(frozen=True)
class Machine:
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

            read = self._reader((*tapes[:-1], tape)[kind.reads], step.source, kind.width)

            def apply(branch: Branch) -> tuple[Array, Any, list[Array]]:
                moments = Moments(step.given)
                if keep:
                    return jax.vjp(lambda x, own: branch(x, own, moments), read(), own, has_aux=True)
                y, used = branch(read(), own, moments)
                return y, None, used

            y, pullback, used = self._dispatch(kind, step, apply)
            return _add(tape, step.target, y), (jnp.stack(used).reshape(kind.statistics_shape), pullback)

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

            width = kind.statistics_shape[-1] // cotangents[-1].shape[1]
            read_cotangent = self._reader(cotangents[-1], step.target, width)
            read_input = self._reader(read[kind.reads], step.source, kind.width)

            def pull_back(branch: Branch) -> tuple[Array, Weights]:
                if pullback is not None:
                    return pullback(read_cotangent())
                moments = Moments(step.given, used)
                return jax.vjp(lambda x, own: branch(x, own, moments)[0], read_input(), own)[1](read_cotangent())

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

    def _reader(self, tape: Array, start: Array, width: int) -> Callable[[], Array]:
        """XLA fuses a read into each branch's first loop. The C++ needs a copy, which is compiled once for all."""
        if kernels_used(self.lowering) == "xla":
            return lambda: _read(tape, start, width)
        entries = _read(tape, start, width)
        return lambda: entries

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
    def branch(x: Array, weights: Weights, moments: Moments) -> tuple[Array, list[Array]]:
        y, used = kind.branch_free(step.choice, x, weights, moments)
        return jnp.where(step.active, y, 0), [jnp.where(step.active, each, 0) for each in used]

    return branch


def _index(stacked: Array, row: Array) -> Array:
    return lax.dynamic_index_in_dim(stacked, row, keepdims=False, allow_negative_indices=False)


def _read(tape: Array, start: Array, width: int) -> Array:
    return lax.dynamic_slice_in_dim(tape, start, width, allow_negative_indices=False).reshape(-1, *tape.shape[2:])


def _add(tape: Array, start: Array, values: Array) -> Array:
    entries = values.reshape(-1, *tape.shape[1:])
    before = lax.dynamic_slice_in_dim(tape, start, len(entries), allow_negative_indices=False)
    return written(tape, before + entries, start)
