"""What a search or a training prints at its end."""

import math
import sys

from nasjax.costs.footprint import RUNTIME_FLASH, TITLES
from nasjax.models.intervals import as_range, written
from nasjax.runs.scoring import interval_of
from nasjax.settings.config import Config
from nasjax.settings.quantities import shown
from nasjax.storage.writing import Row

_EARLY_ENDINGS = {"exhausted": "The space is exhausted", "time limit": "The time limit was reached"}
_SIZES = ("params", "macs")
_DIVERGED = "The training diverged. Repeat it with `nasjax train` and a lower --set final.rate."


def summary_lines(config: Config, summary: Row) -> list[str]:
    """`summary` is the content of `result.json`."""
    lines = []
    if summary.get("stopped") in _EARLY_ENDINGS:
        lines.append(f"{_EARLY_ENDINGS[summary['stopped']]} after {summary['trials']} trials.")
    if summary["best"] is None:
        hint = " Try a lower search.rate." if config.table is None else ""
        return [*lines, f"All {summary['trials']} trials failed.{hint}"]
    return [*lines, *_winner(config, summary), *_trained(summary), *_front(config, summary)]


def _measure(summary: Row) -> str:
    """A table's search has none."""
    return summary.get("measure", "score")


def _name(summary: Row) -> str:
    return {"r2": "R^2"}.get(_measure(summary), _measure(summary))


def _winner(config: Config, summary: Row) -> list[str]:
    best = summary["best"]
    lines = [f"Best {'network' if config.preset == 'auto' else 'cell'}: {best['arch']}"]
    if config.table is not None:
        lines.append(f"{config.metric}: {best['score']:.10g}")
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
        own = {name.removeprefix(f"{split}_"): value for name, value in summary.items() if name.startswith(split)}
        lines.append(
            f"{split.title()} {_name(summary)}: {written(_measure(summary), score, own['interval'], own['examples'])}"
        )
        if "balanced_accuracy" in own:
            lines.append(f"  balanced: {written('accuracy', own['balanced_accuracy'], own['balanced_interval'])}")
        if "mae" in own:
            lines.append(f"  mean absolute error: {written('mae', own['mae'], own['mae_interval'])}")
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
    """The first column to the left, and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]


def print_any(text: str) -> None:
    """With the user's own names in it, which the terminal may have no characters for."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="")
