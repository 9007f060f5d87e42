"""Convolutions and pooling written for XLA's CPU backend, whose own are 10 to 100 times slower.

Arrays are (channel, row, column, batch). Every window operation is one elementwise loop over shifted
slices of a padded array, vectorised along the batch, with a backward pass of the same form.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.kernels import winograd
from nasjax.kernels.fusion import apart, fence, total

_LONGEST_UNROLL = 32
_FEW_CHANNELS = 4


def _padded(x: Array, reach: int, fill: float = 0.0) -> Array:
    edges = (reach, reach, 0)
    return lax.pad(x, np.array(fill, x.dtype), [(0, 0, 0), edges, edges, (0, 0, 0)])


def _spread(y: Array, shape: tuple[int, ...], reach: int, stride: int) -> Array:
    """Put a strided result back on the input's grid, padded."""
    rows, columns = ((reach, reach + (size - 1) % stride, stride - 1) for size in shape[1:3])
    return lax.pad(y, np.array(0, y.dtype), [(0, 0, 0), rows, columns, (0, 0, 0)])


def _taps(padded: Array, size: int, dilation: int, stride: int) -> list[Array]:
    channels, rows, columns, batch = padded.shape
    span = (size - 1) * dilation
    return [
        lax.slice(padded, (0, i, j, 0), (channels, rows - span + i, columns - span + j, batch), (1, stride, stride, 1))
        for i, j in itertools.product(range(0, span + 1, dilation), repeat=2)
    ]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _correlate(padded: Array, kernel: Array, dilation: int, stride: int) -> Array:
    taps = _taps(padded, kernel.shape[1], dilation, stride)
    flat = kernel.reshape(len(kernel), -1, 1, 1)
    return total(lax.mul(tap, lax.slice_in_dim(flat, index, index + 1, axis=1)) for index, tap in enumerate(taps))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _kernel_gradient(padded: Array, cotangent: Array, size: int, dilation: int, stride: int) -> Array:
    """Sum cotangent times input for each tap.

    A reduction for each tap would read both arrays size**2 times, and XLA does not vectorise a variadic
    one. So one elementwise loop over (channel, row, tap, batch) sums along a row, unrolled and in cache,
    and only its small result is reduced.
    """
    channels, rows, columns, batch = cotangent.shape
    tiles = -(-columns // _LONGEST_UNROLL)
    unroll = -(-columns // tiles)
    spare = tiles * unroll - columns
    cotangent = jnp.pad(cotangent, [(0, 0), (0, 0), (0, spare), (0, 0)]).reshape(channels, rows * tiles, unroll, batch)
    padded = jnp.pad(padded, [(0, 0), (0, 0), (0, spare * stride), (0, 0)])

    starts = stride * np.array(list(itertools.product(range(rows), range(0, columns, unroll))))
    offsets = dilation * np.array(list(itertools.product(range(size), repeat=2)))
    index = (starts[:, None] + offsets).astype(np.int32)
    numbers = lax.GatherDimensionNumbers(offset_dims=(0, 3), collapsed_slice_dims=(1, 2), start_index_map=(1, 2))
    length = int(index[..., 1].max()) + 1

    def term(column: int) -> Array:
        # A gather of its own for each column: XLA would store a shared one instead of fusing it.
        shifted = lax.slice_in_dim(padded, column * stride, column * stride + length, axis=2)
        windows = lax.gather(shifted, index, numbers, (channels, 1, 1, batch), mode="promise_in_bounds")
        return lax.mul(windows, lax.slice_in_dim(cotangent, column, column + 1, axis=2))

    partial = fence(total(map(term, range(unroll))))
    return partial.sum(axis=(1, 3), dtype=jnp.float32).astype(padded.dtype).reshape(channels, size, size)


def depthwise(x: Array, kernel: Array, dilation: int, stride: int) -> Array:
    """Filter each channel with its own (size, size) kernel."""
    size = kernel.shape[1]
    reach, shape = size // 2 * dilation, x.shape

    def forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
        padded = _padded(x, reach)
        return apart(lambda: _correlate(padded, kernel, dilation, stride), kernel[0, 0, 0]), (padded, kernel)

    def backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
        padded, kernel = saved
        to_input = _correlate(_spread(cotangent, shape, reach, stride), kernel[:, ::-1, ::-1], dilation, 1)
        return to_input, _kernel_gradient(padded, cotangent, size, dilation, stride)

    apply = jax.custom_vjp(lambda x, kernel: forward(x, kernel)[0])
    apply.defvjp(forward, backward)
    return apply(x, kernel)


def dense(x: Array, kernel: Array, stride: int) -> Array:
    """An ordinary convolution with an (out, in, 3, 3) kernel."""
    if stride == 1 and len(x) > _FEW_CHANNELS:
        return winograd.convolve(x, kernel)
    patches = jnp.stack(_taps(_padded(x, 1), 3, 1, stride), axis=1)
    product = kernel.reshape(len(kernel), -1) @ patches.reshape(9 * len(x), -1)
    return product.reshape(len(kernel), *patches.shape[2:])


def sum_pool(x: Array, stride: int) -> Array:
    """The sum of each 3x3 window."""
    shape = x.shape

    def forward(x: Array) -> Array:
        return total(_taps(_padded(x, 1), 3, 1, stride))

    def backward(_: None, cotangent: Array) -> tuple[Array]:
        return (total(_taps(_spread(cotangent, shape, 1, stride), 3, 1, 1)),)

    apply = jax.custom_vjp(forward)
    apply.defvjp(lambda x: (forward(x), None), backward)
    return apply(x)


def max_pool(x: Array, stride: int) -> Array:
    """The maximum of each 3x3 window. Its gradient goes to the first of equal maxima, as `lax`'s does."""
    shape = x.shape

    def forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
        padded = _padded(x, 1, -np.inf)
        maximum = functools.reduce(lax.max, _taps(padded, 3, 1, stride))
        return maximum, (padded, maximum)

    def backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
        padded, maximum = saved
        winner = jnp.zeros_like(maximum)
        for index, tap in enumerate(reversed(_taps(padded, 3, 1, stride))):
            winner = lax.select(lax.eq(tap, maximum), lax.full_like(winner, index), winner)
        winners, cotangents = (_taps(_spread(y, shape, 1, stride), 3, 1, 1) for y in (winner, cotangent))
        zero = lax.full_like(cotangents[0], 0)
        return (total(lax.select(winners[index] == index, cotangents[index], zero) for index in range(9)),)

    apply = jax.custom_vjp(lambda x: forward(x)[0])
    apply.defvjp(forward, backward)
    return apply(x)
