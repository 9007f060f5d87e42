"""Every setting of a run from the command line. `config.toml` holds them under the same names."""

import dataclasses
import types
import typing
from collections.abc import Mapping
from typing import Any

from nasjax.errors import InputError, unknown


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """The space. `size_shares` are those of the recurrent cells with `fewest_nodes` to `nodes` in a table."""

    operations: tuple[str, ...] | None = None
    separate_reduction: bool = False
    nodes: int = 7
    fewest_nodes: int | None = None
    size_shares: tuple[float, ...] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Input:
    """How the data is read and augmented. By default the stem strides images that are over 20 pixels a side."""

    size: tuple[int, ...] | None = None
    longest_side: int | None = None
    stem_stride: int | None = None
    validation_share: float | None = None
    flip: bool = False
    crop: int = 0
    vocabulary: int = 10_000
    length: int = 35


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """A network and its recipe. With both `steps` and `epochs`, the shorter holds."""

    channels: int = 16
    cells: int = 3
    hidden: int = 128
    steps: int | None = None
    epochs: float | None = None
    batch_size: int = 64
    lanes: int = 1
    method: str = "nesterov"
    rate: float = 0.1
    final_rate: float = 0.0
    warmup: float = 0.05
    momentum: float = 0.9
    weight_decay: float = 3e-4
    clip: float = 5.0
    cutout: int = 0
    drop_path: float = 0.0
    auxiliary_weight: float = 0.0
    dropout: float = 0.4
    validation_size: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sharing:
    """Arguments of `evaluators.shared`."""

    references: int = 2
    fine_tuning: float = 0.2
    complementation: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Proposal:
    """Keyword arguments of the searcher."""

    initial: int | None = None
    pool: str | None = None
    pool_size: int | None = None
    exploration: float | None = None
    moments: str | None = None
    encoder: str | None = None
    epochs: int | None = None
    full_marks: float | None = None
    population: int | None = None
    tournament: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Latent:
    """E2NAS. With no `gamma`, it follows the schedule of steepness `b`. `vae` is the file of a trained one."""

    gamma: float | None = None
    b: float = 10.0
    epsilon: float = 0.5
    rate: float = 0.1
    vae: str | None = None
    vae_steps: int = 1500


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """What a time limit was turned into. It overrides the settings that it scales."""

    search_steps: int | None = None
    validation_size: int | None = None
    final_steps: int | None = None
    search_seconds: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Device:
    """The fields of `Lowering` that change no result beyond rounding."""

    branch_free: bool | None = None
    native: bool | None = None
    rematerialise: bool = True
    chunk: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """`search` is the training that scores cells. `final` is that of the winner, and of a table's rows."""

    command: str = "search"
    preset: str | None = None
    data: str | None = None
    table: str | None = None
    metric: str | None = None
    minimize: bool = False
    arch: str | None = None
    space: str | None = None
    searcher: str = "bonas-plus"
    evaluator: str = "shared"
    budget: int = 100
    #: Whether a time limit must keep the budget, because the user gave it.
    exact_budget: bool = False
    batch: int = 5
    seed: int = 0
    max_params: float | None = None
    max_macs: float | None = None
    limits: tuple[str, ...] = ()
    pareto: str | None = None
    confirm: int = 0
    confirm_share: float = 0.25
    train: bool = True
    repeats: int = 1
    shard: str = "1/1"
    time_limit: float | None = None
    precision: str = "float32"
    checkpoint_seconds: float = 120.0
    cell: Cell = Cell()
    input: Input = Input()
    search: Training = Training()
    final: Training = Training()
    sharing: Sharing = Sharing()
    proposal: Proposal = Proposal()
    e2nas: Latent = Latent()
    plan: Plan = Plan()
    device: Device = Device()


_CASE_MATTERS = {"data", "table", "metric", "arch", "pareto", "vae", "limits", "operations"}
#: What a run folder notes beside the settings.
_RECORDED = ("data_fingerprint", "scorings")
_WORDING = {int: "a whole number", float: "a number with a decimal point", str: "text", bool: "true or false"}
#: Setting one of a pair drops an earlier layer's other.
_ALTERNATIVES = ({"steps", "epochs"}, {"data", "table"})


def _names(kind: type, prefix: str = "") -> list[str]:
    hints = typing.get_type_hints(kind).items()
    return [
        full for name, hint in hints for full in (_names(hint, f"{name}.") if _is_section(hint) else [prefix + name])
    ]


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
        if isinstance(value, str):
            value = (value.lower().replace("x", ",") if item is int else value).strip("[] ").split(",")
            value = [part.strip("\"' ") for part in value]
        return tuple(_coerce(name, part, item) for part in (value if isinstance(value, list | tuple) else [value]))
    if isinstance(value, str) and hint is str:
        return value if name.rpartition(".")[2] in _CASE_MATTERS else value.strip().lower()
    read = value
    if isinstance(value, str):
        try:
            read = {"true": True, "false": False}[value.strip().lower()] if hint is bool else float(value)
        except (KeyError, ValueError):
            read = None
    if hint is bool and isinstance(read, bool):
        return read
    if hint in (int, float) and type(read) in (int, float) and (hint is float or (abs(read) < 2**31 and read % 1 == 0)):
        return hint(read)
    raise InputError(f"{name} must be {_WORDING[hint]}{' below 2^31' * (hint is int)}, not {value!r}.")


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
