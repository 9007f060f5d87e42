"""The functions of `tuned`, as the convolutions and windows that GPU and TPU libraries implement."""

import numpy as np
from jax import Array, lax

_LAYOUT = ("CHWN", "OIHW", "CHWN")
_POOL_WINDOW = (1, 3, 3, 1)
_POOL_PADDING = ((0, 0), (1, 1), (1, 1), (0, 0))


def depthwise(x: Array, kernel: Array, dilation: int, stride: int) -> Array:
    reach = kernel.shape[1] // 2 * dilation
    return lax.conv_general_dilated(
        x,
        kernel[:, None],
        (stride, stride),
        [(reach, reach)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=_LAYOUT,
        feature_group_count=len(x),
    )


def dense(x: Array, kernel: Array, stride: int) -> Array:
    return lax.conv_general_dilated(x, kernel, (stride, stride), [(1, 1)] * 2, dimension_numbers=_LAYOUT)


def sum_pool(x: Array, stride: int) -> Array:
    return lax.reduce_window(x, np.array(0, x.dtype), lax.add, _POOL_WINDOW, (1, stride, stride, 1), _POOL_PADDING)


def max_pool(x: Array, stride: int) -> Array:
    lowest = np.array(-np.inf, x.dtype)
    return lax.reduce_window(x, lowest, lax.max, _POOL_WINDOW, (1, stride, stride, 1), _POOL_PADDING)
