"""Holding out examples honestly.

Copies, and the examples of one group, form a unit that stays whole. Each unit has a key that follows from its content
alone. The test split takes the lowest keys of each class and the validation split the highest, so new examples move
few old ones.
"""

import hashlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nasjax.errors import InputError, warn

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing", "t10k"),
}
SHARE, MOST_HELD_OUT = 0.15, 10_000


class Marks(NamedTuple):
    """(count,) for the examples of a split.

    Attributes:
        contents: Equal for copies.
        keys: Random numbers that do not depend on the other examples.
        groups: Equal within a group. None if there are no groups.
        classes: For numbers to predict, all zero.
    """

    contents: np.ndarray
    keys: np.ndarray
    groups: np.ndarray | None
    classes: np.ndarray


def digests(contents: Iterable[Any]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.blake2b(each, digest_size=8).digest() for each in contents), "<u8")


def shape_keys(examples: Iterable[np.ndarray]) -> np.ndarray:
    """From where each example's values rise, which no change of their type or scale alters."""
    return digests(np.packbits(values[1:] > values[:-1]) for values in map(np.ravel, examples))


def group_keys(groups: Any, count: int, split: str) -> np.ndarray:
    groups = np.asarray(groups)
    if groups.size != count:
        raise InputError(f"The {split} split has {count} examples but {groups.size} groups.")
    if groups.dtype.kind == "f" and np.isnan(groups).any():
        raise InputError(f"The {split} groups hold NaN. Give every example a group.")
    names, index = np.unique(groups.reshape(-1).astype(str), return_inverse=True)
    return digests(name.encode(errors="replace") for name in names)[index]


def _units(links: list[np.ndarray], count: int) -> np.ndarray:
    """For each example, a number that it shares with all that any chain of equal values joins it to."""
    firsts = [np.arange(count)]
    for values in links:
        _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    rows, columns = np.tile(firsts[0], len(firsts)), np.concatenate(firsts)
    return connected_components(coo_array((np.ones(len(rows)), (rows, columns))), directed=False)[1]


def _how_many(sizes: np.ndarray, wanted: float) -> int:
    """Of these units in turn, to come nearest to the wanted examples: at least one, but never the last."""
    return 0 if len(sizes) < 2 else 1 + int(np.abs(np.cumsum(sizes[:-1]) - wanted).argmin())


def _hold_out(marks: Marks, units: np.ndarray, shares: Mapping[str, float]) -> dict[str, np.ndarray]:
    order = np.lexsort((marks.classes, units))
    starts = np.flatnonzero(np.diff(units[order], prepend=-1))
    sizes, lowest = np.diff(starts, append=len(order)), marks.classes[order][starts]
    keys = np.minimum.reduceat((marks.keys if marks.groups is None else marks.groups)[order], starts)
    # Units of several classes are drawn together, as one more class.
    strata = np.where(lowest == marks.classes[order][starts + sizes - 1], lowest, -1)
    ranked, homes = np.lexsort((keys, strata)), np.zeros(len(sizes), int)
    for left in np.split(ranked, np.flatnonzero(np.diff(strata[ranked])) + 1):
        total = sizes[left].sum()
        for number, (name, share) in enumerate(shares.items(), 1):
            left = left if name == "test" else left[::-1]
            taken = _how_many(sizes[left], share * total)
            homes[left[:taken]], left = number, left[taken:]
    for lacking in np.setdiff1d(marks.classes, marks.classes[homes[units] == 0]):
        homes[units[np.argmax(marks.classes == lacking)]] = 0
    return {name: np.flatnonzero(homes[units] == number) for number, name in enumerate(["train", *shares])}


def hold_out(marks: Marks, wanted: Iterable[str], validation_share: float | None) -> dict[str, np.ndarray]:
    """The rows of the training examples that stay, and those of each wanted split."""
    count = len(marks.keys)
    shares = {name: min(SHARE, MOST_HELD_OUT / count) for name in ("test", "validation") if name in wanted}
    if validation_share and "validation" in shares:
        shares["validation"] = validation_share
    groups = [] if marks.groups is None else [marks.groups]
    rows = _hold_out(marks, _units([marks.contents, *groups], count), shares)
    if not all(map(len, rows.values())):
        rows = _hold_out(marks, _units(groups, count), shares)
        if all(map(len, rows.values())):
            warn("Too few examples differ to keep copies in one split, so the scores will be too high.")
    for name in (name for name in shares if not len(rows[name])):
        few = "groups" if groups else "examples"
        raise InputError(f"There are too few {few} to hold out a {name} split. Give at least 3 for each class.")
    return rows


def warn_of_overlaps(marks: Mapping[str, Marks]) -> None:
    """Among the splits that the user gave."""
    for (first, one), (second, other) in itertools.combinations(marks.items(), 2):
        if copies := int(np.isin(other.contents, one.contents).sum()):
            warn(f"{copies:,} {second} examples are copies of {first} examples, which flatters the scores.")
        both_grouped = one.groups is not None and other.groups is not None
        if both_grouped and (shared := len(np.intersect1d(one.groups, other.groups))):  # type: ignore[arg-type]
            warn(f"{shared:,} groups are in both the {first} and the {second} split, which flatters the scores.")
