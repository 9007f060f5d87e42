"""What a model has seen, by content, so that no example which it trained on is ever scored as new."""

import enum
from typing import Any, NamedTuple

import numpy as np

from nasjax.data import copies, signatures
from nasjax.data.images import Images, Split, concatenated, origin_of, regrouped, taken
from nasjax.data.signatures import PLAIN_VIEWS, Signatures
from nasjax.data.splits import SPLIT_NAMES

#: Where over this share of the examples are altered copies of trained ones, so may any be that is too faint to tell.
_MANY = 0.25


class Home(enum.IntEnum):
    """Of an example that is like several, the lowest holds."""

    TRAIN, VALIDATION, TEST, NEW = range(4)


class Seen(NamedTuple):
    """(count,) for each example: a digest of its class's name, its group or zero, and its `Home`."""

    signatures: Signatures
    classes: np.ndarray
    groups: np.ndarray
    homes: np.ndarray

    @classmethod
    def of(cls, data: Any, names: tuple[str, ...]) -> "Seen":
        """Of anything with the three splits."""
        splits = {Home[name.upper()]: split for name in SPLIT_NAMES if (split := getattr(data, name))}
        parts = [cls.new(split, names, data) for split in splits.values()]
        return joined(
            *(part._replace(homes=np.full_like(part.homes, home)) for home, part in zip(splits, parts, strict=True))
        )

    @classmethod
    def new(cls, split: Split, names: tuple[str, ...], data: Images | None = None) -> "Seen":
        """Of examples without a home. What the reader of `data` found out about them is not computed again."""
        examples, labels = map(np.asarray, split)
        origin, digests = origin_of(data), signatures.contents(examples)
        order = np.argsort(origin.signatures.digests)
        if np.isin(digests, origin.signatures.digests).all():
            rows = order[np.searchsorted(origin.signatures.digests, digests, sorter=order)]
            return cls.marked(origin.signatures.at(rows), labels, names, origin.groups[rows])
        return cls.marked(signatures.signatures_of(examples), labels, names)

    @classmethod
    def marked(
        cls, own: Signatures, labels: np.ndarray, names: tuple[str, ...], groups: np.ndarray | None = None
    ) -> "Seen":
        blank = np.zeros(len(labels), np.uint64)
        classes = (
            signatures.digests(name.encode(errors="replace") for name in names)[labels] if labels.ndim == 1 else blank
        )
        return cls(own, classes, blank if groups is None else groups, np.full(len(labels), Home.NEW, np.int8))

    def at(self, rows: np.ndarray) -> "Seen":
        return Seen(self.signatures.at(rows), *(part[rows] for part in self[1:]))

    def compact(self) -> "Seen":
        """Only the examples that are asked about need their enlarged views."""
        return self._replace(signatures=self.signatures._replace(edges=self.signatures.edges[:, :PLAIN_VIEWS]))

    def split_again(self, data: Images) -> Images | None:
        """The data with each example in the split that it had here. None if one of them is new."""
        every = concatenated(*filter(None, (data.train, data.validation, data.test)))
        order, digests = np.lexsort((self.homes, self.signatures.digests)), signatures.contents(every.images)
        if not np.isin(digests, self.signatures.digests).all():
            return None
        homes = self.homes[order[np.searchsorted(self.signatures.digests, digests, sorter=order)]]
        splits = {
            name: taken(every, homes == Home[name.upper()]) for name in SPLIT_NAMES if Home[name.upper()] in homes
        }
        return regrouped(data, **{"test": None, "validation_groups": None} | splits)

    def homes_of(self, others: "Seen", faint: np.ndarray | bool = False) -> np.ndarray:
        """(count,) the home of each of the `others`: that of the same example, of a copy, or of its group."""
        both, count = joined(self, others), len(self.homes)
        asked = np.arange(len(both.homes)) >= count
        same = copies.units([copies.equal(both.signatures.digests)], len(asked))
        exact = _lowest(same, both.homes)[count:]
        if (exact < Home.NEW).all():
            return exact
        asked[count:] = exact == Home.NEW
        near = copies.near_copies(both.signatures, both.classes, asked)
        units = copies.units([copies.equal(same + 1), near], len(asked))
        homes = np.where(exact < Home.NEW, exact, _lowest(units, both.homes)[count:])

        unknown, lost = homes == Home.NEW, ~np.isin(units[:count], units[count:])
        if np.mean(homes[exact == Home.NEW] == Home.TRAIN) > _MANY:
            # If what is left has the counts of what was not found again, it is that, altered beyond recognition.
            left, kinds = np.sort(others.classes[unknown]), (lost, lost & (self.homes == Home.TRAIN))
            is_rest = any(np.array_equal(left, np.sort(self.classes[kind])) for kind in kinds)
            homes[unknown & (faint | (is_rest and lost.mean() < 1 - _MANY))] = Home.TRAIN
        of_group = _lowest(copies.units([copies.equal(both.groups)], len(asked)), both.homes)[count:]
        return np.where(exact < Home.NEW, exact, np.minimum(homes, of_group))


def _lowest(units: np.ndarray, homes: np.ndarray) -> np.ndarray:
    lowest = np.full(len(units), Home.NEW, np.int8)
    np.minimum.at(lowest, units, homes)
    return lowest[units]


def joined(*parts: Seen) -> Seen:
    own, *others = zip(*parts, strict=True)
    return Seen(signatures.joined(own), *map(np.concatenate, others))


def are_faint(examples: np.ndarray) -> np.ndarray:
    """(count,) whether an image has so little contrast that saving it again may wipe out what tells it from others."""
    return np.array([each.dtype == np.uint8 and each.std(axis=(0, 1)).mean() < 8 for each in examples])
