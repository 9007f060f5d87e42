"""What a search space is: the only thing that searchers know about architectures."""

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

ENUMERATION_LIMIT = 100_000
_REDRAWS = 64


class Graph(NamedTuple):
    """An architecture as a directed acyclic graph, padded to a fixed number of nodes.

    Attributes:
        types: (nodes,) indices into the space's `node_types`.
        edges: (nodes, nodes) booleans; `edges[u, v]` means that data flows from u to v.
        mask: (nodes,) false for padding.
    """

    types: Array
    edges: Array
    mask: Array


@dataclasses.dataclass(frozen=True)
class Space(abc.ABC):
    """A set of architectures, each a fixed-length integer array.

    A subclass gives `sizes`, `node_types`, `graph`, `parse` and `format`; the rest has defaults.
    Every method but `parse`, `format` and `enumerate` is pure JAX on one architecture.
    """

    #: Node types that pass nothing on, so that no path leads through them.
    blocking_types: ClassVar[tuple[str, ...]] = ("none",)

    @property
    @abc.abstractmethod
    def sizes(self) -> tuple[int, ...]:
        """The number of choices at each position: position i takes `range(sizes[i])`."""

    @property
    @abc.abstractmethod
    def node_types(self) -> tuple[str, ...]:
        """The names of the graph's node types. Names that start with `input` or `output` mark its ends."""

    @abc.abstractmethod
    def graph(self, arch: Array) -> Graph:
        """The architecture's graph, with its nodes in topological order."""

    @abc.abstractmethod
    def parse(self, text: str) -> np.ndarray:
        """Read the space's notation."""

    @abc.abstractmethod
    def format(self, arch: ArrayLike) -> str:
        """Write the space's notation."""

    def allows(self, arch: Array) -> Array:
        """Whether a search may propose this combination of choices."""
        return jnp.asarray(True)

    def canonical(self, arch: Array) -> Array:
        """One representative for all the architectures that are equivalent to this one."""
        return arch

    def sample(self, key: Array) -> Array:
        """A uniform draw from the allowed architectures."""
        sizes = np.asarray(self.sizes)
        return self._redraw(key, lambda key: jax.random.randint(key, sizes.shape, 0, sizes))

    def mutate(self, key: Array, arch: Array) -> Array:
        """A uniform draw from the allowed `neighbours`, or `arch` if it has none."""
        neighbours = self.neighbours(arch)
        allowed = jax.vmap(self.allows)(neighbours)
        pick = jnp.argmax(jnp.where(allowed, jax.random.uniform(key, allowed.shape), -1))
        return jnp.where(allowed[pick], neighbours[pick], arch)

    def neighbours(self, arch: Array) -> Array:
        """The architectures that differ from this one in one position, allowed or not."""
        sizes = np.asarray(self.sizes)
        moves = [(position, step) for position, size in enumerate(self.sizes) for step in range(1, size)]
        shifts = np.zeros((max(len(moves), 1), len(sizes)), np.int32)
        for row, (position, step) in enumerate(moves):
            shifts[row, position] = step
        return (arch + shifts) % sizes

    def enumerate(self) -> np.ndarray | None:
        """Every distinct allowed architecture, or None if there are too many to list."""
        return self._everything

    @functools.cached_property
    def _everything(self) -> np.ndarray | None:
        if math.prod(self.sizes) > ENUMERATION_LIMIT:
            return None
        archs = np.array(list(itertools.product(*map(range, self.sizes))), np.int32)
        # A first call may come from inside a trace.
        with jax.ensure_compile_time_eval():
            forms, allowed = jax.jit(jax.vmap(lambda arch: (self.canonical(arch), self.allows(arch))))(archs)
        return np.unique(np.asarray(forms)[np.asarray(allowed)], axis=0)

    def _redraw(self, key: Array, draw: Callable[[Array], Array]) -> Array:
        """Rejection sampling. It gives up after a bounded number of draws, so callers still check `allows`."""

        def again(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return carry[0] + 1, draw(jax.random.fold_in(key, carry[0]))

        first = again((jnp.int32(0), key))
        return jax.lax.while_loop(lambda carry: ~self.allows(carry[1]) & (carry[0] < _REDRAWS), again, first)[1]


def lexicographic_minimum(rows: Array, eligible: Array) -> Array:
    """The first of the eligible rows in dictionary order."""
    for column in rows.T:
        eligible &= column == jnp.min(jnp.where(eligible, column, jnp.iinfo(column.dtype).max))
    return rows[jnp.argmax(eligible)]
