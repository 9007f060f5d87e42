"""A command's folder: claiming it, and what it holds of an earlier start."""

import contextlib
import dataclasses
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from nasjax.errors import InputError
from nasjax.importing import Late
from nasjax.settings.config import Config
from nasjax.settings.flags import Assignments, PathLike, as_path, assigned, settings_from
from nasjax.settings.overrides import as_stored, flatten, plan_in, updated
from nasjax.settings.plan import Plan
from nasjax.storage.configuration import holds_run, read_toml, read_unedited
from nasjax.storage.manifests import claim_for

if TYPE_CHECKING:
    from nasjax.runs.session import Session

Settings = dict[str, Any]


def folder_for(out: PathLike | None, command: str) -> Path:
    if out is None and jax.process_count() > 1:
        raise InputError("On several processes, name the folder with --out.")
    return Path("runs") / f"{command}-{time.strftime('%Y%m%d-%H%M%S')}" if out is None else as_path(out)


def asked_of(command: str, config: PathLike | None, assignments: Assignments | None, flags: Settings) -> list[Settings]:
    """Give the settings of the file, of the flags and of `--set`, of which the later override the earlier."""
    asked = [{} if config is None else read_toml(as_path(config)), settings_from(command, flags), assigned(assignments)]
    require_no_code(asked[0], config, asked)
    return asked


def require_no_code(stored: Mapping[str, Any], place: PathLike | None, asked: Sequence[Settings]) -> None:
    """Refuse a stored latency function unless the flags name one. Whoever sent the file would choose what runs."""
    name = flatten(stored).get("latency_function", "none")
    if name not in ("", "none") and not any("latency_function" in settings for settings in asked[1:]):
        raise InputError(
            f"{place} measures latency with the code {name!r:.200}, which runs only if the command names it. If you"
            " trust that code, add --latency-function with it. To measure on this machine, add --latency-function none."
        )


def stored_plan(out: Path | None) -> Plan | None:
    return plan_in(read_unedited(out)) if out is not None and holds_run(out) else None


def with_stored_defaults(config: Config, given: Collection[str], out: Path) -> Config:
    """Take the defaults that have changed since a run began from its folder, so that its command still resumes it."""
    stored, plan = as_stored(read_unedited(out))
    settings = flatten(dataclasses.asdict(stored))
    return updated(
        config, {name: settings[name] for name in settings.keys() - given if name.startswith(plan.own_defaults)}
    )


@contextlib.contextmanager
def open_session(
    config: Config, plan: Plan, data: Any, out: Path, progress: bool, overview: Sequence[str] = ()
) -> Iterator["Session"]:
    """Claim the folder for this configuration, and for the arrays of `data`."""
    settings: Settings = dataclasses.asdict(config) | {"plan": vars(plan)}
    if config.is_one_shot:
        # Its budget sets the schedule of scorings, so it cannot change.
        settings["scorings"] = config.budget
    with claim_for(data, out, settings, defaults=dataclasses.asdict(Config())) as directory:
        session = Late("nasjax.runs.session").Session(directory, progress, config.checkpoint_seconds)
        for line in (f"Writing to {out}", *overview):
            session.say(line)
        yield session


def absolute(source: PathLike | None) -> str | None:
    """Make a path hold from any working directory. A name stays as it is."""
    if not source or not as_path(source).exists():
        return None if source is None else str(source)
    return str(as_path(source).resolve())


def absolute_function(name: str | None) -> str | None:
    place, _, function = (name or "").rpartition(":")
    return f"{absolute(place)}:{function}" if place.endswith(".py") else name
