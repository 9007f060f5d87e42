"""The ONNX graph of a trained model's folded layers, in floats or with 8-bit integers."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nasjax.data.pixels import resampling
from nasjax.export.metadata import as_json, metadata_of
from nasjax.export.quantising import Quantised
from nasjax.models.model import Model
from nasjax.networks.folding import fold, folded_weights
from nasjax.networks.layers import Layer, LayerKind

_OPSET, _IR_VERSION = 17, 8
#: On x86 without VNNI, a runtime adds two products in 16 bits, which larger weights of a dense kernel overflow.
MOST_DENSE = 64


class _Builder:
    """Values are the names of (batch, channel, row, column) tensors."""

    def __init__(self, model: Model, quantised: Quantised | None) -> None:
        self.model, self.quantised, self.layers = model, quantised, fold(model.layers())
        self.weights = folded_weights(self.layers, model.weights, model.statistics)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def _constant(self, values: np.ndarray) -> str:
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(np.asarray(value)) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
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
                "ReduceSum",
                self.node("Mul", self.node("Gather", x, steps.astype(np.int32), axis=1), shares),
                np.array([2]),
                keepdims=0,
            )
        return self.node("Unsqueeze", x, np.array([1]))

    def _window(self, layer: Layer) -> dict[str, Any]:
        window = layer.window
        (top, bottom), (left, right) = window.padding(*self.layers[layer.inputs[0]].shape[:2])
        return {"kernel_shape": window[:2], "strides": [window.stride] * 2, "pads": [top, left, bottom, right]}

    def _kernel_and_offset(self, position: int) -> list[str | np.ndarray]:
        layer = self.layers[position]
        axes = (2, 3) if layer.kind == LayerKind.LINEAR else ()
        if self.quantised is None:
            return [self.weights[position]["kernel"].squeeze(axes), self.weights[position]["offset"]]
        own, before = self.quantised.integers[position], self.quantised.scales[layer.inputs[0]]
        return [
            self.node(
                "DequantizeLinear", own.kernel.squeeze(axes), own.steps, np.zeros(len(own.steps), np.int8), axis=0
            ),
            self.node("DequantizeLinear", own.offset, own.steps * before.step, axis=0),
        ]

    def _operation(self, position: int, inputs: list[str]) -> str:
        layer = self.layers[position]
        height, width, channels = layer.shape
        match layer.kind:
            case LayerKind.INPUT:
                return self._image()
            case LayerKind.CONVOLUTION | LayerKind.DEPTHWISE:
                groups, dilations = channels if layer.kind == LayerKind.DEPTHWISE else 1, [layer.window.dilation] * 2
                weights = self._kernel_and_offset(position)
                return self.node("Conv", *inputs, *weights, group=groups, dilations=dilations, **self._window(layer))
            case LayerKind.MAX_POOL:
                return self.node("MaxPool", *inputs, **self._window(layer))
            case LayerKind.AVERAGE_POOL:
                return self.node("AveragePool", *inputs, **self._window(layer))
            case LayerKind.SHIFT:
                padded = self.node("Pad", *inputs, np.array([0, 0, 0, 0, 0, 0, 1, 1]))
                return self.node("Slice", padded, np.array([1, 1]), np.array([height + 1, width + 1]), np.array([2, 3]))
            case LayerKind.SUM:
                return inputs[0] if len(inputs) == 1 else self.node("Add", *inputs)
            case LayerKind.CONCATENATION:
                return self.node("Concat", *inputs, axis=1)
            case LayerKind.GLOBAL_AVERAGE:
                return self.node("GlobalAveragePool", *inputs)
        return self.node("Gemm", self.node("Flatten", *inputs), *self._kernel_and_offset(position), transB=1)

    def _rounded(self, position: int, x: str) -> str:
        """A runtime joins these pairs with the operation between them. The outputs stay floats."""
        if self.quantised is None:
            return x
        if position == len(self.layers) - 1:
            own = self.quantised.outputs
            return x if own is None else self.node("Add", self.node("Mul", x, own[0]), own[1])
        step, zero = self.quantised.scales[position]
        scale = self._constant(np.array(step)), self._constant(np.array(zero + 128, np.uint8))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *scale), *scale)

    def add_layers(self, output: str) -> None:
        values: list[str] = []
        for position, layer in enumerate(self.layers):
            x = self._operation(position, [values[source] for source in layer.inputs])
            values.append(self._rounded(position, self.node("Relu", x) if layer.rectified else x))
        self.nodes[-1].output[0] = output


def build(model: Model, quantised: Quantised | None = None) -> bytes:
    builder, output = _Builder(model, quantised), "values" if model.regresses else "logits"
    builder.add_layers(output)
    shape = builder.layers[0].shape
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", *shape])
    if model.signal is not None:
        images = helper.make_tensor_value_info("signals", TensorProto.FLOAT, ["batch", model.signal.length, shape[2]])
    logits = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", len(model.classes)])
    graph = helper.make_graph(builder.nodes, "nasjax", [images], [logits], builder.constants)
    built = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, producer_name="nasjax"
    )
    properties = {name: as_json(value) for name, value in metadata_of(model).items()}
    helper.set_model_props(built, properties | {"arch": model.arch})
    onnx.checker.check_model(built)
    return built.SerializeToString()
