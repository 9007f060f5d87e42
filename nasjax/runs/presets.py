"""Named sets of settings, and how they combine with a user's."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from nasjax.errors import InputError, unknown
from nasjax.runs.config import Config, Plan, flatten, updated
from nasjax.spaces.recognition import notation_of

TRAINABLE = ("nasnet", "nb201", "recurrent")


def _both(**settings: Any) -> dict[str, Any]:
    return {f"{stage}.{name}": value for stage in ("search", "final") for name, value in settings.items()}


_LANGUAGE = _both(method="sgd", rate=20, momentum=0, warmup=0, clip=0.25, weight_decay=1e-7)
_LSTM_12K = _LANGUAGE | _both(final_rate=20, hidden=850, batch_size=64, epochs=10)

#: Each preset's settings for all spaces, for the image spaces, and for one space.
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "quick": {
        "all": {"budget": 32, "batch": 8, "confirm": 3},
        "images": _both(channels=8, batch_size=32)
        | {"input.longest_side": 32, "search.steps": 600, "search.validation_size": 1024, "final.steps": 1200},
        "nasnet": _both(cells=1),
        "nb201": _both(cells=1),
        "recurrent": _LANGUAGE
        | _both(hidden=64, batch_size=16, dropout=0.1)
        | {"input.vocabulary": 2000, "search.steps": 400, "search.validation_size": 8000, "final.steps": 1500},
    },
    "small": {
        "all": {"budget": 48, "batch": 16, "confirm": 3},
        "images": _both(channels=16, batch_size=32)
        | {"input.longest_side": 32, "search.steps": 1500, "search.epochs": 60, "search.validation_size": 2048}
        | {"final.steps": 6000, "final.epochs": 100},
        "nasnet": _both(cells=2),
        "nb201": _both(cells=1),
        "recurrent": _LANGUAGE
        | _both(hidden=128, batch_size=20, dropout=0.1)
        | {
            "search.steps": 600,
            "search.epochs": 20,
            "search.validation_size": 8000,
            "final.steps": 3000,
            "final.epochs": 20,
        },
    },
    "paper": {
        "all": {"budget": 1200, "batch": 100, "searcher": "bonas", "sharing.references": 0, "sharing.fine_tuning": 0},
        "images": _both(method="sgd", rate=0.025, warmup=0)
        | {"input.crop": 4, "input.flip": True, "input.stem_stride": 1, "search.epochs": 100, "search.batch_size": 128}
        | {"final": {"epochs": 600, "batch_size": 96, "cutout": 16, "drop_path": 0.2, "auxiliary_weight": 0.4}},
        "nasnet": _both(channels=36, cells=20),
        "nb201": _both(channels=16, cells=5),
        "recurrent": _LSTM_12K,
    },
    "lstm-12k": {
        "recurrent": _LSTM_12K
        | {"budget": 12_000, "cell": {"nodes": 8, "fewest_nodes": 7, "size_shares": [0.75, 0.25]}}
    },
}
#: For each cell, at about the cost of sharing weights.
_STEPS_ALONE = {"quick": 200, "small": 400}
_E2NAS_PAPER = {
    "search": {"method": "nesterov", "final_rate": 0.001, "weight_decay": 5e-4, "batch_size": 64, "epochs": 250},
    "e2nas.rate": 3e-4,
}


def resolve(*layers: Mapping[str, Any]) -> Config:
    """The preset that these settings ask for, with each of them on top in turn."""
    asked = _apply(Config(), layers)
    if asked.table is not None:
        if asked.data is not None:
            raise InputError("Give --data or --table, not both.")
        return asked
    space = asked.space or (asked.arch and notation_of(asked.arch))
    data = asked.data or ("ptb" if asked.preset == "lstm-12k" or space == "recurrent" else "digits")
    space = space or ("recurrent" if data == "ptb" or data.lower().endswith((".txt", ".txt.gz")) else "nasnet")
    preset = asked.preset or ("quick" if data == "digits" else "small")
    if preset == "lstm-12k" and asked.space is None:
        space = "recurrent"
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if space not in TRAINABLE:
        raise unknown("space to train (others are searched with --table)", space, TRAINABLE)
    if space not in PRESETS[preset]:
        raise InputError(f"The preset {preset} is not for the space {space}.")
    parts = [PRESETS[preset].get(part, {}) for part in ("all", "images" * (space != "recurrent"), space)]
    parts.append({"input.flip": False} if data == "digits" else {})
    if asked.searcher == "e2nas":
        parts += [{"budget": 10}, _E2NAS_PAPER if preset == "paper" else {}]
    elif asked.evaluator == "alone" and preset in _STEPS_ALONE:
        parts.append({"search.steps": _STEPS_ALONE[preset]})
    parts.append({"exact_budget": asked.time_limit is not None and any("budget" in flatten(each) for each in layers)})
    return _apply(Config(), [*parts, *layers, {"preset": preset, "space": space, "data": data}])


def _apply(config: Config, layers: Any) -> Config:
    for layer in layers:
        old, config = config, updated(config, layer)
        # A plan holds only for the settings that it was made from.
        if config.plan == old.plan and (config.time_limit, config.search, config.final) != (
            old.time_limit,
            old.search,
            old.final,
        ):
            config = dataclasses.replace(config, plan=Plan())
    return config
