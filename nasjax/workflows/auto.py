"""The parts of a run on whole networks, where time is what is shared out.

Lengths of training are counted in the seconds of `ConvNetwork._step_seconds`, which is a formula. A time limit only
decides how many of those there are.
"""

import copy
import dataclasses
import functools
import math
import time
import zlib
from typing import Any

import jax
import numpy as np

from nasjax import evaluators, searchers
from nasjax.data.images import Images, Split, regrouped, resized
from nasjax.errors import InputError, require_fraction, require_positive
from nasjax.networks import ConvNetwork
from nasjax.runs.jobs import Job, digest, train_each
from nasjax.runs.session import Session, agreed
from nasjax.searchers.guided import Guide, guided
from nasjax.settings.config import Config, TrainingSettings
from nasjax.settings.overrides import updated
from nasjax.spaces import ConvNet, Space
from nasjax.spaces.filled import Filled, Limit
from nasjax.spaces.space import map_now
from nasjax.spaces.subsets import Cost
from nasjax.training.devices import place
from nasjax.training.programs import programs_for
from nasjax.training.trainer import Trainer
from nasjax.workflows import augmentation, convnet_guide, latency_limit
from nasjax.workflows.assembly import ENDING_SECONDS, Assembly, length_of, make_searcher
from nasjax.workflows.opening import key_for

#: At the default amount of work, a network must be quick enough for so many epochs, within these many steps.
_WANTED_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 60, 2000, 5000
_DEFAULT_SECONDS = 300.0
#: Beyond so many epochs, a quicker network gains next to nothing from its further steps.
_AMPLE_EPOCHS = 240
#: Without a time limit, tiny data does not get minutes of the same few batches.
_MOST_EPOCHS = 1000
#: The share of a run that is not training: starting, compiling and validating.
_OVERHEAD = 0.15
#: One validation example in so many is never trained on.
_HELD_BACK = 4
#: A training of more epochs than this would learn its images by heart.
_MANY_EPOCHS, _MIXUP, _CALM = 60, 0.5, 0.1
#: Beyond so many epochs, augmentation alone no longer stops that. The rate rises, and the calm end stops growing.
_VERY_MANY_EPOCHS, _MOST_RATE_FACTOR, _FEWEST_CALM_STEPS = 100, 3.0, 300
_TIMED_STEPS, _TIMINGS, _SEARCH_ENDS_BY = 8, 3, 0.5
#: A table's row trains for this part of a run's time.
_ROWS_IN_A_RUN = 25
#: So many networks stand for a larger field.
_FIELD = 16


