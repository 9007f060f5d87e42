"""The examples that format 2 kept beside a model, and what formats 1 and 2 tell of what a model has seen."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasjax.data import signatures
from nasjax.data.examples import Examples
from nasjax.data.images import Images, Split
from nasjax.data.seen import Home, Seen, joined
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


def trained_digests(kept: Kept, data: Images | None) -> np.ndarray:
    return kept.trained_on if len(kept.trained_on) or data is None else signatures.contents(data.train.images)


def seen_from(kept: Kept, data: Images | None, classes: tuple[str, ...]) -> Seen | None:
    """From the run's data if that is unchanged, and else from what the folder kept of it."""
    if (examples := data or kept.examples) is None:
        return None
    own, trained = Seen.of(examples, classes), trained_digests(kept, data)
    lacking = signatures.only_digests(np.setdiff1d(trained, own.signatures.digests))
    blank = np.zeros(len(lacking.digests), np.uint64)
    own = joined(own, Seen(lacking, blank, blank, blank.astype(np.int8)))
    is_trained = (own.homes == Home.TRAIN) | np.isin(own.signatures.digests, trained)
    # Its splits may hold copies of what it trained on.
    is_trained[~is_trained] = own.at(is_trained).homes_of(own.at(~is_trained)) == Home.TRAIN
    return own._replace(homes=np.where(is_trained, Home.TRAIN, own.homes)).compact()
