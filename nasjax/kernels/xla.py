"""The kernels that XLA compiles itself, on (channel, row, column, batch) arrays."""

import dataclasses
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.kernels import tuned
from nasjax.kernels.batch_norm import batch_norm
from nasjax.kernels.interface import BatchNorm
from nasjax.kernels.kinds import Kind
from nasjax.kernels.window import Window


@jax.custom_vjp
def relu(x: Array) -> Array:
    # A select, not a maximum: see `fusion.fence`.
    return jnp.where(x < 0, 0, x)


# Keeps the input, which is at hand anyway, where `jax.nn.relu` would store a mask.
relu.defvjp(lambda x: (relu.fun(x), x), lambda x, cotangent: (jnp.where(x > 0, cotangent, 0),))


def pointwise(x: Array, kernel: Array, stride: int = 1) -> Array:
    """A 1x1 convolution with an (out, in) kernel."""
    x = lax.slice(x, (0,) * 4, x.shape, (1, stride, stride, 1))
    return (kernel.astype(x.dtype) @ x.reshape(len(x), -1)).reshape(len(kernel), *x.shape[1:])


def shifted(x: Array) -> Array:
    """Up and left by one pixel, with zeros past the edge. It suits any kernels' arrays."""
    return lax.pad(x, np.array(0, x.dtype), [(0, 0, 0)] * (x.ndim - 3) + [(-1, 1, 0), (-1, 1, 0), (0, 0, 0)])


def _pixels_inside(window: Window, height: int, width: int) -> np.ndarray:
    """For each output, how many of its window's pixels are not padding."""
    counts = []
    for size, taps, (before, _) in zip((height, width), window[:2], window.padding(height, width), strict=True):
        first = np.arange(0, size, window.stride) - before
        counts.append(np.minimum(first + taps, size) - np.maximum(first, 0))
    return np.outer(*counts)


@dataclasses.dataclass(frozen=True)
class XlaKernels:
    """The `Kernels` that work on every platform.

    Attributes:
        filters: The module `plain` or `tuned`.
        precision: The type of the activations.
        data_axis: The mesh axis over which the batch is divided, so that statistics span it.
    """

    filters: ModuleType
    precision: str = "float32"
    data_axis: str | None = None

    def from_images(self, images: Array) -> Array:
        return jnp.transpose(images, (3, 1, 2, 0)).astype(self.precision)

    def array(self, x: Array, plus: Array | None = None) -> Array:
        return x if plus is None else x + plus

    def channels_first(self, x: Array) -> Array:
        return x

    def relu(self, x: Array) -> Array:
        return relu(x)

    def hard_swish(self, x: Array) -> Array:
        return jax.nn.hard_swish(x)

    def gated(self, x: Array, gate: Array) -> Array:
        return x * gate.astype(x.dtype)[:, None, None]

    def normalise(self, x: Array, norm: BatchNorm | None) -> tuple[Array, Any]:
        return (x, None) if norm is None else batch_norm(x, norm.weights, norm.moments, self.data_axis)

    def filter(
        self, kind: Kind, x: Array, window: Window, kernel: Array | None = None, norm: BatchNorm | None = None
    ) -> tuple[Array, Any]:
        if kernel is not None:
            y = self._convolve(kind, x, window, kernel)
        elif kind == Kind.MAX_POOL:
            # The gradient of XLA's own is a scatter, which is slow on every platform.
            y = tuned.max_pool(x, window)
        else:
            shares = (1 / _pixels_inside(window, *x.shape[1:3])).astype(x.dtype)
            y = self.filters.sum_pool(x, window) * shares[None, :, :, None]
        return self.normalise(y, norm)

    def _convolve(self, kind: Kind, x: Array, window: Window, kernel: Array) -> Array:
        if kernel.ndim > 2:
            top, left = (kernel.shape[-2] - window.height) // 2, (kernel.shape[-1] - window.width) // 2
            kernel = kernel[..., top : top + window.height, left : left + window.width]
        if kind == Kind.DEPTHWISE:
            return self.filters.depthwise(x, kernel.astype(x.dtype), window)
        if window[:2] == (1, 1):
            return pointwise(x, kernel.reshape(kernel.shape[:2]), window.stride)
        return self.filters.dense(x, kernel.astype(x.dtype), window)

    def factorized_reduce(self, x: Array, kernel: Array, norm: BatchNorm | None) -> tuple[Array, Any]:
        half = len(kernel) // 2
        halves = pointwise(x, kernel[:half], 2), pointwise(shifted(x), kernel[half:], 2)
        return self.normalise(jnp.concatenate(halves), norm)

    def scale_examples(self, x: Array, factors: Array) -> Array:
        return x * factors.astype(x.dtype).reshape(1, 1, 1, -1)

    def global_average(self, x: Array) -> Array:
        return x.astype(jnp.float32).mean(axis=(1, 2))
