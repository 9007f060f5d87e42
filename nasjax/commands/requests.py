"""The commands that write a run's folder: from their keywords to a request, and from that to a result."""

import contextlib
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from nasjax.commands import BEGAN, searching, shrinking, table_building, training
from nasjax.commands.earlier import load_model, model_file
from nasjax.commands.folders import Settings, absolute, absolute_function, asked_of, folder_for, require_no_code
from nasjax.commands.summary import RunResult
from nasjax.errors import InputError, LimitError
from nasjax.settings.config import Config
from nasjax.settings.flags import Assignments, PathLike, as_path, settings_from, takes_flags
from nasjax.settings.overrides import as_stored, flatten, updated
from nasjax.settings.plan import Request
from nasjax.settings.presets import DECODER, resolve
from nasjax.storage.configuration import holds_run, read_settings, read_unedited
from nasjax.storage.folder import TRAINED
from nasjax.storage.result import read_summary
from nasjax.strategies.problem import COSTS

#: Weights that have learned need a third of a search's time.
_GOING_ON = {"auto.seconds": 100}


@takes_flags("search")
def search(
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    set: Assignments | None = None,
    progress: bool = True,
    **flags: Any,
) -> RunResult:
    """Search data or a table, and train the winner. With neither, search the embedded handwritten digits.

    Args:
        out: The folder for the run. The same call resumes it.
        config: A TOML file of settings, such as a run's `config.toml`. Keywords override it.
        set: Any further settings, as in `{"final.steps": 2000}`.
        progress: Show what is going on, on standard error.

    Returns:
        The trials, with the winner as `best`, its scores in `facts`, and the trained `model`.
    """
    asked = asked_of("search", config, set, flags)
    if "start_from" in asked[1]:
        return _execute(_going_on(asked), folder_for(out, "train"), progress)
    return _execute(_resolved(asked, "search", out), folder_for(out, "search"), progress)


@takes_flags("train")
def train(
    folder: PathLike | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    set: Assignments | None = None,
    progress: bool = True,
    **flags: Any,
) -> RunResult:
    """Train a search's winner again, or any architecture, and test it.

    Args:
        folder: A search's folder.
        out: The folder for the training. By default `trained` in the search's.
        config: As in `search`.
        set: As in `search`.
        progress: As in `search`.

    Returns:
        A result without trials, with the scores in `facts`, and the trained `model`.
    """
    asked, earlier = asked_of("train", config, set, flags), Settings()
    if "start_from" in asked[1]:
        return _execute(_going_on(asked), folder_for(out, "train"), progress)
    if folder is not None:
        earlier, best = _inherited(as_path(folder), asked), read_summary(as_path(folder)).get("best")
        if not best:
            raise InputError(f"{folder} has no successful trial yet. Carry on with: nasjax resume {folder}")
        earlier["arch"], out = best["arch"], out or as_path(folder) / TRAINED
    return _execute(resolve(earlier, *asked, {"command": "train"}), folder_for(out, "train"), progress)


@takes_flags("table build")
def table_build(
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    set: Assignments | None = None,
    progress: bool = True,
    **flags: Any,
) -> Path:
    """Train a sample of architectures alone, to make a table.

    Args:
        out: As in `search`.
        config: As in `search`.
        set: As in `search`.
        progress: As in `search`.

    Returns:
        The path of `table.csv`.
    """
    asked = asked_of("table build", config, set, flags)
    return _execute(_resolved(asked, "table build", out), folder_for(out, "table"), progress)


@takes_flags("resume")
def resume(folder: PathLike, *, progress: bool = True, **flags: Any) -> RunResult | Path:
    """Carry on a run from its last checkpoint. Its budget may be raised, and its data may have moved.

    Args:
        folder: The run's folder.
        progress: As in `search`.

    Returns:
        What the command that began it gives.
    """
    config, _ = as_stored(stored := _stored(as_path(folder)))
    require_no_code(stored, folder, [stored, changes := settings_from("resume", flags)])
    if config.table is not None and "data" in changes:
        changes["table"] = changes.pop("data")
    return _execute(Request(updated(config, changes)), as_path(folder), progress)


#: The settings of `Input` that say what the data is, whatever is trained on it.
_OF_THE_SOURCE = (
    *("labels", "label_columns", "regress", "signal", "channels_first", "skip_damaged"),
    *("columns", "inputs", "groups", "near_copies", "exact_labels", "window", "rate", "background"),
)


