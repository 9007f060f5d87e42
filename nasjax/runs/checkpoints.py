"""Orbax checkpoints of a state and of the host's record, each with a checksum.

A checkpoint is one pytree of NumPy arrays. `index` is JSON: the format, the record, and the name, type and
shape of each of the state's arrays, whose bytes follow each other in `state`. It holds nothing about devices.
"""

import errno
import json
import logging
import math
import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from nasjax.errors import InputError
from nasjax.runs.folder import FORMAT, check_format, is_writer

_KEPT = 3
_log = logging.getLogger("nasjax")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _named(state: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in jax.tree.leaves_with_path(state)
    }


def _orbax() -> Any:
    """Imported late, since it takes seconds."""
    from orbax.checkpoint import v1

    return v1


class Checkpoints:
    """Numbered folders, of which the newest few are kept."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def _saved(self) -> list[Path]:
        return sorted(
            (path for path in self.directory.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name)
        )

    def _tidied(self) -> list[Path]:
        self.directory.mkdir(parents=True, exist_ok=True)
        saved = self._saved()
        for unfinished in set(self.directory.iterdir()) - set(saved):
            shutil.rmtree(unfinished, ignore_errors=True)
        return saved

    def save(self, state: Any, record: dict[str, Any]) -> None:
        """Every process must call it. The state is whole on each, and the first writes it."""
        arrays = {
            name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
            for name, leaf in _named(state).items()
        }
        layout = [(name, values.dtype.name, values.shape) for name, values in arrays.items()]
        index = json.dumps({"format": FORMAT, "arrays": layout, "record": record}).encode()
        content = b"".join(values.tobytes() for values in arrays.values())
        tree = {"index": np.frombuffer(index, np.uint8), "state": np.frombuffer(content, np.uint8)}
        tree["checksum"] = np.array([zlib.crc32(content, zlib.crc32(index))], np.uint32)

        saved = self._tidied() if is_writer() else []
        number = int(saved[-1].name) + 1 if saved else 0
        if jax.process_count() > 1:
            number = int(multihost_utils.broadcast_one_to_all(np.int32(number)))
        try:
            _orbax().save(self.directory / str(number), tree)
        except ValueError as error:
            # The storage library reports a full disk as a ValueError.
            code = errno.ENOSPC if "space" in str(error).lower() else errno.EIO
            raise OSError(code, f"Could not write a checkpoint ({str(error)[:160]})", str(self.directory)) from error
        for old in saved[: 1 - _KEPT]:
            shutil.rmtree(old, ignore_errors=True)

    def restore(self, template: Any) -> tuple[Any, dict[str, Any]] | None:
        """The newest good state, structured like `template`, and its record. None if there is no checkpoint."""
        saved = self._saved()
        for path in reversed(saved):
            if (loaded := _load(path)) is not None:
                return _unpack(path, template, *loaded), loaded[0]["record"]
            _log.warning("The checkpoint %s is damaged; going back to the one before.", path)
        if len(saved) > 1:
            raise InputError(f"Every checkpoint in {self.directory} is damaged. Delete that folder to start again.")
        return None


def _load(path: Path) -> tuple[dict[str, Any], bytes] | None:
    try:
        tree = _orbax().load(path)
        index, content = (np.asarray(tree[name]).tobytes() for name in ("index", "state"))
        intact = zlib.crc32(content, zlib.crc32(index)) == tree["checksum"][0]
    except Exception:  # Orbax raises many types for a damaged folder.
        return None
    return (json.loads(index), content) if intact else None


def _unpack(path: Path, template: Any, index: dict[str, Any], content: bytes) -> Any:
    check_format(index["format"], path)
    arrays: dict[str, Any] = {}
    offset = 0
    for name, dtype, shape in index["arrays"]:
        arrays[name] = np.frombuffer(content, jnp.dtype(dtype), math.prod(shape), offset).reshape(shape).copy()
        offset += arrays[name].nbytes
    wanted = _named(template)
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        raise InputError(
            f"The checkpoint {path} is of another kind of search: they differ in {odd[0]}. Use another folder."
        )
    leaves = [
        jax.random.wrap_key_data(arrays[name], dtype=leaf.dtype) if _is_key(leaf) else arrays[name]
        for name, leaf in wanted.items()
    ]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
