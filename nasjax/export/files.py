"""The content of an exported file of each format, calibrated and checked."""

from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from nasjax.costs import footprint
from nasjax.costs.operations import Kind
from nasjax.data.images import Images, Split
from nasjax.errors import InputError, listed
from nasjax.export import c_array
from nasjax.export.quantising import Quantised, quantise
from nasjax.export.runtimes import Exported, opened, required
from nasjax.models.evaluation import Evaluation, evaluation_of
from nasjax.models.examples import Examples
from nasjax.models.model import Model
from nasjax.storage.writing import write_atomically

#: In accuracy or in R². Beyond it, the integers are fine-tuned.
MOST_LOST = 0.01
_NARROWINGS = (1, 0.7, 0.5, 0.35, 0.25)


class Built(NamedTuple):
    content: bytes
    fine_tuned: bool = False


def suffix_of(deploy: str) -> str:
    return ".tflite" if deploy == "tflite" else ".onnx"


def writer_of(deploy: str) -> ModuleType:
    """Each needs an extra, and so is imported late."""
    if deploy == "tflite":
        required("ai_edge_litert", "tflite")
        return required("nasjax.export.tflite_file", "tflite")
    required("onnx", "onnx")
    return required("nasjax.export.onnx_graph", "onnx")


def uncalibrated(model: Model, deploy: str) -> bytes:
    """It has the right size and speed. Only the float file also gives the right outputs."""
    return writer_of(deploy).build(model, None if deploy == "onnx" else quantise(model, None))


def built(model: Model, deploy: str, examples: Examples | None) -> Built:
    model.require_images()
    writer = writer_of(deploy)
    if deploy == "onnx":
        return Built(writer.build(model))
    if examples is None:
        raise InputError("Integers are calibrated on examples, and this model has none beside it. Give its --data.")
    quantised = quantise(model, model.prepare(examples.train.images), writer.MOST_DENSE)
    if model.signal is not None:
        quantised = _with_best_ranges(model, writer, quantised, examples.train.images)
    # A small validation split alone would hide a loss in its noise. The test split decides nothing.
    splits = examples.validation, examples.train
    wanted = np.array([scores_of(model, split).score for split in splits])

    def lost(content: bytes) -> float:
        runtime = opened(content)
        return max(wanted - [scores_of(runtime, split).score for split in splits])

    first = writer.build(model, quantised)
    if (before := lost(first)) <= MOST_LOST:
        return Built(first)
    second = writer.build(model, quantised.fine_tuned())
    return Built(second, True) if lost(second) < before else Built(first)


def _with_best_ranges(model: Model, writer: ModuleType, quantised: Quantised, signals: np.ndarray) -> Quantised:
    """A signal's rare peaks would set steps in which its quiet parts vanish. Its first layers may clip them instead."""
    wanted = model.logits(signals)

    def error(candidate: Quantised) -> float:
        return np.square(opened(writer.build(model, candidate)).logits(signals) - wanted).mean()

    for position in (0, 1):
        quantised = min((quantised.narrowed(position, factor) for factor in _NARROWINGS), key=error)
    return quantised


def scores_of(runner: Model | Exported, split: Split) -> Evaluation:
    return evaluation_of(runner.logits(split.images), split.labels, runner.classes)


def examples_for(model: Model, data: Images) -> Examples:
    if data.classes != model.classes:
        raise InputError(f"The data has {listed(data.classes)}, but the model was trained for {listed(model.classes)}.")
    return Examples.of(data)


def write(model: Model, deploy: str, built: Built, path: Path) -> dict[str, str]:
    """The paths of the `file`, and of any `header`."""
    if deploy != "tflite":
        write_atomically(path, built.content)
        return {"file": str(path)}
    table, header = footprint.table_for(model.layers()), path.with_suffix(".h")
    if header.exists() and not header.read_bytes().startswith(c_array.FIRST_WORDS.encode()):
        raise InputError(f"{header} exists, and nasjax did not write it. Give the file another name.")
    write_atomically(path, built.content)
    kinds = {Kind(int(kind)) for kind in table.kind}
    write_atomically(header, c_array.header(path.stem, built.content, int(footprint.ram(table, deploy)), kinds))
    return {"file": str(path), "header": str(header)}
