"""Filters as XLA's own convolutions and windows, on (channel, row, column, batch) arrays.

They are the reference for every other form, and what GPU and TPU libraries implement.
"""

import numpy as np
from jax import Array, lax

from nasjax.kernels.window import Window

_LAYOUT = ("CHWN", "OIHW", "CHWN")


def _convolve(x: Array, kernel: Array, window: Window, groups: int) -> Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        (window.stride, window.stride),
        window.padding(*x.shape[1:3]),
        rhs_dilation=(window.dilation, window.dilation),
        dimension_numbers=_LAYOUT,
        feature_group_count=groups,
    )


def depthwise(x: Array, kernel: Array, window: Window) -> Array:
    return _convolve(x, kernel[:, None], window, len(x))


def dense(x: Array, kernel: Array, window: Window) -> Array:
    return _convolve(x, kernel, window, 1)


def sum_pool(x: Array, window: Window) -> Array:
    padding = [(0, 0), *window.padding(*x.shape[1:3]), (0, 0)]
    sides, strides = (1, window.height, window.width, 1), (1, window.stride, window.stride, 1)
    return lax.reduce_window(x, np.array(0, x.dtype), lax.add, sides, strides, padding)
