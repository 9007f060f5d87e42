"""A quantised network as a TFLite flatbuffer."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nasjax.costs import arena
from nasjax.costs.operations import ALIGNMENT, WEIGHTED, Kind, Operation, operations_of
from nasjax.export.metadata import as_json, metadata_of
from nasjax.export.quantising import Integers, Quantised, Scale, integers_of, own_scales, scale_of
from nasjax.models.model import Model

METADATA = "nasjax"
MOST_DENSE = 127
_SCHEMA_VERSION = 3
#: The first version of each operation that takes int8, with a step for each channel where it has weights.
_VERSIONS = {Kind.CONV_2D: 3, Kind.DEPTHWISE_CONV_2D: 3, Kind.FULLY_CONNECTED: 4}
_USUAL_VERSION = 2
_TYPES = {"int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}


class _Writer:
    """It writes equal vectors once. Each tensor with weights has a long one of zeros, which would add a third."""

    def __init__(self) -> None:
        self.builder, self._vectors = flatbuffers.Builder(), dict[tuple[str, bytes], int]()
        self.buffers, self.tensors = [self.table("Buffer")], list[int]()

    def table(self, kind: str, **fields: Any) -> int:
        getattr(schema, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            if value is not None:
                getattr(schema, f"{kind}Add{name}")(self.builder, value)
        return getattr(schema, f"{kind}End")(self.builder)

    def vector(self, values: Any, kind: str) -> int:
        array = np.asarray(values, kind).reshape(-1)
        if (key := (kind, array.tobytes())) not in self._vectors:
            self._vectors[key] = self.builder.CreateNumpyVector(array)
        return self._vectors[key]

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def buffer(self, content: bytes) -> int:
        self.builder.Prep(ALIGNMENT, len(content))
        self.buffers.append(self.table("Buffer", Data=self.builder.CreateByteVector(content)))
        return len(self.buffers) - 1

    def _quantisation(self, steps: Any, zero: int, axis: int) -> int:
        vectors = {"Scale": self.vector(steps, "<f4"), "ZeroPoint": self.vector(np.full(np.size(steps), zero), "<i8")}
        return self.table("QuantizationParameters", **vectors, QuantizedDimension=axis)

    def _tensor(self, shape: Sequence[int], kind: str, **fields: Any) -> int:
        self.tensors.append(self.table("Tensor", Shape=self.vector(shape, "<i4"), Type=_TYPES[kind], **fields))
        return len(self.tensors) - 1

    def activation(self, shape: Sequence[int], scale: Scale, name: str | None) -> int:
        named = None if name is None else self.builder.CreateString(name)
        return self._tensor(shape, "int8", Name=named, Quantization=self._quantisation(*scale, 0))

    def constant(self, values: np.ndarray, steps: np.ndarray | None = None, axis: int = 0) -> int:
        quantisation = None if steps is None else self._quantisation(steps, 0, axis)
        buffer = self.buffer(values.astype(values.dtype.newbyteorder("<")).tobytes())
        return self._tensor(values.shape, values.dtype.name, Buffer=buffer, Quantization=quantisation)

    def weights(self, kind: Kind, own: Integers, before: Scale) -> list[int]:
        if kind == Kind.DEPTHWISE_CONV_2D:
            kernel = self.constant(own.kernel.transpose(1, 2, 3, 0), own.steps, axis=3)
        else:
            ordered = own.kernel.transpose(0, 2, 3, 1) if kind == Kind.CONV_2D else own.kernel[:, :, 0, 0]
            kernel = self.constant(ordered, own.steps)
        return [kernel, self.constant(own.offset, own.steps * before.step)]

    def arguments(self, own: Operation) -> list[int]:
        """The constants of an operation without weights."""
        values: dict[Kind, list[Any]] = {
            Kind.PAD: [[(0, 0), *own.padding, (0, 0)]],
            Kind.SLICE: [[0, 1, 1, 0], [1, *own.shape]],
            Kind.MEAN: [[1, 2]],
        }
        return [self.constant(np.array(each, np.int32)) for each in values.get(own.kind, ())]

    def options(self, own: Operation) -> dict[str, int]:
        window, activations = own.window, schema.ActivationFunctionType
        fused = {"FusedActivationFunction": activations.RELU if own.rectified else activations.NONE}
        padding = schema.Padding.SAME if own.pads_itself else schema.Padding.VALID
        sliding = fused | {"Padding": padding, "StrideW": window.stride, "StrideH": window.stride}
        dilated = sliding | {"DilationWFactor": window.dilation, "DilationHFactor": window.dilation}
        pooling = "Pool2DOptions", sliding | {"FilterWidth": window.width, "FilterHeight": window.height}
        known: dict[Kind, tuple[str, dict[str, int]]] = {
            Kind.CONV_2D: ("Conv2DOptions", dilated),
            Kind.DEPTHWISE_CONV_2D: ("DepthwiseConv2DOptions", dilated | {"DepthMultiplier": 1}),
            Kind.FULLY_CONNECTED: ("FullyConnectedOptions", fused),
            Kind.MAX_POOL_2D: pooling,
            Kind.AVERAGE_POOL_2D: pooling,
            Kind.ADD: ("AddOptions", fused),
            Kind.CONCATENATION: ("ConcatenationOptions", {"Axis": 3}),
            Kind.MEAN: ("ReducerOptions", {}),
        }
        if own.kind not in known:
            return {}
        name, fields = known[own.kind]
        return {
            "BuiltinOptionsType": getattr(schema.BuiltinOptions, name),
            "BuiltinOptions": self.table(name, **fields),
        }

    def code(self, kind: Kind) -> int:
        number, version = getattr(schema.BuiltinOperator, kind.name), _VERSIONS.get(kind, _USUAL_VERSION)
        return self.table("OperatorCode", DeprecatedBuiltinCode=number, BuiltinCode=number, Version=version)

    def metadata(self, name: str, content: bytes) -> int:
        return self.table("Metadata", Name=self.builder.CreateString(name), Buffer=self.buffer(content))


def _input(model: Model, quantised: Quantised) -> tuple[Scale, np.ndarray | None, Integers]:
    """Its scale, its channels' own if they need them, and the weights that normalise it."""
    mean, spread = (model.pixels[name].astype(np.float64) for name in ("mean", "std"))
    scale, own = Scale(1.0, -128), None
    if model.signal is not None and quantised.examples.size:
        # What the first layer would clip needs no integers.
        step, zero = quantised.scales[0]
        extremes = np.quantile(quantised.examples, [1e-4, 1 - 1e-4], axis=(0, 1, 2))
        lowest, highest = extremes.clip(step * (-128 - zero), step * (127 - zero)) * spread + mean
        scale, own = scale_of(lowest.min(), highest.max()), own_scales(lowest, highest)
    if own is not None:
        scale, mean, spread = scale_of(-1, 1), (mean - own[1]) / own[0], spread / own[0]
    return scale, own, integers_of((1 / spread).reshape(-1, 1, 1, 1), -mean / spread, scale, quantised.scales[0])


