"""The operations that a cell's slot can hold, described once for every lowering and for the costs."""

from typing import NamedTuple

from nasjax.kernels.kinds import Kind


class SlotOperation(NamedTuple):
    """A convolution is `repeats` units of ReLU, filter and batch norm, of which only the first strides.

    A depthwise filter is followed by a pointwise one.
    """

    kind: Kind
    size: int = 1
    dilation: int = 1
    repeats: int = 1

    @property
    def is_pool(self) -> bool:
        return self.kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL)

    def kernels(self, strided: bool) -> tuple[str, ...]:
        """The weights that each unit reads. A strided identity is a factorized reduce."""
        if self.kind == Kind.DEPTHWISE:
            return ("depthwise", "pointwise")
        if self.kind == Kind.CONVOLUTION:
            return ("dense",) if self.size > 1 else ("pointwise",)
        return ("pointwise",) if self.kind == Kind.IDENTITY and strided else ()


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

#: Depthwise kernels are stored at this size, smaller ones in the centre, so that every slot has one shape.
DEPTHWISE_SIZE = 5
