"""A trained model as an ONNX graph, in floats or with 8-bit integers."""

from collections.abc import Sequence
from typing import Any, assert_never

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nasjax.export.metadata import as_json, metadata_of
from nasjax.export.quantising import Quantised, Rounding
from nasjax.graph.front_end import front_end_length
from nasjax.graph.graph import Layer
from nasjax.graph.spectra import FLOOR
from nasjax.kernels.kinds import Kind
from nasjax.models.model import Model

#: The later set is for `Resize`, which needs it to filter. Other files open in older runtimes too.
_OPSET, _RESAMPLING_OPSET, _IR_VERSION = 17, 18, 8
#: On x86 without VNNI, a runtime adds two products in 16 bits, which larger weights of a dense kernel overflow.
#: TensorRT takes only int8 activations whose zero points are 0, and biases in floats.
ROUNDING = Rounding(most_dense=64, symmetric=True)

_NOT_IN_TENSORRT = {Kind.RESAMPLE: "Resize with antialiasing", Kind.SPECTROGRAM: "STFT with a computed window"}


def lacking_in_tensorrt(model: Model) -> list[str]:
    """Name the operations of a model's file that TensorRT's parser does not list as supported."""
    return [name for kind, name in _NOT_IN_TENSORRT.items() if any(layer.kind == kind for layer in model.graph)]


