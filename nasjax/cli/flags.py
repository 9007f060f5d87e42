"""From flags to settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nasjax.cli.arguments import Settings
from nasjax.errors import InputError
from nasjax.settings.overrides import flatten
from nasjax.storage.configuration import read_toml

_RENAMED = {
    **{name: [f"input.{name}"] for name in ("size", "flip", "labels", "signal", "regress", "balance", "stem")},
    **{name: [f"input.{name}"] for name in ("columns", "inputs", "groups", "window", "rate")},
    "limit": ["limits"],
    **{name: [f"search.{name}", f"final.{name}"] for name in ("channels", "cells")},
    **{name: [f"e2nas.{name}"] for name in ("gamma", "b", "epsilon", "vae")},
}
_NEGATED = {"no_flip": "input.flip", "no_balance": "input.balance", "no_train": "train"}
_NOT_SETTINGS = ("out", "config", "set", "folder", "searchers", "seeds", "report", "json", "start_from", "manifest")


def overrides(arguments: Settings, command: str) -> list[dict[str, Any]]:
    """The file's settings, then the flags', then those of `--set`."""
    flagged: dict[str, Any] = {"command": command}
    for name, value in vars(arguments).items():
        if name in _NOT_SETTINGS or value is None or value is False or value == []:
            continue
        if name in _NEGATED:
            flagged[_NEGATED[name]] = False
        else:
            flagged |= dict.fromkeys(_RENAMED.get(name, [name]), value)
    for text in arguments.set:
        if "=" not in text:
            raise InputError(f"--set takes KEY=VALUE, such as final.steps=2000, not {text!r}.")
    filed = {} if arguments.config is None else read_toml(arguments.config)
    typed = dict(text.split("=", 1) for text in arguments.set)
    if "latency_function" not in flagged | flatten(typed):
        require_no_code(filed, arguments.config)
    return [filed, flagged, typed]


def require_no_code(stored: Mapping[str, Any], place: Path | None) -> None:
    """Whoever sent the file would otherwise choose what runs. The command must name the function itself."""
    if (name := flatten(stored).get("latency_function", "none")) not in ("", "none"):
        raise InputError(
            f"{place} measures latency with the code {name!r:.200}, which runs only if the command names it. If you"
            " trust that code, add --latency-function with it. To measure on this machine, add --latency-function none."
        )
