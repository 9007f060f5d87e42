"""How a run draws its keys, its splits and its cells. A run keeps the conventions of the format that it began in."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from nasjax import seeds
from nasjax.data import loading
from nasjax.data.arrays import Asked
from nasjax.data.images import Images
from nasjax.data.label_files import Finding
from nasjax.data.rules import Rules
from nasjax.spaces.space import Space
from nasjax.storage.formats import FORMAT
from nasjax.storage.older import reading as older
from nasjax.storage.writing import Row, shortest

#: What format 1 folded into the run's key for each part. The others had the key itself.
_FOLDED_IN = {"confirm": 1, "final": 2}
_CHANGED_DEFAULTS = ("budget", "batch", "search.", "sharing.", "e2nas.", "input.longest_side", "auto.longest_side")


class Conventions(NamedTuple):
    """The format whose keys it has, and the one whose examples and splits."""

    seeds: int = FORMAT
    data: int = FORMAT

    def key(self, seed: int, part: str) -> Array:
        """Of a part of the run other than the search, which has the seed's own key."""
        key = jax.random.key(seed)
        if self.seeds > 1:
            return seeds.stream(key, part)
        return jax.random.fold_in(key, _FOLDED_IN[part]) if part in _FOLDED_IN else key

    def rows(self, space: Space) -> np.ndarray | None:
        """Those that a table's cells are drawn from."""
        return space.enumerate() if self.seeds > 1 else space._unmerged()

    def rules(self, asked: Rules) -> Rules:
        return {1: older.FORMAT_1, 2: older.FORMAT_2}.get(self.data, asked)

    def read(self, asked: Asked) -> Images:
        source, reading, finding = asked
        if self.data > 2:
            return loading.loaded(source, reading, finding)
        has_options = reading.regress or reading.signal or reading.channels_first is not None or finding != Finding()
        if self.data == 1 and reading.like is None and not has_options:
            return older.as_format_1(asked)
        rules = self.rules(reading.rules)._replace(whole=self.data == 1 and reading.like is not None)
        return older.as_format_2(asked._replace(reading=reading._replace(rules=rules)))

    def has_own_default(self, setting: str) -> bool:
        """Whether a command that leaves this setting open finds it in the folder, since a preset has changed it."""
        return self.data < FORMAT and setting.startswith(_CHANGED_DEFAULTS)

    @property
    def knows_copies(self) -> bool:
        """Whether `--from` takes altered copies of trained examples for trained ones."""
        return self.data > 2

    @property
    def has_front_ends(self) -> bool:
        """Whether a search on signals chooses among front ends and dilations, and cross-validates small sets."""
        return self.data > 2

    @property
    def counts_all(self) -> bool:
        """Whether its limits on flash and RAM counted the front end and CMSIS-NN's scratch memory."""
        return self.data > 2


def finished_in(state: Any, texts: dict[int, str]) -> dict[tuple[str, int], Row]:
    """Format 1 kept the finished trials of a function's round in the checkpoint, and had no journal."""
    return {
        (texts[place], 0): dict(
            zip(("score", "cost"), map(shortest, np.asarray(state.evaluator)[:, place]), strict=True)
        )
        for place in texts.keys() & range(int(state.piece))
    }
