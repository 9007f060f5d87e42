"""From flags to settings."""

import re
from typing import Any

from nasjax.cli.arguments import Settings
from nasjax.errors import InputError
from nasjax.storage.configuration import read_toml

_RENAMED = {
    **{name: [f"input.{name}"] for name in ("size", "flip", "labels", "signal", "regress")},
    "limit": ["limits"],
    **{name: [f"search.{name}", f"final.{name}"] for name in ("channels", "cells")},
    **{name: [f"e2nas.{name}"] for name in ("gamma", "b", "epsilon", "vae")},
}
_NEGATED = {"no_flip": "input.flip", "no_train": "train"}
_NOT_SETTINGS = ("out", "config", "set", "folder", "searchers", "seeds")


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(s|m|min|h|)", text.strip().lower())
    if not match:
        raise InputError(f"--time-limit reads 300, 90s, 5m or 2h, not {text!r}.")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


def overrides(arguments: Settings, command: str) -> list[dict[str, Any]]:
    """The file's settings, then the flags', then those of `--set`."""
    flagged: dict[str, Any] = {"command": command}
    for name, value in vars(arguments).items():
        if name in _NOT_SETTINGS or value is None or value is False or value == []:
            continue
        if name in _NEGATED:
            flagged[_NEGATED[name]] = False
        else:
            flagged |= dict.fromkeys(_RENAMED.get(name, [name]), _seconds(value) if name == "time_limit" else value)
    for text in arguments.set:
        if "=" not in text:
            raise InputError(f"--set takes KEY=VALUE, such as final.steps=2000, not {text!r}.")
    filed = {} if arguments.config is None else read_toml(arguments.config)
    return [filed, flagged, dict(text.split("=", 1) for text in arguments.set)]
