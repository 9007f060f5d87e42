"""Successive halving among a search's best networks. Survivors go on from their weights."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from nasjax.evaluators.true_size import Survivor
from nasjax.runs.jobs import Job, digest, train_each
from nasjax.runs.session import Session
from nasjax.storage.result import Result
from nasjax.storage.writing import Row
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
    parts = parts.with_augmentation(session, np.asarray(survivors[0].arch), survivors[0].weights)
    session.say(f"Augmentation chosen from the data: {', '.join(parts.chosen) or 'none'}")
    if result.stopped == "time limit":
        return parts, []
    return parts, _halve(session, parts, result, survivors)


def _halve(session: Session, parts: AutoAssembly, result: Result, survivors: Sequence[Survivor]) -> list[Row]:
    """A row for each training. Each rung has the same time, and keeps the half with the lowest validation loss."""
    numbers = {trial.arch: trial.trial for trial in result.trials}
    field = [(np.asarray(each.arch), each.weights) for each in survivors]
    contest, rungs = digest([arch for arch, _ in field]), math.ceil(math.log2(len(field)))
    rows: list[Row] = []
    for rung in range(1, rungs + 1):
        # All see the same batches, which are not those of the rung before.
        key, seconds = (
            jax.random.fold_in(key_for(parts.config, "confirm"), rung),
            parts.halving_seconds / rungs / len(field),
        )
        entrants = []
        for place, (arch, weights) in enumerate(field, 1):
            job = Job(arch[None], key, parts.trial_steps(arch, seconds), weights)
            trainer, title = parts.trainer_for(arch, parts.config.search), f"Rung {rung}, {place} of {len(field)}"
            ((row,),), training = train_each(
                session, f"rung-{contest}-{rung}-{place}", title, trainer, [job], parts.data
            )
            text = parts.space.format(arch)
            rows.append({"kind": "confirmed", "trial": numbers[text], "rung": rung, "arch": text, **row})
            entrants.append((np.nan_to_num(row["loss"], nan=np.inf), arch, training.state.weights))
        entrants.sort(key=lambda entrant: entrant[0])
        field = [(arch, weights) for _, arch, weights in entrants[: math.ceil(len(field) / 2)]]
    return rows
