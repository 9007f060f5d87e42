"""Probabilities that mean what they say, and the threshold below which an example is none of the classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from nasjax.models.evaluation import Predictions

#: The threshold misses this share of the held-out examples that were classified rightly, but is at most the second.
_MISSED, _HIGHEST = 0.05, 0.9
#: Above this, a stream's misses rise faster than its false alarms fall.
_HIGHEST_OF_EVENTS = 0.95
_MOST_FACTOR = 4.0


class HeldOut(NamedTuple):
    """The outputs for examples that the weights had not seen."""

    outputs: np.ndarray
    labels: np.ndarray


def sharpening(held_out: HeldOut, balanced: bool, background: Sequence[int] = ()) -> float:
    """Find the factor on the logits that makes the labels likeliest: one over Guo et al.'s temperature (2017).

    The classes of the `background` count as one, since no listener tells them apart.
    """
    outputs, labels = held_out
    _, kinds = np.unique(
        [-1 if label in background else label for label in range(outputs.shape[1])], return_inverse=True
    )
    (count, classes), labels = (len(outputs), kinds.max() + 1), kinds[labels]
    # As in Platt's scaling, the next example may be a mistake though none of these is.
    targets = np.where(np.eye(classes, dtype=bool)[labels], count + 1, 1 / (classes - 1)) / (count + 2)
    weights = 1 / np.bincount(labels)[labels] if balanced else None

    def loss(exponent: float) -> float:
        merged = scipy.special.softmax(outputs.astype(float) * np.exp(exponent), axis=1) @ np.eye(classes)[kinds]
        return -np.average((targets * np.log(merged + 1e-300)).sum(axis=1), weights=weights)

    reach = np.log(_MOST_FACTOR)
    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-reach, reach), method="bounded").x))


def _safely_under(confidences: np.ndarray, share: float) -> float:
    """Give a quantile of some confidences, moved toward a half if they are few. The next may lie under them all."""
    if not (count := len(confidences)):
        return 0.5
    quantile = float(np.quantile(confidences, share, method="lower")) - 1e-4
    return min((1 + count * quantile) / (count + 2), quantile)


def threshold_for(predictions: Predictions) -> float:
    """Choose a threshold that nearly all of the rightly classified examples reach."""
    right = predictions.confidence[predictions.predicted == predictions.true]
    return round(min(_safely_under(right, _MISSED), _HIGHEST), 4) if len(right) else _HIGHEST


def threshold_for_events(predictions: Predictions, background: Sequence[int]) -> float:
    """Choose the highest threshold whose misses and false alarms are within a standard error of the fewest.

    A stream has far more occasions for a false alarm than these examples show.
    """
    is_event, is_right = ~np.isin(predictions.predicted, background), predictions.predicted == predictions.true
    thresholds = np.linspace(0, _HIGHEST_OF_EVENTS, 20)
    errors = (is_event[None] & (is_right[None] != (predictions.confidence[None] >= thresholds[:, None]))).sum(axis=1)
    highest = _safely_under(predictions.confidence[is_event & is_right], 0.5)
    return round(float(min(thresholds[errors <= errors.min() + np.sqrt(errors.min()) + 1].max(), highest)), 4)
