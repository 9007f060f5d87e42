"""The ONNX graph of one trained architecture, with only the operations that it chose."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nasjax.networks.batch_norm import EPSILON
from nasjax.networks.image_network import halved
from nasjax.networks.nasnet import NASNetNetwork
from nasjax.networks.operations import DEPTHWISE_SIZE, Kind
from nasjax.networks.stage import Stage
from nasjax.runs.model import Model
from nasjax.spaces.nb201 import TARGETS

_OPSET, _IR_VERSION = 17, 8
Arrays = dict[str, np.ndarray]


class _Builder:
    """Values are the names of (batch, channel, row, column) tensors."""

    def __init__(self, model: Model) -> None:
        self.model, self.network, self.arch = model, model.network, model.network.space.parse(model.arch)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                values = value.astype(np.float32) if value.dtype.kind == "f" else value.astype(np.int64)
                self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(kind, names, [f"{kind.lower()}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def convolve(self, x: str, kernel: np.ndarray, stride: int = 1, dilation: int = 1, groups: int = 1) -> str:
        kernel = kernel if kernel.ndim == 4 else kernel[:, :, None, None]
        pads = [kernel.shape[2] // 2 * dilation] * 4
        return self.node("Conv", x, kernel, strides=[stride] * 2, dilations=[dilation] * 2, pads=pads, group=groups)

    def normalise(self, x: str, weights: Arrays, statistics: np.ndarray) -> str:
        scale, offset = weights.get("scale", np.ones_like(statistics[0])), weights.get("offset", 0 * statistics[0])
        return self.node("BatchNormalization", x, scale, offset, *statistics, epsilon=EPSILON)

    def factorized(self, x: str, kernel: np.ndarray) -> str:
        """One 2x2 convolution, whose halves each use one corner."""
        half, both = len(kernel) // 2, np.zeros((*kernel.shape, 2, 2), np.float32)
        both[:half, :, 0, 0], both[half:, :, 1, 1] = kernel[:half], kernel[half:]
        return self.node("Conv", x, both, strides=[2, 2], pads=[0, 0, 1, 1])

    def layer(self, name: str, x: str, stride: int = 1) -> str:
        weights = self.model.weights[name]
        return self.normalise(self.convolve(x, weights["kernel"], stride), weights, self.model.statistics[name])

    def slot(self, stage: Stage, cell: int, slot: int, states: list[str]) -> str:
        choice, source, _, strided = (field[cell, slot] for field in self.network.choices(self.arch, stage))
        operation, x, stride = stage.operations[choice], states[source], 2 if strided else 1
        statistics = self.model.statistics[stage.name][cell, slot]
        if operation.kind == Kind.ZERO:
            return self.node("Mul", self.node("MaxPool", x, kernel_shape=[1, 1], strides=[stride] * 2), np.zeros(1))
        if operation.is_pool:
            kind = "MaxPool" if operation.kind == Kind.MAX_POOL else "AveragePool"
            x = self.node(kind, x, kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4)
            return (
                self.normalise(x, {}, statistics[0])
                if self.network.shared and isinstance(self.network, NASNetNetwork)
                else x
            )
        for unit in range(operation.repeats if operation.kernels(strided) else 0):
            own = {name: values[cell, slot, unit] for name, values in self.model.weights[stage.name].items()}
            x = self.node("Relu", x)
            if operation.kind == Kind.IDENTITY:
                x = self.factorized(x, own["pointwise"])
            elif operation.kind == Kind.SEPARABLE:
                taps = slice((DEPTHWISE_SIZE - operation.size) // 2, (DEPTHWISE_SIZE + operation.size) // 2)
                x = self.convolve(x, own["depthwise"][:, None, taps, taps], stride, operation.dilation, stage.channels)
                x = self.convolve(x, own["pointwise"])
            else:
                x = self.convolve(x, own[operation.kernels(strided)[0]], stride)
            x, stride = self.normalise(x, own, statistics[unit]), 1
        return x

    def projection(self, stage: Stage, cell: int, which: int, x: str) -> str:
        name, index, channels = self.network.projection(stage, cell, which)
        own = {key: values[index][channels] for key, values in self.model.weights[name].items()}
        x = (self.factorized if self.network.factorized(name) else self.convolve)(self.node("Relu", x), own["kernel"])
        return self.normalise(x, own, self.model.statistics[name][index][:, channels])

    def nasnet(self, x: str) -> str:
        inputs = [x, x]
        for stage in self.network.stages:
            for cell in range(stage.cells):
                states = [self.projection(stage, cell, which, each) for which, each in enumerate(inputs)]
                for first in range(0, stage.slots, 2):
                    states.append(
                        self.node("Add", *(self.slot(stage, cell, slot, states) for slot in (first, first + 1)))
                    )
                inputs = [inputs[1], self.node("Concat", *states[2:], axis=1)]
        return inputs[1]

    def nb201(self, x: str) -> str:
        size = halved(self.network.input_shape[:2], self.network.stem_stride)
        for stage in self.network.stages:
            if stage.first:
                y = self.layer(f"{stage.name}_strided", self.node("Relu", x), 2)
                y = self.layer(f"{stage.name}_second", self.node("Relu", y))
                x = self.node(
                    "AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], pads=[0, 0, size[0] % 2, size[1] % 2]
                )
                x = self.node("Add", y, self.convolve(x, self.model.weights[f"{stage.name}_shortcut"]["kernel"]))
            for cell in range(stage.cells):
                states = [x]
                for target in np.unique(TARGETS):
                    states.append(
                        self.node(
                            "Sum",
                            *(
                                self.slot(stage, cell, slot, states)
                                for slot in np.nonzero(target == TARGETS)[0].tolist()
                            ),
                        )
                    )
                x = states[-1]
            size = stage.size
        return self.node("Relu", self.normalise(x, self.model.weights["last"], self.model.statistics["last"]))


def build(model: Model) -> onnx.ModelProto:
    builder, network, head = _Builder(model), model.network, model.weights["head"]
    x = builder.node("Sub", builder.node("Cast", "images", to=TensorProto.FLOAT), model.pixels["mean"])
    x = builder.node("Transpose", builder.node("Div", x, model.pixels["std"]), perm=[0, 3, 1, 2])
    x = (builder.nasnet if isinstance(network, NASNetNetwork) else builder.nb201)(
        builder.layer("stem", x, network.stem_stride)
    )
    builder.node(
        "Gemm", builder.node("Flatten", builder.node("GlobalAveragePool", x)), head["kernel"], head["offset"], transB=1
    )
    builder.nodes[-1].output[0] = "logits"
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", *network.input_shape])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", network.classes])
    graph = helper.make_graph(builder.nodes, "nasjax", [images], [logits], builder.constants)
    built = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, producer_name="nasjax"
    )
    metadata = {"classes": model.classes, "value_range": model.pixels["range"].tolist()}
    helper.set_model_props(
        built, {name: json.dumps(value, ensure_ascii=False) for name, value in metadata.items()} | {"arch": model.arch}
    )
    onnx.checker.check_model(built)
    return built
