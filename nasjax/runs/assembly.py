"""From a configuration to the library's objects."""

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nasjax import e2nas, evaluators, searchers
from nasjax.data.images import Images
from nasjax.data.loading import load_images
from nasjax.data.text import Text, load_text
from nasjax.errors import InputError, require_not_negative, require_positive, unknown
from nasjax.networks import NASNetNetwork, NB201Network, RecurrentNetwork
from nasjax.networks.lowering import Lowering
from nasjax.runs.config import Cell, Config, Training, updated
from nasjax.spaces import NB201, NASNet, Recurrent, Space, limit
from nasjax.spaces.recognition import recognise
from nasjax.training import Classification, LanguageModelling, Recipe
from nasjax.training.trainer import Trainer

SEARCHERS: dict[str, Callable[..., searchers.Searcher]] = {
    "bonas-plus": searchers.bonas_plus,
    "bonas": searchers.bonas,
    "local": searchers.local,
    "evolution": searchers.evolution,
    "random": searchers.random,
}
_STRIDED_ABOVE = 20
COSTS = ("params", "macs")


def absolute(source: str | None) -> str | None:
    """A path that holds from any working directory. A name stays as it is."""
    return str(Path(source).expanduser().resolve()) if source and Path(source).expanduser().exists() else source


def with_searcher_defaults(config: Config) -> Config:
    """Every option of the searcher spelled out, so that `config.toml` is complete."""
    require_positive(budget=config.budget, batch=config.batch, time_limit=config.time_limit, repeats=config.repeats)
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


def make_searcher(config: Config, space: Space, cost: Any = None, **overrides: Any) -> searchers.Searcher:
    """With a `cost`, the run reports a front, which `bonas-plus` also searches for."""
    options = {name: value for name, value in vars(config.proposal).items() if value is not None} | overrides
    if cost is not None and config.searcher == "bonas-plus":
        options["pareto"] = cost
    return SEARCHERS[config.searcher](space, batch=config.batch, **options)


def make_network(space: Space, sizes: Training, *, classes: int, shape: Any = None, **options: Any) -> Any:
    """`classes` is the vocabulary of a language model."""
    if isinstance(space, Recurrent):
        return RecurrentNetwork(space=space, hidden=sizes.hidden, vocabulary=classes)
    if not isinstance(space, NASNet | NB201):
        raise InputError(f"There is no network for the space {type(space).__name__}. Use nasnet, nb201 or recurrent.")
    kind: Any = NASNetNetwork if isinstance(space, NASNet) else NB201Network
    return kind(space=space, channels=sizes.channels, cells=sizes.cells, classes=classes, input_shape=shape, **options)


def _load(config: Config) -> Images | Text:
    given, source = config.input, config.data or ""
    if config.space == "recurrent":
        return load_text(source, vocabulary=given.vocabulary)
    if given.size is not None and len(given.size) not in (1, 2):
        raise InputError(f"The size must be a side, or a height and a width such as 32x48, not {given.size}.")
    size = (given.size[0], given.size[-1]) if given.size else None
    return load_images(source, size=size, longest_side=given.longest_side, validation_share=given.validation_share)


@dataclasses.dataclass
class Assembly:
    """The parts of a run on data. Making them checks their settings."""

    config: Config
    data: Images | Text

    @classmethod
    def load(cls, config: Config) -> "Assembly":
        config = updated(
            with_searcher_defaults(config), {"data": absolute(config.data), "e2nas.vae": absolute(config.e2nas.vae)}
        )
        if config.limits or config.metric or config.minimize:
            raise InputError(
                "--metric, --minimize and --limit are for a table. On data, use --max-params or --max-macs."
            )
        return cls(config, _load(config))

    @functools.cached_property
    def space(self) -> Space:
        cell = self.config.cell
        if self.config.arch is not None and cell == Cell():
            return recognise([self.config.arch], self.config.space)
        if self.config.space == "recurrent":
            return Recurrent(cell.nodes, cell.fewest_nodes, cell.operations or Recurrent.activations)
        if self.config.space == "nb201":
            return NB201(cell.operations or NB201.operations)
        return NASNet(cell.operations or NASNet.operations, cell.separate_reduction)

    @functools.cached_property
    def feasible(self) -> Space:
        """The cells whose deployed network is within the limits."""
        space = self.space
        for name, most in zip(COSTS, (self.config.max_params, self.config.max_macs), strict=True):
            require_positive(**{f"max_{name}": most})
            space = space if most is None else limit(space, self.cost(name), most, name=name)
        return space

    def cost(self, name: str) -> Callable[[Any], Any]:
        if name not in COSTS:
            raise unknown("cost of a network", name, COSTS)
        network = self.final.task.network
        return lambda arch: getattr(network.costs(arch), name)

    @functools.cached_property
    def final(self) -> Trainer:
        return self.trainer(self.config.final)

    @property
    def final_steps(self) -> int:
        return self.config.plan.final_steps or self.final.recipe.steps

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

    def trainer(self, sizes: Training, planned_steps: int | None = None) -> Trainer:
        require_positive(epochs=sizes.epochs, steps=sizes.steps, lanes=sizes.lanes)
        data, given = self.data, self.config.input
        common: dict[str, Any] = {"batch_size": sizes.batch_size, "validation_size": sizes.validation_size}
        task: Any
        if isinstance(data, Text):
            network = make_network(self.space, sizes, classes=len(data.words))
            task, count = (
                LanguageModelling(network, length=given.length, dropout=sizes.dropout, **common),
                len(data.train),
            )
        else:
            stride = 1 + (min(data.shape[:2]) > _STRIDED_ABOVE) if given.stem_stride is None else given.stem_stride
            options = {"stem_stride": stride, "auxiliary": sizes.auxiliary_weight > 0}
            network = make_network(self.space, sizes, classes=len(data.classes), shape=data.shape, **options)
            common |= {name: getattr(sizes, name) for name in ("cutout", "drop_path", "auxiliary_weight")}
            task, count = Classification(network, crop=given.crop, flip=given.flip, **common), len(data.train.labels)
        lengths = [
            steps for steps in (sizes.steps, sizes.epochs and math.ceil(sizes.epochs * count / task.examples)) if steps
        ]
        if not lengths:
            raise InputError("A training needs its steps or its epochs.")
        options = {field.name: getattr(sizes, field.name) for field in dataclasses.fields(Recipe)}
        recipe = Recipe(**options | {"steps": planned_steps or min(lengths)})
        return Trainer(task, recipe, Lowering(precision=self.config.precision, **vars(self.config.device)))

    def evaluator(self) -> evaluators.Evaluator:
        config, trainer = self.config, self.searching
        options: dict[str, Any] = {
            "lanes": config.search.lanes,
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
