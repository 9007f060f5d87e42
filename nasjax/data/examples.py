"""Some of a data set's examples, on which an exported file is calibrated and checked."""

from typing import NamedTuple

import numpy as np

from nasjax.data.images import Images, Split

_MOST, _MOST_BYTES, _FEWEST = 1024, 2**24, 32


class Examples(NamedTuple):
    train: Split
    validation: Split
    test: Split | None

    @classmethod
    def of(cls, data: Images) -> "Examples":
        test = data.test and Split(*map(np.asarray, data.test))
        return cls(_sample(data.train), _sample(data.validation), test)


def _sample(split: Split) -> Split:
    images, labels = map(np.asarray, split)
    count = min(len(labels), _MOST, max(_MOST_BYTES // images[0].nbytes, _FEWEST))
    rows = np.arange(count) * len(labels) // count
    return Split(images[rows], labels[rows])
