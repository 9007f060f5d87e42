"""The operations that a cell's slot can hold, described once for every engine and for the costs."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nasjax.errors import InputError, unknown
from nasjax.graph.flax_operation import FlaxOperation, Make
from nasjax.importing import Late
from nasjax.kernels.chain import Chain, Link
from nasjax.kernels.kinds import Kind
from nasjax.kernels.window import Window

nn = Late("flax.linen")

#: Depthwise kernels are stored at this size, smaller ones in the centre, so that every slot has one shape.
DEPTHWISE_SIZE = 5


class SlotOperation(NamedTuple):
    """An operation that a slot can hold.

    A convolution is `repeats` units of ReLU, filter and batch norm, of which only the first strides. A depthwise filter
    is followed by a pointwise one. A user's operation has only its `module`.
    """

    kind: Kind
    size: int = 1
    dilation: int = 1
    repeats: int = 1
    module: FlaxOperation | None = None

    def kernels(self, strided: bool) -> tuple[str, ...]:
        """Name the kernels that each unit reads. A strided identity is a factorized reduce."""
        if self.kind == Kind.DEPTHWISE:
            return ("depthwise", "pointwise")
        if self.kind == Kind.CONVOLUTION:
            return ("dense",) if self.size > 1 else ("pointwise",)
        return ("pointwise",) if self.kind == Kind.IDENTITY and strided else ()

    def chain(self, stride: int, normalise_pools: bool) -> Chain | None:
        """List its filters in order. Give None for zeros and for a user's module."""
        window = Window(self.size, self.size, stride, self.dilation)
        if self.kind in (Kind.ZEROS, Kind.MODULE):
            return None
        if self.kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL):
            return (Link(self.kind, window, normalised=normalise_pools),)
        if self.kind == Kind.IDENTITY and stride == 1:
            return ()
        if self.kind != Kind.DEPTHWISE:
            (kernel,), halves = self.kernels(strided=True), self.kind == Kind.IDENTITY
            return (Link(Kind.CONVOLUTION, window, kernel, rectified=True, normalised=True, halves=halves),)
        links = []
        for unit in range(self.repeats):
            links.append(Link(Kind.DEPTHWISE, window, "depthwise", unit, rectified=True))
            links.append(Link(Kind.CONVOLUTION, Window(), "pointwise", unit, normalised=True))
            window = window._replace(stride=1)
        return tuple(links)


SLOT_OPERATIONS = {
    "none": SlotOperation(Kind.ZEROS),
    "skip_connect": SlotOperation(Kind.IDENTITY),
    "max_pool_3x3": SlotOperation(Kind.MAX_POOL, 3),
    "avg_pool_3x3": SlotOperation(Kind.AVERAGE_POOL, 3),
    "sep_conv_3x3": SlotOperation(Kind.DEPTHWISE, 3, repeats=2),
    "sep_conv_5x5": SlotOperation(Kind.DEPTHWISE, 5, repeats=2),
    "dil_conv_3x3": SlotOperation(Kind.DEPTHWISE, 3, dilation=2),
    "dil_conv_5x5": SlotOperation(Kind.DEPTHWISE, 5, dilation=2),
    "nor_conv_1x1": SlotOperation(Kind.CONVOLUTION, 1),
    "nor_conv_3x3": SlotOperation(Kind.CONVOLUTION, 3),
}


def operations_of(names: Sequence[str], makers: Mapping[str, Make]) -> tuple[SlotOperation, ...]:
    """Look up a space's operations by their names. A user's takes the place of a built-in one."""
    for name, make in makers.items():
        if name in ("none", "skip_connect"):
            raise InputError(f"The space relies on what {name!r} does. Give your operation another name.")
        if name not in names:
            raise InputError(f"The space lacks your operation {name!r}. Make it with operations={(*names, name)}.")
        if not callable(make) or not isinstance(make, Hashable) or isinstance(make, nn.Module):
            raise InputError(f"operations[{name!r}] must be a function make(channels, stride) that gives a module.")
        if not re.fullmatch(r"[\w.-]+", name):
            raise InputError(f"An operation's name may hold only letters, digits and _ . -, and so not {name!r}.")
    known = SLOT_OPERATIONS | {
        name: SlotOperation(Kind.MODULE, module=FlaxOperation(name, make)) for name, make in makers.items()
    }
    if strangers := [name for name in names if name not in known]:
        raise InputError(
            f"{unknown('trainable operation', strangers[0], known)} Or define it, with the network's operations=."
        )
    return tuple(known[name] for name in names)


def tap_mask(size: int) -> np.ndarray:
    """Mark the taps of a stored depthwise kernel that belong to a kernel of this size."""
    inside = 2 * np.abs(np.arange(DEPTHWISE_SIZE) - DEPTHWISE_SIZE // 2) < size
    return np.outer(inside, inside).astype(np.float32)
