"""How a `Network` runs a Linen module."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from nasjax.errors import InputError
from nasjax.modules.deciding import CHOSEN, Path, deciding, flags_for, mode_of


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


def _require_inference(call: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
    """A layer that stays in training would give a score that the winner does not have."""
    layer, flag = (
        context.module,
        {nn.Dropout: "deterministic", nn.BatchNorm: "use_running_average"}.get(type(context.module)),
    )
    if flag and context.method_name == "__call__" and getattr(layer, "rate", 1):
        said = [getattr(layer, flag), options.get(flag), *arguments[1:2]]
        if any(own is False for own in said):
            raise InputError(
                f"{'/'.join(layer.path)} stays in training when the module is scored. Give the outermost module an"
                f" argument or a field named train, training or deterministic, and set the layer's {flag} from that."
            )
    return call(*arguments, **options)


@dataclasses.dataclass
class LinenSource:
    code: nn.Module
    streams: tuple[str, ...]

    @property
    def name(self) -> str:
        fields = ((field.name, getattr(self.code, field.name, None)) for field in dataclasses.fields(self.code))
        plain = {name: value for name, value in fields if isinstance(value, int | float | str)}
        return f"{type(self.code).__qualname__}{plain or ''}"

    def _in_mode(self, train: bool) -> nn.Module:
        """The module may hold its training flag as a field."""
        flags = {
            field.name for field in dataclasses.fields(self.code) if isinstance(getattr(self.code, field.name, 0), bool)
        }
        return self.code.clone(**changes) if (changes := flags_for(flags, train)) else self.code

    def init(self, key: Array, inputs: Sequence[Any]) -> dict[str, Any]:
        """Values that are sown are no variables."""
        keys, module = dict.fromkeys(("params", *self.streams), key), self._in_mode(False)
        with nn.intercept_methods(_require_inference):
            variables = flatten_dict(nn.unbox(dict(module.init(keys, *inputs, **mode_of(module, False)))))
        return unflatten_dict({path: own for path, own in variables.items() if not isinstance(own, tuple)})

    def apply(
        self, variables: dict[str, Any], key: Array, train: bool, inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        """The output, and the variables beside the weights as the module leaves them.

        With the option `mutable`, the output comes with those collections, such as sown losses, as it does in Flax.
        """
        keys, module = {name: jax.random.fold_in(key, n) for n, name in enumerate(self.streams)}, self._in_mode(train)
        options = dict(options)
        wanted = [asked] if isinstance(asked := options.pop("mutable", ()), str) else list(asked)
        mutable = [*wanted, *(name for name in variables if train and name != "params")]
        output, changed = module.apply(
            variables, *inputs, **mode_of(module, train), **options, rngs=keys, mutable=mutable
        )
        return (output, {name: changed.get(name, {}) for name in wanted}) if wanted else output, changed

    def call(self, winner: nn.Module, variables: dict[str, Any], *inputs: Any, **options: Any) -> Any:
        keys = {name: jax.random.fold_in(jax.random.key(0), number) for number, name in enumerate(self.streams)}
        return winner.apply(variables, *inputs, **mode_of(self.code, False), **options, rngs=keys)

    def aliases(self) -> dict[Path, list[Path]]:
        """In Linen every variable has one path."""
        return {}

    def chosen(self, indices: Mapping[str, int], variables: dict[str, Any], unused: Sequence[Path]) -> nn.Module:
        return Chosen(self._in_mode(False), tuple(indices.items()))
