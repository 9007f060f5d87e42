"""The operations that networks are made of, on (channel, row, column, batch) arrays."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.kernels.lowering import Context

Weights = dict[str, Array]


@jax.custom_vjp
def relu(x: Array) -> Array:
    # A select, not a maximum: see `fusion.fence`.
    return jnp.where(x < 0, 0, x)


# Keeps the input, which is at hand anyway, where `jax.nn.relu` would store a mask.
relu.defvjp(lambda x: (relu.fun(x), x), lambda x, cotangent: (jnp.where(x > 0, cotangent, 0),))


def pointwise(x: Array, kernel: Array) -> Array:
    """A 1x1 convolution with an (out, in) kernel."""
    return (kernel.astype(x.dtype) @ x.reshape(len(x), -1)).reshape(len(kernel), *x.shape[1:])


def depthwise(x: Array, kernel: Array, size: int, dilation: int, stride: int, context: Context) -> Array:
    """A depthwise convolution with the central (size, size) taps of the stored kernel."""
    taps = slice((kernel.shape[1] - size) // 2, (kernel.shape[1] + size) // 2)
    return context.kernels.depthwise(x, kernel[:, taps, taps].astype(x.dtype), dilation, stride)


def dense(x: Array, kernel: Array, stride: int, context: Context) -> Array:
    """A 3x3 convolution with an (out, in, 3, 3) kernel."""
    return context.kernels.dense(x, kernel.astype(x.dtype), stride)


def subsample(x: Array, stride: int) -> Array:
    return jax.lax.slice(x, (0,) * 4, x.shape, (1, stride, stride, 1))


def factorized_reduce(x: Array, kernel: Array) -> Array:
    """Two half-width 1x1 convolutions of stride 2, the second offset by one pixel, with zeros past the edge."""
    half = len(kernel) // 2
    shifted = jax.lax.pad(x, np.array(0, x.dtype), [(0, 0, 0), (-1, 1, 0), (-1, 1, 0), (0, 0, 0)])
    return jnp.concatenate([pointwise(subsample(x, 2), kernel[:half]), pointwise(subsample(shifted, 2), kernel[half:])])


def pool(x: Array, maximum: bool, stride: int, context: Context) -> Array:
    """3x3 pooling. Padding is not counted in an average."""
    if maximum:
        return context.kernels.max_pool(x, stride)
    rows, columns = (np.convolve(np.ones(size), np.ones(3))[1:-1:stride] for size in x.shape[1:3])
    return context.kernels.sum_pool(x, stride) * (1 / np.outer(rows, columns)).astype(x.dtype)[None, :, :, None]


def halving_average(x: Array) -> Array:
    """2x2 averages with stride 2. At an odd edge, the average of what is there."""
    x = jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)], mode="edge")
    return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).mean(axis=(2, 4))


def linear(x: Array, weights: Weights) -> Array:
    """A fully connected layer on (features, batch)."""
    return weights["kernel"] @ x + weights["offset"][:, None]
