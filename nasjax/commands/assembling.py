"""From settings and a plan to what a strategy takes: a problem, a budget, and the methods."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from nasjax import e2nas, evaluators, searchers
from nasjax.commands.domains import handling_of
from nasjax.commands.limits import limits_of, target_of
from nasjax.core.network import Parameters
from nasjax.core.one_shot import OneShotSearch
from nasjax.core.space import Space
from nasjax.core.task import Task
from nasjax.data.background import background_of
from nasjax.data.dataset import Dataset
from nasjax.differentiable import darts
from nasjax.errors import InputError, require_fraction, unknown
from nasjax.evaluators.probing import Prober
from nasjax.families import FAMILIES
from nasjax.kernels.lowering import Lowering
from nasjax.networks import ConvNetwork
from nasjax.networks.whole import ACCELERATOR_PRICES, CPU_PRICES
from nasjax.pretrained.network import SubNetwork
from nasjax.settings.config import Cell, Config, TrainingSettings
from nasjax.settings.overrides import updated
from nasjax.settings.plan import Plan
from nasjax.spaces import ConvNet, subnetworks
from nasjax.spaces.convnet import DILATIONS
from nasjax.spaces.recognition import recognise
from nasjax.strategies import augmentation, front_ends, small_signals, templates
from nasjax.strategies.cells import Cells
from nasjax.strategies.convnets import SHORTLIST, Convnets
from nasjax.strategies.pretrained import Pretrained
from nasjax.strategies.problem import Problem
from nasjax.strategies.screening import KEPT_OF
from nasjax.strategies.strategy import Budget, Length, Methods, Strategy
from nasjax.strategies.teaching import Unlabelled
from nasjax.strategies.timetable import OVERHEAD, Timetable
from nasjax.training import Recipe
from nasjax.training.trainer import Trainer
from nasjax.training.vetting import is_open_to_vetting, named

#: `auto` leaves it to the strategy, which starts from its templates. Its options are those of `guided`.
SEARCHERS: dict[str, Callable[..., searchers.Searcher]] = {
    "auto": searchers.guided,
    "bonas-plus": searchers.bonas_plus,
    "bonas": searchers.bonas,
    "hyperband": searchers.hyperband,
    "local": searchers.local,
    "evolution": searchers.evolution,
    "random": searchers.random,
}
_WITH_POOLS = ("bonas", "bonas-plus")
_PRETRAINED_SIDES = (48, 64, 96, 128, 160, 192, 224)
#: A pretrained network may read small images enlarged by this factor.
_MOST_ENLARGED = 2.0
#: Of a run's work, what a training alone gets, and a table's row.
_WINNER_SHARES = {"train": 1.0, "table build": 1 / 25}
Vae = tuple[e2nas.GraphVAE, Parameters]


def with_searcher_defaults(config: Config) -> Config:
    """Spell out every option of the searcher, so that `config.toml` is complete."""
    if config.searcher not in SEARCHERS and not config.is_one_shot:
        raise unknown("searcher", config.searcher, [*SEARCHERS, "e2nas", "darts"])
    if config.searcher == "auto" and (config.preset != "auto" or config.pareto):
        config = dataclasses.replace(config, searcher="bonas-plus")
    accepted = inspect.signature(SEARCHERS[config.searcher]).parameters if config.searcher in SEARCHERS else {}
    if config.pareto and config.is_one_shot:
        raise InputError(f"{config.searcher} has no Pareto mode. Use bonas-plus.")
    for name, value in vars(config.proposal).items():
        if value is not None and name not in accepted:
            raise InputError(f"proposal.{name} is not an option of the searcher {config.searcher}. Remove it.")
    unset = [name for name, value in vars(config.proposal).items() if value is None and name in accepted]
    return updated(config, {"proposal": {name: accepted[name].default for name in unset}})


def make_searcher(
    config: Config, space: Space, cost: Callable[[Array], Array] | None = None, **overrides: object
) -> searchers.Searcher:
    """Make the searcher that the settings name. With a `cost`, `bonas-plus` searches for the front."""
    options = {name: value for name, value in vars(config.proposal).items() if value is not None} | overrides
    if config.searcher != "bonas-plus":
        options.pop("features", None)
    if cost is not None and config.searcher == "bonas-plus":
        options["pareto"] = cost
    return SEARCHERS[config.searcher](space, batch=config.batch, **options)


def recipe_of(settings: TrainingSettings) -> Recipe:
    """Make a section's recipe, whose length is given later."""
    return Recipe(**{field.name: getattr(settings, field.name) for field in dataclasses.fields(Recipe)} | {"steps": 1})


def problem_of(config: Config, plan: Plan, data: Any) -> Problem:
    """State the problem, with the network that the settings and the data call for."""
    family, limits = FAMILIES[config.space or ""], limits_of(vars(config))
    if not family.whole_networks:
        is_written = config.arch is not None and config.cell == Cell()
        space = recognise([config.arch or ""], config.space) if is_written else family.make_space(vars(config.cell))
        network = family.make_network(space, handling_of(config).sizes(data, config.input, config.final))
    else:
        _require_settings_for_whole_networks(config)
        network = _subnetwork(config, plan, data) if plan.pretrained else _convnet(config, data)
    background = background_of(data, config.input.background)
    problem = Problem(data, network, limits, target_of(config), config.pareto, plan.latency_prices, background)
    if isinstance(network, ConvNetwork) and network.space.front_ends and not config.arch:
        return dataclasses.replace(problem, network=front_ends.with_room_for_layers(problem))
    return problem