class _Builder:
    """Builds the nodes of an ONNX graph. Its values are the names of (batch, channel, row, column) tensors."""

    def __init__(self, model: Model, quantised: Quantised | None) -> None:
        self.model, self.quantised, (self.layers, self.weights) = model, quantised, model.folded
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

    def _window(self, layer: Layer) -> dict[str, Sequence[int]]:
        window = layer.window
        (top, bottom), (left, right) = window.padding(*self.layers[layer.inputs[0]].shape[:2])
        return {"kernel_shape": window[:2], "strides": [window.stride] * 2, "pads": [top, left, bottom, right]}

    def _kernel_and_bias(self, position: int) -> list[str | np.ndarray]:
        layer = self.layers[position]
        axes = (2, 3) if layer.kind == Kind.LINEAR else ()
        if self.quantised is None:
            return [self.weights[position]["kernel"].squeeze(axes), self.weights[position]["bias"]]
        integers, before = self.quantised.integers[position], self.quantised.values[layer.inputs[0]]
        zeros = np.zeros(len(integers.scales), np.int8)
        return [
            self.node("DequantizeLinear", integers.kernel.squeeze(axes), integers.scales, zeros, axis=0),
            integers.bias * integers.scales * before.scale,
        ]

    def _spectrogram(self, layer: Layer, x: str) -> str:
        """Add the nodes of a spectrogram.

        The runtime works out the window and the bands as it loads the file, since stored they might outweigh the
        network.
        """
        assert layer.bands is not None
        frame, hop, node = layer.window.width, layer.window.stride, self.node
        bins = node("Unsqueeze", node("Range", *np.array([0.0, frame // 2 + 1, 1])), np.array([1]))
        edges, count = self._constant(layer.bands.edges), layer.bands.count
        low, peak, high = (node("Slice", edges, *np.array([[at], [at + count]])) for at in range(3))
        rising, falling = (node("Div", node("Sub", bins, end), node("Sub", peak, end)) for end in (low, high))
        # ONNX's window is not scaled.
        bank = node("Mul", node("Relu", node("Min", rising, falling)), np.array(8 / 3 / frame))
        signals = node("Reshape", x, np.array([-1, self.layers[layer.inputs[0]].shape[1], 1]))
        spectra = node("STFT", signals, np.array(hop), node("HannWindow", np.array(frame)), np.array(frame))
        powers = node("ReduceSum", node("Mul", spectra, spectra), np.array([3]), keepdims=0)
        by_band = node("Transpose", node("MatMul", powers, bank), perm=[0, 2, 1])
        return node("Reshape", by_band, np.array([-1, layer.shape[2], 1, layer.shape[1]]))

    def _operation(self, position: int, inputs: list[str]) -> str:
        layer = self.layers[position]
        (height, width, channels), ((top, bottom), (left, right)) = layer.shape, layer.margins
        match layer.kind:
            case Kind.INPUT:
                if self.model.signal is None:
                    return self.node("Transpose", self.node("Cast", "images", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
                return self.node("Transpose", self.node("Unsqueeze", "signals", np.array([1])), perm=[0, 3, 1, 2])
            case Kind.SCALE:
                mean, std = (self.weights[position][name][:, None, None] for name in ("mean", "std"))
                return self.node("Div", self.node("Sub", *inputs, mean), std)
            case Kind.RESAMPLE:
                filtering = {"mode": "linear", "antialias": 1, "exclude_outside": 1}
                sizes = self.node("Concat", self.node("Shape", *inputs, end=3), np.array([width]), axis=0)
                return self.node("Resize", *inputs, "", "", sizes, **filtering)
            case Kind.DIFFERENCE:
                before = self.node("Pad", *inputs, np.array([0, 0, 0, 1, 0, 0, 0, -1]), mode="edge")
                return self.node("Sub", *inputs, before)
            case Kind.MAGNITUDE:
                vectors = self.node("Reshape", *inputs, np.array([0, channels, -1, width]))
                sums = self.node("ReduceSum", self.node("Mul", vectors, vectors), np.array([2]))
                return self.node("Sqrt", sums)
            case Kind.SPECTROGRAM:
                return self._spectrogram(layer, inputs[0])
            case Kind.LOG:
                return self.node("Log", self.node("Add", *inputs, np.array(FLOOR)))
            case Kind.ROOT:
                return self.node("Pow", self.node("Add", *inputs, np.array(FLOOR)), np.array(1 / 8))
            case Kind.CONVOLUTION | Kind.DEPTHWISE:
                groups, dilations = channels if layer.kind == Kind.DEPTHWISE else 1, [layer.window.dilation] * 2
                weights = self._kernel_and_bias(position)
                return self.node("Conv", *inputs, *weights, group=groups, dilations=dilations, **self._window(layer))
            case Kind.MAX_POOL:
                return self.node("MaxPool", *inputs, **self._window(layer))
            case Kind.AVERAGE_POOL:
                return self.node("AveragePool", *inputs, **self._window(layer))
            case Kind.PAD:
                return self.node("Pad", *inputs, np.array([0, 0, top, left, 0, 0, bottom, right]))
            case Kind.SLICE:
                return self.node("Slice", *inputs, *np.array([[top, left], [top + height, left + width], [2, 3]]))
            case Kind.IDENTITY:
                return inputs[0]
            case Kind.HARD_SWISH:
                return self.node("HardSwish", *inputs)
            case Kind.GATE:
                shares = self.node("Clip", inputs[1], np.array(0.0), np.array(1.0))
                return self.node("Mul", inputs[0], self.node("Unsqueeze", shares, np.array([2, 3])))
            case Kind.SUM:
                return self.node("Add", *inputs)
            case Kind.CONCATENATION:
                return self.node("Concat", *inputs, axis=1)
            case Kind.GLOBAL_AVERAGE:
                return self.node("GlobalAveragePool", *inputs)
            case Kind.LINEAR:
                return self.node("Gemm", self.node("Flatten", *inputs), *self._kernel_and_bias(position), transB=1)
            case Kind.ZEROS | Kind.MODULE:
                raise AssertionError("Folding leaves no zeros, and a user's operation is refused before.")
        assert_never(layer.kind)

    def _rounded(self, position: int, x: str) -> str:
        """Add the pair of nodes that rounds a layer's output. The front end and the outputs stay floats.

        A runtime joins two such pairs with the operation between them.
        """
        if self.quantised is None or position < front_end_length(self.layers) - 1:
            return x
        if position == len(self.layers) - 1:
            scales = self.quantised.outputs
            return x if scales is None else self.node("Add", self.node("Mul", x, scales[0]), scales[1])
        scale, zero_point = self.quantised.values[position]
        numbers = self._constant(np.array(scale)), self._constant(np.array(zero_point, np.int8))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *numbers), *numbers)

    def add_layers(self, output: str) -> None:
        values: list[str] = []
        for position, layer in enumerate(self.layers):
            x = self._operation(position, [values[source] for source in layer.inputs])
            if layer.rectified:
                # A runtime can join an operation to its rounding across a ReLU only if saturation does the ReLU's work.
                is_apart = (
                    self.quantised
                    and self.quantised.values[position].zero_point > -128
                    and position < len(self.layers) - 1
                )
                x = self.node("Relu", self._rounded(position, x) if is_apart else x)
            values.append(self._rounded(position, x))
        self.nodes[-1].output[0] = output


def build(model: Model, quantised: Quantised | None = None) -> bytes:
    """Serialise a model as ONNX, in floats unless it is given `quantised`."""
    builder, output = _Builder(model, quantised), "values" if model.regresses else "logits"
    builder.add_layers(output)
    shape = model.shape
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", *shape])
    if model.signal is not None:
        images = helper.make_tensor_value_info("signals", TensorProto.FLOAT, ["batch", *shape[1:]])
    logits = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", len(model.classes)])
    graph = helper.make_graph(builder.nodes, "nasjax", [images], [logits], builder.constants)
    opset = _RESAMPLING_OPSET if any(layer.kind == Kind.RESAMPLE for layer in model.graph) else _OPSET
    built = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=_IR_VERSION, producer_name="nasjax"
    )
    properties = {name: as_json(value) for name, value in metadata_of(model).items()}
    helper.set_model_props(built, properties | {"arch": model.arch})
    onnx.checker.check_model(built)
    return built.SerializeToString()
