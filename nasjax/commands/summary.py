"""The result of a search or a training, and how results read as text."""

import dataclasses
import functools
import math
from pathlib import Path

from nasjax.commands.earlier import load_model
from nasjax.costs.footprint import RUNTIME_FLASH, TITLES
from nasjax.models.conditions import in_words
from nasjax.models.intervals import as_range, written
from nasjax.models.model import Model
from nasjax.models.scoring import interval_of
from nasjax.settings.config import Config
from nasjax.settings.quantities import shown
from nasjax.storage.result import Result, Trial
from nasjax.storage.writing import Row

_EARLY_ENDINGS = {"exhausted": "The space is exhausted", "time limit": "The time limit was reached"}
_SIZES = ("params", "macs")
_DIVERGED = "The training diverged. Repeat it with `nasjax train` and a lower --set final.rate."


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class RunResult(Result):
    """The result of a command. It reads as the command line prints it.

    Attributes:
        directory: The run's folder.
        facts: The content of `result.json`, with the winner's costs and its test score.
        config: The settings in force.
    """

    directory: Path
    facts: Row
    config: Config

    @classmethod
    def of(cls, result: Result, config: Config, directory: Path, facts: Row) -> "RunResult":
        return cls(**vars(result), directory=directory, facts=facts, config=config)

    def __repr__(self) -> str:
        return "\n".join([*_summary_lines(self.config, self.facts), f"Folder: {self.directory}"])

    @property
    def best(self) -> Trial | None:
        """The winner, which after a contest need not be the best of the trials."""
        if not (row := self.facts["best"]):
            return None
        trial = self.trials[row["trial"]].as_row() if self.trials else {"trial": 0, "round": 0, "status": "ok"}
        return Trial.from_row(trial | row)

    @functools.cached_property
    def model(self) -> Model:
        """The trained winner."""
        return load_model(self.directory / "model.npz")

    def summary(self) -> Row:
        return self.facts


def _summary_lines(config: Config, summary: Row) -> list[str]:
    lines = []
    if summary.get("stopped") in _EARLY_ENDINGS:
        lines.append(f"{_EARLY_ENDINGS[summary['stopped']]} after {summary['trials']} trials.")
    if config.time_limit and config.budget is None and summary.get("trials") == 1:
        lines.append("The time limit left room for a single candidate, so nothing was compared. Give it more time.")
    if summary["best"] is None:
        hint = " Try a lower search.rate." if config.table is None else ""
        return [*lines, f"All {summary['trials']} trials failed.{hint}"]
    return [*lines, *_winner(config, summary), *_trained(summary), *_front(config, summary)]


def _measure(summary: Row) -> str:
    """Name the score. A table's search has no name for it."""
    return summary.get("measure", "score")


def _name(summary: Row) -> str:
    return {"r2": "R^2"}.get(_measure(summary), _measure(summary))


def _winner(config: Config, summary: Row) -> list[str]:
    best = summary["best"]
    lines = [f"Best {'network' if config.preset == 'auto' else 'cell'}: {best['arch']}"]
    if config.table is not None:
        lines.append(f"{config.metric}: {best['score']:.10g}")
    elif best["kind"] == "proxy":
        lines.append(f"Score by the proxies: {best['score']:.4g}")
    elif config.command == "search":
        kind = "confirmed by training alone" if best["kind"] == "confirmed" else "an estimate"
        name = "balanced accuracy" if "goal" in summary else _name(summary)
        score = written(
            _measure(summary), best["score"], interval_of(best, summary), (summary | best)["scored_examples"]
        )
        lines.append(f"Validation {name} in the search, {kind}: {score}")
    known = best | summary
    if sizes := [f"{known[name]:,} {TITLES[name]}" for name in _SIZES if name in known]:
        lines.append(f"Size: {', '.join(sizes)}")
    if "latency" in summary or summary.get("deploy") == "c":
        lines.append(file_costs(summary))
    return lines


