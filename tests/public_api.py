"""Every public name with its arguments, and every command's flags."""

import dataclasses
import functools
import inspect

import nasjax
from nasjax.cli.commands import COMMANDS

#: The members that a network offers. The rest are the engine's.
NETWORK_MEMBERS = {"apply", "costs", "extract", "gate_shape", "init", "init_supernet", "sharing", "unmeasured", "used"}


def _own(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("nasjax")]


def members(kind):
    names = {name for base in _own(kind) for name in vars(base) if not name.startswith("_")}
    return {name: inspect.getattr_static(kind, name) for name in sorted(names)}


def public():
    """Dotted name to object, with the members of classes."""
    found = {}
    for name in nasjax.__all__:
        value = getattr(nasjax, name)
        if inspect.ismodule(value):
            found |= {f"{name}.{inner}": getattr(value, inner) for inner in value.__all__}
        else:
            found[name] = value
    for name, kind in list(found.items()):
        if inspect.isclass(kind):
            found |= {f"{name}.{member}": value for member, value in members(kind).items()}
    return found


def _arguments(value):
    """Each as `name`, with `=default` if it has one, and `*` in front if it is by keyword only."""
    value = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    if not callable(value) or isinstance(value, functools.cached_property) or value is nasjax.InputError:
        return []
    written = []
    for each in inspect.signature(value).parameters.values():
        plain = isinstance(each.default, bool | int | float | str | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        written.append("*" * (each.kind is each.KEYWORD_ONLY) + each.name + default)
    return written


def snapshot():
    names = {}
    for name, value in public().items():
        package, *rest = name.split(".")
        of_network = package == "networks" and len(rest) == 2 and rest[0].endswith("Network")
        of_flax = package == "surrogates" and name.endswith((".parent", ".name", ".scope"))
        if not of_flax and (not of_network or rest[1] in NETWORK_MEMBERS):
            names[name] = " ".join(_arguments(value))
    flags = {name: " ".join(each.name for each in dataclasses.fields(row.flags)) for name, row in COMMANDS.items()}
    return {"names": names, "flags": flags}