def _require_settings_for_whole_networks(config: Config) -> None:
    require_fraction(shares_together=config.auto.search_share + config.auto.halving_share)
    augmentation.check_names(config.auto.choose)
    if config.needs_vae or config.is_one_shot or config.evaluator != "alone":
        raise InputError("The preset auto trains each convnet alone. For a supernet of cells, use --preset small.")
    of_cells = (training.drop_path or training.auxiliary_weight for training in (config.search, config.final))
    if config.final.lanes > 1 or any(of_cells) or config.input.stem_stride:
        raise InputError("final.lanes, drop_path, auxiliary_weight and stem_stride are for cells. Use --preset small.")


def _convnet(config: Config, data: Dataset) -> ConvNetwork:
    is_signal, is_fixed, side = data.signal is not None, config.input.size is not None, max(data.shape[:2])
    if config.arch:
        space: Any = FAMILIES["convnet"].notation.space_of([config.arch])
    elif is_signal and config.auto.front_ends:
        chosen = front_ends.front_ends_for(data, is_fixed, config.input.window is not None, config.deploy == "tflite")
        space = ConvNet(front_ends=chosen, dilations=DILATIONS)
    else:
        sides = (side,) if is_fixed else templates.sides_for(min(side, config.auto.longest_side or side), is_signal)
        space = ConvNet(sides, signal=is_signal)
    return ConvNetwork(space=space, classes=len(data.classes), input_shape=data.shape)


