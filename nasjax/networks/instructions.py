"""What the cell engine runs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jax import Array

from nasjax.kernels.batch_norm import Moments
from nasjax.kernels.chain import Chain
from nasjax.kernels.interface import Weights

#: (input, weights, moments) to (output, each batch norm's statistics), with tape entries joined along the channels.
Branch = Callable[[Array, Weights, Moments], tuple[Array, list[Array]]]
Tapes = tuple[Array, ...]


@dataclasses.dataclass(frozen=True)
class InstructionSet:
    """Instructions that share their code.

    Attributes:
        branches: The functions that an instruction chooses among.
        chains: The same as data, without any gate. None is zero.
        branch_free: The same as one function, whose first argument is the choice.
        statistics_shape: Of what one instruction measures.
        width: How many adjacent entries an instruction reads.
        reads: The tape that it reads. Results always go to the last tape.
    """

    branches: Sequence[Branch]
    chains: Sequence[Chain | None]
    branch_free: Callable[[Array, Array, Weights, Moments], tuple[Array, list[Array]]]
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
