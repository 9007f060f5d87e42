"""The examples that format 2 kept beside a model, and what formats 1 to 3 tell of what a model has seen."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasjax.data import signatures
from nasjax.data.examples import Examples
from nasjax.data.images import Images, Split, concatenated, regrouped, taken
from nasjax.data.seen import Home, Seen, joined
from nasjax.data.splits import SPLIT_NAMES
from nasjax.storage.archives import load_tree


class Kept(NamedTuple):
    """`trained_on` are the digests of all that the weights had seen, and `test_count` the size of the test split."""

    examples: Examples | None = None
    trained_on: np.ndarray = np.zeros(0, np.uint64)
    test_count: int | None = None

    def is_whole_test(self, count: int) -> bool:
        """Only format 2 kept a part of the split."""
        return self.test_count in (None, count)


def kept_beside(model_file: Path) -> Kept:
    if model_file.name != "model.npz" or not (path := model_file.with_name("calibration.npz")).exists():
        return Kept()
    header, tree = load_tree(path, ["examples"], "a run's examples")
    train, validation = (Split(**tree[name]) for name in ("train", "validation"))
    examples = Examples(train, validation, Split(**tree["test"]) if "test" in tree else None)
    return Kept(examples, tree.get("trained_on", Kept().trained_on), header["test_count"])


def split_again(seen: Seen, data: Images) -> Images | None:
    """Put each example in the split that a record gives it. None if one of them is new."""
    every, order = concatenated(*filter(None, (data.train, data.validation, data.test))), np.argsort(seen.homes)
    if (rows := signatures.places_in(seen.signatures.digests[order], signatures.contents(every.images))) is None:
        return None
    homes = seen.homes[order[rows]]
    splits = {name: taken(every, homes == Home[name.upper()]) for name in SPLIT_NAMES if Home[name.upper()] in homes}
    return regrouped(data, **{"test": None, "validation_groups": None} | splits)


def with_marks(seen: Seen, data: Images | None) -> Seen:
    """Format 3 did not mark a signal's stretches of time, which the run's data still shows."""
    if data is None or data.signal is None:
        return seen
    own = Seen.of(data, data.classes)
    is_known = np.isin(seen.signatures.digests, own.signatures.digests)
    marks = seen.marks.copy()
    marks[is_known] = own.marks[signatures.places_in(own.signatures.digests, seen.signatures.digests[is_known])]
    return seen._replace(marks=marks)


def seen_from(kept: Kept, data: Images | None, classes: tuple[str, ...]) -> Seen | None:
    """From the run's data if that is unchanged, and else from what the folder kept of it."""
    if (examples := data or kept.examples) is None:
        return None
    own = Seen.of(examples, classes)
    trained = kept.trained_on if len(kept.trained_on) or data is None else signatures.contents(data.train.images)
    lacking = signatures.only_digests(np.setdiff1d(trained, own.signatures.digests))
    count = len(lacking.digests)
    own = joined(
        own, Seen.marked(lacking, np.zeros((count, 0)), ())._replace(homes=np.full(count, Home.TRAIN, np.int8))
    )
    is_trained = (own.homes == Home.TRAIN) | np.isin(own.signatures.digests, trained)
    # Its splits may hold copies of what it trained on.
    is_trained[~is_trained] = own.at(is_trained).homes_of(own.at(~is_trained)) == Home.TRAIN
    return own._replace(homes=np.where(is_trained, Home.TRAIN, own.homes)).compact()
