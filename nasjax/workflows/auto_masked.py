"""The parts of a search of whole networks on an accelerator, where candidates train masked and side by side."""

import dataclasses
import functools
import math
import time
from typing import Any

import jax
import numpy as np

from nasjax import searchers
from nasjax.networks.masked import MaskedNetwork
from nasjax.runs.session import Session, agreed
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.spaces.filled import Filled
from nasjax.spaces.space import map_now
from nasjax.spaces.subsets import Cost
from nasjax.training.trainer import Trainer
from nasjax.workflows.assembly import make_searcher
from nasjax.workflows.auto import AutoAssembly

_FEWEST_STEPS, _MOST_STEPS = 50, 4000


@dataclasses.dataclass
class MaskedAssembly(AutoAssembly):
    """One program for each resolution serves the trials and the halving. The winner trains at its true size."""

    @functools.cached_property
    def masked(self) -> MaskedNetwork:
        if self.is_guided:
            return self.network.masked(self.guide.archs)
        key = jax.random.key(self.config.seed)
        drawn = map_now(
            lambda number: self.feasible.sample(jax.random.fold_in(key, number)), np.arange(self.config.auto.candidates)
        )
        return self.network.masked(drawn)

    def searcher(self, cost: Cost | None, **options: Any) -> searchers.Searcher:
        if self.is_guided:
            return super().searcher(cost, **options)
        framed = Filled(self.feasible.base, [*self.feasible.limits, self.masked.limit], self.feasible.any_size)
        return make_searcher(self.config, framed, cost, **options)

    def before_search(self, session: Session) -> "AutoAssembly":
        """The augmentation is chosen first, since a program that gained it later would be compiled again."""
        return super().with_augmentation(session, self.usual_arch)

    def after_search(self, session: Session, arch: np.ndarray, weights: Any) -> "AutoAssembly":
        return self

    @property
    def searching(self) -> Trainer:
        trainer = self.trainer_for(self.usual_arch, self.config.search)
        return dataclasses.replace(trainer, task=dataclasses.replace(trainer.task, network=self.masked))  # type: ignore[type-var]

    def rung_trainer(self, arch: np.ndarray) -> Trainer:
        return self.searching

    def haste(self, usual: np.ndarray) -> float:
        """Lanes step together."""
        return 0.0

    def trial_steps(self, arch: np.ndarray) -> int:
        return self.config.plan.search_steps or super().trial_steps(self.usual_arch)

    def rung_steps(self, arch: np.ndarray, rung: int, rungs: int, field: np.ndarray) -> int:
        return 2**rung * self.trial_steps(arch)

    def planned(self, seconds: float, began: float) -> Config:
        """After timing the true size, time the lanes, to fit the trials and the halving in their share."""
        config = self.config
        timed = updated(super().planned(seconds, began), {"budget": config.budget, "plan.finalists": config.confirm})
        if config.search.steps or config.search.epochs:
            return timed
        parts: Any = self.following(timed).before_search(Session())
        _, step = parts.time_steps(parts.searching, np.tile(parts.usual_arch, (self.lanes, 1)))
        sides = len(np.unique(parts.guide.archs[:, 0])) if self.is_guided else len(self.network.space.sides)
        groups = math.ceil(config.budget / config.batch) * (math.ceil(config.batch / self.lanes) + sides - 1)
        rungs = math.ceil(math.log2(max(config.confirm, 1)))
        share = config.auto.search_share + config.auto.halving_share
        (steps,) = agreed(share * (seconds - (time.monotonic() - began)) / step / (groups + 2 ** (rungs + 1) - 2))
        return updated(timed, {"plan.search_steps": int(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS))})
