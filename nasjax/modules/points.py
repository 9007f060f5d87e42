"""Choice points, for use inside any Linen module."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from nasjax.errors import InputError
from nasjax.modules.deciding import CHOSEN, Branch, Survey, decider
from nasjax.spaces.decisions import text_of

#: Begins the name of a width's submodule. A decision inside it is the same for every width.
_WIDTH = "width="
#: Begins the name of the scope by which a branch's arithmetic is found in a trace.
SCOPE = "nasjax_branch_"


class _Function(nn.Module):
    """The layers that a function makes become its own."""

    function: Callable[..., Any]

    @nn.compact
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)


def _submodule(option: Any, parent: nn.Module, name: str) -> Callable[..., Any]:
    if option is None:
        return lambda x, *arguments, **options: x
    if isinstance(option, nn.Module):
        return option.copy(parent=parent, name=name)
    return _Function(option, parent=parent, name=name)


def _require_alike(name: str, outputs: Sequence[Any]) -> None:
    forms = [jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", each) for each in outputs]
    if any(form != forms[0] for form in forms):
        raise InputError(
            f"The options of {name} must give outputs of one shape and type, not {', '.join(map(str, forms))}. End"
            " each with a layer of one width."
        )


class _Point(nn.Module):
    """Each kind has a `label`."""

    def _decide(self, options: Sequence[Any]) -> tuple[str, Any]:
        """The decision's name, and its index or the survey."""
        known = decider()
        # A chosen module may lie inside another.
        path = self.path[0 if isinstance(known, Survey) else len(known.get("", ())) :]
        name = self.label or "/".join(part for part in path if not part.startswith((_WIDTH, CHOSEN))) or "choice"
        if isinstance(known, Survey):
            known.add_decision(name, tuple(options), self.path)
            return name, known
        return name, known[name]

    def _surveyed(self, survey: Survey, name: str, branch: Branch, run: Callable[[nn.Module], Any]) -> Any:
        survey.branches[*self.path, name] = branch
        with jax.named_scope(f"{SCOPE}{list(survey.branches).index((*self.path, name))}"):
            return run(self)

    def _one_of(
        self, options: Sequence[Any], names: Sequence[str], runs: Sequence[Any], widest: str | None = None
    ) -> Any:
        decision, index = self._decide(options)
        if isinstance(index, int):
            return runs[index](self)
        if not isinstance(index, Survey):
            return nn.switch(index, runs, self)
        shared = None if widest is None else (*self.path, widest)
        outputs = [
            self._surveyed(index, name, Branch((decision, (place,)), shared), run)
            for place, (name, run) in enumerate(zip(names, runs, strict=True))
        ]
        _require_alike(decision, outputs)
        return outputs[0]


def _runner(option: Any, name: str, arguments: Any, options: Any) -> Callable[[nn.Module], Any]:
    return lambda parent: _submodule(option, parent, name)(*arguments, **options)


def _at_width(block: Callable[[int], Any], width: int, *arguments: Any, **options: Any) -> Any:
    return block(width)(*arguments, **options)


class OneOf(_Point):
    """Runs one of several submodules on its arguments. Their outputs must have one shape.

    Attributes:
        options: By their names: modules, functions that may make layers of their own, or None for the identity.
        label: The decision's name, by default its path in the module. Points with one label choose alike.
    """

    options: Mapping[str, Any]
    label: str | None = None

    @nn.compact
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if not isinstance(self.options, Mapping):
            raise InputError(f"OneOf takes a dict from names to options, not {type(self.options).__name__}.")
        names = list(map(text_of, self.options))
        runs = [_runner(own, name, arguments, options) for name, own in zip(names, self.options.values(), strict=True)]
        return self._one_of(names, names, runs)


class Width(_Point):
    """Runs a block at one of several widths. In a supernet, the narrower share the first of the widest's weights.

    Attributes:
        block: From a width to a module or a function, whose output has the same shape at every width.
        widths: Such as hidden units, channels or heads.
        label: The decision's name, by default its path in the module. Points with one label choose alike.
    """

    block: Callable[[int], Any]
    widths: Sequence[int]
    label: str | None = None

    @nn.compact
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        names = [f"{_WIDTH}{width}" for width in self.widths]
        runs = [
            _runner(functools.partial(_at_width, self.block, width), name, arguments, options)
            for width, name in zip(self.widths, names, strict=True)
        ]
        return self._one_of(self.widths, names, runs, f"{_WIDTH}{max(self.widths, default=0)}")


class Repeat(_Point):
    """Runs a block several times in a row, each time with weights and choices of its own.

    Attributes:
        block: A module or a function that keeps the shape of its first argument. Any others go to every block.
        depths: The numbers of blocks to choose from.
        label: The decision's name, by default its path in the module. Points with one label choose alike.
    """

    block: Any
    depths: Sequence[int]
    label: str | None = None

    @nn.compact
    def __call__(self, x: Any, *arguments: Any, **options: Any) -> Any:
        decision, index = self._decide(self.depths)
        for number in range(max(self.depths)):
            run = _runner(self.block, str(number), (x, *arguments), options)
            is_reached = np.array(self.depths) > number
            if isinstance(index, Survey):
                condition = decision, tuple(np.flatnonzero(is_reached).tolist())
                before, x = x, self._surveyed(index, str(number), Branch(condition), run)
                _require_alike(decision, [before, x] if not is_reached.all() else [x])
            elif isinstance(index, int) or is_reached.all():
                x = run(self) if is_reached.all() or is_reached[index] else x
            else:
                x = nn.cond(jnp.asarray(is_reached)[index], run, lambda parent, x=x: x, self)
        return x


class Input(_Point):
    """Passes on one of its arguments, which must have one shape. Keyword arguments give the options their names.

    Attributes:
        label: The decision's name, by default its path in the module. Points with one label choose alike.
    """

    label: str | None = None

    @nn.compact
    def __call__(self, *inputs: Any, **named: Any) -> Any:
        options = {str(place): x for place, x in enumerate(inputs)} | named
        return self._one_of(list(options), list(options), [lambda parent, x=x: x for x in options.values()])
