"""How good a model's outputs are."""

import dataclasses
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
import scipy

from nasjax.data.dataset import SignalSource, Split
from nasjax.data.labels import r_squared
from nasjax.display import html_table, in_lines
from nasjax.models import intervals
from nasjax.models.inputs import Runner, distance_of

#: With more classes than this there is no confusion matrix, which would not fit in memory or on a page.
_MOST_CONFUSED = 2000
#: A table lists at most this many classes.
_MOST_LISTED = 100
EVENT_COUNTS = ("events", "missed", "false_alarms")


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's scores on labelled examples. Those that do not apply to its task are None.

    Attributes:
        examples: How many were scored.
        classes: For each class its `name`, `examples`, `precision`, `recall` and `f1`, which are NaN where nothing was
            counted. For each number to predict its `name`, `r2` and `mae`.
        accuracy: As a fraction.
        interval: The 95% interval of the accuracy, by Wilson's method, or of R². It allows for groups.
        balanced_accuracy: The mean recall of the classes that have examples.
        confusion: (classes, classes) counts, with the true class as the row. None beyond 2,000 classes.
        r2: R², averaged over the numbers.
        mae: The mean absolute error, in the data's units.
        balanced_interval: The 95% interval of the balanced accuracy.
        mae_interval: The 95% interval of the mean absolute error.
        threshold: The probability below which an example is none of the classes.
        missed: How many examples were classified rightly, but fell below it or were unfamiliar.
        wrongly_accepted: How many were classified wrongly, and reached it.
        unfamiliar: How many lay too far from the training data, and so were rejected.
        events: For each class that is no background, its `name`, its true `events`, those `missed`, and its
            `false_alarms`. Long recordings are listened to as a stream, and otherwise each example is one trial.
        false_alarms: In long recordings, the events of a class that was not there.
        hours: The length of those recordings.
        false_alarms_an_hour: The ratio of the two.
        false_alarms_interval: Its 95% interval.
    """

    examples: int
    classes: list[dict[str, Any]]
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    balanced_accuracy: float | None = None
    confusion: np.ndarray | None = None
    r2: float | None = None
    mae: float | None = None
    balanced_interval: tuple[float, float] | None = None
    mae_interval: tuple[float, float] | None = None
    threshold: float | None = None
    missed: int | None = None
    wrongly_accepted: int | None = None
    unfamiliar: int | None = None
    events: list[dict[str, Any]] | None = None
    false_alarms: int | None = None
    hours: float | None = None
    false_alarms_an_hour: float | None = None
    false_alarms_interval: tuple[float, float] | None = None

    def summary(self) -> dict[str, Any]:
        """Collect the scores that apply to the model's task.

        Returns:
            Plain values, as `nasjax evaluate --json` prints them.
        """
        plain = vars(self) | {"confusion": None if self.confusion is None else self.confusion.tolist()}
        return {name: value for name, value in plain.items() if value is not None}

    @property
    def score(self) -> float:
        """The accuracy, or R²."""
        return next(value for value in (self.accuracy, self.r2) if value is not None)

    def _facts(self) -> dict[str, str]:
        """Write the scores that apply, each with its interval."""
        scores = {
            "accuracy": ("accuracy", self.accuracy, self.interval),
            "balanced accuracy": ("accuracy", self.balanced_accuracy, self.balanced_interval),
            "R²": ("r2", self.r2, self.interval),
            "mean absolute error": ("mae", self.mae, self.mae_interval),
        }
        facts = {"examples": f"{self.examples:,}"}
        for name, (measure, score, interval) in scores.items():
            if score is not None:
                facts[name] = intervals.written(measure, score, interval)
        if self.threshold is not None:
            facts["threshold"] = f"{self.threshold:g} ({self.missed} missed, {self.wrongly_accepted} wrongly accepted)"
        if self.unfamiliar:
            facts["unfamiliar"] = f"{self.unfamiliar:,}"
        if self.false_alarms_an_hour is not None:
            facts["false alarms an hour"] = f"{self.false_alarms_an_hour:.3g}"
        return facts

    def __repr__(self) -> str:
        return in_lines("Evaluation", self._facts())

    def _repr_html_(self) -> str:
        lines = [f"<b>{escape(name)}</b>: {escape(fact)}" for name, fact in self._facts().items()]
        if len(self.classes) > _MOST_LISTED:
            lines.append(f"The table has the worst {_MOST_LISTED} of {len(self.classes):,} rows.")
        return f"<p>{'<br>'.join(lines)}</p>{class_table(self)}"


def class_table(scores: Evaluation) -> str:
    """Write an HTML table of each class's scores, or each number's, with the worst first."""
    quality = [row["r2" if scores.accuracy is None else "recall"] for row in scores.classes]
    rows = [scores.classes[index] for index in np.argsort(quality, kind="stable")[:_MOST_LISTED]]
    shares = ("precision", "recall", "f1")
    written = [row | {name: f"{row[name]:.1%}".replace("nan%", "") for name in shares if name in row} for row in rows]
    return html_table(written, ("name", "examples", *shares, "r2", "mae"))


class Predictions(NamedTuple):
    """What a model predicted for some examples, beside the truth.

    `true` and `predicted` are (count,) indices of classes, and `confidence` is the predicted one's probability. For
    numbers they are (count, numbers), and `confidence` is all ones. `groups` are equal within a group, and zero for an
    example that is in none. `is_far` tells the signals that are unfamiliar to the model.
    """

    true: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    groups: np.ndarray | None = None
    is_far: np.ndarray | None = None

    @classmethod
    def of(cls, outputs: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None) -> "Predictions":
        if labels.ndim == 1:
            return cls(labels, outputs.argmax(axis=1), scipy.special.softmax(outputs, axis=1).max(axis=1), groups)
        return cls(labels, outputs, np.ones(len(labels), np.float32), groups)

    def _accepted_at(self, threshold: float) -> np.ndarray:
        return (self.confidence >= threshold) & (True if self.is_far is None else ~self.is_far)

    def errors_at(self, threshold: float) -> tuple[int, int]:
        """Count the examples that are right but not accepted, and those that are wrong but accepted."""
        is_right, is_accepted = self.predicted == self.true, self._accepted_at(threshold)
        return int(np.sum(is_right & ~is_accepted)), int(np.sum(~is_right & is_accepted))

    def _events(self, names: Sequence[str], threshold: float) -> list[dict[str, Any]]:
        is_right, is_accepted = self.predicted == self.true, self._accepted_at(threshold)
        labels = self.true, self.true[~(is_right & is_accepted)], self.predicted[~is_right & is_accepted]
        counts = np.transpose([np.bincount(each, minlength=len(names)) for each in labels]).tolist()
        return [
            {"name": name} | dict(zip(EVENT_COUNTS, row, strict=True)) for name, row in zip(names, counts, strict=True)
        ]

    def scores(
        self, names: Sequence[str], threshold: float | None = None, signal: SignalSource | None = None
    ) -> Evaluation:
        score = _of_classes if self.true.ndim == 1 else _of_numbers
        dependence = intervals.Dependence(intervals.overlap_of(signal), self.groups)
        evaluation = score(self.predicted, self.true, names, dependence)
        if threshold is None:
            return evaluation
        missed, accepted = self.errors_at(threshold)
        return dataclasses.replace(evaluation, threshold=threshold, missed=missed, wrongly_accepted=accepted)

    def scores_for(self, runner: Runner) -> Evaluation:
        """Score them as the predictions of this model or file, with what it rejects and its events."""
        scores = self.scores(runner.classes, runner.threshold, runner.signal)
        rows = [] if runner.threshold is None else self._events(runner.classes, runner.threshold)
        events = [row for row in rows if row["name"] not in runner.background] or None
        unfamiliar = None if self.is_far is None else int(self.is_far.sum())
        return dataclasses.replace(scores, events=events, unfamiliar=unfamiliar)


def predictions_of(runner: Runner, split: Split, groups: np.ndarray | None = None) -> Predictions:
    """Run a model or an exported file on a split."""
    predictions = Predictions.of(runner.logits(split.images), np.asarray(split.labels), groups)
    return predictions._replace(is_far=distance_of(split.images, runner) > 1) if runner.familiar else predictions


def scores_of(runner: Runner, split: Split, groups: np.ndarray | None = None) -> Evaluation:
    """Score a model or an exported file on a split."""
    return predictions_of(runner, split, groups).scores_for(runner)


def _of_numbers(
    outputs: np.ndarray, labels: np.ndarray, names: Sequence[str], dependence: intervals.Dependence
) -> Evaluation:
    errors = np.abs(outputs.astype(float) - labels).mean(axis=0)
    rows = [
        {"name": name, "r2": r_squared(outputs[:, [index]], labels[:, [index]]), "mae": float(errors[index])}
        for index, name in enumerate(names)
    ]
    r2, missed = r_squared(outputs, labels), outputs.astype(float) - labels
    interval = intervals.of_r_squared(r2, missed, labels.astype(float), dependence)
    of_mae = intervals.of_mean_error(missed, dependence)
    return Evaluation(len(labels), rows, interval=interval, r2=r2, mae=float(errors.mean()), mae_interval=of_mae)


def _of_classes(
    predicted: np.ndarray, labels: np.ndarray, names: Sequence[str], dependence: intervals.Dependence
) -> Evaluation:
    size, confusion = len(names), None
    right, true, called = (
        np.bincount(indices, minlength=size) for indices in (labels[predicted == labels], labels, predicted)
    )
    with np.errstate(invalid="ignore"):
        figures = {
            "examples": true,
            "precision": right / called,
            "recall": right / true,
            "f1": 2 * right / (true + called),
        }
    rows = [
        {"name": name} | {key: values[index].item() for key, values in figures.items()}
        for index, name in enumerate(names)
    ]
    if size <= _MOST_CONFUSED:
        confusion = np.bincount(labels * size + predicted, minlength=size**2).reshape(size, size)
    accuracy, balanced = float(np.mean(predicted == labels)), float(np.nanmean(figures["recall"]))
    plain, of_balanced = (
        intervals.of_share(predicted == labels, dependence, weights) for weights in (None, 1 / true[labels])
    )
    return Evaluation(len(labels), rows, accuracy, plain, balanced, confusion, balanced_interval=of_balanced)
