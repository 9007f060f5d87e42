"""Nested dictionaries of arrays as an `.npz`, with JSON in its array `header`. Nothing is pickled."""

import contextlib
import functools
import io
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nasjax.data.array_files import read_arrays
from nasjax.errors import InputError
from nasjax.storage.formats import FORMAT, Content, migrate
from nasjax.storage.older.archives import ARCHIVES
from nasjax.storage.writing import write_atomically

#: The kind of a `model.npz` that holds no graph.
LANGUAGE_MODEL = "language model"


def named_leaves(tree: object) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def save_tree(path: Path, header: Content, tree: Mapping[str, object], compress: bool = True) -> None:
    arrays = {name: np.asarray(leaf) for name, leaf in named_leaves(tree).items()}
    text = json.dumps({"format": FORMAT, **header}, default=lambda number: number.item())
    content = io.BytesIO()
    save: Any = np.savez_compressed if compress else np.savez
    save(content, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)
    write_atomically(path, content.getvalue())


def kind_of(path: Path) -> str | None:
    """Read only what a file says that it holds. `load_tree` explains a file that says nothing."""
    damage = OSError, LookupError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error
    with contextlib.suppress(*damage), zipfile.ZipFile(path) as archive, archive.open("header.npy") as header:
        return json.loads(np.lib.format.read_array(header).tobytes())["kind"]
    return None


def load_tree(path: Path, kinds: Collection[str], wanted: str) -> tuple[Content, dict[str, Any]]:
    """Load the header, in today's format, and the tree. `wanted` says in words what any of the `kinds` is."""
    arrays = read_arrays(path)
    try:
        stored = json.loads(arrays.pop("header").tobytes())
        header = migrate(stored | {"arrays": arrays}, stored["format"], ARCHIVES, path)
        kind = header["kind"]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not {wanted} saved by nasjax.") from None
    if kind not in kinds:
        raise InputError(f"{path} holds a {kind}, not {wanted}.")
    return header, _nested(header.pop("arrays"))


def _nested(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Flax has this too, but takes longer to import than a model takes to read."""
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *branches, leaf = name.split("/")
        functools.reduce(lambda node, branch: node.setdefault(branch, {}), branches, tree)[leaf] = array
    return tree
