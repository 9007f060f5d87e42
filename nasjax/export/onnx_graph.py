"""The ONNX graph of a trained model's list of layers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nasjax.data.pixels import resampling
from nasjax.kernels.batch_norm import EPSILON
from nasjax.models.model import Model
from nasjax.networks.layers import Layer, LayerKind, Norm, kernel_shape

_OPSET, _IR_VERSION = 17, 8


class _Builder:
    """Values are the names of (batch, channel, row, column) tensors."""

    def __init__(self, model: Model, layers: Sequence[Layer]) -> None:
        self.model, self.layers = model, layers
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def _constant(self, values: np.ndarray) -> str:
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(np.asarray(value)) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"{kind.lower()}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _image(self) -> str:
        pixels = self.model.pixels
        if self.model.signal is None:
            floats = self.node("Cast", "images", to=TensorProto.FLOAT)
        else:
            floats = self._signal(self.model.signal.length)
        centred = self.node("Sub", floats, pixels["mean"])
        return self.node("Transpose", self.node("Div", centred, pixels["std"]), perm=[0, 3, 1, 2])

    def _signal(self, length: int) -> str:
        """It takes the source's own length, and resamples as the training did."""
        x, wanted = "signals", self.layers[0].shape[1]
        if length != wanted:
            # Each output reads a few neighbours. A whole matrix would be larger than the network.
            matrix = resampling(length, wanted)
            steps = np.argsort(-matrix, axis=1, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
            shares = np.take_along_axis(matrix, steps, axis=1)[..., None]
            x = self.node(
                "ReduceSum", self.node("Mul", self.node("Gather", x, steps, axis=1), shares), np.array([2]), keepdims=0
            )
        return self.node("Unsqueeze", x, np.array([1]))

    def _window(self, layer: Layer) -> dict[str, Any]:
        window = layer.window
        (top, bottom), (left, right) = window.padding(*self.layers[layer.inputs[0]].shape[:2])
        return {"kernel_shape": window[:2], "strides": [window.stride] * 2, "pads": [top, left, bottom, right]}

    def _operation(self, layer: Layer, inputs: list[str]) -> str:
        weights = {role: place.read(self.model.weights) for role, place in layer.weights.items()}
        height, width, channels = layer.shape
        match layer.kind:
            case LayerKind.INPUT:
                return self._image()
            case LayerKind.CONVOLUTION | LayerKind.DEPTHWISE:
                kernel = weights["kernel"].reshape(kernel_shape(layer, self.layers))
                groups, dilations = channels if layer.kind == LayerKind.DEPTHWISE else 1, [layer.window.dilation] * 2
                return self.node("Conv", *inputs, kernel, group=groups, dilations=dilations, **self._window(layer))
            case LayerKind.MAX_POOL:
                return self.node("MaxPool", *inputs, **self._window(layer))
            case LayerKind.AVERAGE_POOL:
                return self.node("AveragePool", *inputs, **self._window(layer))
            case LayerKind.SHIFT:
                padded = self.node("Pad", *inputs, np.array([0, 0, 0, 0, 0, 0, 1, 1]))
                return self.node("Slice", padded, np.array([1, 1]), np.array([height + 1, width + 1]), np.array([2, 3]))
            case LayerKind.ZEROS:
                batch = self.node("Shape", *inputs, end=1)
                shape = self.node("Concat", batch, np.array([channels, height, width]), axis=0)
                return self.node("ConstantOfShape", shape)
            case LayerKind.SUM:
                return inputs[0] if len(inputs) == 1 else self.node("Sum", *inputs)
            case LayerKind.CONCATENATION:
                return self.node("Concat", *inputs, axis=1)
            case LayerKind.GLOBAL_AVERAGE:
                return self.node("GlobalAveragePool", *inputs)
            case LayerKind.LINEAR:
                return self.node("Gemm", self.node("Flatten", *inputs), weights["kernel"], weights["offset"], transB=1)

    def _normalise(self, x: str, norm: Norm) -> str:
        mean, variance = norm.statistics.read(self.model.statistics)
        scale = np.ones_like(mean) if norm.scale is None else norm.scale.read(self.model.weights)
        offset = np.zeros_like(mean) if norm.offset is None else norm.offset.read(self.model.weights)
        return self.node("BatchNormalization", x, scale, offset, mean, variance, epsilon=EPSILON)

    def add_layers(self, output: str) -> None:
        values: list[str] = []
        for layer in self.layers:
            x = self._operation(layer, [values[source] for source in layer.inputs])
            if layer.norm is not None:
                x = self._normalise(x, layer.norm)
            values.append(self.node("Relu", x) if layer.rectified else x)
        self.nodes[-1].output[0] = output


def build(model: Model) -> onnx.ModelProto:
    layers = model.layers()
    builder = _Builder(model, layers)
    output = "values" if model.regresses else "logits"
    builder.add_layers(output)
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", *layers[0].shape])
    if model.signal is not None:
        images = helper.make_tensor_value_info(
            "signals", TensorProto.FLOAT, ["batch", model.signal.length, layers[0].shape[2]]
        )
    logits = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", layers[-1].shape[2]])
    graph = helper.make_graph(builder.nodes, "nasjax", [images], [logits], builder.constants)
    built = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, producer_name="nasjax"
    )
    metadata = {"classes": model.classes, "value_range": model.pixels["range"].tolist()}
    properties = {name: json.dumps(value, ensure_ascii=False) for name, value in metadata.items()}
    helper.set_model_props(built, properties | {"arch": model.arch})
    onnx.checker.check_model(built)
    return built
