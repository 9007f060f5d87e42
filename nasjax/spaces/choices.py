"""A space of independent categorical decisions."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.errors import InputError, unknown
from nasjax.identity import Record, record
from nasjax.spaces.space import Graph, Space


@dataclasses.dataclass(frozen=True)
class Choices(Space):
    """One option for each decision, written with `:` between them.

    Attributes:
        options: Each decision's options, kept as text. A decision of numbers alone counts as `ordered`.

    Example:
        >>> space = Choices([[16, 32], ["relu", "tanh"], [1, 2, 3]])
        >>> space.parse("32:relu:3")
        array([1, 0, 2], dtype=int32)
    """

    options: Sequence[Sequence[object]]

    def __post_init__(self) -> None:
        options = tuple(tuple(str(option).strip() for option in decision) for decision in self.options)
        for decision in options or [()]:
            if not decision or len(set(decision)) < len(decision) or any(not name or ":" in name for name in decision):
                raise InputError(
                    f"Each decision needs distinct options that are not empty and hold no ':', not {decision[:20]}."
                )
        object.__setattr__(self, "options", options)

    def _identity(self) -> Record:
        return record("Choices", options=self.options)

    @classmethod
    def covering(cls, texts: Iterable[str]) -> "Choices":
        """The smallest space that holds all of these architectures, with numeric options in order.

        Args:
            texts: Architectures, each with as many options joined by `:`.

        Returns:
            The space.
        """
        rows = [[option.strip() for option in text.split(":")] for text in texts]
        for row in rows:
            if len(row) != len(rows[0]):
                raise InputError(
                    f"{':'.join(row)!r} has {len(row)} decisions, but {':'.join(rows[0])!r} has {len(rows[0])}."
                )
        return cls(
            [sorted(set(column), key=lambda name: (_number(name) or 0, name)) for column in zip(*rows, strict=True)]
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.options))

    @property
    def ordered(self) -> tuple[int, ...]:
        return tuple(index for index, names in enumerate(self.options) if None not in map(_number, names))

    @property
    def node_types(self) -> tuple[str, ...]:
        return ("input", "output", *(f"{index}={name}" for index, names in enumerate(self.options) for name in names))

    def graph(self, arch: Array) -> Graph:
        """A chain through the chosen options."""
        types = jnp.concatenate([jnp.array([0]), 2 + np.cumsum([0, *self.sizes[:-1]]) + arch, jnp.array([1])])
        return Graph(types, jnp.eye(len(types), k=1, dtype=bool), jnp.ones(len(types), bool))

    def parse(self, text: str) -> np.ndarray:
        chosen = [option.strip() for option in text.split(":")]
        if len(chosen) != len(self.options):
            raise InputError(
                f"Expected {len(self.options)} decisions joined by ':', but {text[:120]!r} has {len(chosen)}."
            )
        for name, names in zip(chosen, self.options, strict=True):
            if name not in names:
                raise unknown("option", name, map(str, names))
        return np.array([names.index(name) for name, names in zip(chosen, self.options, strict=True)], np.int32)

    def format(self, arch: ArrayLike) -> str:
        return ":".join(str(names[choice]) for names, choice in zip(self.options, np.asarray(arch), strict=True))


def _number(name: object) -> float | None:
    try:
        value = float(str(name))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
