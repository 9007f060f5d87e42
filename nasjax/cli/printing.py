"""Calling each command's function, and printing what it gives."""

import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from nasjax import commands
from nasjax.calling import ask_for_repeatable_sums, share_the_gpu
from nasjax.cli.starting import start_jax, stay_on_the_cpu, use_persistent_cache
from nasjax.commands.summary import aligned, file_costs
from nasjax.errors import unknown
from nasjax.importing import Late
from nasjax.models.evaluation import EVENT_COUNTS, Evaluation
from nasjax.models.intervals import wilson, written
from nasjax.settings.config import Config
from nasjax.settings.flags import assigned
from nasjax.settings.overrides import updated
from nasjax.settings.quantities import shown
from nasjax.storage.folder import count_rows, is_writer
from nasjax.storage.writing import Row, as_csv, json_line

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
    if scores.unfamiliar is not None:
        yield f"Rejected as unlike the training data: {scores.unfamiliar:,} of {scores.examples:,} examples"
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
    if scores.events:
        counts = [[each["name"], *(f"{each[name]:,}" for name in EVENT_COUNTS)] for each in scores.events]
        how = "with each example as one trial" if scores.false_alarms is None else "as a stream fires them"
        lines += ["", f"Events, {how}:", *aligned([["class", "events", "missed", "false alarms"], *counts])]
    if scores.confusion is not None and len(rows) <= _MOST_SHOWN:
        numbers = [str(number) for number in range(1, len(rows) + 1)]
        counts = [
            [f"{number} {row[0]}", *map(str, counted)]
            for number, row, counted in zip(numbers, rows, scores.confusion, strict=True)
        ]
        lines += ["", "Confusion matrix, with the true class as the row:", *aligned([["", *numbers], *counts])]
    return lines


def _about_the_file(facts: Row) -> list[str]:
    if facts["deploy"] == "transformers":
        return [f"{facts['params']:,} parameters, as a folder for transformers."]
    lines = [file_costs(facts)]
    if "header" in facts:
        lines.append(f"C header: {facts['header']}")
    if facts["fine_tuned"]:
        lines.append(f"Calibration alone {facts['why_tuned']}, so the integers were fine-tuned.")
    if "score" in facts:
        name, measure = "R^2" if facts["measure"] == "r2" else "accuracy", facts["measure"]
        lines.append(
            f"The file's test {name}: {written(measure, facts['score'], facts['interval'], facts['examples'])}"
        )
        lines.append(f"The trained model's, on the same examples: {written(measure, facts['float_score'], None)}")
    return lines


def _print(text: object, end: str = "\n") -> None:
    """Print text with the user's own names in it, which the terminal may have no characters for."""
    encoding = sys.stdout.encoding or "utf-8"
    if is_writer():
        print(str(text).encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def _outcome(outcome: object) -> None:
    _print(f"{count_rows(outcome)} cells in {outcome}" if isinstance(outcome, Path) else repr(outcome))


def _compare(**keywords: Any) -> None:
    _print(compared := commands.compare(**keywords))
    print(f"Folder: {compared.directory}", file=sys.stderr)


def _data(json: bool, **keywords: Any) -> None:
    overview = commands.data(**keywords)
    _print(json_line(overview) if json else overview)


def _describe(json: bool, **keywords: Any) -> None:
    facts = commands.describe(**keywords)
    lines = (
        f"{name:<9} {shown(name, fact) if isinstance(fact, int | float) else fact}" for name, fact in facts.items()
    )
    _print(json_line(facts) if json else "\n".join(lines))


def _evaluate(json: bool, model: str, data: str | None = None, split: str | None = None, **finding: Any) -> None:
    settings = assigned(finding.pop("set", None))
    for name in settings.keys() - _FINDING:
        raise unknown("setting of evaluate", name, _FINDING)
    read = updated(Config(), settings).input
    finding |= {"label_columns": read.label_columns, "skip_damaged": read.skip_damaged}
    scores, which = Late("nasjax.commands.evaluating").evaluated(model, data, split, **finding)
    lines = [f"Scored on {which}", repr(scores)]
    if isinstance(scores, Evaluation):
        lines = [f"Scored on {which}: {scores.examples:,} examples", *_lines(scores)]
    _print(json_line(scores.summary() | {"scored": which}) if json else "\n".join(lines))


def _export(json: bool, **keywords: Any) -> None:
    """Print the path alone on standard output, which scripts read."""
    facts = commands.export(**keywords)
    if not json:
        print("\n".join(_about_the_file(facts)), file=sys.stderr)
    _print(json_line(facts) if json else facts["file"])


def _doctor() -> None:
    ask_for_repeatable_sums()
    has_failed = False
    for finding in commands.doctor():
        _print(f"{'FAILED' if finding.remedy else 'ok':<8}{finding.name:<26}{finding.detail}")
        if finding.remedy:
            has_failed = True
            _print(f"{'':<8}{finding.remedy}")
    if has_failed:
        raise SystemExit(1)


def _benchmark(cases: list[str], **keywords: Any) -> None:
    ask_for_repeatable_sums()
    # Compiling is among the things that are timed.
    jax.config.update("jax_enable_compilation_cache", False)
    commands.benchmark(*cases, show=_print, **keywords)


#: By the command's name: how it takes the devices, and what calls it and prints.
_RUNNERS: dict[str, tuple[Callable[[], None], Callable[..., None]]] = {
    "search": (start_jax, lambda **keywords: _outcome(commands.search(**keywords))),
    "resume": (start_jax, lambda **keywords: _outcome(commands.resume(**keywords))),
    "train": (start_jax, lambda **keywords: _outcome(commands.train(**keywords))),
    "table build": (start_jax, lambda **keywords: _outcome(commands.table_build(**keywords))),
    "table import": (stay_on_the_cpu, lambda **keywords: _outcome(commands.table_import(**keywords))),
    "compare": (share_the_gpu, _compare),
    "data": (stay_on_the_cpu, _data),
    "describe": (stay_on_the_cpu, _describe),
    "predict": (share_the_gpu, lambda **keywords: _print(as_csv(commands.predict(**keywords)), end="")),
    "evaluate": (share_the_gpu, _evaluate),
    "export": (stay_on_the_cpu, _export),
    "report": (stay_on_the_cpu, lambda **keywords: _print(commands.report(**keywords))),
    "doctor": (share_the_gpu, _doctor),
    "benchmark": (share_the_gpu, _benchmark),
}


def run_and_print(name: str, keywords: dict[str, Any]) -> None:
    take_the_devices, run = _RUNNERS[name]
    use_persistent_cache()
    take_the_devices()
    run(**keywords)
