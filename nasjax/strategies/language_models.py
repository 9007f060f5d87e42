"""The strategy for a pretrained language model: two templates, a descent, and then brackets of successive halving."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from nasjax.core.evaluator import with_cost
from nasjax.core.search import compose
from nasjax.core.searcher import Searcher
from nasjax.core.space import first_of_each
from nasjax.language.cuts import Cuts
from nasjax.language.pruning import Pruned
from nasjax.language.scoring import perplexity
from nasjax.searchers import halving, sequence
from nasjax.searchers.favourites import with_favourites
from nasjax.strategies import contest
from nasjax.strategies.strategy import TRIALS, Stage, Stages

#: A candidate reads one chunk of so many pieces, one in `_REDUCTION` goes on to the second number, and so on.
PIECES, _CHUNKS, _REDUCTION = 6, (1, 2, 6), 4
#: The chunks that are read for one trial, with its share of the promotions.
CHUNKS_A_TRIAL = sum(more / _REDUCTION**rung for rung, more in enumerate(np.diff((0, *_CHUNKS))))
#: Another cut must beat the template's loss by this share, which is about 1% of the perplexity.
_MARGIN = 0.002


class Shrinking(NamedTuple):
    """Searches the cuts of a language model.

    Attributes:
        searcher: From the space, and the cost of a front or None.
        pareto: The name of that cost.
        improved: Gives the cuts to try first, from the template.
    """

    space: Cuts
    searcher: Callable[..., Searcher]
    trials: int
    lanes: int = 1
    pareto: str | None = None
    precision: str | None = None
    improved: Callable[[np.ndarray], Iterable[np.ndarray]] | None = None

    def search(self, model: Pruned, key: Array) -> Stages[np.ndarray]:
        space = self.space
        evaluator = perplexity(space, pieces=PIECES, chunks=_CHUNKS, lanes=self.lanes, precision=self.precision)
        both = np.stack([space.even(), space.by_importance(model.importance)])
        both = both[first_of_each(both)]
        contest_of_two = compose(sequence(space, both, batch=len(both), fidelity=len(_CHUNKS) - 1), evaluator)
        result, *_ = yield Stage("templates", "Scoring the templates", contest_of_two, model, len(both), key)
        template = contest.Incumbent(next(iter(contest.ranked(space, result, contest.Incumbent())), both[0]), _MARGIN)

        cost = (lambda arch: getattr(space.costs(arch), self.pareto or "")) if self.pareto else None
        favourites = np.stack([*both, *(self.improved(template.arch) if self.improved else ())])  # type: ignore[arg-type]
        searcher = with_favourites(self.searcher(space, cost), favourites[first_of_each(favourites)])
        # Halving would take only the largest of a front further.
        if not self.pareto:
            searcher = halving(searcher, len(_CHUNKS), reduction=_REDUCTION, incumbent=template.arch, margin=_MARGIN)
        trials = compose(searcher, with_cost(evaluator, cost))
        result, *_ = yield Stage(TRIALS, "Searching", trials, model, self.trials, jax.random.fold_in(key, 1))
        return next(iter(contest.ranked(space, result, template)), template.arch)  # type: ignore[arg-type]
