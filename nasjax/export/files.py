"""The content of an exported file of each format, calibrated and checked."""

from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from nasjax.costs import footprint
from nasjax.costs.table import table_for
from nasjax.data.examples import Examples
from nasjax.data.images import Images
from nasjax.errors import InputError, listed, warn
from nasjax.export import c_array
from nasjax.export.fine_tuning import fine_tuned
from nasjax.export.quantising import quantise
from nasjax.export.runtimes import opened, required
from nasjax.graph.front_end import first_in_integers, in_integers
from nasjax.models.evaluation import scores_of
from nasjax.models.model import Model
from nasjax.storage.writing import write_atomically

#: In accuracy or in R². Beyond it, the integers are fine-tuned.
MOST_LOST = 0.01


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


def unchecked(model: Model, deploy: str) -> bytes:
    """Without a calibration, a file of integers has the right size and speed, but not the right outputs."""
    writer = writer_of(deploy)
    return writer.build(model, None if deploy == "onnx" else quantise(model, writer.ROUNDING))


def built(model: Model, deploy: str, data: Images | None = None) -> Built:
    """Integers are calibrated on `data` if it is given. They are checked on that, or on what the model learned from."""
    model.require_images()
    if deploy == "onnx":
        return Built(unchecked(model, deploy))
    if data is not None and data.classes != model.classes:
        raise InputError(f"The data has {listed(data.classes)}, but the model was trained for {listed(model.classes)}.")
    writer, examples = writer_of(deploy), Examples.of(data) if data else model._past.examples if model._past else None
    if examples is None and model.calibration is None:
        raise InputError("Integers are calibrated on examples, and this model has no calibration. Give its --data.")
    if examples is None:
        warn("The model's examples are not at hand, so what the integers lose is not checked. For that, give --data.")
        return Built(unchecked(model, deploy))
    # A small validation split alone would hide a loss in its noise. The test split decides nothing.
    splits = examples.validation, examples.train
    wanted = np.array([scores_of(model, split).score for split in splits])
    if data is not None or model.calibration is None:
        model = model.calibrated(examples.train.images)

    def lost(content: bytes) -> float:
        runtime = opened(content)
        return max(wanted - [scores_of(runtime, split).score for split in splits])

    first = writer.build(model, quantised := quantise(model, writer.ROUNDING))
    if (before := lost(first)) <= MOST_LOST:
        return Built(first)
    second = writer.build(model, fine_tuned(quantised, model.prepare(examples.train.images)))
    return Built(second, True) if lost(second) < before else Built(first)


def write(model: Model, deploy: str, built: Built, path: Path) -> dict[str, str]:
    """The paths of the `file`, and of any `header`."""
    if deploy != "tflite":
        write_atomically(path, built.content)
        return {"file": str(path)}
    arena, header = int(footprint.ram(table_for(in_integers(model.graph)), deploy)), path.with_suffix(".h")
    if header.exists() and not header.read_bytes().startswith(c_array.FIRST_WORDS.encode()):
        raise InputError(f"{header} exists, and nasjax did not write it. Give the file another name.")
    if first_in_integers(model.graph):
        warn(
            f"TFLite has no operations for this front end, so the file takes its features. {header} states it"
            " exactly. ONNX takes the raw samples."
        )
    write_atomically(path, built.content)
    write_atomically(header, c_array.header(path.stem, built.content, arena, writer_of(deploy).operations_of(model)))
    return {"file": str(path), "header": str(header)}
