"""Successive halving among a search's best networks. Survivors go on from their weights."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from nasjax.evaluators.convnets import Survivor, by_resolution, lane_of, signal_of
from nasjax.networks.network import Parameters
from nasjax.runs.jobs import Job, digest, train_each
from nasjax.runs.session import Session
from nasjax.storage.result import Result
from nasjax.storage.writing import Row, shortest
from nasjax.workflows import latency_limit
from nasjax.workflows.auto import AutoAssembly
from nasjax.workflows.opening import key_for


def confirm(
    session: Session, parts: AutoAssembly, result: Result, survivors: Sequence[Survivor]
) -> tuple[AutoAssembly, list[Row]]:
    """The parts with the augmentation that the best trial's weights allow, and the rows of the halving."""
    # A round that the time limit cut short may have left survivors that are no trials.
    told = {trial.arch for trial in result.ranked}
    survivors = [each for each in survivors if np.isfinite(each.signal) and parts.space.format(each.arch) in told]
    if not survivors:
        return parts, []
    parts = parts.after_search(session, np.asarray(survivors[0].arch), survivors[0].weights)
    session.say(f"Augmentation chosen from the data: {', '.join(parts.chosen) or 'none'}")
    quick = [each for each in survivors if latency_limit.fits(session, parts.deployment, np.asarray(each.arch))]
    if result.stopped == "time limit":
        return parts, []
    # A winner that is too slow is made narrower later, so one that fits as it is comes first.
    survivors = quick if len(quick) > 1 else survivors
    return parts, _halve(session, parts, result, survivors)


def _halve(session: Session, parts: AutoAssembly, result: Result, survivors: Sequence[Survivor]) -> list[Row]:
    """A row for each training. Each rung keeps the half with the best signal."""
    numbers = {trial.arch: trial.trial for trial in result.trials}
    archs, weights = np.array([each.arch for each in survivors]), [each.weights for each in survivors]
    contest, rungs = digest(archs), math.ceil(math.log2(len(archs)))
    rows: list[Row] = []
    for rung in range(1, rungs + 1):
        # All see the same batches, which are not those of the rung before.
        key, groups = jax.random.fold_in(key_for(parts.config, "confirm"), rung), by_resolution(archs, parts.lanes)
        measured = {}
        for number, group in enumerate(groups, 1):
            first, joined = archs[group[0]], _side_by_side([weights[place] for place in group])
            job = Job(archs[group], key, parts.rung_steps(first, rung, rungs, archs), joined)
            name, title = f"rung-{contest}-{rung}-{number}", f"Rung {rung}, {number} of {len(groups)}"
            (results,), training = train_each(session, name, title, parts.rung_trainer(first), [job], parts.data)
            trained, fits = jax.device_get((training.state.weights, training.losses))
            for place, lane in zip(*np.unique(group, return_index=True), strict=True):
                signal = signal_of(np.float32(results[lane]["loss"]), fits[lane])
                measured[place] = results[lane] | {"signal": shortest(signal)}
                weights[place] = lane_of(trained, lane)
        for place, text in enumerate(map(parts.space.format, archs)):
            rows.append({"kind": "confirmed", "trial": numbers[text], "rung": rung, "arch": text, **measured[place]})
        kept = np.argsort([-measured[place]["signal"] for place in range(len(archs))], kind="stable")
        kept = kept[: math.ceil(len(archs) / 2)]
        archs, weights = archs[kept], [weights[place] for place in kept]
    return rows


def _side_by_side(weights: Sequence[Parameters]) -> Parameters:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *jax.device_get(weights))
