"""Whether a run starts from pretrained weights. It is decided once, and the plan keeps it."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.commands.assembling import Setup, problem_of
from nasjax.commands.earlier import Earlier
from nasjax.commands.predicting import images_at
from nasjax.data.dataset import Dataset, evenly
from nasjax.data.signatures import contents
from nasjax.errors import InputError, warn
from nasjax.evaluators.probing import Prober
from nasjax.models.inputs import as_images
from nasjax.pretrained import checkpoints, hub
from nasjax.runs.running import run_stage, run_stages
from nasjax.runs.session import Session, agreed
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.settings.plan import Plan, Request
from nasjax.spaces import subnetworks
from nasjax.spaces.recognition import notation_of
from nasjax.strategies import teaching
from nasjax.strategies.pretrained import Pretrained, usual_probes

AUTO, NONE = "auto", "none"
#: On smaller images, or under a tighter limit, networks that train from scratch are better.
_SMALLEST_SIDE, _FEWEST_PARAMS = 48, 8000
#: Cut to size, it gives better features than the narrower MobileNet does, even at 20,000 parameters.
_USUAL = "mobilenetv3_small_100"
#: In place of the preset's, unless the user gave them. The time of a probe decides the budget.
_FINE_TUNING = {"budget": None, "search.batch_size": 32, "final.batch_size": 32}
_MOST_UNLABELLED = 8000


def decided(request: Request, data: Any, is_resumed: bool) -> Setup:
    """Set the run up from pretrained weights or from scratch: as planned, as asked, or as a short contest shows."""
    config, plan = request.config, request.plan
    if is_resumed or plan.pretrained or plan.is_timed:
        name = plan.pretrained if config.pretrained == AUTO else config.pretrained
        checkpoint = checkpoints.load(name or "") if plan.weights_digest else None
        if checkpoint and checkpoint.digest != plan.weights_digest:
            raise InputError(f"The run began from other weights than those that {config.pretrained} now holds.")
        return _with_unlabelled(_set_up(request, data, checkpoint, is_resumed))
    if (source := _source_of_arch(config)) and config.start_from:
        plan = dataclasses.replace(plan, pretrained=source, origin=Earlier(Path(config.start_from)).model.pretrained)
        return _with_unlabelled(_set_up(request._replace(plan=plan), data, None))
    setup = _set_up(request, data, checkpoint := _wanted(config, data))
    if checkpoint is None or config.pretrained != AUTO or config.arch:
        return _with_unlabelled(setup)

    scratch, strategy = _set_up(request, data, None), setup.strategy()
    assert isinstance(strategy, Pretrained) and setup.prober is not None
    stages = strategy.against_scratch(setup.problem, setup.budget, scratch.timetable)
    wins, verdict = run_stages(stages, functools.partial(run_stage, Session()))
    if not agreed(wins)[0]:
        setup.prober.forget()
        setup = scratch
    return _with_unlabelled(dataclasses.replace(setup, verdict=verdict))


def _set_up(request: Request, data: Any, checkpoint: checkpoints.Checkpoint | None, is_resumed: bool = False) -> Setup:
    config, plan = request.config, request.plan
    if checkpoint is not None:
        plan = _from(plan, checkpoint)
    if plan.pretrained and request.given is not None:
        config = updated(config, {name: value for name, value in _FINE_TUNING.items() if name not in request.given})
    problem = problem_of(config, plan, data)
    prober = None if checkpoint is None else Prober(problem.network, checkpoint, data, config.input.balance)
    setup = Setup(config, plan, problem, is_resumed, prober=prober)
    is_open = plan.pretrained and not (is_resumed or plan.is_timed)
    return setup.planned(budget=config.budget or (usual_probes(setup.budget) if is_open else plan.budget))


def _from(plan: Plan, checkpoint: checkpoints.Checkpoint) -> Plan:
    origin = plan.origin or checkpoint.origin
    return dataclasses.replace(plan, pretrained=checkpoint.source, origin=origin, weights_digest=checkpoint.digest)


def _source_of_arch(config: Config) -> str | None:
    is_cut = config.arch and notation_of(config.arch) == "pretrained"
    return subnetworks.covering([config.arch or ""]).source if is_cut else None


def _wanted(config: Config, data: Any) -> checkpoints.Checkpoint | None:
    """Load the weights that are asked for, or that are worth a trial."""
    if (source := _source_of_arch(config)) or config.pretrained not in (AUTO, NONE):
        if config.pretrained == NONE or (not source and (config.command != "search" or config.space != "convnet")):
            raise InputError(
                "--pretrained is for a search of whole networks, and for training one of its sub-networks."
            )
        checkpoint = checkpoints.load(source if source and config.pretrained == AUTO else config.pretrained)
        if source not in (None, checkpoint.source):
            raise InputError(f"The architecture is of {source}, and --pretrained gives {checkpoint.source}.")
        return checkpoint
    if config.pretrained == NONE or not _are_photographs(config, data):
        return None
    try:
        return checkpoints.load(_USUAL)
    except hub.UnavailableError as error:
        warn(f"{error} The search goes on from scratch.")
        return None


def may_be_pretrained(config: Config, data: Any) -> bool:
    return _are_photographs(config, data) if config.pretrained == AUTO else config.pretrained != NONE


def _are_photographs(config: Config, data: Any) -> bool:
    if not isinstance(data, Dataset) or data.signal or config.command != "search" or config.pareto:
        return False
    is_large = max(data.shape[:2]) >= _SMALLEST_SIDE and (config.max_params or np.inf) >= _FEWEST_PARAMS
    return config.space == "convnet" and config.search.lanes == 1 and is_large and data.shape[2] in (1, 3)


def _with_unlabelled(setup: Setup) -> Setup:
    """Read the unlabelled images now, so that a fault shows before the search. A resumed run needs the same ones."""
    config, data = setup.config, setup.problem.data
    if not config.unlabelled:
        return setup
    if config.start_from or config.pretrained == NONE or not isinstance(data, Dataset) or data.signal:
        raise InputError("--unlabelled is for images whose network is cut from a pretrained one, and not for --from.")
    if not setup.plan.pretrained:
        warn("The unlabelled images are not used: their teacher is a pretrained network, and this run is from scratch.")
        return setup
    with images_at(Path(config.unlabelled)) as offered:
        rows = evenly(count := len(offered), _MOST_UNLABELLED)
        some = [offered[row] for row in rows] if isinstance(offered, list) else offered[rows]
        unlabelled = teaching.new_to(data, as_images(some, data.shape, data.value_range))
    if not len(unlabelled.images):
        raise InputError(f"Every image in {config.unlabelled} is among the labelled ones, or a copy of one.")
    if count > len(unlabelled.images):
        warn(
            f"The teacher labels {len(unlabelled.images):,} of the {count:,} unlabelled images. It reads"
            f" {_MOST_UNLABELLED:,} at most, and leaves out copies of labelled ones."
        )
    digest = hashlib.sha256(contents(unlabelled.images).tobytes()).hexdigest()
    if setup.plan.unlabelled_digest not in (None, digest):
        raise InputError(f"The run began with other images than those that {config.unlabelled} now holds.")
    return dataclasses.replace(setup.planned(unlabelled_digest=digest), unlabelled=unlabelled)
