"""The part of a report about the model that a folder delivers. Every figure in it is of that one network."""

import inspect
import io
import math
import shlex
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nasjax.commands.earlier import Earlier, model_file
from nasjax.commands.limits import limits_of, target_of
from nasjax.costs.chip.prices import USUAL_TARGET
from nasjax.costs.footprint import TITLES
from nasjax.data.dataset import Origin, Split
from nasjax.data.sheets import read_sheet
from nasjax.export import standalone
from nasjax.models.evaluation import Evaluation, Predictions, class_table, predictions_of
from nasjax.models.intervals import certainty
from nasjax.models.model import Model, costs_of, measure_of
from nasjax.networks.whole import WholeNetwork
from nasjax.report import model_plots, signals
from nasjax.report.drawing import draw_cell
from nasjax.report.language_model import language_model
from nasjax.report.markup import block, card, image, picture
from nasjax.settings.quantities import shown
from nasjax.storage.result import read_summary
from nasjax.strategies.problem import Target

_MISTAKES, _PLOTTED, _THUMBNAIL = 16, 10, 124
_FIRMWARE = {"main.c": "A main.c for model.c", "sketch.ino": "An Arduino sketch for model.c"}
_RUNNING = """

session = onnxruntime.InferenceSession("model.onnx")
metadata = session.get_modelmeta().custom_metadata_map
images = prepared("example.png", *session.get_inputs()[0].shape[1:], json.loads(metadata["value_range"]))
(outputs,) = session.run(None, {"images": images})
print(dict(zip(json.loads(metadata["classes"]), outputs[0].tolist())))
"""


def delivered(folder: Path) -> Iterator[str]:
    """Yield the HTML about a folder's model, or nothing if there is none yet."""
    if not (file := model_file(folder)).is_file():
        return
    if (earlier := Earlier(file)).language_model:
        yield from language_model(earlier.language_model, file.parent)
        return
    model, test = earlier.model, earlier.test
    scores = test and test.scores_for(model)
    is_whole = scores is not None and earlier.kept.is_whole_test(scores.examples)
    yield "<h2>The model</h2>" if file.parent == folder else "<h2>The model, as <code>nasjax train</code> left it</h2>"
    yield f"<p><code>{escape(model.arch)}</code></p>"
    if model.pretrained:
        yield f"<p>Its weights began from {escape(model.pretrained)}.</p>"
    yield block("facts", [*_scores(model, scores, is_whole, file.parent), *_costs(model, earlier, file.parent)])
    for_c = earlier.settings.get("deploy") == "c" and not model.own_operations
    if for_c:
        yield from _in_c(folder, target_of(earlier.config))
    if model.network is not None and not isinstance(model.network, WholeNetwork):
        yield image(draw_cell(model.network.space, model.arch), "The network's cell")
    elif model.graph:
        yield image(model_plots.draw_layers(model.graph), "The network's layers")
    if model.signal is not None:
        yield from signals.in_use(earlier, scores, read_summary(file.parent))
    plots = _plots(model, test, scores) if test and scores else []
    if test and model.threshold is not None:
        plots.append(
            image(model_plots.plot_thresholds(test, model.threshold), "What each threshold misses and accepts")
        )
    if (curves := file.with_name("curves.csv")).exists():
        plots.append(image(model_plots.plot_curves(read_sheet(curves)), "Training curves"))
    yield block("plots", plots)
    if test and scores:
        if not is_whole:
            yield f"<p>The plots and the table are of {scores.examples:,} of the test examples.</p>"
        if earlier.tested:
            examples, origin = earlier.tested
            if model.signal is not None and not model.regresses:
                yield from (
                    "<h2>A timeline</h2>",
                    image(model_plots.plot_timeline(model, examples, origin), "A timeline"),
                )
            yield from _mistakes(model, examples, origin, test)
        yield from ("<h2>Each output</h2>" if model.regresses else "<h2>Each class</h2>", class_table(scores))
    if model.graph:
        yield from ("<h2>Using it</h2>", f"<pre>{escape(_code(folder, model))}</pre>")
    exports = model.graph and not model.own_operations
    if exports and model.signal is None and model.shape[2] in (1, 3):
        yield from ("<p>The ONNX file, without nasjax:</p>", f"<pre>{escape(_code_for_onnx())}</pre>")
    yield from _firmware() if exports and not for_c else ()


def _firmware() -> Iterator[str]:
    for name, title in _FIRMWARE.items():
        code = escape((files("nasjax.export.c") / name).read_text())
        yield f"<details><summary>{title}</summary><pre>{code}</pre></details>"


def _in_c(folder: Path, target: Target) -> Iterator[str]:
    """Say what the costs are of, and how to get the C."""
    clock = f" at {target.clock / 1e6:g} MHz" if target.clock else ""
    yield f"<p>The costs are of standalone C on a {escape(target.core or USUAL_TARGET)}{clock}. To write it:</p>"
    yield f"<pre>nasjax export {escape(shlex.quote(folder.resolve().name))} --out model.c</pre>"
    yield from _firmware()


