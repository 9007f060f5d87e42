"""How good a model's outputs are."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nasjax.training.regression import r_squared

#: The normal distribution's point for an interval of 95%.
_Z = 1.959964
#: With more classes than this there is no confusion matrix, which would not fit in memory or on a page.
_MOST_CONFUSED = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's scores on labelled examples. Those that do not apply to its task are None.

    Attributes:
        examples: How many were scored.
        classes: For each class its `name`, `examples`, `precision`, `recall` and `f1`, which are NaN where nothing was
            counted. For each number to predict its `name`, `r2` and `mae`.
        accuracy: As a fraction.
        interval: Wilson's 95% interval of the accuracy.
        balanced_accuracy: The mean recall of the classes that have examples.
        confusion: (classes, classes) counts, with the true class as the row. None beyond 2,000 classes.
        r2: R², averaged over the numbers.
        mae: The mean absolute error, in the data's units.
    """

    examples: int
    classes: list[dict[str, Any]]
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    balanced_accuracy: float | None = None
    confusion: np.ndarray | None = None
    r2: float | None = None
    mae: float | None = None

    def summary(self) -> dict[str, Any]:
        """The scores that apply.

        Returns:
            Plain values, as `nasjax evaluate --json` prints them.
        """
        plain = vars(self) | {"confusion": None if self.confusion is None else self.confusion.tolist()}
        return {name: value for name, value in plain.items() if value is not None}

    @property
    def score(self) -> float:
        """The accuracy, or R²."""
        return next(value for value in (self.accuracy, self.r2) if value is not None)


def evaluation_of(outputs: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Evaluation:
    """Labels are (count,) indices of classes, or (count, numbers)."""
    if labels.ndim == 1:
        return _of_classes(outputs.argmax(axis=1), labels, names)
    errors = np.abs(outputs.astype(float) - labels).mean(axis=0)
    rows = [
        {"name": name, "r2": r_squared(outputs[:, [index]], labels[:, [index]]), "mae": float(errors[index])}
        for index, name in enumerate(names)
    ]
    return Evaluation(len(labels), rows, r2=r_squared(outputs, labels), mae=float(errors.mean()))


def _of_classes(predicted: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Evaluation:
    size, confusion = len(names), None
    right, true, called = (
        np.bincount(each, minlength=size) for each in (labels[predicted == labels], labels, predicted)
    )
    with np.errstate(invalid="ignore"):
        figures = {
            "examples": true,
            "precision": right / called,
            "recall": right / true,
            "f1": 2 * right / (true + called),
        }
    rows = [
        {"name": name} | {key: own[index].item() for key, own in figures.items()} for index, name in enumerate(names)
    ]
    if size <= _MOST_CONFUSED:
        confusion = np.bincount(labels * size + predicted, minlength=size**2).reshape(size, size)
    accuracy, balanced = float(np.mean(predicted == labels)), float(np.nanmean(figures["recall"]))
    return Evaluation(len(labels), rows, accuracy, _wilson(accuracy, len(labels)), balanced, confusion)


def _wilson(share: float, count: int) -> tuple[float, float]:
    pull = _Z**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((share + pull / 2 - reach) / (1 + pull), 0.0), min((share + pull / 2 + reach) / (1 + pull), 1.0)