def _execute(request: Request, out: Path, progress: bool) -> Any:
    began = BEGAN.get(time.monotonic())
    with _advising(request.config, out):
        if request.config.space == DECODER:
            return shrinking.shrink(request, out, progress, began)
        if request.config.command == "table build":
            return table_building.build(request, out, progress)
        return (training.train if request.config.command == "train" else searching.search)(
            request, out, progress, began
        )


@contextlib.contextmanager
def _advising(config: Config, out: Path) -> Iterator[None]:
    """Add to an interruption how to resume, and to a broken limit that a long take alone may be over it."""
    try:
        yield
    except KeyboardInterrupt as error:
        if holds_run(out):
            error.add_note(f"nasjax resume {shlex.quote(str(out))}")
        raise
    except LimitError as error:
        if not config.input.signal or " param" in str(error).partition(" of ")[0]:
            raise
        raise LimitError(f"{error} Shorter examples cost less too: cut the recordings with --window.") from None


def _resolved(asked: list[Settings], command: str, out: PathLike | None) -> Request:
    """Apply the preset. A folder that was begun on another platform keeps that one's defaults."""
    accelerated = jax.default_backend() != "cpu"
    if out is not None and holds_run(as_path(out)):
        require_no_code(stored := read_unedited(as_path(out)), out, asked)
        accelerated = "lanes" in stored.get("plan", {})
    return resolve(*asked, {"command": command}, accelerated=accelerated)


def _stored(directory: Path) -> Settings:
    settings = read_settings(directory)
    if settings.get("command") not in ("search", "train", "table build"):
        raise InputError(f"{directory} was not written by search, train or table build. Repeat the call that made it.")
    return settings


def _keeps_latency_limit(stored: Settings, asked: list[Settings]) -> bool:
    limits = [settings["max_latency"] for settings in map(flatten, [stored, *asked]) if "max_latency" in settings]
    return bool(limits) and updated(Config(), {"max_latency": limits[-1]}).max_latency is not None


def _inherited(folder: Path, asked: list[Settings]) -> Settings:
    """Give the settings that a training takes over from the run that found its architecture."""
    stored, flagged = _stored(folder), asked[1]
    if "table" in stored:
        if "data" not in flagged:
            raise InputError(f"{folder} searched a table. Say what to train on with --data.")
        return {}
    kept = ["data", "deploy", "target", "clock", *(f"max_{name}" for name in COSTS)]
    # A whole network's notation tells whether it is cut from a pretrained one.
    kept += ["space"] * (stored["preset"] != "auto")
    kept += ["pretrained"] * (stored.get("space") == DECODER)
    if "preset" not in flagged:
        kept += ["preset", "seed", "precision", "input", "final", "auto"]
    if "arch" not in flagged:
        kept += ["cell", "pretrained"] + ["unlabelled"] * ("start_from" not in flagged)
    if _keeps_latency_limit(stored, asked):
        require_no_code(stored, folder, asked)
    changed = {name for settings in asked for name in settings}
    is_same_measure = stored.get("latency_function") == absolute_function(flagged.get("latency_function"))
    earlier = {name: stored[name] for name in kept if name in stored}
    if "arch" not in flagged and is_same_measure and not {"max_latency", "deploy"} & changed:
        earlier["plan"] = {"latency_prices": stored["plan"].get("latency_prices")}
    of_the_source = {name: value for name, value in stored["input"].items() if name in _OF_THE_SOURCE}
    is_same_source = "data" not in flagged or absolute(flagged["data"]) == stored["data"]
    earlier["input"] = earlier.get("input", of_the_source) | ({} if is_same_source else {"labels": None, "groups": ""})
    return earlier


def _going_on(asked: list[Settings]) -> Request:
    """Request a training from an earlier run's weights. That tries no other network, so a search is one too."""
    folder = as_path(asked[1]["start_from"])
    arch, earlier = load_model(folder).arch, _inherited(model_file(folder).parent, asked)
    request = resolve(earlier, _GOING_ON, {"arch": arch}, *asked, {"command": "train"})
    if request.config.arch != arch or {"final.channels", "final.cells", "input.size", "input.stem"} & asked[1].keys():
        raise InputError("--from keeps that run's network. Leave out --arch, --channels, --cells, --size and --stem.")
    return request
