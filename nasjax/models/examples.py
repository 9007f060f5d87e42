"""The examples that a run keeps beside its model, so that `export`, `evaluate` and `report` need no source."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasjax.data.images import Images, Split
from nasjax.data.splits import SPLIT_NAMES, digests
from nasjax.storage.archives import load_tree, save_tree

FILE = "calibration.npz"
#: Of each split: the most examples, and the most bytes.
_MOST = {"train": (1024, 2**24), "validation": (1024, 2**24), "test": (math.inf, 2**26)}
_FEWEST = 32


class Examples(NamedTuple):
    """Some of each split, at the size that the source was read at.

    Attributes:
        test_count: The size of the whole test split.
        trained_on: The sorted `contents` of every example that the weights have seen.
    """

    train: Split
    validation: Split
    test: Split | None
    test_count: int
    trained_on: np.ndarray

    @classmethod
    def of(cls, data: Images, seen_before: np.ndarray | None = None) -> "Examples":
        splits = {name: _sample(split, *_MOST[name]) for name in SPLIT_NAMES if (split := getattr(data, name))}
        seen = contents(data.train) if seen_before is None else np.concatenate([contents(data.train), seen_before])
        count = 0 if data.test is None else len(data.test.labels)
        return cls(splits["train"], splits["validation"], splits.get("test"), count, np.unique(seen))

    def save(self, path: Path) -> None:
        splits = {name: split._asdict() for name in SPLIT_NAMES if (split := getattr(self, name))}
        header = {"kind": "examples", "test_count": self.test_count}
        save_tree(path, header, splits | {"trained_on": self.trained_on}, compress=False)


def contents(split: Split) -> np.ndarray:
    """(count,) digests, which are equal for equal examples."""
    return digests(map(np.ascontiguousarray, np.asarray(split.images)))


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
    return Examples(train, validation, test, header["test_count"], tree["trained_on"])
