"""From a configuration to the library's objects."""

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from nasjax import e2nas, evaluators, searchers
from nasjax.data.images import Images
from nasjax.data.labels import counts_if_unbalanced
from nasjax.data.text import Text
from nasjax.errors import InputError, require_not_negative, require_positive, unknown
from nasjax.families import FAMILIES, Family, recognise
from nasjax.kernels.lowering import Lowering
from nasjax.runs.scoring import scoring_of
from nasjax.runs.session import Session
from nasjax.settings.config import Cell, Config, TrainingSettings
from nasjax.settings.overrides import updated
from nasjax.spaces import Space, limit
from nasjax.spaces.subsets import Cost
from nasjax.storage.configuration import holds_run, read_unedited
from nasjax.training import Recipe
from nasjax.training.trainer import Trainer
from nasjax.workflows.continuing import with_honest_splits
from nasjax.workflows.deployment import COSTS, FILE_COSTS, Deployment, limits_of
from nasjax.workflows.device_plan import lanes_that_fit
from nasjax.workflows.domains import DOMAINS, Handling, read_images
from nasjax.workflows.earlier import Earlier
from nasjax.workflows.opening import absolute, absolute_function, open_session

SEARCHERS: dict[str, Callable[..., searchers.Searcher]] = {
    "bonas-plus": searchers.bonas_plus,
    "bonas": searchers.bonas,
    "local": searchers.local,
    "evolution": searchers.evolution,
    "random": searchers.random,
}
#: What testing and saving a model take.
ENDING_SECONDS = 3.0
_KEPT_FROM_THE_START = ("separate_seeds", "data_format", "latency_prices")


def with_searcher_defaults(config: Config) -> Config:
    """Every option of the searcher spelled out, so that `config.toml` is complete."""
    require_positive(
        budget=config.budget,
        batch=config.batch,
        time_limit=config.time_limit,
        repeats=config.repeats,
        workers=config.workers,
    )
    require_not_negative(confirm=config.confirm, checkpoint_seconds=config.checkpoint_seconds, seed=config.seed)
    if config.searcher not in (*SEARCHERS, "e2nas"):
        raise unknown("searcher", config.searcher, [*SEARCHERS, "e2nas"])
    accepted = inspect.signature(SEARCHERS[config.searcher]).parameters if config.searcher in SEARCHERS else {}
    if config.pareto and config.searcher == "e2nas":
        raise InputError("e2nas has no Pareto mode. Use bonas-plus.")
    for name, value in vars(config.proposal).items():
        if value is not None and name not in accepted:
            raise InputError(f"proposal.{name} is not an option of the searcher {config.searcher}. Remove it.")
    unset = [name for name, value in vars(config.proposal).items() if value is None and name in accepted]
    return updated(config, {"proposal": {name: accepted[name].default for name in unset}})


def make_searcher(config: Config, space: Space, cost: Cost | None = None, **overrides: Any) -> searchers.Searcher:
    """With a `cost`, the run reports a front, which `bonas-plus` also searches for."""
    options = {name: value for name, value in vars(config.proposal).items() if value is not None} | overrides
    if cost is not None and config.searcher == "bonas-plus":
        options["pareto"] = cost
    return SEARCHERS[config.searcher](space, batch=config.batch, **options)


def length_of(sizes: TrainingSettings, steps_an_epoch: float) -> int:
    """With both steps and epochs, the shorter holds."""
    lengths = [] if sizes.steps is None else [sizes.steps]
    if sizes.epochs is not None:
        lengths.append(math.ceil(sizes.epochs * steps_an_epoch))
    if not lengths:
        raise InputError("A training needs its steps or its epochs.")
    return min(lengths)


def _family(config: Config) -> Family:
    if config.space not in FAMILIES:
        raise unknown("space to train", config.space, FAMILIES)
    return FAMILIES[config.space]


