"""The strategy for cells: proxies screen them, a supernet scores them, and the best few are confirmed alone."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from nasjax.core.evaluator import Evaluator
from nasjax.core.one_shot import OneShotSearch
from nasjax.core.search import compose
from nasjax.core.space import Space
from nasjax.data.dataset import Dataset
from nasjax.evaluators.in_turn import Lesson, always, in_turn
from nasjax.evaluators.proxies import sharpened
from nasjax.identity import digest_of
from nasjax.models.scoring import scoring_of
from nasjax.searchers import sequence
from nasjax.spaces import limit
from nasjax.spaces.subsets import restrict
from nasjax.strategies import contest
from nasjax.strategies.problem import Problem
from nasjax.strategies.screening import screened
from nasjax.strategies.strategy import TRIALS, Budget, Choice, Final, Length, Methods, Stage, Stages
from nasjax.training.trainer import Trainer

#: A walk moves among so many cells, or twice its trials if those are more.
_WALKED = 64


@dataclasses.dataclass(frozen=True)
class Cells:
    """Searches a space of cells.

    Attributes:
        evaluator: `evaluators.shared`, `alone` or `proxy`, with its options.
        proxies: Those that screen the space, if the budget says so, and sharpen the shared weights' scores.
        one_shot: `darts` or `e2nas.latent_search`, with its options. It replaces the searcher and the evaluator.
    """

    methods: Methods
    evaluator: Callable[..., Evaluator]
    proxies: tuple[str, ...] = ()
    one_shot: Callable[..., OneShotSearch] | None = None

    def space(self, problem: Problem, budget: Budget) -> Space:
        space = problem.network.space
        for bound in problem.bounds():
            space = limit(space, bound.cost, bound.most, name=bound.name)
        return space

    def search(self, problem: Problem, budget: Budget) -> Stages[Choice]:
        space, trainer = self.space(problem, budget), lasting(self.methods.trial, budget.trial_length, problem)
        options = {"lowering": trainer.lowering, "deployed": problem.network}
        shortlist = (
            (yield from screened(problem, budget, self.methods, space, self.proxies)) if budget.screened else None
        )

        def sharper(evaluator: Evaluator) -> Evaluator:
            return sharpened(evaluator, self.proxies, lanes=budget.lanes) if self.proxies else evaluator

        if self.one_shot:
            # A walk drifts to the cells that learn fastest, so it gets only the best of a shortlist.
            within = restrict(space, shortlist.ranked[: max(_WALKED, 2 * budget.trials)]) if shortlist else space
            walk = self.one_shot(trainer.task, trainer.recipe, within=within, **options)
            judge = walk.evaluator
            walk = walk._replace(evaluator=judge and (lambda state, fine_tunes: sharper(judge(state, fine_tunes))))
            found = yield Stage(TRIALS, "Searching", walk, problem.data, budget.trials, self.methods.key(TRIALS))
        else:
            evaluator = sharper(self.evaluator(trainer.task, trainer.recipe, lanes=budget.lanes, **options))
            found = yield contest.trials(problem, budget, self.methods, space, evaluator, shortlist=shortlist)

        field = contest.finalists(problem, found, budget.finalists, contest.Incumbent())
        choice = yield from self.train(problem, budget, next(iter(field), None))  # type: ignore[arg-type]
        if not len(field) or not budget.finalists or found.is_settled:
            return choice

        # All train with one seed, and with the program that the winner's training will use.
        final = choice.final(field[0])
        lesson = Lesson(final.trainer, math.ceil(budget.confirm_share * final.steps), key=self.methods.key("confirm"))
        pieces = math.ceil(lesson.steps / final.trainer.steps_per_dispatch(1))
        confirming = compose(
            sequence(problem.network.space, field, batch=len(field)),
            in_turn(final.trainer, always(lesson), pieces=pieces),
        )
        name, key = f"confirming-{digest_of(field)}", self.methods.key("confirm")
        result, *_ = yield Stage(name, "Confirming", confirming, problem.data, len(field), key)
        sign = 1 if result.minimize else -1
        best = min(result.ranked, key=lambda trial: (sign * trial.score, trial.columns["loss"]), default=None)
        counts = {name: n for name, n in scoring_of(final.trainer.task, problem.data).items() if "examples" in name}
        rows = [row | counts for row in contest.contest_rows(result, "score", "loss", "seconds")]
        return choice._replace(arch=field[best.trial if best else 0], contest=rows)

    def train(self, problem: Problem, budget: Budget, arch: np.ndarray) -> Stages[Choice]:
        # A cell's augmentation is as the user set it, so there is nothing to find out.
        yield from ()
        trainer = lasting(self.methods.final, budget.final_length, problem)
        return Choice(arch, lambda arch: Final(trainer, problem.data, trainer.recipe.steps, is_elastic=True))


def lasting(trainer: Trainer, length: Length, problem: Problem) -> Trainer:
    """Give a trainer's recipe this length."""
    train = problem.data.train
    examples = len(train.labels if isinstance(problem.data, Dataset) else train)
    recipe = dataclasses.replace(trainer.recipe, steps=length.in_steps(examples / trainer.task.examples))
    return dataclasses.replace(trainer, recipe=recipe)
