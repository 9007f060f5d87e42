"""Holding out examples honestly.

Copies, and the examples of one group, form a unit that stays whole. Each unit has a key that follows from its content
alone. The test split takes the lowest keys of each class and the validation split the highest, so new examples move
few old ones.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from nasjax.data import copies, signatures
from nasjax.data.rules import Rules
from nasjax.data.signatures import Signatures, digests
from nasjax.errors import InputError, warn

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing", "t10k"),
}
SHARE, MOST_HELD_OUT = 0.15, 10_000
#: Copies within the training examples are mentioned if they are this share of them.
_TOLD = 0.05


class Marks(NamedTuple):
    """(count,) for the examples of a split.

    Attributes:
        keys: Random numbers that do not depend on the other examples.
        groups: Equal within a group, and zero for an example that is in none.
        originals: Likewise for files whose names show them to be copies.
        classes: For numbers to predict, all zero.
    """

    signatures: Signatures
    keys: np.ndarray
    groups: np.ndarray
    originals: np.ndarray
    classes: np.ndarray


class Rows(NamedTuple):
    """Of a given split, with a number for each that is equal within its unit."""

    source: str
    rows: np.ndarray
    units: np.ndarray


def shape_keys(examples: Iterable[np.ndarray]) -> np.ndarray:
    """From where each example's values rise, which no change of their type or scale alters."""
    return digests(np.packbits(values[1:] > values[:-1]) for values in map(np.ravel, examples))


def _how_many(sizes: np.ndarray, wanted: float) -> int:
    """Of these units in turn, to come nearest to the wanted examples: at least one, but never the last."""
    return 0 if len(sizes) < 2 else 1 + int(np.abs(np.cumsum(sizes[:-1]) - wanted).argmin())


def _hold_out(marks: Marks, units: np.ndarray, shares: Mapping[str, float]) -> dict[str, np.ndarray]:
    order = np.lexsort((marks.classes, units))
    starts = np.flatnonzero(np.diff(units[order], prepend=-1))
    sizes, lowest = np.diff(starts, append=len(order)), marks.classes[order][starts]
    keys = np.minimum.reduceat(np.where(marks.groups, marks.groups, marks.keys)[order], starts)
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


def _left_in(every: Marks, sources: np.ndarray, of_copies: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The given splits' examples that share no unit with the training ones, nor validation's with the test's."""
    kept = np.ones(len(units), bool)
    for name, other in (("test", "train"), ("validation", "train"), ("validation", "test")):
        own, theirs = kept & (sources == name), kept & (sources == other)
        shared, copied = (own & np.isin(each, each[theirs]) for each in (units, of_copies))
        causes = [f"{copied.sum():,} are copies of {other} examples"] * bool(copied.any())
        causes += [f"{(shared & ~copied).sum():,} share a group with {other} examples"] * bool((shared & ~copied).any())
        if name == "test" and causes and shared[own].all():
            raise InputError(
                f"No test example is new: {' and '.join(causes)}. Give other ones, or none, so that some are held out."
                f" {_remedy(every, bool(copied.any()))}"
            )
        if causes:
            warn(f"{shared.sum():,} of {own.sum():,} {name} examples are left out: {' and '.join(causes)}.")
        kept &= ~shared
    return kept


def _remedy(marks: Marks, for_copies: bool) -> str:
    if marks.groups.any():
        return "To score on people or objects that were trained on: --groups none"
    return "If they only look alike: --set input.near_copies=false" if for_copies else ""


def divided(marks: Mapping[str, Marks], validation_share: float | None, rules: Rules) -> dict[str, Rows]:
    """Where each of the three splits comes from. `marks` are of the given ones, and begin with `train`."""
    own, *others = zip(*marks.values(), strict=True)
    every = Marks(signatures.joined(own), *map(np.concatenate, others))
    sources, train = np.repeat(list(marks), [len(each.keys) for each in marks.values()]), marks["train"]
    linked = train if rules.trusting else every
    links, groups = [copies.equal(linked.signatures.digests)], copies.equal(linked.groups)
    if rules.near_copies:
        links += [copies.near_copies(every.signatures, every.classes), copies.equal(every.originals)]
    of_copies, units = (copies.units(each, len(sources)) for each in (links, [*links, groups]))
    kept = np.ones(len(units), bool) if rules.trusting else _left_in(every, sources, of_copies, units)
    given = {name: rows for name in marks if len(rows := np.flatnonzero(kept[sources == name]))}

    count = len(train.keys)
    shares = {name: min(SHARE, MOST_HELD_OUT / count) for name in ("test", "validation") if name not in given}
    if validation_share and "validation" in shares:
        shares["validation"] = validation_share
    held = _hold_out(train, units[:count], shares)
    if rules.trusting and not all(map(len, held.values())):
        held = _hold_out(train, copies.units([groups], count), shares)
    for name in (name for name in shares if not len(held[name])):
        distinct = of_copies[:count].max() + 1
        few = "groups" if train.groups.any() else "examples"
        alike = f" The {count:,} training examples are copies of {distinct:,}." if distinct < count else ""
        raise InputError(
            f"There are too few {few} to hold out a {name} split.{alike} Give at least 3 for each class."
            f" {_remedy(train, distinct < len(np.unique(train.signatures.digests)))}".rstrip()
        )
    if (altered := len(np.unique(train.signatures.digests)) - of_copies[:count].max() - 1) >= _TOLD * count:
        warn(f"{altered:,} of {count:,} examples are altered copies of others, and stay in one split with them.")

    # A unit is known by its lowest key, which no other unit changes.
    keys = np.full(len(units), np.iinfo(np.uint64).max)
    np.minimum.at(keys, units, np.where(every.groups, every.groups, every.keys))
    keys = every.groups if rules.trusting else keys[units]
    found = {name: ("train", rows) for name, rows in held.items()}
    found |= {name: (name, rows) for name, rows in given.items() if name != "train"}
    return {name: Rows(source, rows, keys[sources == source][rows]) for name, (source, rows) in found.items()}
