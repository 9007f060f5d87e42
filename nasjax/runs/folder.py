"""A run's folder: it belongs to one configuration, and to one process at a time."""

import contextlib
import hashlib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import tomli_w
from jax.experimental import multihost_utils

from nasjax.data.files import read_text
from nasjax.errors import InputError
from nasjax.runs.writing import write_atomically

FORMAT = 1
#: Settings that change no trial that is already made, or only say where the fingerprinted data lies.
_MAY_CHANGE = ("budget", "exact_budget", "data", "table", "checkpoint_seconds", "train", "e2nas.vae", "device.")
#: A copy of the settings that the checkpoints were made with, since people edit `config.toml`.
_UNEDITED = Path("checkpoints", "config.toml")
_OUTPUTS = ("trials.csv", "result.json", "model.npz", "table.csv", "checkpoints")


def is_writer() -> bool:
    """Of several processes, only the first writes files and prints."""
    return jax.process_index() == 0


def fingerprint(data: Any) -> str:
    """A digest of a pytree's arrays, with their types and shapes."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(data):
        values = np.ascontiguousarray(leaf)
        digest.update(f"{values.dtype}{values.shape}".encode())
        digest.update(
            repr(values.tolist()).encode() if values.dtype.hasobject else values.reshape(-1).view(np.uint8).data
        )
    return digest.hexdigest()[:32]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(read_text(path, "bytes in a configuration file"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write key = value, with text in quotes and decimal points."
        ) from None
    check_format(settings.pop("format", FORMAT), path)
    return settings


def check_format(version: object, path: Path) -> None:
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, but this nasjax reads format {FORMAT}. Upgrade nasjax.")


def _storable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As they will read back from TOML, which has no None."""
    plain = json.loads(
        json.dumps(settings, default=lambda value: value.item() if hasattr(value, "item") else type(value).__name__)
    )
    return {
        key: _storable(value) if isinstance(value, dict) else value for key, value in plain.items() if value is not None
    }


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in settings.items():
        flat.update(_flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return {key: None if value == "none" else value for key, value in flat.items()}


def _check(directory: Path, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a folder for the run.")
    if not (directory / "config.toml").exists():
        if taken := [name for name in _OUTPUTS if (directory / name).exists()]:
            raise InputError(
                f"{directory} has {taken[0]} but no config.toml. Use another folder, so that nothing is overwritten."
            )
        return
    source = next(path for path in (directory / _UNEDITED, directory / "config.toml") if path.exists())
    stored, wanted = _flat(defaults) | _flat(read_toml(source)), _flat(settings)
    differences = [
        "the data differs"
        if key == "data_fingerprint"
        else f"{key} is {stored.get(key)!r} there and {wanted.get(key)!r} here"
        for key in {**wanted, **stored}
        if stored.get(key) != wanted.get(key) and key not in _MAY_CHANGE and not key.startswith(_MAY_CHANGE[-1])
    ]
    if differences:
        raise InputError(
            f"{directory} holds another run: {'; '.join(differences[:6])}. Use another folder, or that run's settings."
        )


@contextlib.contextmanager
def claim(
    directory: str | os.PathLike[str], settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Iterator[Path]:
    """Lock the folder and write its `config.toml`. A folder of another run is refused untouched.

    `defaults` stand for the settings that did not exist yet when the folder was written.
    """
    path, settings, defaults = Path(directory).expanduser().resolve(), _storable(settings), _storable(defaults or {})
    _check(path, settings, defaults)
    with contextlib.ExitStack() as stack:
        _meet("checked")
        if is_writer():
            try:
                path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(path / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"Another process is using {directory}. Wait for it to end, or use another folder."
                ) from None
            _check(path, settings, defaults)
            for target in (path / "config.toml", path / _UNEDITED):
                target.parent.mkdir(exist_ok=True)
                write_atomically(target, tomli_w.dumps({"format": FORMAT, **settings}))
        _meet("claimed")
        yield path


def require_room(rows_file: Path, count: int) -> None:
    """Refuse a budget that gives fewer rows than an earlier start has written."""
    made = (
        rows_file.read_bytes().count(b"\n") - 1 if (rows_file.parent / _UNEDITED).exists() and rows_file.exists() else 0
    )
    if made > count:
        raise InputError(f"{rows_file} already has {made} rows, more than this budget gives. Raise the budget.")


def _meet(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)
