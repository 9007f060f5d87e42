"""The session of a command."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from nasjax.runs.session import Session
from nasjax.settings.config import Config
from nasjax.settings.overrides import as_stored, flatten, plan_in, updated
from nasjax.settings.plan import Plan
from nasjax.storage.configuration import holds_run, read_unedited
from nasjax.storage.manifests import claim_for


def stored_plan(out: Path | None) -> Plan | None:
    return plan_in(read_unedited(out)) if out is not None and holds_run(out) else None


def with_stored_defaults(config: Config, given: Collection[str], out: Path) -> Config:
    """So that the command that began an older run still resumes it."""
    stored, plan = as_stored(read_unedited(out))
    own = flatten(dataclasses.asdict(stored))
    return updated(config, {name: own[name] for name in own.keys() - given if name.startswith(plan.own_defaults)})


@contextlib.contextmanager
def open_session(
    config: Config, plan: Plan, data: Any, out: Path, progress: bool, overview: Sequence[str] = ()
) -> Iterator[Session]:
    """Claim the folder for this configuration, and for the arrays of `data`."""
    settings: dict[str, Any] = dataclasses.asdict(config) | {"plan": vars(plan)}
    if config.searcher == "e2nas":
        # Its budget sets the schedule of scorings, so it cannot change.
        settings["scorings"] = config.budget
    with claim_for(data, out, settings, defaults=dataclasses.asdict(Config())) as directory:
        session = Session(directory, progress, config.checkpoint_seconds)
        for line in (f"Writing to {out}", *overview):
            session.say(line)
        yield session


def absolute(source: str | None) -> str | None:
    """A path that holds from any working directory. A name stays as it is."""
    if not source or not Path(source).expanduser().exists():
        return source
    return str(Path(source).expanduser().resolve())


def absolute_function(name: str | None) -> str | None:
    place, _, function = (name or "").rpartition(":")
    return f"{absolute(place)}:{function}" if place.endswith(".py") else name