def _scores(model: Model, scores: Evaluation | None, is_whole: bool, home: Path) -> Iterator[str]:
    """Yield the scores' cards: of the whole test split if its count is known, else of the examples that are kept."""
    measure = measure_of(model)
    name, form = {"perplexity": ("perplexity", ".1f"), "r2": ("R²", ".3f"), "accuracy": ("accuracy", ".1%")}[measure]
    summary = read_summary(home)
    if not is_whole and summary.get(f"test_{measure}") == model.test_score and "test_examples" in summary:
        note = certainty(measure, summary["test_interval"], summary["test_examples"])
        yield card(format(model.test_score, form), f"test {name}", note)
    elif scores is not None:
        yield card(format(scores.score, form), f"test {name}", certainty(measure, scores.interval, scores.examples))
    elif not math.isnan(model.test_score):
        yield card(format(model.test_score, form), f"test {name}", "(the run did not record its count)")
    if scores is not None and is_whole and model.regresses:
        yield card(f"{scores.mae:.4g}", "mean absolute error", certainty("mae", scores.mae_interval))
    elif scores is not None and is_whole:
        yield card(f"{scores.balanced_accuracy:.1%}", "balanced accuracy", certainty(measure, scores.balanced_interval))


def _costs(model: Model, earlier: Earlier, home: Path) -> Iterator[str]:
    costs: dict[str, Any] = costs_of(model)._asdict()
    summary, limits = read_summary(home), limits_of(earlier.settings)
    # A search that went on may have a newer winner than its model.
    if (summary.get("best") or {}).get("arch") == model.arch:
        costs = summary | costs
    for name in (name for name in TITLES if name in costs):
        title = f"{TITLES[name]} as {costs['deploy']}" if name == "flash" else TITLES[name]
        if name in limits:
            yield card(shown(name, costs[name]), title, f"of {shown(name, limits[name])}", costs[name] / limits[name])
        else:
            yield card(shown(name, costs[name]), title)


def _plots(model: Model, test: Predictions, scores: Evaluation) -> list[str]:
    if scores.confusion is not None:
        return [image(model_plots.plot_confusion(scores.confusion, model.classes), "Confusion matrix")]
    return [
        image(
            model_plots.plot_predictions(test.true[:, index], test.predicted[:, index], name), "Predicted against true"
        )
        for index, name in enumerate(model.classes[:_PLOTTED] if model.regresses else ())
    ]


def _thumbnail(model: Model, example: np.ndarray) -> str:
    if model.signal is not None:
        return image(model_plots.draw_signal(model, example), "A spectrogram" if model.signal.sound else "A signal")
    content = io.BytesIO()
    Image.fromarray(example[..., :3] if example.shape[2] >= 3 else example[..., 0]).save(content, "png")
    return picture(content.getvalue(), "An image", _THUMBNAIL)


def _where(model: Model, name: str, start: float) -> str:
    if model.signal is None or np.isnan(start):
        return name
    return f"{name}, at {start:.1f} s" if model.signal.rate else f"{name}, at step {start:,.0f}"


def _mistakes(model: Model, test: Split, origin: Origin, recorded: Predictions) -> Iterator[str]:
    is_recorded = np.array_equal(recorded.true, test.labels)
    _, outputs, confidence, *_ = recorded if is_recorded else predictions_of(model, test)
    if model.regresses:
        errors = np.abs(outputs - test.labels) / np.maximum(test.labels.std(axis=0), 1e-30)
        weight, worst = errors.max(axis=1), errors.argmax(axis=1)
    else:
        weight, worst = confidence * (outputs != test.labels), outputs
    figures = []
    for row in np.argsort(-weight, kind="stable")[: min(_MISTAKES, np.count_nonzero(weight))]:
        name = escape(model.classes[worst[row]])
        if model.regresses:
            caption = f"{name} <b>{test.labels[row, worst[row]]:.3g}</b>, predicted {outputs[row, worst[row]]:.3g}"
        else:
            caption = f"<b>{escape(model.classes[test.labels[row]])}</b>, taken for {name} ({weight[row]:.0%})"
        if (rows := origin.rows_of(test.images[[row]])) is not None:
            where = _where(model, origin.manifest.file[rows[0]], origin.manifest.start[rows[0]])
            caption += f"<br><small>{escape(where)}</small>"
        figures.append(f"<figure>{_thumbnail(model, test.images[row])}<figcaption>{caption}</figcaption></figure>")
    yield "<h2>The largest errors</h2>" if model.regresses else "<h2>The most confident mistakes</h2>"
    yield block("mistakes", figures) if figures else "<p>There are none on the test split.</p>"


def _code(folder: Path, model: Model) -> str:
    """Write the code that uses the model, for a program or a shell in the folder that holds the run's."""
    example = "example.png" if model.signal is None else "example.wav" if model.signal.sound else "example.csv"
    name = folder.resolve().name
    exports = (f"#   nasjax export {shlex.quote(name)} --out model.{kind}" for kind in ("onnx", "tflite", "c"))
    makers = ", ".join(f"{operation!r}: ..." for operation in model.own_operations)
    source = f"{name!r}, operations={{{makers}}}" if makers else repr(name)
    lines = ["import nasjax", "", f"model = nasjax.load_model({source})", f"print(model.predict([{example!r}]))"]
    if not makers:
        lines += ["", "# For a device without nasjax, in a shell:", *(line.replace("\n", "\n#") for line in exports)]
    return "\n".join(lines)


def _code_for_onnx() -> str:
    source = inspect.getsource(standalone).partition("\n\n")[2]
    return (
        source.replace("import io", "import io\nimport json").replace("from PIL", "import onnxruntime\nfrom PIL")
        + _RUNNING
    )
