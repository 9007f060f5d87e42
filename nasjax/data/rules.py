"""How far the readers go by content."""

from typing import Any, NamedTuple


class Rules(NamedTuple):
    """A user may change the first two. A stored run keeps the rules that it began with, and so its splits.

    Attributes:
        near_copies: Whether altered copies count as copies.
        exact_labels: Whether every spelling of a label is a class of its own.
        trusting: Whether columns and folders are known by their names alone, given splits are never thinned, and
            images have the size and the depth that Pillow reports.
        whole: Whether a large image is decoded whole before it is shrunk, which gives other bytes.
        dense: Whether even a long signal is resampled by a dense matrix, which gives other bytes too.
        exact: Whether images are resized without rounding errors, which differ from one processor to another.
        signals: Another reader for a folder of signals.
    """

    near_copies: bool = True
    exact_labels: bool = False
    trusting: bool = False
    whole: bool = False
    dense: bool = False
    exact: bool = True
    signals: Any = None
