"""Every public name."""

import inspect

import nasjax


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
