"""What a trained network needs before it is deployed: its calibration, its threshold, and its scores."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from nasjax.core.task import Task
from nasjax.data.dataset import Dataset, Split, evenly, origin_of
from nasjax.data.seen import Seen
from nasjax.kernels.kinds import Kind
from nasjax.models import intervals
from nasjax.models.conditions import as_met, scores_in_conditions
from nasjax.models.confidence import HeldOut, sharpening, threshold_for, threshold_for_events
from nasjax.models.evaluation import Predictions
from nasjax.models.familiar import Familiar, familiar_from
from nasjax.models.model import Model
from nasjax.models.past import Record, TrainedOn
from nasjax.models.scoring import scoring_of
from nasjax.storage.writing import Row
from nasjax.training.room import GAINS

#: The most bytes of training signals that their bounds are taken from.
_BOUNDED_BYTES = 2**26


class Known(NamedTuple):
    """What is known of a training beside its data.

    Attributes:
        seen_before: What else the weights learn or learned from.
        held_out: It stands for a validation split that is trained on.
        background: The classes that are no event.
    """

    seen_before: Seen | None = None
    held_out: HeldOut | None = None
    background: tuple[str, ...] = ()


def familiar_to(model: Model, train: Split) -> Familiar:
    """Bound the signals that a model learned from. Neither sound nor a front end of differences has a level."""
    assert model.signal is not None
    rows = evenly(len(train.labels), max(_BOUNDED_BYTES // (4 * model.shape[1] * model.shape[2]), 1))
    signals, labels = (np.asarray(part)[rows] for part in train)
    kinds, is_sound = {layer.kind for layer in model.graph}, model.signal.sound
    reads_levels = not is_sound and (Kind.DIFFERENCE not in kinds or Kind.CONCATENATION in kinds)
    return familiar_from(model.prepare(signals), labels, reads_levels, 10 ** (np.array(GAINS) * is_sound / 20))


def _with_threshold(model: Model, validation: HeldOut, sounds: Split | None, is_balanced: bool) -> tuple[Model, float]:
    """Calibrate the probabilities, and choose the threshold. That is chosen on any `sounds`, as a room changes them."""
    background = list(map(model.classes.index, model.background))
    factor = sharpening(validation, is_balanced, background)
    outputs, labels = validation
    if sounds is not None:
        outputs, labels = model.logits(as_met(model, np.asarray(sounds.images))), np.asarray(sounds.labels)
    predictions = Predictions.of(outputs * factor, labels)
    threshold = threshold_for_events(predictions, background) if background else threshold_for(predictions)
    return dataclasses.replace(model._sharpened(factor), threshold=threshold), factor


def finished(model: Model, task: Task, data: Dataset, known: Known) -> tuple[Model, Row, Record]:
    """Score the stored graph as it will be deployed, and calibrate it. Also give its facts, and its folder's record."""
    past, held_out, count = (
        TrainedOn(data, known.seen_before),
        known.held_out,
        scoring_of(task, data)["scored_examples"],
    )
    is_balanced, origin = bool(getattr(task, "class_counts", None)), origin_of(data)
    groups = {name: origin.groups_of(split.images) for name in ("validation", "test") if (split := getattr(data, name))}
    outputs = {"validation": held_out} if held_out else {}
    # The task's own score is then not the plain one, or does not tell all.
    needs_outputs = model.regresses or is_balanced or data.signal or np.any(groups["validation"])
    for name in ("validation", "test") if needs_outputs and not held_out else ("test",):
        if split := getattr(data, name):
            outputs[name] = HeldOut(model.logits(split.images), np.asarray(split.labels))
    model, factor = model.calibrated(past.examples.train.images), 1.0
    facts: Row = {"validation_examples": count}
    facts["validation_interval"] = intervals.wilson(max(model.validation_score, 0), count)
    if data.signal:
        facts["conditions"] = scores_in_conditions(model, data.test or data.validation)
        model = dataclasses.replace(model, background=known.background, familiar=familiar_to(model, data.train))
    if data.signal and not model.regresses:
        sounds = data.validation if data.signal.sound and not held_out else None
        model, factor = _with_threshold(model, outputs["validation"], sounds, is_balanced)
        facts |= {"threshold": model.threshold, "background": model.background}
    predictions = {
        name: Predictions.of(logits * factor, labels, None if held_out and name == "validation" else groups[name])
        for name, (logits, labels) in outputs.items()
    }
    if model.familiar and data.test:
        predictions["test"] = predictions["test"]._replace(is_far=model.distance(data.test.images) > 1)
    others = ("mae", "mae_interval") if model.regresses else ("balanced_accuracy", "balanced_interval") * is_balanced
    changes: dict[str, Any] = {}
    for name, scores in ((name, predicted.scores_for(model)) for name, predicted in predictions.items()):
        changes[f"{name}_score"] = scores.score
        facts |= {f"{name}_{other}": getattr(scores, other) for other in ("examples", "interval", *others)}
        facts |= {} if scores.unfamiliar is None else {f"{name}_unfamiliar": scores.unfamiliar}
    record = Record(past.seen, data.shape, predictions.get("test"), past.grouping)
    return dataclasses.replace(model, _past=past, **changes), facts, record
