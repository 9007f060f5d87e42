"""Changing a configuration by settings as people write them: nested or dotted, typed or as text."""

import dataclasses
import types
import typing
from collections.abc import Mapping
from typing import Any

from nasjax.errors import InputError, unknown
from nasjax.settings.config import Config
from nasjax.settings.quantities import UNITS, read_amount

_CASE_MATTERS = {
    "data",
    "table",
    "metric",
    "arch",
    "pareto",
    "vae",
    "limits",
    "operations",
    "labels",
    "label_columns",
    "columns",
    "inputs",
    "groups",
    "latency_function",
    "start_from",
}
#: What a run folder notes beside the settings.
_RECORDED = ("data_fingerprint", "scorings")
_WORDING = {
    int: "a whole number below 2^31",
    float: "a number with a decimal point",
    str: "text",
    bool: "true or false",
}
#: Setting one of a pair drops the other, if it was set earlier.
_ALTERNATIVES = ({"steps", "epochs"}, {"data", "table"})


def _names(section: type, prefix: str = "") -> list[str]:
    names = []
    for name, hint in typing.get_type_hints(section).items():
        names += _names(hint, f"{name}.") if _is_section(hint) else [prefix + name]
    return names


def _is_section(hint: Any) -> bool:
    return dataclasses.is_dataclass(hint)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted names in lower case, with underscores for hyphens."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key.strip().lower().replace("-", "_")
        entries = flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
        if twice := flat.keys() & entries.keys():
            raise InputError(f"The setting {min(twice)} is given twice, spelled in two ways. Keep one.")
        flat |= entries
    return flat


def _coerce(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type of its field. Text is read as the command line would."""
    if isinstance(hint, types.UnionType):
        unset = value is None or (isinstance(value, str) and value.strip().lower() in ("", "none"))
        return None if unset else _coerce(name, value, typing.get_args(hint)[0])
    if typing.get_origin(hint) is tuple:
        item = typing.get_args(hint)[0]
        return tuple(_coerce(name, part, item) for part in _parts(value, item))
    if isinstance(value, str) and hint is str:
        return value if name.rpartition(".")[2] in _CASE_MATTERS else value.strip().lower()
    if isinstance(value, str) and name in UNITS:
        return read_amount(name, value)
    read: Any = _read(value, hint) if isinstance(value, str) else value
    is_number = type(read) in (int, float)
    if hint is bool and isinstance(read, bool):
        return read
    if hint is float and is_number:
        return float(read)
    if hint is int and is_number and abs(read) < 2**31 and read % 1 == 0:
        return int(read)
    raise InputError(f"{name} must be {_WORDING[hint]}, not {value!r}.")


def _parts(value: Any, item: type) -> list[Any]:
    if not isinstance(value, str):
        return list(value) if isinstance(value, list | tuple) else [value]
    if item is int:
        value = value.lower().replace("x", ",")
    return [part.strip("\"' ") for part in value.strip("[] ").split(",")] if value.strip("[] ") else []


def _read(text: str, hint: type) -> bool | float | None:
    if hint is bool:
        return {"true": True, "false": False}.get(text.strip().lower())
    try:
        return float(text)
    except ValueError:
        return None


def updated(config: Config, settings: Mapping[str, Any]) -> Config:
    """The configuration with some settings changed. They may be nested, or have dotted names."""
    flat, known = flatten(settings), _names(Config)
    flat = {name: value for name, value in flat.items() if name not in _RECORDED}
    for name in flat:
        if name not in known:
            raise unknown("setting", name, known, listed=False)
    return _updated(config, flat, "")


def _updated(old: Any, flat: dict[str, Any], prefix: str) -> Any:
    changes = {}
    for name, hint in typing.get_type_hints(type(old)).items():
        if _is_section(hint):
            changes[name] = _updated(getattr(old, name), flat, f"{name}.")
        elif prefix + name in flat:
            changes[name] = _coerce(prefix + name, flat[prefix + name], hint)
    for pair in _ALTERNATIVES:
        if any(changes.get(name) is not None for name in pair):
            changes = {name: None for name in pair if hasattr(old, name)} | changes
    return dataclasses.replace(old, **changes)