def _by_channel(scale: Scale, own: np.ndarray | None) -> dict[str, list[float]] | None:
    """A value is `step * integer + offset`."""
    if own is None:
        return None
    numbers = {"step": own[0] * scale.step, "offset": own[1] - own[0] * scale.step * scale.zero}
    return {name: [float(f"{value:.8g}") for value in values] for name, values in numbers.items()}


def build(model: Model, quantised: Quantised) -> bytes:
    writer, operations = _Writer(), operations_of(quantised.layers)
    input_scale, own_inputs, normalising = _input(model, quantised)
    scales = [input_scale if own.layer is None else quantised.scales[own.layer] for own in operations]
    names = {0: "signals" if model.signal else "images", len(operations) - 1: "values" if model.regresses else "logits"}
    for position, own in enumerate(operations):
        is_flat = own.kind in (Kind.MEAN, Kind.FULLY_CONNECTED)
        writer.activation((1, own.shape[2]) if is_flat else (1, *own.shape), scales[position], names.get(position))

    kinds, written = sorted({own.kind for own in operations[1:]}), []
    for position, own in enumerate(operations[1:], 1):
        if own.kind in WEIGHTED:
            integers = quantised.integers[own.layer] if own.layer else normalising
            constants = writer.weights(own.kind, integers, scales[own.inputs[0]])
        else:
            constants = writer.arguments(own)
        ends = {"Inputs": writer.vector([*own.inputs, *constants], "<i4"), "Outputs": writer.vector(position, "<i4")}
        written.append(writer.table("Operator", OpcodeIndex=kinds.index(own.kind), **ends, **writer.options(own)))
    ends = {"Inputs": writer.vector(0, "<i4"), "Outputs": writer.vector(len(operations) - 1, "<i4")}
    graph = writer.table("SubGraph", Tensors=writer.tables(writer.tensors), Operators=writer.tables(written), **ends)

    described = metadata_of(model)
    described |= {"inputs": _by_channel(input_scale, own_inputs), "outputs": _by_channel(scales[-1], quantised.outputs)}
    # TFLite Micro's own form of a plan: a version, the subgraph, and each tensor's offset, or -1 for a constant.
    offsets = arena.plan(operations).offsets + [-1] * (len(writer.tensors) - len(operations))
    metadata = [
        writer.metadata(METADATA, as_json(described).encode(errors="replace")),
        writer.metadata("OfflineMemoryAllocation", np.array([1, 0, len(offsets), *offsets], "<i4").tobytes()),
    ]
    root = writer.table(
        "Model",
        Version=_SCHEMA_VERSION,
        OperatorCodes=writer.tables([writer.code(kind) for kind in kinds]),
        Subgraphs=writer.tables([graph]),
        Buffers=writer.tables(writer.buffers),
        Metadata=writer.tables(metadata),
    )
    writer.builder.Finish(root, file_identifier=b"TFL3")
    return bytes(writer.builder.Output())


def read_metadata(content: bytes) -> bytes | None:
    root = schema.Model.GetRootAs(content)
    for entry in map(root.Metadata, range(root.MetadataLength())):
        if entry.Name() == METADATA.encode():
            return root.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
    return None