@dataclasses.dataclass
class Assembly:
    """The parts of a run on data. Making them checks their settings.

    Attributes:
        stored: The settings of the run that its folder already holds, if any.
    """

    config: Config
    data: Images | Text
    stored: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def load(cls, config: Config, out: Path | None = None) -> "Assembly":
        config = updated(
            with_searcher_defaults(config),
            {
                "data": absolute(config.data),
                "e2nas.vae": absolute(config.e2nas.vae),
                "input.labels": absolute(config.input.labels),
                "start_from": absolute(config.start_from),
                "latency_function": absolute_function(config.latency_function),
            },
        )
        if config.limits or config.metric or config.minimize:
            raise InputError(
                "--metric, --minimize and --limit are for a table. On data, use --max-params or --max-macs."
            )
        stored = read_unedited(out) if out is not None and holds_run(out) else {}
        # The command that began a run still resumes it, under the rules that it began with.
        config = updated(config, {name: stored[name] for name in _KEPT_FROM_THE_START if name in stored})
        if config.plan.lanes is not None and "plan" in stored:
            config = updated(config, {"plan": {name: stored["plan"].get(name) for name in ("lanes", "dispatch")}})
        if config.start_from is None:
            return cls(config, DOMAINS[_family(config).domain].load(config), stored)
        earlier = Earlier(Path(config.start_from))
        return cls(
            config, with_honest_splits(read_images(config, earlier.form), earlier, config.data_format < 3), stored
        )

    def open(self, out: Path, progress: bool) -> AbstractContextManager[Session]:
        config = updated(self.config, {"device.kernels": self.final.kernels})
        return open_session(config, self.data, out, progress, [*self.handling.overview(self.data), *self._goal()])

    @property
    def is_rebalanced(self) -> bool:
        return getattr(self.final.task, "class_counts", None) is not None

    @property
    def facts(self) -> dict[str, Any]:
        """For `result.json`."""
        return scoring_of((self.searching if self.config.command == "search" else self.final).task, self.data)

    def _goal(self) -> list[str]:
        data = self.data
        if not isinstance(data, Images) or counts_if_unbalanced(data.train.labels, len(data.classes)) is None:
            return []
        if self.is_rebalanced:
            return [
                "The goal is balanced accuracy, in which every class counts alike. For plain accuracy: --no-balance"
            ]
        return ["The goal is plain accuracy, which favours the large classes. To count every class alike: --balance"]

    @property
    def family(self) -> Family:
        return _family(self.config)

    @property
    def handling(self) -> Handling:
        return DOMAINS[self.family.domain]

    @property
    def measure(self) -> str:
        return self.handling.measure(self.data)

    @functools.cached_property
    def space(self) -> Space:
        if self.config.arch is not None and self.config.cell == Cell():
            return recognise([self.config.arch], self.config.space)
        return self.family.make_space(vars(self.config.cell))

    @functools.cached_property
    def feasible(self) -> Space:
        """The cells whose deployed network is within the limits."""
        space = self.space
        for name, most in limits_of(vars(self.config)).items():
            require_positive(**{f"max_{name}": most})
            space = limit(space, self.cost(name), most, name=name)
        return space

    def cost(self, name: str) -> Cost:
        if name not in COSTS:
            raise unknown("cost of a network", name, COSTS)
        if name in FILE_COSTS:
            return self.deployment.traced(name)
        network = self.network
        return lambda arch: getattr(network.costs(arch), name)

    @property
    def network(self) -> Any:
        """The one that is deployed."""
        return self.final.task.network

    @functools.cached_property
    def deployment(self) -> Deployment:
        if not isinstance(self.data, Images):
            raise InputError("A language model has no exported file, and so no flash, RAM or latency.")
        return Deployment(self.config, self.data, self.network)

    @property
    def is_for_a_file(self) -> bool:
        config = self.config
        named = {*limits_of(vars(config)), config.pareto} & set(FILE_COSTS)
        return bool(named or config.deploy or config.latency_function)

    def ends_at(self, arch: np.ndarray, began: float) -> float | None:
        """When the final training must end to keep a time limit that no plan has turned into steps."""
        config = self.config
        return (
            None
            if config.time_limit is None or self.stored or config.command != "train"
            else began + config.time_limit - ENDING_SECONDS
        )

    @functools.cached_property
    def final(self) -> Trainer:
        return self.trainer(self.config.final)

    @property
    def final_steps(self) -> int:
        return self.config.plan.final_steps or self.final.recipe.steps

    def steps_for(self, arch: np.ndarray) -> int:
        """The length of this architecture's final training."""
        return self.final_steps

    def trainer_for(self, arch: np.ndarray) -> Trainer:
        return self.final

    @property
    def final_data(self) -> Images | Text:
        return self.data

    def with_augmentation(self, session: Session, arch: np.ndarray) -> "Assembly":
        """Cells have the augmentation that the settings give."""
        return self

    def searcher(self, cost: Cost | None, **options: Any) -> searchers.Searcher:
        return make_searcher(self.config, self.feasible, cost, **options)

    @property
    def lanes(self) -> int:
        """Of the search, or of a table's training."""
        config = self.config
        return config.plan.lanes or (config.search if config.command == "search" else config.final).lanes

    def fitted_to_devices(self) -> "Assembly":
        """With the lanes and the dispatch of an accelerator's plan chosen, unless they were before."""
        config, plan = self.config, self.config.plan
        if plan.lanes is None or plan.dispatch:
            return self
        require_positive(lanes=plan.lanes)
        trainer, lanes = self.searching if config.command == "search" else self.final, plan.lanes
        if plan.dispatch is None:
            lanes = lanes_that_fit(trainer, self.data, min(lanes, self._most_lanes))
        return self._with_plan({"lanes": lanes, "dispatch": trainer.steps_per_dispatch(lanes, "accelerator")})

    @property
    def _most_lanes(self) -> int:
        """There is no use for more lanes than networks."""
        if self.config.command == "search":
            return 1 if self.config.searcher == "e2nas" else self.config.batch
        return 1 if self.family.whole_networks else self.config.budget

    def _with_plan(self, plan: dict[str, Any]) -> "Assembly":
        other = copy.copy(self)
        other.config = updated(self.config, {"plan": plan})
        return other

    def before_search(self, session: Session) -> "Assembly":
        return self

    def following(self, planned: Config) -> "Assembly":
        """With a plan. It keeps this assembly's final trainer, and so what is compiled for it."""
        other = copy.copy(self)
        other.config = planned
        return other

    @property
    def searching(self) -> Trainer:
        sizes, plan = self.config.search, self.config.plan
        sizes = dataclasses.replace(sizes, validation_size=plan.validation_size or sizes.validation_size)
        return self.trainer(sizes, plan.search_steps)

    def trainer(self, sizes: TrainingSettings, planned_steps: int | None = None) -> Trainer:
        require_positive(epochs=sizes.epochs, steps=sizes.steps, lanes=sizes.lanes)
        network = self.family.make_network(self.space, self.handling.sizes(self.data, self.config.input, sizes))
        task = self.handling.task(network, self.data, self.config.input, sizes)
        length = length_of(sizes, self.handling.count(self.data.train) / task.examples)
        options = {field.name: getattr(sizes, field.name) for field in dataclasses.fields(Recipe)}
        recipe = Recipe(**options | {"steps": planned_steps or length})
        return Trainer(task, recipe, Lowering(precision=self.config.precision, **vars(self.config.device)))

    def evaluator(self) -> evaluators.Evaluator:
        config, trainer = self.config, self.searching
        options: dict[str, Any] = {
            "lanes": self.lanes,
            "dispatch": config.plan.dispatch,
            "lowering": trainer.lowering,
            "deployed": self.final.task.network,
        }
        if config.evaluator == "alone":
            return evaluators.alone(trainer.task, trainer.recipe, **options)
        if config.evaluator != "shared":
            raise unknown("evaluator", config.evaluator, ["shared", "alone"])
        if config.sharing.complementation:
            options["companions"] = e2nas.complementation(self.space, config.e2nas.epsilon)
        options |= {"references": config.sharing.references, "fine_tuning": config.sharing.fine_tuning}
        return evaluators.shared(trainer.task, trainer.recipe, **options)
