"""The commands that score a model: `evaluate`, and `export`, which scores the file that it wrote."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from nasjax.calling import share_the_gpu
from nasjax.cli import arguments
from nasjax.cli.flags import overrides
from nasjax.cli.starting import stay_on_the_cpu
from nasjax.cli.summary import aligned, file_costs, print_any
from nasjax.errors import unknown
from nasjax.models.evaluation import Evaluation
from nasjax.models.intervals import wilson, written
from nasjax.runs.compilation import use_persistent_cache
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.storage.writing import Row, json_line
from nasjax.workflows import evaluating, exporting

#: A wider matrix fits no terminal. The JSON has it.
_MOST_SHOWN = 30
_FINDING = ("input.label_columns", "input.skip_damaged")


def _share(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.1%}"


def _about_the_threshold(scores: Evaluation) -> Iterator[str]:
    if scores.threshold is not None:
        yield f"At the threshold of {scores.threshold:.3g}, of {scores.examples:,} examples:"
        for title, count in (
            ("right but missed", scores.missed or 0),
            ("wrong but accepted", scores.wrongly_accepted or 0),
        ):
            yield (
                f"  {title}:"
                f" {written('accuracy', count / scores.examples, wilson(count / scores.examples, scores.examples))}"
            )
    if scores.false_alarms_interval is not None:
        within = "95% interval {:.3g} to {:.3g}".format(*scores.false_alarms_interval)
        yield (
            f"False alarms an hour: {scores.false_alarms_an_hour:.3g} ({within}; {scores.false_alarms} in"
            f" {scores.hours:.3g} hours)"
        )


def _lines(scores: Evaluation) -> list[str]:
    if scores.accuracy is None or scores.balanced_accuracy is None:
        rows = [[each["name"], f"{each['r2']:.3f}", f"{each['mae']:.4g}"] for each in scores.classes]
        return [
            f"R^2: {written('r2', scores.score, scores.interval)}",
            f"Mean absolute error: {written('mae', scores.mae or 0, scores.mae_interval)}",
            "",
            *aligned([["", "R^2", "error"], *rows]),
        ]
    figures = ("precision", "recall", "f1")
    rows = [
        [each["name"], f"{each['examples']:,}", *(_share(each[name]) for name in figures)] for each in scores.classes
    ]
    lines = [
        f"Accuracy: {written('accuracy', scores.accuracy, scores.interval)}",
        f"Balanced accuracy: {written('accuracy', scores.balanced_accuracy, scores.balanced_interval)}",
        *_about_the_threshold(scores),
        "",
        *aligned([["class", "examples", *figures], *rows]),
    ]
    if scores.confusion is not None and len(rows) <= _MOST_SHOWN:
        numbers = [str(number) for number in range(1, len(rows) + 1)]
        counts = [
            [f"{number} {row[0]}", *map(str, own)]
            for number, row, own in zip(numbers, rows, scores.confusion, strict=True)
        ]
        lines += ["", "Confusion matrix, with the true class as the row:", *aligned([["", *numbers], *counts])]
    return lines


def _finding(given: arguments.Evaluate) -> dict[str, Any]:
    settings = overrides(arguments.Settings(set=given.set), "evaluate")[-1]
    for name in settings.keys() - _FINDING:
        raise unknown("setting of evaluate", name, _FINDING)
    read = updated(Config(), settings).input
    return {"label_columns": read.label_columns, "skip_damaged": read.skip_damaged}


def evaluate(given: arguments.Evaluate) -> None:
    share_the_gpu()
    use_persistent_cache()
    scores, which = evaluating.evaluated(
        given.model, given.data, given.split, labels=given.labels, groups=given.groups, **_finding(given)
    )
    if given.json:
        print(json_line(scores.summary() | {"scored": which}))
    else:
        print_any("\n".join([f"Scored on {which}: {scores.examples:,} examples", *_lines(scores), ""]))


def _about_the_file(facts: Row) -> list[str]:
    lines = [file_costs(facts)]
    if "header" in facts:
        lines.append(f"C header: {facts['header']}")
    if facts["fine_tuned"]:
        lines.append("Calibration alone lost over a point, so the integers were fine-tuned.")
    if "score" in facts:
        name, measure = "R^2" if facts["measure"] == "r2" else "accuracy", facts["measure"]
        lines.append(
            f"The file's test {name}: {written(measure, facts['score'], facts['interval'], facts['examples'])}"
        )
        lines.append(f"The trained model's, on the same examples: {written(measure, facts['float_score'], None)}")
    return lines


def export(given: arguments.Export) -> None:
    """Standard output has the path alone, which scripts read."""
    stay_on_the_cpu()
    use_persistent_cache()
    facts = exporting.export(given.folder, given.out, given.int8, given.data)
    if not given.json:
        print("\n".join(_about_the_file(facts)), file=sys.stderr)
    print(json_line(facts) if given.json else facts["file"])
