"""Augmenting a batch of signals, or of their spectrograms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.training.room import Room


def turned(x: Array, vectors: Array, channels: int) -> Array:
    """Turn each three of the first `channels` of (batch, 1, steps, channels) about (batch, 3) rotation vectors."""
    angles = jnp.linalg.norm(vectors, axis=1).reshape(-1, 1, 1, 1, 1) + 1e-12
    axes, points = vectors.reshape(-1, 1, 1, 1, 3) / angles, x[..., :channels].reshape(*x.shape[:3], -1, 3)
    along = axes * (axes * points).sum(axis=4, keepdims=True)
    points = along + (points - along) * jnp.cos(angles) + jnp.cross(axes, points) * jnp.sin(angles)
    return jnp.concatenate([points.reshape(*x.shape[:3], -1), x[..., channels:]], axis=3)


class SignalChanges(NamedTuple):
    """The most that each kind of augmentation changes a signal. Sizes are in standard deviations.

    Attributes:
        stretch: The share by which time is stretched or squeezed.
        gain: The share by which the signal is made louder or quieter.
        level: An offset of all channels, which in a logarithmic spectrogram is a gain.
        noise: The size of the white noise that is added.
        tilt: In radians about each axis, a turn of every three of the first `tilted` channels, as of a worn sensor.
        offset: Of each of the first `shifted` channels, as from another wearer or another sensor.
        room: For a sound's spectrogram. It comes first, before the features are scaled.
    """

    stretch: float = 0.0
    gain: float = 0.0
    level: float = 0.0
    noise: float = 0.0
    tilt: float = 0.0
    offset: float = 0.0
    tilted: int = 0
    shifted: int = 0
    room: Room | None = None

    def summary(self) -> dict[str, float]:
        """Give the sizes for `result.json`."""
        sizes = {name: size for name, size in self._asdict().items() if isinstance(size, float)}
        return sizes | {"room": self.room is not None}

    def apply(self, key: Array, x: Array) -> Array:
        """Augment (batch, 1, steps, channels) normalised signals."""
        count, _, steps, channels = x.shape
        keys = jax.random.split(key, 4)
        draws = jax.random.uniform(keys[0], (4, count, 1, 1, 1))
        signed, times = 2 * draws - 1, np.arange(steps).reshape(1, 1, -1, 1)
        if self.stretch:
            places = jnp.abs(jnp.rint((times - steps / 2) * jnp.exp(self.stretch * signed[0]) + steps / 2))
            places = (steps - 1 - jnp.abs(steps - 1 - places)).astype(jnp.int32)
            x = jax.vmap(lambda signal, rows: signal[:, rows.reshape(-1)])(x, places)
        if self.tilt:
            x = turned(x, jax.random.uniform(keys[1], (count, 3), minval=-self.tilt, maxval=self.tilt), self.tilted)
        if self.offset:
            reach = self.offset * (np.arange(channels) < self.shifted).reshape(1, 1, 1, -1)
            x += reach * jax.random.uniform(keys[2], (count, 1, 1, channels), minval=-1)
        x = x * jnp.exp(self.gain * signed[1]) + self.level * signed[2]
        if self.noise:
            # Examples share a few draws of noise, since drawing takes longer than the rest.
            x += self.noise * draws[3] * jax.random.normal(keys[3], (4, 1, steps, channels))[np.arange(count) % 4]
        return x
