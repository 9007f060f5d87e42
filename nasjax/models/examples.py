"""The examples that a run keeps beside its model, so that `export`, `evaluate` and `report` need no source."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasjax.data.images import Images, Split
from nasjax.data.seen import Seen
from nasjax.data.signatures import Signatures
from nasjax.data.splits import SPLIT_NAMES
from nasjax.storage.archives import load_tree, save_tree

FILE, SEEN = "calibration.npz", "seen.npz"
#: Of each split: the most examples, and the most bytes.
_MOST = {"train": (1024, 2**24), "validation": (1024, 2**24), "test": (math.inf, 2**26)}
_FEWEST = 32


class Examples(NamedTuple):
    """Some of each split, at the size that the source was read at. `test_count` is the size of the whole test split."""

    train: Split
    validation: Split
    test: Split | None
    test_count: int

    @classmethod
    def of(cls, data: Images) -> "Examples":
        splits = {name: _sample(split, *_MOST[name]) for name in SPLIT_NAMES if (split := getattr(data, name))}
        count = 0 if data.test is None else len(data.test.labels)
        return cls(splits["train"], splits["validation"], splits.get("test"), count)

    def save(self, path: Path) -> None:
        splits = {name: split._asdict() for name in SPLIT_NAMES if (split := getattr(self, name))}
        save_tree(path, {"kind": "examples", "test_count": self.test_count}, splits, compress=False)


def _sample(split: Split, most: float, most_bytes: int) -> Split:
    """Evenly spaced, since a test split may be sorted by class."""
    images, labels = map(np.asarray, split)
    count = int(min(len(labels), most, max(most_bytes // images[0].nbytes, _FEWEST)))
    rows = np.arange(count) * len(labels) // count
    return Split(images[rows], labels[rows])


def examples_beside(model_file: Path) -> Examples | None:
    """A run of format 1 has none."""
    if model_file.name != "model.npz" or not (path := model_file.with_name(FILE)).exists():
        return None
    header, tree = load_tree(path, ["examples"], "a run's examples")
    train, validation = (Split(**tree[name]) for name in ("train", "validation"))
    test = Split(**tree["test"]) if "test" in tree else None
    return Examples(train, validation, test, header["test_count"])


def trained_on_beside(model_file: Path) -> np.ndarray:
    """The digests that format 2 kept of what its weights had seen."""
    path = model_file.with_name(FILE)
    tree = load_tree(path, ["examples"], "a run's examples")[1] if path.exists() else {}
    return tree.get("trained_on", np.zeros(0, np.uint64))


def save_seen(path: Path, seen: Seen, model: str) -> None:
    save_tree(path, {"kind": "seen", "model": model}, seen._asdict() | {"signatures": seen.signatures._asdict()})


def seen_beside(model_file: Path, model: str) -> Seen | None:
    """None unless it is of the model with this digest."""
    if not (path := model_file.with_name(SEEN)).exists():
        return None
    header, tree = load_tree(path, ["seen"], "a record of a run's examples")
    return Seen(Signatures(**tree.pop("signatures")), **tree) if header["model"] == model else None
