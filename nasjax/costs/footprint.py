"""The flash and the RAM that an exported file takes, from its table of operations. Neither is ever under the truth."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nasjax.costs import arena
from nasjax.costs.operations import WEIGHTED, Kind, Table, operations_of, table_of
from nasjax.errors import unknown
from nasjax.networks.folding import fold
from nasjax.networks.layers import Layer


class Bytes(NamedTuple):
    """What is taken once, and for each operation of a kind, weight, output channel and channel of a new width."""

    once: int
    operations: Mapping[Kind, int]
    weight: int = 0
    channel: int = 0
    new_width: int = 0

    def of(self, table: Table) -> Any:
        operations = sum(size * table.having(kind) for kind, size in self.operations.items())
        channels = (self.channel * table.having(*WEIGHTED) + self.new_width * table.new_width) * table.outputs
        return self.once + (operations + channels + self.weight * table.weights).sum()


def _by_kind(weighted: int, pool: int, element: int, pad: int, cut: int) -> dict[Kind, int]:
    return {
        **dict.fromkeys(WEIGHTED, weighted),
        **dict.fromkeys((Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D), pool),
        **dict.fromkeys((Kind.ADD, Kind.RELU, Kind.CONCATENATION, Kind.MEAN), element),
        Kind.PAD: pad,
        Kind.SLICE: cut,
    }


#: By the name that `--deploy` takes. They are fitted to written files, and tests hold them to those.
#: In ONNX the first operation, which normalises the input, takes less than the others.
_FLASH = {
    "onnx": Bytes(-30, _by_kind(188, 98, 20, 6, 150), weight=4, channel=4),
    "onnx-int8": Bytes(-350, _by_kind(450, 200, 130, 0, 400), weight=1, channel=13),
    "tflite": Bytes(920, _by_kind(298, 220, 48, 240, 40), weight=1, channel=12, new_width=8),
}
FORMATS = tuple(_FLASH)
#: What TFLite Micro keeps in the arena on a 64-bit machine: while it runs, and beside that while it plans.
_KEPT = Bytes(850, _by_kind(256, 132, 188, 158, 160), channel=8)
_PLANNING = Bytes(330, _by_kind(143, 72, 60, 122, 130))
_RESAMPLING = 200


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise unknown("file to deploy", name, FORMATS)


def table_for(layers: Sequence[Layer]) -> Table:
    operations = operations_of(fold(layers))
    return table_of(operations, arena.plan(operations).taken)


def flash(table: Table, deploy: str, metadata: int) -> Any:
    """The size of the file. `metadata` is the bytes of what it says about itself."""
    return _FLASH[deploy].of(table) + metadata


def resampling(length: int, wanted: Any) -> Any:
    """What an ONNX file takes to resample a signal: an index and a share for each step that an output reads."""
    longer = wanted + (length > wanted) * (length - wanted)
    return (wanted != length) * (_RESAMPLING + 8 * wanted * -(-2 * longer // wanted))


def ram(table: Table, deploy: str) -> Any:
    """TFLite Micro's arena. For ONNX it is the activations alone, since a runtime's own memory is not ours to count."""
    activations = table.arena.max()
    if deploy != "tflite":
        return activations * (4 if deploy == "onnx" else 1)
    planning = _PLANNING.of(table)
    return _KEPT.of(table) + planning + (activations > planning) * (activations - planning)
