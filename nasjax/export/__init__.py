"""Trained models in forms that run without nasjax."""

import importlib.util
import os
from pathlib import Path

from nasjax.errors import InputError
from nasjax.models.model import Model
from nasjax.storage.writing import write_atomically

__all__ = ["to_onnx"]


def to_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model of images or signals as ONNX.

    Its input `images` is uint8 (batch, height, width, channels), and its output `logits` is (batch, classes).
    For signals the input is `signals`, float32 (batch, time, channels). Predicted numbers are the output `values`.
    The metadata `classes` is a JSON list of the names.

    Args:
        model: From `nasjax.train` or `nasjax.load_model`.
        path: The file to write.
    """
    model.require_images()
    if importlib.util.find_spec("onnx") is None:
        raise InputError("Export needs the onnx package: pip install onnx")
    from nasjax.export.onnx_graph import build

    write_atomically(Path(path), build(model).SerializeToString())