def _subnetwork(config: Config, plan: Plan, data: Dataset) -> SubNetwork:
    if data.signal is not None or data.shape[2] not in (1, 3):
        raise InputError("A pretrained network takes grey or colour images. Add --pretrained none.")
    if config.pareto or config.search.lanes > 1:
        raise InputError("--pareto and search.lanes are for networks that train from scratch. Add --pretrained none.")
    if config.arch:
        space = subnetworks.covering([config.arch])
    else:
        side = max(data.shape[:2])
        # Enlarging what was shrunk would train on blurred pictures, and `predict` would then be given sharp ones.
        most = side if side == config.input.longest_side else max(_MOST_ENLARGED * side, _PRETRAINED_SIDES[1])
        sides = () if config.input.size else tuple(usual for usual in _PRETRAINED_SIDES if usual <= most)
        space = subnetworks.SubNetworks(plan.pretrained or "", sides or (side,))
    return SubNetwork(space=space, classes=len(data.classes), input_shape=data.shape, origin=plan.origin or "")


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """A run's settings and plan, with its data read.

    Attributes:
        is_resumed: Whether its folder held the plan.
        verdict: Why it starts from pretrained weights or from scratch, if the data decided that just now.
        prober: Holds the pretrained weights.
    """

    config: Config
    plan: Plan
    problem: Problem
    is_resumed: bool = False
    verdict: str = ""
    prober: Prober | None = None
    unlabelled: Unlabelled | None = None

    def with_screening(self, most: float = math.inf) -> "Setup":
        """Plan how many cells the proxies screen, or none if `most` is too few.

        The baselines, DARTS and a Pareto front keep the whole space.
        """
        config, sharing = self.config, self.config.sharing
        shares = config.searcher == "e2nas" or (config.searcher in _WITH_POOLS and config.evaluator == "shared")
        if not (shares and sharing.proxies and sharing.screened and self.has_cells) or config.pareto:
            return self.planned(screened=None)
        fewest = 2 * KEPT_OF * self.plan.budget
        return self.planned(screened=max(int(min(sharing.screened, most)), fewest) if most >= fewest else None)

    def planned(self, **changes: Any) -> "Setup":
        return dataclasses.replace(self, plan=dataclasses.replace(self.plan, **changes))

    @property
    def has_cells(self) -> bool:
        return not FAMILIES[self.config.space or ""].whole_networks

    @property
    def cross_validates(self) -> bool:
        config = self.config
        may = config.command == "search" and config.searcher == "auto" and config.auto.train_on_validation
        return may and config.auto.front_ends and not self.has_cells and small_signals.is_small(self.problem.data)

    @property
    def is_masked(self) -> bool:
        """Whether convnets train side by side, which any do on an accelerator, where the plan has lanes."""
        wanted = self.config.command == "search" and bool(self.plan.lanes or self.config.search.lanes > 1)
        return wanted and not (self.has_cells or self.plan.pretrained or self.cross_validates)

    @property
    def lowering(self) -> Lowering:
        """As the settings give it. A run that began with Pallas goes on without it where there is no GPU."""
        lowering = Lowering(precision=self.config.precision, **vars(self.config.device))
        is_stranded = lowering.kernels == "pallas" and jax.default_backend() != "gpu"
        return dataclasses.replace(lowering, kernels=None) if is_stranded else lowering

    @property
    def budget(self) -> Budget:
        config, plan, auto = self.config, self.plan, self.config.auto
        lanes = plan.lanes or (config.search if config.command == "search" else config.final).lanes
        return Budget(
            trials=plan.budget,
            batch=config.batch,
            screened=plan.screened or 0,
            finalists=config.confirm if plan.finalists is None else plan.finalists,
            trial_length=_length(config.search, plan.search_steps),
            final_length=_length(config.final, plan.final_steps),
            confirm_share=config.confirm_share,
            seconds=plan.work_seconds or (config.time_limit or auto.seconds) * (1 - OVERHEAD),
            prices=ACCELERATOR_PRICES if plan.accelerated else CPU_PRICES,
            search_share=auto.search_share,
            halving_share=auto.halving_share,
            winner_share=_WINNER_SHARES.get(config.command),
            has_deadline=config.time_limit is not None,
            lanes=lanes if self.has_cells or self.is_masked else 1,
        )

    @property
    def timetable(self) -> Timetable:
        return Timetable(self.problem, self.budget, self.methods())

    def methods(self, vae: Vae | None = None) -> Methods:
        config, plan = self.config, self.plan
        trials = dataclasses.replace(
            config.search, validation_size=plan.validation_size or config.search.validation_size
        )
        encoder: dict[str, Any] = {} if vae is None else {"encoder": functools.partial(vae[0].encode, vae[1])}
        return Methods(
            seed=config.seed,
            trial=self._trainer(trials, plan.lowering),
            final=self._trainer(config.final, plan.final_lowering or plan.lowering),
            searcher=None if config.searcher == "auto" else functools.partial(make_searcher, config, **encoder),
            augmentations=config.auto.choose,
            train_on_validation=config.auto.train_on_validation and config.command != "table build",
        )

    def strategy(self, vae: Vae | None = None) -> Strategy:
        config, methods = self.config, self.methods(vae)
        if self.has_cells:
            proxies = config.sharing.proxies if config.is_one_shot or config.evaluator == "shared" else ()
            return Cells(
                methods,
                self._evaluator,
                proxies,
                functools.partial(self._one_shot, vae) if config.is_one_shot else None,
            )
        if self.plan.pretrained:
            return Pretrained(methods, self.prober, config.auto.fine_tuning, self.unlabelled)
        if self.cross_validates:
            return small_signals.SmallSignals(methods, near_copies=config.input.near_copies)
        shortlist = max(SHORTLIST, 2 * self.plan.budget * (config.command == "table build"))
        return Convnets(methods, config.auto.candidates, config.proposal.exploration or 0.0, self.is_masked, shortlist)

    def _trainer(self, settings: TrainingSettings, vetted: str | None) -> Trainer:
        """Make the trainer of one section of the settings. The strategy gives its recipe a length."""
        config, data, network = self.config, self.problem.data, self.problem.network
        handling, lowering = handling_of(config), self.lowering
        if self.has_cells:
            sizes = handling.sizes(data, config.input, settings)
            network = FAMILIES[config.space or ""].make_network(network.space, sizes)
        task = handling.task(network, data, config.input, settings)
        if vetted and is_open_to_vetting(task, lowering):
            lowering = named(lowering, vetted)
        return Trainer(task, recipe_of(settings), lowering.on(jax.default_backend()))

    def _evaluator(self, task: Task, recipe: Recipe, **options: Any) -> evaluators.Evaluator:
        config = self.config
        if config.evaluator == "alone":
            return evaluators.alone(task, recipe, dispatch=self.plan.dispatch, **options)
        if config.evaluator == "proxy":
            return evaluators.proxy(task, config.sharing.proxies, lanes=options["lanes"], deployed=options["deployed"])
        if config.evaluator != "shared":
            raise unknown("evaluator", config.evaluator, ["shared", "alone", "proxy"])
        options |= {name: value for name, value in vars(config.sharing).items() if name not in ("proxies", "screened")}
        if options.pop("complementation"):
            options["companions"] = e2nas.complementation(self.problem.network.space, config.e2nas.epsilon)
        return evaluators.shared(task, recipe, dispatch=self.plan.dispatch, **options)

    def _one_shot(self, vae: Vae | None, task: Task, recipe: Recipe, **options: Any) -> OneShotSearch:
        if vae is None:
            search = darts(task, recipe, **vars(self.config.darts), **options)
        else:
            options |= {name: value for name, value in vars(self.config.e2nas).items() if not name.startswith("vae")}
            options |= {
                name: getattr(self.config.sharing, name) for name in ("fine_tuning", "size_prior", "rate_by_size")
            }
            search = e2nas.latent_search(task, recipe, *vae, **options)
        return search._replace(steps_per_dispatch=self.plan.dispatch or search.steps_per_dispatch)


def _length(settings: TrainingSettings, planned_steps: int | None) -> Length:
    return Length(planned_steps) if planned_steps else Length(settings.steps, settings.epochs)
