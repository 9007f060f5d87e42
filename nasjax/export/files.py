"""The content of an exported file of each format, calibrated and checked."""

import functools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from nasjax.costs import footprint
from nasjax.costs.table import table_for
from nasjax.data.dataset import Dataset, Examples
from nasjax.errors import InputError, listed, warn
from nasjax.export import c_array
from nasjax.export.c import source
from nasjax.export.c.text import FIRST_WORDS
from nasjax.export.fine_tuning import fine_tuned, with_true_means
from nasjax.export.quantising import Quantised, Rounding, quantise
from nasjax.export.runtimes import compiler, opened, required
from nasjax.graph.front_end import first_in_integers, in_integers
from nasjax.models.conditions import as_met
from nasjax.models.evaluation import scores_of
from nasjax.models.model import Model, prepared_once
from nasjax.storage.writing import write_together

#: Integers that lose more than this, in accuracy or in R², are fine-tuned.
MOST_LOST = 0.01
#: A larger error in the outputs is fine-tuned too, since a few validation examples may hide a loss in the score.
_MOST_ERROR = 0.015


class Built(NamedTuple):
    """A file's content. `why_tuned` says what calibration alone did, if the integers were fine-tuned."""

    content: bytes
    why_tuned: str = ""


class _Judged(NamedTuple):
    """A file with its outputs' squared `error` as a share of their variance.

    `lost` gives the score that it lost, which takes far longer to measure.
    """

    built: Built
    error: float
    lost: Callable[[], float]

    def is_within(self, most_error: float) -> bool:
        return self.error <= most_error and self.lost() <= MOST_LOST


def suffix_of(deploy: str) -> str:
    return f".{deploy.removesuffix('-int8')}"


def writer_of(deploy: str) -> ModuleType:
    """Return the module that writes a format. Those that need an extra are imported late."""
    if deploy == "c":
        return source
    if deploy == "tflite":
        required("ai_edge_litert", "tflite")
        return required("nasjax.export.tflite_file", "tflite")
    required("onnx", "onnx")
    return required("nasjax.export.onnx_graph", "onnx")


def unchecked(model: Model, deploy: str) -> bytes:
    """Build a file without scoring it. Uncalibrated integers give the right size and speed, but wrong outputs."""
    writer = writer_of(deploy)
    return writer.build(model, None if deploy == "onnx" else quantise(model, writer.ROUNDING))


def _comparable(model: Model, outputs: np.ndarray) -> np.ndarray:
    """Take the mean from each example's logits. It changes no probability, and C does not give it."""
    return outputs if model.regresses else outputs - outputs.mean(axis=1, keepdims=True)


