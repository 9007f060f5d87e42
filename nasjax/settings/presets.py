"""Named sets of settings, and how they combine with a user's. What is particular to a space is in its family."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nasjax.core.one_shot import SCORINGS
from nasjax.data.corpus import holds_text
from nasjax.data.loading import holds_signals, image_files_in
from nasjax.errors import InputError, unknown
from nasjax.evaluators.proxies import USUAL
from nasjax.families import FAMILIES, Domain, Family, for_both
from nasjax.kernels.lowering import quickest_precision
from nasjax.settings.config import Config
from nasjax.settings.overrides import flatten, updated
from nasjax.settings.plan import Plan, Request
from nasjax.spaces.recognition import notation_of

Settings = Mapping[str, Any]
_NOTHING: Settings = {}
#: A pretrained network gains from detail, so fewer photographs than these are read at a longer side, in 200 MB.
_USUAL_SIDE, _SIDES_FOR_FILES = 128, {1300: 224, 1800: 192, 2600: 160}


class Preset(NamedTuple):
    """Settings for every search, for images, for `--evaluator alone`, for E2NAS, for DARTS, and for accelerators.

    Attributes:
        supernet: For image cells that share weights.
        imagenet: With that stem.
        lanes: The most that an accelerator trains side by side, unless the user says how many.
    """

    always: Settings = _NOTHING
    images: Settings = _NOTHING
    alone: Settings = _NOTHING
    supernet: Settings = _NOTHING
    e2nas: Settings = _NOTHING
    darts: Settings = _NOTHING
    accelerator: Settings = _NOTHING
    imagenet: Settings = _NOTHING
    lanes: int = 16


_WIDE_ROUND = 32
_SUPERNET = {"search.method": "muon", "search.rate": 0.04, "sharing": {"proxies": [USUAL], "rate_by_size": True}}
PRESETS = {
    "auto": Preset(
        always={"budget": 12, "batch": 4, "confirm": 4, "evaluator": "alone"},
        images={
            **for_both(method="muon", rate=0.04, label_smoothing=0.05),
            "input": {"longest_side": _USUAL_SIDE, "balance": True},
            "search": {"validation_size": 2048},
            "auto": {"choose": ["crop", "flip", "turn", "half_turn", "colour"]},
        },
        # Every outlier among the candidates widens the frame, which slows each step of every lane.
        accelerator={"budget": 48, "batch": 16, "auto.candidates": 128},
    ),
    "quick": Preset(
        always={"budget": 32, "batch": 8, "confirm": 3},
        images={
            **for_both(channels=8, batch_size=32),
            "input": {"longest_side": 32},
            "search": {"steps": 600, "validation_size": 1024},
            "final": {"steps": 1200},
        },
        # For each cell, at about the cost of sharing weights.
        alone={"search.steps": 200},
        supernet=_SUPERNET | {"search.steps": 400},
        e2nas={"budget": SCORINGS},
        darts={"search.steps": 150},
    ),
    "small": Preset(
        always={"budget": 48, "batch": 16, "confirm": 3},
        images={
            **for_both(channels=16, batch_size=32),
            "input": {"longest_side": 32},
            "search": {"steps": 1500, "epochs": 60, "validation_size": 2048},
            "final": {"steps": 6000, "epochs": 100},
        },
        alone={"search.steps": 400},
        # A supernet's steps matter more than its width.
        supernet={
            **_SUPERNET,
            "budget": 96,
            "sharing.screened": 1024,
            "batch": _WIDE_ROUND,
            "search": {"channels": 8, "steps": 6000, "epochs": 100},
        },
        e2nas={"budget": 32},
        darts={"search.steps": 1500},
    ),
    "paper": Preset(
        always={"budget": 1200, "batch": 100, "searcher": "bonas", "sharing": {"references": 0, "fine_tuning": 0}},
        images={
            **for_both(method="sgd", rate=0.025, warmup=0),
            "input": {"crop": 4, "flip": True, "stem_stride": 1},
            "search": {"epochs": 100, "batch_size": 128},
            "final": {"epochs": 600, "batch_size": 96, "cutout": 16, "drop_path": 0.2, "auxiliary_weight": 0.4},
        },
        e2nas={
            "search": {
                "method": "nesterov",
                "final_rate": 0.001,
                "weight_decay": 5e-4,
                "batch_size": 64,
                "epochs": 250,
            },
            "e2nas": {"rate": 3e-4, "exploring": 1.0, "rivals": 0},
            "budget": SCORINGS,
        },
        darts={"search": {"final_rate": 0.001, "batch_size": 64, "epochs": 25, "channels": 16}},
        imagenet={
            **for_both(channels=48, cells=14, batch_size=128, rate=0.1, weight_decay=3e-5, label_smoothing=0.1),
            "final": {"epochs": 250, "cutout": 0, "drop_path": 0},
            "input.crop": 16,
        },
        # As published. At this size one cell fills a device.
        lanes=1,
    ),
    "lstm-12k": Preset(),
}
#: The space of a pretrained language model's cuts.
DECODER = "decoder"
_LANGUAGE_MODEL = {
    **{"preset": "auto", "space": DECODER, "budget": None, "batch": 16, "input.length": 128},
    "auto": {"seconds": 1200, "search_share": 0.25},
    "final": {"method": "adam", "rate": 5e-4, "weight_decay": 0, "clip": 1, "batch_size": 4, "epochs": 2},
}
_ON_AN_ACCELERATOR = {"search.lanes": 8, "final.batch_size": 32}
_NOT_FOR_LANGUAGE_MODELS = (
    *("preset", "space", "evaluator", "table", "max_flash", "max_ram", "max_latency", "target", "start_from"),
    *("unlabelled", "confirm"),
)
_DEFAULT_DATA = {Domain.IMAGES: "digits", Domain.TEXT: "ptb"}
#: A signal has no quarter turns. Its `flip` runs time backwards.
_SIGNALS = {"input.longest_side": 4096, "auto.choose": ["crop", "flip"]}
#: Their trials are the templates, since variants of those were no better.
_TEMPLATES_OF_SIGNALS = {"budget": 8}
_BY_PROXIES = {"budget": 512, "batch": _WIDE_ROUND, "search.channels": 8, "sharing.proxies": [USUAL]}
#: With one cell a stage, a skip connection is worth no more than a pooling. In a deep network it is worth far more.
_DEEP_ENOUGH = 3
#: The settings, and the sections, that name a network of cells or a supernet.
_FOR_CELLS = {"evaluator", "cell", "sharing", "input.stem", *for_both(channels=0, cells=0)}


def resolve(*overrides: Settings, accelerated: bool = False) -> Request:
    """Take the preset that these settings ask for, on a CPU or an accelerator, and put each on top in turn."""
    asked, _ = _apply(overrides)
    names = {name for settings in overrides for name in flatten(settings)}
    if asked.budget is None and (asked.time_limit is None or asked.table is not None or asked.command != "search"):
        raise InputError("Only a search on data with a time limit can do without a budget.")
    if asked.pretrained not in ("auto", "none") and not asked.input.signal and holds_text(asked.data or ""):
        return _of_a_language_model(overrides, names, accelerated)
    if asked.data and not asked.input.signal and (asked.input.window or holds_signals(asked.data)):
        overrides = (*overrides, {"input.signal": True})
        asked, _ = _apply(overrides)
    if asked.target and not asked.deploy:
        overrides = (*overrides, {"deploy": "c"})
    if asked.table is not None:
        if asked.data is not None:
            raise InputError("Give --data or --table, not both.")
        return Request(asked)
    if asked.searcher == "hyperband" and "evaluator" not in names:
        # Only a training of its own can be cut short.
        overrides = (*overrides, {"evaluator": "alone"})
        asked, _ = _apply(overrides)
    if asked.preset is not None and asked.preset not in PRESETS:
        raise unknown("preset", asked.preset, PRESETS)
    family = _family(asked, _wants_cells(asked, names))
    data = asked.data or _DEFAULT_DATA[family.domain]
    preset = asked.preset or _default_preset(family, data)
    if preset not in family.presets:
        raise InputError(f"The preset {preset} is not for the space {family.name}.")
    defaults, searches = _defaults(asked, family, preset, data, names), asked.command == "search"
    accelerated = (
        accelerated or (family.whole_networks and bool(asked.device.branch_free))
    ) and asked.command != "train"
    if accelerated and searches:
        defaults.append(PRESETS[preset].accelerator)
    config, plan = _apply([*defaults, *overrides, {"preset": preset, "space": family.name, "data": data}])
    # Cells that share weights need whole rounds.
    if (
        preset == "small"
        and "batch" not in names
        and config.batch == _WIDE_ROUND
        and (config.budget or 0) % _WIDE_ROUND
    ):
        config = dataclasses.replace(config, batch=_WIDE_ROUND // 2)
    plan = dataclasses.replace(plan, budget=plan.budget or _apply(defaults)[0].budget or 0)
    if searches and config.time_limit is not None and not config.is_one_shot and "budget" not in names:
        config = dataclasses.replace(config, budget=None)
    if not accelerated or plan.is_timed or plan.lanes:
        return Request(config, plan, given=frozenset(names))
    section = "search" if searches else "final"
    is_given = f"{section}.lanes" in names
    lanes = getattr(config, section).lanes if is_given else PRESETS[preset].lanes
    return Request(config, plan, lanes, is_given, frozenset(names))


def _of_a_language_model(overrides: Sequence[Settings], names: set[str], accelerated: bool) -> Request:
    of_this_machine = {"precision": quickest_precision()} | (_ON_AN_ACCELERATOR if accelerated else {})
    config, _ = _apply([_LANGUAGE_MODEL, of_this_machine, *overrides])
    plain = _apply([_LANGUAGE_MODEL])[0]
    for name in (name for name in _NOT_FOR_LANGUAGE_MODELS if getattr(config, name) != getattr(plain, name)):
        raise InputError(f"{name}={getattr(config, name)} is not for a pretrained language model. Leave it out.")
    if config.is_one_shot or config.searcher == "hyperband" or config.command == "table build":
        raise InputError("A pretrained language model is searched by bonas-plus, bonas, local, evolution or random.")
    if config.command == "train" and not config.arch:
        raise InputError("Training needs an architecture: give a search's folder, or --arch.")
    changes = {"searcher": "bonas-plus"} if config.searcher == "auto" else {}
    return Request(updated(config, changes), given=frozenset(names))


def _wants_cells(asked: Config, names: set[str]) -> bool:
    for_a_file = asked.max_flash or asked.max_ram or asked.max_latency or asked.pareto in ("flash", "ram", "latency")
    on_digits = asked.data in (None, "digits") and not for_a_file and asked.pretrained in ("auto", "none")
    return (
        asked.needs_vae
        or asked.is_one_shot
        or on_digits
        or not _FOR_CELLS.isdisjoint(names | {name.partition(".")[0] for name in names})
    )


def _default_preset(family: Family, data: str) -> str:
    if family.whole_networks:
        return "auto"
    return "quick" if data == "digits" else "small"


def _family(asked: Config, wants_cells: bool) -> Family:
    """Find the family that is named or written, or else the first that suits the preset and the data."""
    name = asked.space or (notation_of(asked.arch) if asked.arch else None)
    if name == "pretrained" and not asked.arch:
        raise InputError("To search a pretrained network's sub-networks, name it with --pretrained.")
    if name is not None:
        if name not in FAMILIES:
            raise unknown("space to train (others are searched with --table)", name, FAMILIES)
        return FAMILIES[name]
    data = asked.data or ""
    is_text = data == "ptb" or (data.lower().endswith((".txt", ".txt.gz")) and not asked.input.signal)
    domain = Domain.TEXT if is_text else Domain.IMAGES
    with_preset = [family for family in FAMILIES.values() if asked.preset in (None, *family.presets)]
    suitable = [family for family in with_preset if family.domain == domain] or with_preset
    return next((family for family in suitable if family.whole_networks != wants_cells), suitable[0])


def _defaults(asked: Config, family: Family, name: str, data: str, names: set[str]) -> list[Settings]:
    preset = PRESETS[name]
    defaults = [preset.always]
    if family.domain == Domain.IMAGES:
        defaults.append(preset.images)
    defaults.append(family.presets[name])
    if asked.input.signal:
        if not family.whole_networks:
            raise InputError("Signals need the space convnet. Leave out the settings that are for cells or text.")
        defaults += [_SIGNALS, _TEMPLATES_OF_SIGNALS if asked.searcher == "auto" and not asked.pareto else _NOTHING]
    if asked.input.stem != "cifar":
        if family.name != "nasnet":
            raise InputError(f"--stem is for the space nasnet, not {family.name}.")
        defaults += [{"input.longest_side": 224}, preset.imagenet]
    if name == "auto" and asked.pretrained != "none" and not (asked.input.signal or asked.input.longest_side):
        defaults.append(_for_a_pretrained_network(image_files_in(data, max(_SIDES_FOR_FILES))))
    if data == "digits":
        defaults.append({"input.flip": False})
    if (
        family.domain == Domain.IMAGES
        and asked.command == "search"
        and (asked.is_one_shot or asked.evaluator == "shared")
    ):
        defaults.append(preset.supernet)
    if name == "small" and family.name == "nb201" and "final.cells" in names and asked.evaluator != "proxy":
        defaults.append({"search.cells": min(asked.final.cells, _DEEP_ENOUGH)})
    if asked.searcher == "e2nas":
        defaults.append(preset.e2nas)
    elif asked.searcher == "darts":
        defaults += [{"budget": SCORINGS}, preset.darts]
    elif asked.evaluator == "alone":
        defaults.append(preset.alone)
    elif asked.evaluator == "proxy":
        defaults.append(_BY_PROXIES)
    return defaults


def _for_a_pretrained_network(files: int) -> Settings:
    side = next((side for most, side in _SIDES_FOR_FILES.items() if 0 < files < most), None)
    return {"input.longest_side": side, "auto.longest_side": _USUAL_SIDE} if side else _NOTHING


def _apply(overrides: Iterable[Settings]) -> tuple[Config, Plan]:
    config, plan = Config(), Plan()
    for settings in overrides:
        old, config = config, updated(config, settings)
        if "auto.choose" not in (given := flatten(settings)):
            # An augmentation that is turned on or off is not left to the data.
            decided = {*given, "input.half_turn"} if "input.turn" in given else given
            left = tuple(name for name in config.auto.choose if f"input.{name}" not in decided)
            config = dataclasses.replace(config, auto=dataclasses.replace(config.auto, choose=left))
        if planned := {name.removeprefix("plan."): given[name] for name in given if name.startswith("plan.")}:
            plan = updated(plan, planned)
        elif config.pretrained != old.pretrained:
            plan = Plan()
        elif _planned_from(config) != _planned_from(old):
            plan = Plan(latency_prices=plan.latency_prices)
    return config, plan


def _planned_from(config: Config) -> tuple[object, ...]:
    return config.time_limit, config.search, config.final, config.auto
