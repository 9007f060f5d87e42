"""The session of a command, and the keys of its parts."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax import Array

from nasjax import seeds
from nasjax.runs.session import Session
from nasjax.settings.config import Config
from nasjax.storage import folder

#: What format 1 folded into the run's key for each part. The VAE had the key itself.
_FORMAT_1_NUMBERS = {"confirm": 1, "final": 2}


def key_for(config: Config, part: str) -> Array:
    """The key of `vae`, `confirm` or `final`. The search has the run's own."""
    key = jax.random.key(config.seed)
    if config.separate_seeds:
        return seeds.stream(key, part)
    return jax.random.fold_in(key, _FORMAT_1_NUMBERS[part]) if part in _FORMAT_1_NUMBERS else key


@contextlib.contextmanager
def open_session(
    config: Config, data: Any, out: Path, progress: bool, overview: Sequence[str] = ()
) -> Iterator[Session]:
    """Claim the folder for this configuration, and for the arrays of `data`."""
    settings: dict[str, Any] = dataclasses.asdict(config) | {"data_fingerprint": folder.fingerprint(data)}
    if config.searcher == "e2nas":
        # Its budget sets the schedule of scorings, so it cannot change.
        settings["scorings"] = config.budget
    with folder.claim(out, settings, dataclasses.asdict(Config())) as directory:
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
