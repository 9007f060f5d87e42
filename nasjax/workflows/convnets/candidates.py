"""Which convnets a run may try."""

import functools
import math

import numpy as np

from nasjax.data.images import Images
from nasjax.errors import InputError, require_fraction
from nasjax.families import FAMILIES
from nasjax.networks import ConvNetwork
from nasjax.searchers.guided import Guide
from nasjax.settings.config import Config
from nasjax.settings.plan import Plan
from nasjax.spaces import ConvNet
from nasjax.spaces.convnet import DILATIONS
from nasjax.spaces.filled import Filled, Limit
from nasjax.spaces.space import map_now
from nasjax.workflows import latency_limit
from nasjax.workflows.convnets import augmentation, lengths, signal_guide
from nasjax.workflows.convnets.guide import first_template, guide_for, sides_for
from nasjax.workflows.run import Run, kept

#: At the default amount of work, a network must be quick enough for so many epochs, within these many steps.
_WANTED_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 60, 2000, 5000


def network(config: Config, plan: Plan, data: Images) -> ConvNetwork:
    require_fraction(shares_together=config.auto.search_share + config.auto.halving_share)
    augmentation.check_names(config.auto.choose)
    if config.searcher == "e2nas" or config.proposal.encoder == "vae" or config.evaluator != "alone":
        raise InputError("The preset auto trains each convnet alone. For a supernet of cells, use --preset small.")
    of_cells = (each.drop_path or each.auxiliary_weight for each in (config.search, config.final))
    if config.final.lanes > 1 or any(of_cells) or config.input.stem_stride:
        raise InputError("final.lanes, drop_path, auxiliary_weight and stem_stride are for cells. Use --preset small.")
    signal = data.signal is not None
    if config.arch:
        space = FAMILIES["convnet"].notation.space_of([config.arch])
    elif signal and plan.conventions.has_front_ends:
        space = ConvNet(front_ends=signal_guide.front_ends_for(config, data), dilations=DILATIONS)
    else:
        sides = sides_for(data.shape, signal) if config.input.size is None else (max(data.shape[:2]),)
        space = ConvNet(sides, signal=signal)
    return ConvNetwork(space=space, classes=len(data.classes), input_shape=data.shape)  # type: ignore[arg-type]


@kept
def feasible(run: Run) -> Filled:
    """As wide as the user's limits allow, and quick enough to be trained well in the time."""
    batch, limits = run.config.final.batch_size, []
    for name, most in run.deployment.limits.items():
        cost = run.deployment.traced(name)
        limits.append(Limit(name, latency_limit.with_margin(cost) if name == "latency" else cost, most, name == "ram"))
    wanted = np.clip(_WANTED_EPOCHS * len(run.data.train.labels) / batch, _FEWEST_STEPS, _MOST_STEPS)
    slowest = lengths.final_seconds(run) / (wanted * math.sqrt(lengths.work(run) / lengths.DEFAULT_SECONDS))
    if limits:
        # The user's limit is the one to fill, unless that leaves far too few steps.
        slowest *= 1.5
    step_seconds = functools.partial(run.network._step_seconds, batch=batch)
    least = step_seconds(Filled(run.space, limits).smallest)
    limits.append(Limit("seconds", step_seconds, float(max(slowest, 3 * least))))
    return Filled(run.space, limits, any_size=run.config.pareto is not None)


def is_guided(run: Run) -> bool:
    return run.config.command == "search" and run.config.searcher == "bonas-plus" and not run.config.pareto


@kept
def guide(run: Run) -> Guide:
    config, haste = run.config, functools.partial(lengths.haste, run)
    return guide_for(run.feasible, run.network, config.seed, config.auto.candidates, config.search.batch_size, haste)


@kept
def usual(run: Run) -> np.ndarray:
    """Networks that are about as slow as the trials will be. The first is the first template, within the limits."""
    if run.config.arch is not None:
        return run.space.parse(run.config.arch)[None]
    return guide(run).archs if is_guided(run) else map_now(run.feasible.fill, first_template(run.space)[None])


def steps_among(run: Run, arch: np.ndarray, field: np.ndarray, seconds: float | None = None) -> int:
    """By default in the seconds of a trial."""
    return lengths.compared_steps(
        run, arch, lengths.trial_seconds(run) if seconds is None else seconds, field, usual(run)[0]
    )
