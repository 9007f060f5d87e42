"""One self-contained HTML page for a run's folder."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nasjax.data.sheets import read_sheet
from nasjax.data.tables import unguarded
from nasjax.errors import InputError
from nasjax.families import recognise
from nasjax.report import plots
from nasjax.report.drawing import draw_cell
from nasjax.storage.configuration import as_toml, read_settings
from nasjax.storage.result import Result, load_result, read_summary
from nasjax.storage.writing import write_atomically

_DRAWN, _LISTED = 3, 10
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; background: white }
body { max-width: 1120px; margin: 0 auto; padding: 20px }
h1 { margin: 0; overflow-wrap: anywhere } h2 { margin: 28px 0 8px } p { margin: 4px 0 } img { max-width: 100% }
.facts { display: flex; flex-wrap: wrap; gap: 12px; margin: 16px 0 }
.facts div { background: #f1f5fa; border-radius: 8px; padding: 8px 16px } .facts b { display: block; font-size: 22px }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); gap: 16px }
.plots img { width: 100% } .wide, pre { overflow-x: auto } pre { background: #f6f7f9; padding: 12px }
table { border-collapse: collapse }
th, td { text-align: left; padding: 4px 16px 4px 0; border-bottom: 1px solid #e3e7ec }
code { overflow-wrap: anywhere }
"""


def _image(figure: Figure, description: str) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=144)
    source, width = base64.b64encode(content.getvalue()).decode(), round(96 * figure.get_figwidth())
    return f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{source}">'


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return escape(str(value))


def _table(rows: Sequence[dict[str, Any]], columns: Iterable[str]) -> str:
    names = [name for name in columns if any(name in row for row in rows)]
    lines = [
        "".join(f"<th>{name}</th>" for name in names),
        *("".join(f"<td>{_text(row.get(name))}</td>" for name in names) for row in rows),
    ]
    return f'<div class="wide"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def _facts(summary: dict[str, Any], result: Result, label: str) -> str:
    best = summary.get("best") or {}
    facts = {label + (f" ({best['kind']})" if "kind" in best else ""): best.get("score")}
    facts |= {name.replace("_", " "): summary.get(name) for name in ("test_accuracy", "test_perplexity")}
    facts["test R²"] = summary.get("test_r2")
    facts |= {"parameters": (best | summary).get("params"), "multiply-adds": (best | summary).get("macs")}
    facts |= {
        "trials": len(result.trials) or None,
        "failed": sum(trial.status != "ok" for trial in result.trials) or None,
    }
    cards = (f"<div><b>{_text(value)}</b>{escape(name)}</div>" for name, value in facts.items() if value is not None)
    return f'<div class="facts">{"".join(cards)}</div>'


def _cells(archs: list[str], settings: dict[str, Any]) -> Iterable[str]:
    for place, arch in enumerate(archs, 1):
        yield f"<p>{place}. <code>{escape(arch)}</code></p>"
        try:
            yield _image(draw_cell(recognise([arch], settings.get("space")), arch), f"Architecture {place}")
        except InputError:
            yield "<p>This notation is a user's own. Draw it with <code>nasjax.report.draw_cell</code>.</p>"


def _score_label(settings: dict[str, Any], summary: dict[str, Any], result: Result) -> str:
    if settings.get("metric"):
        return settings["metric"]
    if "data" not in settings:
        return "score"
    if summary.get("measure") == "r2":
        return "validation R²"
    return "validation perplexity" if result.minimize else "validation accuracy"


def _plots(result: Result, label: str) -> str:
    images = []
    for plot in (plots.plot_best, plots.plot_density, plots.plot_forecasts, plots.plot_costs):
        summary = (plot.__doc__ or "").partition("\n")[0]
        images.append(_image(plot(result, label), summary))
    return f'<div class="plots">{"".join(images)}</div>'


def _predictions(path: Path) -> str:
    sheet = read_sheet(path)
    names, true, predicted = np.array([row[0] for row in sheet.rows]), sheet.numbers(1), sheet.numbers(2)
    images = [
        _image(
            plots.plot_predictions(true[names == name], predicted[names == name], unguarded(name)),
            "Predicted against true",
        )
        for name in list(dict.fromkeys(names.tolist()))[:_LISTED]
    ]
    return f'<div class="plots">{"".join(images)}</div>'


def write_report(directory: str | os.PathLike[str]) -> Path:
    """Write one self-contained page of plots, cells and settings.

    Args:
        directory: The folder of a search or a training, finished or not.

    Returns:
        The path of `report.html` in that folder.
    """
    folder = Path(directory).expanduser()
    settings = read_settings(folder)
    if settings.get("command") in ("compare", "table build"):
        raise InputError(f"{directory} is of `nasjax {settings['command']}`. A report is of a search or a training.")
    summary, result = read_summary(folder), load_result(folder)
    label = _score_label(settings, summary, result)
    ending = {
        "running": "In progress",
        "budget": "The budget is spent",
        "exhausted": "The space is exhausted",
        "time limit": "Stopped by its time limit",
    }
    source = settings.get("table") or settings.get("data")
    body = [f"<h1>{escape(folder.resolve().name)}</h1>", f"<p>{_text(source)}</p>", _facts(summary, result, label)]
    if settings.get("command") != "train":
        body.insert(2, f"<p>{ending.get(result.stopped, '')}.</p>")
        if any(trial.columns.get("kind") == "estimate" for trial in result.trials):
            body.append(
                "<p>The plots show the search's estimates. Only scores marked confirmed come from training alone.</p>"
            )
        body.append(_plots(result, label))
    if (folder / "predictions.csv").exists():
        body += ["<h2>Predictions on the test split</h2>", _predictions(folder / "predictions.csv")]
    ranked = [trial.as_row() for trial in result.ranked[:_LISTED]]
    archs = list(dict.fromkeys(row["arch"] for row in [summary.get("best"), *ranked] if row))[:_DRAWN]
    if archs:
        body += ["<h2>The best architectures</h2>", *_cells(archs, settings)]
    for title, rows in (("Confirmed by training alone", summary.get("confirmed")), ("The best trials", ranked)):
        if rows:
            body += [f"<h2>{title}</h2>", _table(rows, ("trial", "score", "kind", "loss", "params", "cost", "arch"))]
    body += [
        "<h2>Configuration</h2>",
        f"<pre>{escape(as_toml(settings))}</pre>",
    ]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>nasjax: {escape(folder.resolve().name)}</title>"
    write_atomically(
        folder / "report.html",
        "\n".join(['<!doctype html><html lang="en">', head, f"<style>{_STYLE}</style>", *body, "</html>"]),
    )
    return folder / "report.html"
