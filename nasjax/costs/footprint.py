"""The flash and the RAM that an exported file takes, from its table of steps. Neither is ever under the truth."""

from typing import Any, NamedTuple

from nasjax.costs.arena import scratch
from nasjax.costs.table import CONVOLUTIONS, Table
from nasjax.errors import unknown
from nasjax.graph.operations import OPERATIONS
from nasjax.kernels.kinds import Kind

#: What a summary and a report call each cost.
TITLES = {
    "params": "parameters",
    "macs": "multiply-adds",
    "flash": "flash",
    "ram": "RAM",
    "instructions": "instructions",
    "latency": "latency",
}


class Bytes(NamedTuple):
    """What is taken once, and for each weight, output of a linear layer, other output channel, one of a new width,
    and ReLU.

    `overhead` names the field of each operation's `Overhead` that applies.
    """

    overhead: str
    once: int
    weight: int = 0
    output: int = 0
    channel: int = 0
    new_width: int = 0
    relu: int = 0

    def of(self, table: Table) -> Any:
        if self.overhead.startswith("onnx"):
            table = table._replace(present=table.present * (1 - table.is_extra))
        else:
            table = table._replace(present=table.present * (1 - table.in_floats))
        steps = sum(getattr(own.overhead, self.overhead) * table.having(kind) for kind, own in OPERATIONS.items())
        a_channel = self.output * table.having(Kind.LINEAR) + self.channel * table.having(*CONVOLUTIONS)
        channels = (a_channel + self.new_width * table.new_width) * table.outputs
        return (
            self.once
            + (steps + channels + self.weight * table.weights + self.relu * table.present * table.rectified).sum()
        )


#: By the name that `--deploy` takes. They are fitted to written files, and tests hold them to those.
#: In ONNX the first step, which normalises the input, takes less than the others.
_FLASH = {
    "onnx": Bytes("onnx", 0, weight=4, output=4, channel=4),
    "onnx-int8": Bytes("onnx_int8", -260, weight=1, output=9, channel=9, relu=136),
    "tflite": Bytes("tflite", 920, weight=1, output=4, channel=12, new_width=8),
}
#: What a TFLite file takes to state a layer of a front end that it lacks, and each channel of a scaling.
_STATED, _STATED_CHANNEL = 125, 24
FORMATS = tuple(_FLASH)
#: The flash that TFLite Micro's own code takes on a Cortex-M4: with its reference kernels, and with CMSIS-NN's.
RUNTIME_FLASH = 47_000, 98_000
#: What TFLite Micro keeps in the arena on a 64-bit machine: while it runs, and beside that while it plans.
_RUNNING, _PLANNING = Bytes("running", 850, output=4, channel=8), Bytes("planning", 330)


def check_format(name: str) -> None:
    """The costs of C are in `chip`."""
    if name not in (*FORMATS, "c"):
        raise unknown("file to deploy", name, (*FORMATS, "c"))


def flash(table: Table, deploy: str, metadata: int) -> Any:
    """The size of the file. `metadata` is the bytes of what it says about itself."""
    stated = (
        table.in_floats
        * (1 - table.is_extra)
        * (_STATED + _STATED_CHANNEL * table.having(Kind.DEPTHWISE) * table.outputs)
    )
    return _FLASH[deploy].of(table) + metadata + (deploy == "tflite") * (stated.sum() + _STATED * table.in_floats.max())


def ram(table: Table, deploy: str) -> Any:
    """TFLite Micro's arena. For ONNX it is the activations alone, since a runtime's own memory is not ours to count."""
    if deploy != "tflite":
        return (table.arena * (4 if deploy == "onnx" else 1 + 3 * table.in_floats)).max()
    taken = table.arena + table.present * scratch(table.kind, table.inputs, table.taps)
    activations = ((1 - table.in_floats) * taken).max()
    # Beside the arena, the firmware holds a frame of each channel and its transform.
    frames = (8 * table.having(Kind.SPECTROGRAM) * table.taps * table.inputs).sum()
    planning = _PLANNING.of(table)
    return frames + _RUNNING.of(table) + planning + (activations > planning) * (activations - planning)
