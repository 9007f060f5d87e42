"""Batch normalisation of (channel, row, column, batch) arrays. Statistics are values, never hidden state."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

EPSILON = 1e-5
#: In place of given statistics, asks for the batch's own. It lets one compiled pass calibrate and infer.
UNMEASURED = -1.0


class Moments(NamedTuple):
    """Where a layer's statistics come from. Each is (2, channels): the mean and the variance.

    Attributes:
        given: Fixed statistics, for inference. None, or filled with `UNMEASURED`, in training.
        replayed: What the forward pass used, so that a recomputation need not measure again.
    """

    given: Array | None = None
    replayed: Array | None = None


def _mean(x: Array, axis: str | None) -> Array:
    mean = x.reshape(len(x), -1).mean(axis=1)
    return mean if axis is None else lax.pmean(mean, axis)


def _by_channel(values: Array) -> Array:
    return values.reshape(-1, 1, 1, 1)


def _measure(x: Array, axis: str | None) -> Array:
    mean = _mean(x, axis)
    return jnp.stack([mean, _mean(jnp.square(x - _by_channel(mean)), axis)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def _normalise(x: Array, scale: Array, offset: Array, statistics: Array, own: Array, axis: str | None) -> Array:
    mean, variance = statistics
    return (x - _by_channel(mean)) * _by_channel(scale * lax.rsqrt(variance + EPSILON)) + _by_channel(offset)


def _forward(
    x: Array, scale: Array, offset: Array, statistics: Array, own: Array, axis: str | None
) -> tuple[Array, tuple[Array, ...]]:
    return _normalise.fun(x, scale, offset, statistics, own, axis), (x, scale, statistics, own)


def _backward(axis: str | None, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array | None, ...]:
    x, scale, (mean, variance), own = saved
    inverse = lax.rsqrt(variance + EPSILON)
    centred = x - _by_channel(mean)
    count = x.size // len(x)
    local = jnp.stack([_mean(cotangent, None), _mean(cotangent * centred, None) * inverse])
    # Statistics measured on the batch depend on x; given ones do not.
    shift, stretch = own * (local if axis is None else lax.pmean(local, axis))
    to_x = (cotangent - _by_channel(shift) - centred * _by_channel(stretch * inverse)) * _by_channel(scale * inverse)
    return to_x, local[1] * count, local[0] * count, None, None


_normalise.defvjp(_forward, _backward)


def batch_norm(x: Array, weights: dict[str, Array], moments: Moments, axis: str | None) -> tuple[Array, Array]:
    """The normalised array and the statistics used. `weights` may hold a `scale` and an `offset`."""
    precise = x.astype(jnp.float32)
    own = jnp.asarray(True) if moments.given is None else moments.given[1, 0] == UNMEASURED
    statistics = moments.replayed
    if statistics is None:
        statistics = _measure(lax.stop_gradient(precise), axis)
        if moments.given is not None:
            statistics = jnp.where(own, statistics, moments.given)
    scale = weights.get("scale", jnp.ones(len(x), jnp.float32))
    offset = weights.get("offset", jnp.zeros(len(x), jnp.float32))
    return _normalise(precise, scale, offset, statistics, own.astype(jnp.float32), axis).astype(x.dtype), statistics
