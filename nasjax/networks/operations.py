"""The operations that a cell's slot can hold, described once for every lowering and for the costs."""

import enum
from typing import NamedTuple


class Kind(enum.IntEnum):
    ZERO = 0
    IDENTITY = 1
    MAX_POOL = 2
    AVG_POOL = 3
    SEPARABLE = 4
    DENSE = 5


class Operation(NamedTuple):
    """A convolution is `repeats` units of ReLU, filter and batch norm, of which only the first strides."""

    kind: Kind
    size: int = 1
    dilation: int = 1
    repeats: int = 1

    @property
    def is_pool(self) -> bool:
        return self.kind in (Kind.MAX_POOL, Kind.AVG_POOL)

    def kernels(self, strided: bool) -> tuple[str, ...]:
        """The weights that each unit reads. A strided identity is a factorized reduce."""
        if self.kind == Kind.SEPARABLE:
            return ("depthwise", "pointwise")
        if self.kind == Kind.DENSE:
            return ("dense",) if self.size > 1 else ("pointwise",)
        return ("pointwise",) if self.kind == Kind.IDENTITY and strided else ()


OPERATIONS = {
    "none": Operation(Kind.ZERO),
    "skip_connect": Operation(Kind.IDENTITY),
    "max_pool_3x3": Operation(Kind.MAX_POOL, 3),
    "avg_pool_3x3": Operation(Kind.AVG_POOL, 3),
    "sep_conv_3x3": Operation(Kind.SEPARABLE, 3, repeats=2),
    "sep_conv_5x5": Operation(Kind.SEPARABLE, 5, repeats=2),
    "dil_conv_3x3": Operation(Kind.SEPARABLE, 3, dilation=2),
    "dil_conv_5x5": Operation(Kind.SEPARABLE, 5, dilation=2),
    "nor_conv_1x1": Operation(Kind.DENSE, 1),
    "nor_conv_3x3": Operation(Kind.DENSE, 3),
}

#: Depthwise kernels are stored at this size, smaller ones in the centre, so that every slot has one shape.
DEPTHWISE_SIZE = 5
