"""The trainers of whole networks, with the augmentation that the data allows, and the winner's training."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Collection

import numpy as np

from nasjax.data.dataset import Dataset, Split, concatenated, regrouped
from nasjax.strategies import augmentation
from nasjax.strategies.problem import Problem
from nasjax.strategies.strategy import Final, Methods
from nasjax.strategies.timetable import Timetable
from nasjax.training.trainer import Trainer

#: One validation example in so many is never trained on.
_HELD_BACK = 4
#: A training of more epochs would learn its images by heart. It gets mixup, except in a last share of its steps.
_MANY_EPOCHS, _MIXUP, LAST_SHARE = 60, 0.5, 0.1
#: Beyond so many epochs the learning rate rises, and the part without mixup stops growing.
_VERY_MANY_EPOCHS, _MOST_RATE_FACTOR, _FEWEST_LAST_STEPS = 100, 3.0, 300
_REPORTED = ("crop", "flip", "turn", "half_turn", "cutout", "colour", "mixup", "zoom")


def with_task(trainer: Trainer, **changes: object) -> Trainer:
    return dataclasses.replace(trainer, task=dataclasses.replace(trainer.task, **changes))  # type: ignore[type-var]


def with_rate(trainer: Trainer, factor: float) -> Trainer:
    return dataclasses.replace(trainer, recipe=dataclasses.replace(trainer.recipe, rate=trainer.recipe.rate * factor))


def mirroring(trainer: Trainer, chosen: Collection[str]) -> Trainer:
    """Add the chosen mirrors and turns."""
    return with_task(trainer, **{name: True for name in chosen if name in ("flip", "turn", "half_turn")})


def shifting(
    trainer: Trainer, chosen: Collection[str], problem: Problem, arch: np.ndarray, share: float = 1
) -> Trainer:
    """Add the chosen mirrors, turns and changes of a signal, and this share of the shift that suits the resolution."""
    trainer = mirroring(trainer, chosen)
    if problem.data.signal is not None:
        changes = augmentation.signal_changes(chosen, problem, arch)
        trainer = with_task(trainer, signal_changes=changes)
        # A room shifts the sounds itself.
        chosen = () if changes and changes.room else chosen
    reach = round(augmentation.SHIFT * augmentation.side_of(problem.network.image_shape(arch)) * share)
    return with_task(trainer, crop=reach) if "crop" in chosen else trainer


def regularised(
    trainer: Trainer, chosen: Collection[str], problem: Problem, arch: np.ndarray, steps: int, epochs: float
) -> Trainer:
    """Add as much of the chosen augmentation as a training of this length gains from."""
    # On signals, colour, cutout and mixup do harm.
    if problem.data.signal is not None or epochs <= _MANY_EPOCHS or not chosen:
        return shifting(trainer, chosen, problem, arch, 0.5 if problem.data.signal is None else 1)
    trainer, excess = shifting(trainer, chosen, problem, arch), max(epochs / _VERY_MANY_EPOCHS, 1)
    changes = {"calm": min(max(LAST_SHARE / excess, _FEWEST_LAST_STEPS / steps), LAST_SHARE)}
    if trainer.recipe.method == "muon":
        trainer = with_rate(trainer, min(math.sqrt(excess), _MOST_RATE_FACTOR))
    if "colour" in chosen:
        changes["colour"] = augmentation.COLOUR
    shifts_classes = "crop" in chosen and problem.data.label_scale is None
    if shifts_classes or "cutout" in chosen:
        side = augmentation.side_of(problem.network.image_shape(arch))
        changes["cutout"] = getattr(trainer.task, "cutout", 0) or round(augmentation.CUTOUT * side)
    if shifts_classes:
        changes["mixup"] = getattr(trainer.task, "mixup", 0) or _MIXUP
    return with_task(trainer, **changes)


def final_data(data: Dataset, methods: Methods) -> Dataset:
    """Let the validation examples join the training ones, but for a slice that their content or group decides."""
    if not methods.train_on_validation:
        return data
    if (groups := data.validation_groups) is None:
        held = np.array([zlib.crc32(image.tobytes()) % _HELD_BACK == 0 for image in data.validation.images])
    else:
        held = np.isin(groups, np.unique(groups)[::_HELD_BACK])
        # A signal's threshold is chosen on this slice, which must not be one recording of noise alone.
        labels = np.asarray(data.validation.labels)
        for label in np.unique(labels) if data.signal and data.label_scale is None else ():
            held |= (label not in labels[held]) & (groups == groups[labels == label][0])
    if not held.any():
        return data
    joined = concatenated(data.train, Split(*(part[~held] for part in data.validation)))
    return regrouped(
        data, train=joined, validation=Split(*(part[held] for part in data.validation)), validation_groups=None
    )


def final(
    timetable: Timetable,
    chosen: Collection[str],
    arch: np.ndarray,
    *,
    data: Dataset | None = None,
    spare_seconds: float = 0.0,
    most_steps: float = math.inf,
    trainer_for: Callable[..., Trainer] = regularised,
) -> Final:
    """Plan an architecture's training in full. `trainer_for` takes the arguments of `regularised`."""
    problem, budget, methods = timetable.problem, timetable.budget, timetable.methods
    data, batch, length = data or final_data(problem.data, methods), methods.final.task.batch_size, budget.final_length
    seconds = budget.winner_share * budget.seconds if budget.winner_share else timetable.winner_seconds + spare_seconds
    steps = timetable.steps_in(seconds, arch, length, batch, len(data.train.labels))
    is_elastic = not length.is_set and steps < most_steps
    steps = steps if length.is_set else int(min(steps, most_steps))
    trainer = trainer_for(methods.final, chosen, problem, arch, steps, steps * batch / len(data.train.labels))
    used = {name: getattr(trainer.task, name) for name in _REPORTED}
    used |= changes.summary() if (changes := getattr(trainer.task, "signal_changes", None)) else {}
    return Final(trainer, data, steps, is_elastic, {"augmentation": used})
