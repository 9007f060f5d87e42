"""A language model around a searched recurrent cell, with tied embeddings."""

import dataclasses
import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.core.network import AnyArray, Costs, Parameters
from nasjax.errors import require_positive, unknown
from nasjax.identity import Record, identify, record
from nasjax.importing import Late
from nasjax.kernels.derivatives import rows_of
from nasjax.networks import recurrent_cell
from nasjax.networks.network import uniform
from nasjax.spaces.recurrent import ACTIVATIONS, Recurrent

chex = Late("chex")

_EMBEDDING_BOUND = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecurrentNetwork:
    """A language model around a searched cell.

    With (u, c) = W h_p, a node's state is h_p + sigmoid(c) (f(u) - h_p). The output is the mean of the leaves.

    Attributes:
        space: The cells that it can be built around.
        hidden: The width of the states and of the embeddings.
        vocabulary: How many words there are.
        shared: Normalise the states as a supernet does, since chains of identities and ReLUs explode.
    """

    space: Recurrent
    hidden: int
    vocabulary: int
    shared: bool = False

    def __post_init__(self) -> None:
        require_positive(hidden=self.hidden, vocabulary=self.vocabulary)
        for name in set(self.space.activations) - set(ACTIVATIONS):
            raise unknown("trainable activation", name, ACTIVATIONS)

    def _identity(self) -> Record:
        sizes = {"hidden": self.hidden, "vocabulary": self.vocabulary, "shared": self.shared}
        return record("RecurrentNetwork", space=identify(self.space), **sizes)

    def sharing(self) -> Self:
        """Give the variant that a supernet holds.

        Returns:
            A copy that normalises its states.
        """
        return dataclasses.replace(self, shared=True)

    def _init(self, key: Array, inputs: tuple[int, ...], nodes: tuple[int, ...]) -> Parameters:
        kernel = (self.hidden, 2 * self.hidden)
        cell = {"input": (*inputs, *kernel), "nodes": (*nodes, *kernel)}
        draws = uniform(key, {"embedding": (self.vocabulary, self.hidden), "cell": cell})
        return {
            "words": {"embedding": _EMBEDDING_BOUND * draws["embedding"], "offset": jnp.zeros(self.vocabulary)},
            "cell": {name: draw / math.sqrt(self.hidden) for name, draw in draws["cell"].items()},
        }

    def init(self, key: Array, arch: Array) -> Parameters:
        """Draw weights for one architecture.

        Args:
            key: Decides the draws.
            arch: (length,) the architecture. All have weights of one shape, and get the same draws.

        Returns:
            The embedding and the output's offset under `words`, and the kernels under `cell`.
        """
        return self._init(key, (), (self.space.nodes,))

    def init_supernet(self, key: Array) -> Parameters:
        """Draw weights for every architecture.

        Args:
            key: Decides the draws.

        Returns:
            The embedding under `words`, and under `cell` a kernel for each node, predecessor and activation.
        """
        return self._init(
            key, (len(self.space.activations),), (sum(self.space.sizes[1::2]) * len(self.space.activations),)
        )

    def _rows(self, arch: Array) -> Array:
        count = len(self.space.activations)
        edges = np.cumsum([0, *self.space.sizes[1:-1:2]]) + arch[1::2]
        return edges * count + jnp.minimum(arch[::2], count - 1)

    def extract(self, supernet: Parameters, arch: Array) -> Parameters:
        """Take one architecture's part of a supernet.

        Args:
            supernet: As `init_supernet` gives it.
            arch: (length,) the architecture.

        Returns:
            Weights shaped as `init` gives them.
        """
        cell, rows = supernet["cell"], {"input": arch[0], "nodes": self._rows(arch)}
        return supernet | {"cell": {name: rows_of(cell[name], index) for name, index in rows.items()}}

    def used(self, arch: Array) -> Parameters:
        """Tell which of a supernet's kernels an architecture reads.

        Args:
            arch: (length,) the architecture.

        Returns:
            Booleans that broadcast against the weights under `cell`. Those under `words` are always read.
        """
        count = len(self.space.activations)
        kernels = jnp.arange(sum(self.space.sizes[1::2]) * count)
        present = arch[::2] < count
        read = (kernels[:, None] == self._rows(arch)[None]) & present[None]
        return {
            "cell": {"input": (jnp.arange(count) == arch[0])[:, None, None], "nodes": read.any(axis=1)[:, None, None]}
        }

    def costs(self, arch: AnyArray) -> Costs:
        """Count the parameters, and the multiply-adds for one token.

        Args:
            arch: (length,) the architecture.

        Returns:
            `params` and `macs`: exact integers for a NumPy architecture, float32 for a JAX one.
        """
        nodes = (arch[::2] < len(self.space.activations)).sum()
        nodes = nodes.astype(jnp.float32) if isinstance(arch, Array) else int(nodes)
        macs = (1 + nodes) * 2 * self.hidden**2 + self.vocabulary * self.hidden
        return Costs(macs + self.vocabulary, macs)

    def _wiring(self, arch: Array) -> recurrent_cell.Wiring:
        names, leaves = (*self.space.activations, "missing"), self.space.structure(arch)[2]
        squash = jnp.asarray([{"tanh": 1.0, "sigmoid": 0.5}.get(name, 0.0) for name in names])
        rectify = jnp.asarray([name == "relu" for name in names])
        return recurrent_cell.Wiring(arch[1::2] + 1, squash[arch[::2]], rectify[arch[::2]], leaves / leaves.sum())

    def apply(
        self, weights: Parameters, arch: Array, tokens: Array, hidden: Array, masks: Array | None = None
    ) -> tuple[Array, Array]:
        """Predict the word after each token.

        Args:
            weights: From `init` or `extract`.
            arch: (length,) the architecture.
            tokens: (time, batch) word indices.
            hidden: (batch, hidden) the state before the first token.
            masks: (3, batch, hidden) dropout factors on the input, the hidden state and the output. None drops nothing.

        Returns:
            The (time, batch, vocabulary) logits, and the (batch, hidden) state after the last token.
        """
        arch = jnp.asarray(arch)
        chex.assert_shape([arch, tokens, hidden], [(len(self.space.sizes),), (None, None), (None, self.hidden)])
        chex.assert_is_broadcastable(tokens.shape[1:], hidden.shape[:1])
        on_input, on_hidden, on_output = jnp.ones((3, *hidden.shape)) if masks is None else masks
        for mask in (on_input, on_hidden, on_output):
            chex.assert_is_broadcastable(mask.shape, hidden.shape)
        words, cell = weights["words"], weights["cell"]
        driven = (rows_of(words["embedding"], tokens, many=True) * on_input[None]) @ cell["input"]
        outputs = recurrent_cell.run(self.shared, cell["nodes"], driven, hidden, on_hidden, self._wiring(arch))
        return (outputs * on_output[None]) @ words["embedding"].T + words["offset"][None, None], outputs[-1]