@dataclasses.dataclass
class AutoAssembly(Assembly):
    """The parts of a run on whole networks.

    Attributes:
        chosen: The names of the augmentations that the data was found to allow.
    """

    data: Images
    chosen: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        config, auto = self.config, self.config.auto
        require_positive(seconds=auto.seconds, search_share=auto.search_share, candidates=auto.candidates)
        require_fraction(halving_share=auto.halving_share, shares_together=auto.search_share + auto.halving_share)
        augmentation.check_names(auto.choose)
        if config.searcher == "e2nas" or config.proposal.encoder == "vae" or config.evaluator != "alone":
            raise InputError("The preset auto trains each convnet alone. For a supernet of cells, use --preset small.")
        if config.final.lanes > 1 or config.final.drop_path or config.final.auxiliary_weight:
            raise InputError("final.lanes, drop_path and auxiliary_weight are for cells. Use --preset small.")

    @functools.cached_property
    def space(self) -> Space:
        if self.config.arch is not None:
            return self.family.notation.space_of([self.config.arch])
        fixed, signal = self.config.input.size is not None, self.data.signal is not None
        sides = (max(self.data.shape[:2]),) if fixed else convnet_guide.sides_for(self.data.shape, signal)
        return ConvNet(sides, signal=signal)

    @functools.cached_property
    def network(self) -> ConvNetwork:
        return ConvNetwork(space=self.space, classes=len(self.data.classes), input_shape=self.data.shape)  # type: ignore[arg-type]

    def with_latency_prices(self) -> "AutoAssembly":
        """A run fits them once, if it needs them."""
        config = self.config
        if config.latency_prices or config.command == "train" or not (config.max_latency or config.pareto == "latency"):
            return self
        unlimited = self.following(updated(config, {"max_latency": None}))
        prices = latency_limit.fitted_prices(unlimited.deployment, unlimited.feasible)
        return self.following(updated(config, {"latency_prices": prices}))

    @property
    def _work(self) -> float:
        """The seconds of training that the run has in all."""
        return self.config.plan.work_seconds or (self.config.time_limit or self.config.auto.seconds) * (1 - _OVERHEAD)

    @property
    def _final_seconds(self) -> float:
        auto = self.config.auto
        return self._work * (1 - auto.search_share - auto.halving_share)

    @functools.cached_property
    def feasible(self) -> Filled:
        """As wide as the user's limits allow, and quick enough to be trained well in the time."""
        config, batch = self.config, self.config.final.batch_size
        limits = [
            Limit(
                name,
                latency_limit.with_margin(self.cost(name)) if name == "latency" else self.cost(name),
                most,
                name == "ram",
            )
            for name, most in self.deployment.limits.items()
        ]
        wanted = np.clip(_WANTED_EPOCHS * len(self.data.train.labels) / batch, _FEWEST_STEPS, _MOST_STEPS)
        slowest = self._final_seconds / (wanted * math.sqrt(self._work / _DEFAULT_SECONDS))
        if limits:
            # The user's limit is the one to fill, unless that leaves far too few steps.
            slowest *= 1.5
        step_seconds = functools.partial(self.network._step_seconds, batch=batch)
        least = step_seconds(Filled(self.network.space, limits).smallest)
        limits.append(Limit("seconds", step_seconds, float(max(slowest, 3 * least))))
        return Filled(self.network.space, limits, any_size=config.pareto is not None)

    def following(self, planned: Config) -> "AutoAssembly":
        return dataclasses.replace(self, config=planned)

    def steps_in(self, seconds: float, arch: np.ndarray, section: TrainingSettings, examples: int) -> int:
        """The section's own length if it has one, and else what fits in the seconds."""
        if section.steps is not None or section.epochs is not None:
            return length_of(section, examples / section.batch_size)
        steps = seconds / self.network._step_seconds(arch, section.batch_size)
        if self.config.time_limit is None:
            steps = min(steps, _MOST_EPOCHS * examples / section.batch_size * seconds / self._work)
        return max(math.ceil(steps), 1)

    @property
    def is_guided(self) -> bool:
        return self.config.command == "search" and self.config.searcher == "bonas-plus" and not self.config.pareto

    @functools.cached_property
    def guide(self) -> Guide:
        config = self.config
        return convnet_guide.guide_for(
            self.feasible, self.network, config.seed, config.auto.candidates, config.search.batch_size, self.haste
        )

    def haste(self, usual: np.ndarray) -> float:
        """0 if the winner can train for long, and all get equal steps. Up to a half, where quick networks get more."""
        search = self.config.search
        if search.steps is not None or search.epochs is not None:
            return 0.0
        steps = self._final_seconds / float(self.network._step_seconds(usual, search.batch_size))
        return (1 - min(steps * search.batch_size / len(self.data.train.labels) / _AMPLE_EPOCHS, 1)) / 2

    @functools.cached_property
    def usual_arch(self) -> np.ndarray:
        """The first template, at the size that the limits give it."""
        if self.config.arch is not None:
            return self.space.parse(self.config.arch)
        if self.is_guided:
            return self.guide.archs[0]
        return map_now(self.feasible.fill, convnet_guide.first_template(self.network.space)[None])[0]

    def trial_steps(self, arch: np.ndarray) -> int:
        return self._compared_steps(arch, self.trial_seconds, self._usual_field)

    def rung_steps(self, arch: np.ndarray, rung: int, rungs: int, field: np.ndarray) -> int:
        """Each rung of the halving has the same time."""
        return self._compared_steps(arch, self._work * self.config.auto.halving_share / rungs / len(field), field)

    @property
    def _usual_field(self) -> np.ndarray:
        """Networks that are about as slow as the trials will be."""
        return self.guide.archs if self.is_guided else self.usual_arch[None]

    def _compared_steps(self, arch: np.ndarray, seconds: float, field: np.ndarray) -> int:
        """The networks of the `field` take these seconds on average."""
        search, examples = self.config.search, len(self.data.train.labels)
        power = 1 - self.haste(self.usual_arch)
        own, *others = (
            float(self.network._step_seconds(each, search.batch_size)) ** power for each in (arch, *field[:_FIELD])
        )
        seconds *= own / float(np.mean(others))
        return self.steps_in(seconds, arch, search, examples)

    @property
    def trial_seconds(self) -> float:
        """It does not follow the budget, so that raising that changes no earlier trial."""
        return self._work * self.config.auto.search_share / _trials_for(self._work, self.config.batch)

    def steps_for(self, arch: np.ndarray) -> int:
        seconds = {"train": self._work, "table build": self._work / _ROWS_IN_A_RUN}.get(
            self.config.command, self._final_seconds
        )
        return self.steps_in(seconds, arch, self.config.final, len(self.final_data.train.labels))

    @property
    def finalists(self) -> int:
        return self.config.confirm if self.config.plan.finalists is None else self.config.plan.finalists

    def ends_at(self, arch: np.ndarray, began: float) -> float | None:
        """When the winner's training must end to keep the time limit. A resumed run keeps the steps that it has."""
        config = self.config
        if config.time_limit is None or self.stored or config.final.steps or config.final.epochs:
            return None
        afterwards = sum(len(split.labels) for split in (self.data.validation, self.data.test) if split is not None)
        return began + config.time_limit - ENDING_SECONDS - self.network._step_seconds(arch, afterwards) / 2

    def trainer(self, sizes: TrainingSettings, planned_steps: int | None = None) -> Trainer:
        """The recipe's length is a placeholder: each job has its own."""
        if sizes.steps is None and sizes.epochs is None:
            sizes = dataclasses.replace(sizes, steps=1)
        trainer = super().trainer(sizes)
        switches = {name: True for name in self.chosen if name in ("flip", "turn", "half_turn")}
        return dataclasses.replace(trainer, task=dataclasses.replace(trainer.task, **switches))  # type: ignore[type-var]

    def trainer_for(self, arch: np.ndarray, sizes: TrainingSettings | None = None) -> Trainer:
        """With the augmentation and rate that depend on the resolution and on the length of the training."""
        trainer, side = self.trainer(sizes or self.config.final), augmentation.side_of(self.network.image_shape(arch))
        # Only the winner's follows its length. On signals, colour, cutout and mixup do harm.
        adapts = sizes is None and self.data.signal is None
        is_long = adapts and self._epochs(arch) > _MANY_EPOCHS
        reach = augmentation.SHIFT * side / (2 if adapts and not is_long else 1)
        changes: dict[str, float] = {"crop": round(reach)} if "crop" in self.chosen else {}
        if is_long and self.chosen:
            excess = max(self._epochs(arch) / _VERY_MANY_EPOCHS, 1)
            changes["calm"] = min(max(_CALM / excess, _FEWEST_CALM_STEPS / self.steps_for(arch)), _CALM)
            if trainer.recipe.method == "muon":
                rate = trainer.recipe.rate * min(math.sqrt(excess), _MOST_RATE_FACTOR)
                trainer = dataclasses.replace(trainer, recipe=dataclasses.replace(trainer.recipe, rate=rate))
            if "colour" in self.chosen:
                changes["colour"] = augmentation.COLOUR
            shifts_classes = "crop" in self.chosen and self.data.label_scale is None
            if shifts_classes or "cutout" in self.chosen:
                changes["cutout"] = self.config.final.cutout or round(augmentation.CUTOUT * side)
            if shifts_classes:
                changes["mixup"] = self.config.final.mixup or _MIXUP
        return dataclasses.replace(trainer, task=dataclasses.replace(trainer.task, **changes))  # type: ignore[type-var]

    def _epochs(self, arch: np.ndarray) -> float:
        return self.steps_for(arch) * self.config.final.batch_size / len(self.final_data.train.labels)

    def augmentation(self, arch: np.ndarray) -> dict[str, Any]:
        """What the final training uses, by the names of its settings."""
        task = self.trainer_for(arch).task
        names = ("crop", "flip", "turn", "half_turn", "cutout", "colour", "mixup")
        return {name: getattr(task, name) for name in names}

    @functools.cached_property
    def final_data(self) -> Images:
        """The validation examples join the training ones, but for a slice that their content or group decides."""
        if not self.config.auto.train_on_validation or self.config.command == "table build":
            return self.data
        train, validation = self.data.train, self.data.validation
        if (groups := self.data.validation_groups) is None:
            held = np.array([zlib.crc32(image.tobytes()) % _HELD_BACK == 0 for image in validation.images])
        else:
            held = np.isin(groups, np.unique(groups)[::_HELD_BACK])
        if not held.any():
            return self.data
        joined = Split(*(np.concatenate([own, other[~held]]) for own, other in zip(train, validation, strict=True)))
        return regrouped(
            self.data, train=joined, validation=Split(*(part[held] for part in validation)), validation_groups=None
        )

    @property
    def searching(self) -> Trainer:
        return self.trainer(self.config.search)

    def rung_trainer(self, arch: np.ndarray) -> Trainer:
        return self.trainer_for(arch, self.config.search)

    def evaluator(self) -> evaluators.Evaluator:
        trainer = self.searching
        evaluator = evaluators.alone(
            trainer.task,
            trainer.recipe,
            lanes=self.lanes,
            lowering=trainer.lowering,
            steps=self.trial_steps,
            survivors=max(self.finalists, 1),
            # Short trials favour shallow networks, so a variant must also beat the first template in the halving.
            favourite=self.usual_arch if self.is_guided else None,
        )
        return (
            evaluator._replace(describe=lambda arch, data: self.deployment.counted(arch))
            if self.is_for_a_file
            else evaluator
        )

    def searcher(self, cost: Cost | None, **options: Any) -> searchers.Searcher:
        config = self.config
        if not self.is_guided:
            return make_searcher(config, self.feasible, cost, **options)
        return guided(self.feasible, self.guide, batch=config.batch, exploration=config.proposal.exploration or 0.0)

    def with_augmentation(self, session: Session, arch: np.ndarray) -> "AutoAssembly":
        """Chosen with the weights of a short training."""
        if not self.config.auto.choose:
            return self
        job = Job(
            arch[None], key_for(self.config, "augmentation"), self._compared_steps(arch, self.trial_seconds, arch[None])
        )
        trainer = self.trainer(self.config.search)
        _, training = train_each(session, f"probe-{digest(arch)}", "Probing", trainer, [job], self.data)
        return self._augmented(arch, training.state.weights)

    def after_search(self, session: Session, arch: np.ndarray, weights: Any) -> "AutoAssembly":
        """With the augmentation that the best trial's weights allow."""
        return self._augmented(arch, weights) if self.config.auto.choose else self

    def _augmented(self, arch: np.ndarray, weights: Any) -> "AutoAssembly":
        programs, other = programs_for(self.trainer(self.config.search), arch[None]), copy.copy(self)
        other.chosen = tuple(augmentation.harmless(programs, weights, arch, self.data, self.config.auto.choose))
        return other

    def time_steps(self, trainer: Trainer, archs: np.ndarray) -> list[float]:
        """The seconds that it takes to compile a training, and those of one step."""
        programs, started = programs_for(trainer, archs), time.monotonic()
        few = Split(*(part[: 4 * self.config.search.batch_size] for part in self.data.train))
        data = dataclasses.replace(self.data, train=few, validation=few, test=None)
        data = place(resized(data, self.network.image_shape(archs[0])))
        training = programs.start(jax.random.key(0), archs, _TIMINGS * _TIMED_STEPS + 1)
        training = jax.block_until_ready(programs.advance(training, archs, data, np.int32(1)))
        marks = [time.monotonic()]
        for _ in range(_TIMINGS):
            training = jax.block_until_ready(programs.advance(training, archs, data, np.int32(_TIMED_STEPS)))
            marks.append(time.monotonic())
        # Whatever else the machine does only slows a timing.
        return agreed(marks[0] - started, float(np.diff(marks).min()) / _TIMED_STEPS)

    def planned(self, seconds: float, began: float) -> Config:
        """Time one network, to learn how this machine compares with the formula."""
        arch = convnet_guide.first_template(self.network.space)
        compiling, step = self.time_steps(self.trainer(self.config.search), arch[None])
        (left,) = agreed(seconds - (time.monotonic() - began))
        speed = float(self.network._step_seconds(arch, self.config.search.batch_size)) / step
        work = max(left * speed * (1 - _OVERHEAD / 2), 1.0)
        # Where compiling is slow, few candidates are worth it. Their validation is compiled too.
        affordable = max(int(_OVERHEAD * left / (1.5 * compiling)), 1)
        budget = min(_trials_for(work, self.config.batch), affordable)
        plan = {"work_seconds": round(work, 1), "search_seconds": round(_SEARCH_ENDS_BY * seconds, 1)}
        plan["finalists"] = min(self.config.confirm, affordable // 3)
        return updated(
            self.config, {"plan": plan, "budget": self.config.budget if self.config.exact_budget else budget}
        )


def _trials_for(work: float, batch: int) -> int:
    """Twelve in five minutes. More time goes half to more trials, and half to longer ones."""
    return batch * max(round(12 * math.sqrt(work / (_DEFAULT_SECONDS * (1 - _OVERHEAD))) / batch), 1)
