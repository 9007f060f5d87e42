"""How a `Network` runs a Linen module."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from nasjax.modules.deciding import CHOSEN, STATISTICS, Path, deciding, mode_of


class Chosen(nn.Module):
    """A module with its choices made. It has only the chosen parts' variables, under their own names."""

    module: nn.Module
    indices: tuple[tuple[str, int], ...]

    @nn.compact
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        own = self.module.copy(name=CHOSEN)
        nn.share_scope(self, own)
        with deciding({"": self.path} | dict(self.indices)):
            return own(*arguments, **options)


@dataclasses.dataclass
class LinenSource:
    code: nn.Module
    streams: tuple[str, ...]

    @property
    def name(self) -> str:
        fields = ((field.name, getattr(self.code, field.name, None)) for field in dataclasses.fields(self.code))
        plain = {name: value for name, value in fields if isinstance(value, int | float | str)}
        return f"{type(self.code).__qualname__}{plain or ''}"

    def init(self, key: Array, inputs: Sequence[Any]) -> dict[str, Any]:
        keys = dict.fromkeys(("params", *self.streams), key)
        return nn.unbox(dict(self.code.init(keys, *inputs, **mode_of(self.code, False))))

    def apply(
        self, variables: dict[str, Any], key: Array, train: bool, inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        """The output, and in training the batch norms' new statistics."""
        keys = {name: jax.random.fold_in(key, number) for number, name in enumerate(self.streams)}
        output, changed = self.code.apply(
            variables, *inputs, **mode_of(self.code, train), **options, rngs=keys, mutable=[STATISTICS] * train
        )
        return output, changed.get(STATISTICS)

    def chosen(self, indices: Mapping[str, int], variables: dict[str, Any], unused: Sequence[Path]) -> nn.Module:
        return Chosen(self.code, tuple(indices.items()))
