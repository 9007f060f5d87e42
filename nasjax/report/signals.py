"""The part of a report on how a model of signals fares in use: its front end, in noise, and as a listener."""

from collections.abc import Iterator
from html import escape

from nasjax.commands.earlier import Earlier
from nasjax.data.dataset import origin_of
from nasjax.display import html_table
from nasjax.export.metadata import stated
from nasjax.graph.front_end import front_end_length
from nasjax.models.conditions import in_words
from nasjax.models.evaluation import Evaluation
from nasjax.models.events import with_listening
from nasjax.models.intervals import written
from nasjax.models.model import Model, measure_of
from nasjax.storage.writing import Row


def _front_end(model: Model) -> Iterator[str]:
    lines = stated(model.graph[: front_end_length(model.graph)])
    rate = f", at {model.signal.rate:g} Hz" if model.signal and model.signal.rate else ""
    yield f"<h2>The front end</h2><p><code>{escape(model.arch.partition(' |')[0])}</code>{rate}. Each layer gives:</p>"
    yield '<ol start="0">' + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ol>"


def _conditions(model: Model, conditions: list[Row]) -> Iterator[str]:
    names = {"score": "R²" if model.regresses else "accuracy", "balanced_accuracy": "balanced"}
    rows = [
        {"condition": in_words(each)}
        | {
            title: written(measure_of(model), each[name], None)
            for name, title in names.items()
            if each[name] is not None
        }
        for each in conditions
    ]
    yield f"<h2>In noise, and at other gains</h2><p>On {conditions[0]['examples']:,} held-out examples.</p>"
    yield html_table(rows, ("condition", *names.values()))


def _events(model: Model, scores: Evaluation) -> Iterator[str]:
    how = "Each test example is one trial." if scores.false_alarms is None else "The test recordings were streamed."
    rate = f" That is {scores.false_alarms_an_hour:.3g} false alarms an hour." if scores.hours else ""
    background = f" These are no event: {escape(', '.join(model.background))}." if model.background else ""
    yield f"<h2>Events</h2><p>{how}{rate}{background}</p>"
    rows = [{name.replace("_", " "): count for name, count in row.items()} for row in scores.events or ()]
    yield html_table(rows, ("name", "events", "missed", "false alarms"))


def in_use(earlier: Earlier, scores: Evaluation | None, summary: Row) -> Iterator[str]:
    model, data = earlier.model, earlier.unchanged_data
    if summary.get("conditions") and (summary.get("best") or {}).get("arch") == model.arch:
        yield from _conditions(model, summary["conditions"])
    if scores and scores.events:
        yield from _events(
            model, with_listening(scores, model, data.test, origin_of(data)) if data and data.test else scores
        )
    if scores and scores.unfamiliar is not None:
        share = (
            f"{scores.unfamiliar:,} of {scores.examples:,} test examples ({scores.unfamiliar / scores.examples:.1%})"
        )
        yield f"<p>It rejects {share} as unlike its training data.</p>"
    yield from _front_end(model)