def file_costs(facts: Row) -> str:
    names = (name for name in TITLES if name in facts and name not in _SIZES)
    costs = ", ".join(f"{TITLES[name]} {shown(name, facts[name])}" for name in names).replace("flash", "Flash")
    runtime = " TFLite Micro's own code adds about {:,} bytes of flash, or {:,} with CMSIS-NN.".format(*RUNTIME_FLASH)
    if "arena" in facts:
        return f"{costs}, as c. That RAM is a stream's: a whole recording at once needs {facts['arena']:,} bytes."
    return f"{costs}, as {facts['deploy']}.{runtime if facts['deploy'] == 'tflite' else ''}"


def _trained(summary: Row) -> list[str]:
    lines = [f"Pretrained weights: {summary['pretrained']}"] if "pretrained" in summary else []
    if "unlabelled" in summary:
        lines.append(f"A teacher labelled {summary['unlabelled']:,} more images.")
    if "augmentation" in summary:
        used = [
            name if value is True else f"{name} {value}" for name, value in summary["augmentation"].items() if value
        ]
        lines.append(f"Augmentation: {', '.join(used) or 'none'}")
    for split in ("validation", "test"):
        score = summary.get(f"{split}_{_measure(summary)}")
        if score is None:
            continue
        if math.isnan(score):
            return [*lines, _DIVERGED]
        of_split = {name.removeprefix(f"{split}_"): value for name, value in summary.items() if name.startswith(split)}
        shown_score = written(_measure(summary), score, of_split["interval"], of_split["examples"])
        lines.append(f"{split.title()} {_name(summary)}: {shown_score}")
        if "balanced_accuracy" in of_split:
            lines.append(
                f"  balanced: {written('accuracy', of_split['balanced_accuracy'], of_split['balanced_interval'])}"
            )
        if "mae" in of_split:
            lines.append(f"  mean absolute error: {written('mae', of_split['mae'], of_split['mae_interval'])}")
    if conditions := summary.get("conditions"):
        scores = (f"{in_words(each)} {written(_measure(summary), each['score'], None)}" for each in conditions)
        lines.append(f"On {conditions[0]['examples']:,} of those: {'; '.join(scores)}")
    if summary.get("test_unfamiliar"):
        lines.append(f"Rejected as unlike the training data: {summary['test_unfamiliar']:,} test examples")
    if (earlier := summary.get(f"earlier_test_{_measure(summary)}")) is not None:
        score = written(_measure(summary), earlier, summary["earlier_test_interval"])
        lines.append(f"The earlier model's, on the same examples: {score}")
    return lines


def _front(config: Config, summary: Row) -> list[str]:
    if "front" not in summary:
        return []
    kind, rows = "", []
    for row in summary["front"]:
        interval = interval_of(row, summary)
        within = f"{as_range(_measure(summary), interval):<22}" if interval else ""
        rows.append(f"  {row['cost']:<12.8g}{row['score']:<12.6g}{within}{row['arch']}")
    if config.table is None:
        kind = f" (estimates on {summary['scored_examples']:,} examples with 95% intervals, ranked by their losses)"
    return [f"Front of score against {config.pareto}{kind}:", *rows]


def aligned(rows: list[list[str]]) -> list[str]:
    """Align the first column to the left, and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]


def comparison_lines(summary: list[Row], report: str | None, unit: str) -> list[str]:
    titles = f"{'searcher':<12}{'mean regret (95% interval)':<36}{'found the best':<16}{f'median {unit} to it':<28}"
    lines = [f"{titles}{report or ''}".rstrip()]
    for row in summary:
        regret = "{regret:.4g} ({regret_low:.4g} to {regret_high:.4g})".format(**row)
        median, low, high = (
            f"{row[name]:g}" if row[name] <= row["trials"] else f"over {row['trials']}"
            for name in ("median_trials_to_best", "median_low", "median_high")
        )
        needed = median if low == high else f"{median} ({low} to {high})"
        reported = "{reported:.5g} ({reported_low:.5g} to {reported_high:.5g})".format(**row) if report else ""
        lines.append(f"{row['searcher']:<12}{regret:<35} {row['found_best']:<16.0%}{needed:<27} {reported}".rstrip())
    return lines
