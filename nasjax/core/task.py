"""A task joins a network to its data: how to make a batch, what to minimise, and how to validate."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from jax import Array

from nasjax.core.network import Network, Parameters
from nasjax.kernels.lowering import Context

if TYPE_CHECKING:
    import chex

#: Each task chooses these pytrees for itself, and all other code only hands them on.
Data = Any
Batch = Any
Carry = Any


class Measured(NamedTuple):
    """A network's results on the validation split.

    Attributes:
        score: In the user's terms: accuracy as a fraction, or perplexity.
        loss: Mean cross-entropy.
        statistics: What inference needs beside the weights.
    """

    score: Array
    loss: Array
    statistics: "chex.ArrayTree"


class Task(Protocol):
    """A network with its batches, loss and validation.

    Every array of a batch and of a carry has the examples on its first axis, so devices can divide it.
    """

    @property
    def network(self) -> Network:
        """The network that is trained."""

    @property
    def batch_size(self) -> int:
        """The length of the first axis of a batch."""

    @property
    def examples(self) -> int:
        """The images or tokens in a batch."""

    @property
    def minimize(self) -> bool:
        """Whether a lower score is better."""

    def sharing(self) -> Self:
        """Give the task of this network's supernet."""

    def initial_carry(self) -> Carry:
        """Make the first of the values that one step hands to the next, beside the weights."""

    def batch(self, data: Data, key: Array, step: Array, steps: Array) -> Batch:
        """Draw the training batch of one step out of `steps`, with all its noise. `key` is the same for every step."""

    def loss(
        self, weights: Parameters, arch: Array, carry: Carry, batch: Batch, context: Context
    ) -> tuple[Array, Carry]:
        """Compute the mean loss over this device's examples, and the next carry."""

    def validation_batches(self, data: Data) -> Batch:
        """Cut the validation split into arrays of shape (batches, examples, ...)."""

    def validate(self, weights: Parameters, arch: Array, batches: Batch, context: Context) -> Measured:
        """Score one architecture on all of `validation_batches`."""
