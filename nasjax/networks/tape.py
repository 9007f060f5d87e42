"""The cell engine: a run of equal cells as a program over a tape of node states.

Each instruction reads entries of a tape, applies a layer and adds the result to later entries. The code
for a layer is compiled once, however many cells there are, and the instructions are data. The backward
pass walks them in reverse and needs only the final tape, because an entry never changes once it is read.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from nasjax.kernels.cpp.kernels import CppKernels
from nasjax.kernels.interface import Kernels, Weights
from nasjax.kernels.lowering import Lowering
from nasjax.networks.cpp_machine import CppMachine
from nasjax.networks.instructions import Instructions, InstructionSet, Tapes
from nasjax.networks.machine import Machine


def run(
    sets: Sequence[InstructionSet],
    lowering: Lowering,
    kernels: Kernels,
    tapes: Tapes,
    weights: Sequence[Weights],
    programs: Sequence[Instructions],
) -> tuple[Array, list[Array]]:
    """Run each cell's instructions, set by set. Returns the last tape and each set's statistics.

    A tape stacks the kernels' arrays. Weights have the leading shape of their instructions.
    """
    machine = _machine(sets, lowering, kernels, weights)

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


def _machine(
    sets: Sequence[InstructionSet], lowering: Lowering, kernels: Kernels, weights: Sequence[Weights]
) -> Machine | CppMachine:
    """The C++ runs whole cells by itself, unless gates or other devices' statistics come between its filters."""
    gated = any("gate" in own for own in weights)
    if isinstance(kernels, CppKernels) and kernels.data_axis is None and not gated and not lowering.branch_free:
        return CppMachine(sets, kernels.batch)
    return Machine(sets, lowering)