def built(model: Model, deploy: str, data: Dataset | None = None) -> Built:
    """Build a file's content, and fine-tune its integers if they lose too much.

    Integers are calibrated on `data` if it is given. They are checked on that, or on what the model learned from.
    """
    model.require_images()
    if names := [repr(name) for name in model.own_operations]:
        raise InputError(
            f"No exported file can hold your own operation {listed(names)}. Run the model in JAX, with `Model.predict`,"
            " or export an architecture that has only built-in operations."
        )
    if deploy == "onnx":
        return Built(unchecked(model, deploy))
    if data is not None and data.classes != model.classes:
        raise InputError(f"The data has {listed(data.classes)}, but the model was trained for {listed(model.classes)}.")
    writer, examples = writer_of(deploy), Examples.of(data) if data else model._past.examples if model._past else None
    if examples is None and model.calibration is None:
        raise InputError("Integers are calibrated on examples, and this model has no calibration. Give its --data.")
    if examples is None:
        warn("The model's examples are not at hand, so what the integers lose is not checked. For that, give --data.")
        return Built(writer.build(model, quantise(model, _finest(writer.ROUNDING))))
    if data is not None or model.calibration is None:
        model = model.calibrated(examples.train.images)
    if deploy == "c" and compiler() is None:
        warn("There is no C compiler here, so the file is not built, and what the integers lose is not checked.")
        return Built(unchecked(model, deploy))
    # A small validation split alone would hide a loss in its noise. The test split decides nothing.
    splits = prepared_once(model, examples.validation), prepared_once(model, examples.train)
    checked, taught = (as_met(model, model.prepare(split.images)) for split in splits)
    outputs = _comparable(model, model.logits(checked))
    wanted = np.array([scores_of(model, split).score for split in splits])

    def judged(quantised: Quantised, why_tuned: str = "") -> _Judged:
        runtime = opened(content := writer.build(model, quantised))
        error = np.square(_comparable(model, runtime.logits(checked)) - outputs).sum()
        lost = functools.cache(lambda: max(wanted - [scores_of(runtime, split).score for split in splits]))
        variance = max(np.square(outputs - outputs.mean(axis=0)).sum(), 1e-12)
        return _Judged(Built(content, why_tuned), error / variance, lost)

    def best_with(rounding: Rounding) -> _Judged:
        if (first := judged(quantised := quantise(model, rounding))).is_within(_MOST_ERROR):
            return first
        why = f"missed the outputs by {first.error:.1%} of their variance"
        why = why if first.error > _MOST_ERROR else f"lost {100 * first.lost():.1f} points"
        second = judged(fine_tuned(with_true_means(quantised, taught), taught), why)
        # The error in the outputs is the steadier measure, so it decides unless just one of them loses too much.
        nearer, other = sorted((first, second), key=lambda each: each.error)
        return other if nearer.lost() > MOST_LOST >= other.lost() else nearer

    best = best_with(writer.ROUNDING)
    # Zero points of 0 leave a ReLU's outputs half of the integers.
    if writer.ROUNDING.symmetric and not best.is_within(2 * _MOST_ERROR):
        best = best_with(_finest(writer.ROUNDING))
    return best.built


def _finest(rounding: Rounding) -> Rounding:
    if rounding.symmetric:
        warn("To keep its accuracy, this file has zero points other than 0, which TensorRT refuses. Give that floats.")
    return rounding._replace(symmetric=False)


def _require_ours(path: Path) -> None:
    """Refuse to overwrite a file that nasjax did not write, since firmware may have one of that name."""
    if path.exists() and not path.read_bytes().startswith(FIRST_WORDS.encode()):
        raise InputError(f"{path} exists, and nasjax did not write it. Give the file another name.")


def write(model: Model, deploy: str, built: Built, path: Path) -> dict[str, str]:
    """Write an exported file, and return the paths of the `file` and of any `header`."""
    header, contents = path.with_suffix(".h"), dict[Path, bytes | str]({path: built.content})
    if deploy == "c":
        _require_ours(path)
        contents = dict(source.apart(built.content, path))
    if deploy == "tflite":
        arena = footprint.ram(table_for(in_integers(model.graph)), deploy)
        contents[header] = c_array.header(path.stem, built.content, arena, writer_of(deploy).operations_of(model))
    if header in contents:
        _require_ours(header)
        # Both kinds of header want this name. C's keeps it, since its source includes it.
        if header.exists() and header.read_bytes().startswith(c_array.FIRST_LINE.encode()) != (deploy == "tflite"):
            _require_ours(aside := header.with_name(f"{header.stem}_tflite.h"))
            warn(f"{header} is for {path.with_suffix('.c').name}, so the TFLite file's header is {aside}.")
            contents[aside] = contents.pop(header) if deploy == "tflite" else header.read_bytes()
            header = aside if deploy == "tflite" else header
    if deploy == "tflite" and first_in_integers(model.graph):
        warn(
            f"TFLite has no operations for this front end, so the file takes its features. {header} states it"
            " exactly. ONNX and C take the raw samples."
        )
    if deploy.startswith("onnx") and (lacking := writer_of(deploy).lacking_in_tensorrt(model)):
        warn(f"TensorRT lacks an operation of this file's front end: {listed(lacking)}. ONNX Runtime has all of them.")
    write_together(contents)
    return {"file": str(path)} | ({"header": str(header)} if header in contents else {})
