"""Keeping a search within a latency: a fitted model guides it, and measurements decide."""

from typing import Any

import numpy as np

from nasjax.costs.latency import fit_prices, latency
from nasjax.errors import InputError
from nasjax.runs.session import Session
from nasjax.settings.quantities import shown
from nasjax.spaces.subsets import Cost, Limit
from nasjax.workflows.deployment import Deployment

#: As shares of the limit: where the model aims, what a measurement may reach, and below what the winner is widened.
_AIM, _MOST, _LEAST = 0.87, 0.96, 0.78
_FITTED_ON, _CORRECTIONS = 32, 5


def with_margin(cost: Cost, is_modelled: bool) -> Cost:
    """A count of instructions needs less than a model of timings."""
    return lambda arch: cost(arch) / (_MOST - 0.01 if is_modelled else _AIM)


def fitted_prices(deployment: Deployment, space: Any) -> tuple[float, ...]:
    """From the smallest network, and from random ones of all sizes that the other limits allow."""
    archs = [*space.assorted(_FITTED_ON - 1), space.smallest]
    tables = [deployment.table(arch) for arch in archs]
    return fit_prices(tables, deployment.measure(*archs))


def fits(session: Session, deployment: Deployment, arch: np.ndarray) -> bool:
    most = deployment.config.max_latency
    return most is None or deployment.latency(session, arch) <= _MOST * most


def corrected(session: Session, deployment: Deployment, space: Any, arch: np.ndarray) -> np.ndarray:
    """The winner, with its widths scaled if its measured latency is over the limit or far under it."""
    most, prices = deployment.config.max_latency, deployment.latency_prices
    if most is None or prices is None:
        return arch
    refilled, within = space.refiller(Limit("latency", deployment.traced("latency"), most)), []
    for _ in range(_CORRECTIONS):
        seconds = deployment.latency(session, arch)
        if seconds <= _MOST * most:
            within.append((seconds, arch))
            if seconds >= _LEAST * most or space.any_size:
                break
        predicted = latency(deployment.table(arch), prices)
        arch = np.asarray(refilled(arch, predicted * _AIM * most / seconds))
    if within:
        return max(within, key=lambda pair: pair[0])[1]
    if (least := deployment.latency(session, space.smallest)) > most:
        raise InputError(
            f"No network has a latency of at most {shown('latency', most)}: the smallest takes"
            f" {shown('latency', least)}. Raise the limit."
        )
    return space.smallest
