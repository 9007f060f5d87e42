"""The trials that format 1 kept in the checkpoint of a function's round, since it had no journal."""

from typing import Any

import numpy as np

from nasjax.storage.writing import Row, shortest


def finished_in(state: Any, texts: dict[int, str]) -> dict[tuple[str, int], Row]:
    """Give the outcomes that the state holds, as the journal would. Later formats hold none."""
    return {
        (texts[place], 0): dict(
            zip(("score", "cost"), map(shortest, np.asarray(state.evaluator)[:, place]), strict=True)
        )
        for place in texts.keys() & range(int(state.piece))
    }
