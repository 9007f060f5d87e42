"""From a request to a setup with its plan. What the run's folder has planned already stays as it is."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from nasjax.commands import device_plan, latency, origin, time_limit
from nasjax.commands.assembling import Setup, with_searcher_defaults
from nasjax.commands.continuing import asked_after, data_after
from nasjax.commands.domains import DOMAINS, asked_by, finding_of, handling_of
from nasjax.commands.earlier import Earlier
from nasjax.commands.folders import absolute, absolute_function, open_session, stored_plan, with_stored_defaults
from nasjax.data.dataset import Dataset
from nasjax.data.dividing import as_asked
from nasjax.data.labels import counts_if_unbalanced
from nasjax.data.loading import loaded
from nasjax.errors import InputError, listed
from nasjax.families import Domain
from nasjax.pretrained.checkpoints import is_local
from nasjax.runs.session import Session
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.settings.plan import Request
from nasjax.storage.manifests import as_begun


def prepare(
    request: Request, out: Path | None = None, data: Dataset | None = None, began: float | None = None
) -> Setup:
    """Read the data, and plan all but the time limit that starts at `began`.

    It checks the settings, and claims no folder.
    """
    config, stored = _complete(request.config), stored_plan(out)
    if stored and out and request.given is not None:
        config = with_stored_defaults(config, request.given, out)
    plan = stored or dataclasses.replace(request.plan, own_defaults=(), loose_limits=())
    if not stored:
        latency.require_a_true_one(config)
    if not (stored or plan.is_timed):
        plan = dataclasses.replace(plan, accelerated=jax.default_backend() != "cpu")
    data = data or _data(config, out if stored else None)
    if began is not None and not (stored or plan.is_timed):
        least = time_limit.least_seconds(config, origin.may_be_pretrained(config, data))
        time_limit.require_enough(config, least, began)
    setup = origin.decided(request._replace(config=config, plan=plan), data, is_resumed=stored is not None)
    setup = latency.with_prices(setup)
    if request.most_lanes and not setup.plan.lanes:
        return device_plan.with_lanes(setup, request.most_lanes, request.exact_lanes)
    return setup if stored else device_plan.with_lowerings(setup)


def _data(config: Config, begun: Path | None) -> Any:
    """Read the data. The run that has `begun` in a folder gets the examples and the splits that it began with."""
    if handling_of(config) is not DOMAINS[Domain.IMAGES]:
        return handling_of(config).load(config)
    asked, adjust = asked_by(config), lambda data: data
    if config.start_from is not None:
        earlier = Earlier(Path(config.start_from))
        asked, adjust = asked_after(earlier, config), functools.partial(data_after, earlier)
    read = functools.cache(lambda: as_asked(adjust(loaded(asked)), asked))
    return (begun and as_begun(begun, read, asked, adjust)) or read()


def _complete(config: Config) -> Config:
    if config.limits or config.metric or config.minimize or config.fidelities or config.cost:
        raise InputError(
            "--metric, --minimize, --limit, --fidelity and --cost are for a table."
            " On data, use --max-params or --max-macs."
        )
    paths = {
        "data": config.data,
        "e2nas.vae": config.e2nas.vae,
        "input.labels": finding_of(config).table and config.input.labels,
        "start_from": config.start_from,
        "unlabelled": config.unlabelled,
        "pretrained": config.pretrained if config.pretrained != origin.NONE and is_local(config.pretrained) else None,
    }
    changes = {name: absolute(path) for name, path in paths.items() if path}
    return updated(
        with_searcher_defaults(config), changes | {"latency_function": absolute_function(config.latency_function)}
    )


@contextlib.contextmanager
def opened(setup: Setup, out: Path, progress: bool) -> Iterator[Session]:
    """Claim the folder, store the settings and the plan, and say what was read."""
    final, data = setup.methods().final, setup.problem.data
    lines = handling_of(setup.config).overview(data)
    if setup.verdict or setup.plan.pretrained:
        lines.append(setup.verdict or f"From {setup.plan.origin}.")
    if background := setup.problem.background:
        lines.append(f"Background, which is no event: {listed(background)}. To name other classes: --background")
    if getattr(final.task, "class_counts", None) is not None:
        lines.append(
            "The goal is balanced accuracy, in which every class counts alike. For plain accuracy: --no-balance"
        )
    elif isinstance(data, Dataset) and counts_if_unbalanced(data.train.labels, len(data.classes)) is not None:
        lines.append(
            "The goal is plain accuracy, which favours the large classes. To count every class alike: --balance"
        )
    config = setup.config if setup.plan.lowering else updated(setup.config, {"device.kernels": final.expected_kernels})
    with open_session(config, setup.plan, data, out, progress, lines) as session:
        yield session
