"""Runs a tape's instructions with one C++ call for each cell and set. It does what `Machine` does."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from jax import Array, lax

from nasjax.kernels.cpp.chains import CppChains
from nasjax.kernels.interface import Weights
from nasjax.networks.instructions import Instructions, InstructionSet, Tapes


@dataclasses.dataclass(frozen=True)
class CppMachine:
    sets: Sequence[InstructionSet]
    batch: int
    keeps_pullbacks: bool = True

    def _prepare(
        self, weights: list[Weights], programs: list[Instructions], entry_channels: int
    ) -> tuple[list[CppChains], list[tuple[Any, ...]]]:
        """For each set, its calls, and its instructions, weights and given statistics as they take them."""
        calls, operands = [], []
        for kind, own, program in zip(self.sets, weights, programs, strict=True):
            channels, leading = kind.statistics_shape[-1], program.active.shape
            chains = CppChains(kind.chains, own, self.batch, channels, kind.width, channels // entry_channels)
            given = None if program.given is None else program.given.reshape(*leading, -1)
            instructions = chains.instructions(program.choice, program.source, program.target, program.active)
            calls.append(chains)
            operands.append((instructions, chains.joined(own, leading), given))
        return calls, operands

    def forward(
        self, tapes: Tapes, weights: list[Weights], programs: list[Instructions], keep: bool
    ) -> tuple[Tapes, list[Array], list[Array]]:
        calls, operands = self._prepare(weights, programs, tapes[-1].shape[1])

        def cell(tape: Array, rows: list[Any]) -> tuple[Array, Any]:
            statistics, tickets = [], []
            for kind, chains, row in zip(self.sets, calls, rows, strict=True):
                instructions, own, given = row
                other = None if kind.reads == -1 else tapes[kind.reads]
                tape, used, kept = chains.forward(
                    instructions, own, given, other, tape, math.prod(kind.statistics_shape), keep
                )
                tickets.append(kept)
                statistics.append(used.reshape(-1, *kind.statistics_shape))
            return tape, (statistics, tickets)

        tape, (statistics, tickets) = lax.scan(cell, tapes[-1], operands)
        return (*tapes[:-1], tape), statistics, tickets

    def backward(
        self,
        cotangents: Tapes,
        read: dict[int, Array],
        weights: list[Weights],
        programs: list[Instructions],
        statistics: list[Array],
        tickets: list[Array],
    ) -> tuple[Tapes, list[Weights]]:
        calls, operands = self._prepare(weights, programs, cotangents[-1].shape[1])

        def cell(cotangents: Tapes, rows: list[Any]) -> tuple[Tapes, list[Array]]:
            updated, gradients = list(cotangents), []
            for kind, chains, row in reversed(list(zip(self.sets, calls, rows, strict=True))):
                (instructions, own, given), used, kept = row
                to_other = None if kind.reads == -1 else updated[-1]
                updated[kind.reads], gradient = chains.backward(
                    instructions,
                    own,
                    given,
                    used.reshape(len(used), -1),
                    read[kind.reads],
                    to_other,
                    updated[kind.reads],
                    kept,
                )
                gradients.append(gradient)
            return tuple(updated), gradients[::-1]

        cotangents, gradients = lax.scan(
            cell, cotangents, list(zip(operands, statistics, tickets, strict=True)), reverse=True
        )
        return cotangents, [chains.apart(gradient) for chains, gradient in zip(calls, gradients, strict=True)]
