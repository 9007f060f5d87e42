"""Putting sounds into a room: at any moment, in noise, and from near or far.

Independent sounds add in their power, so this works on the stored spectrograms and needs no transform in a step.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.data.dataset import Split
from nasjax.graph.spectra import FLOOR, Bands, hann

#: In decibels: the gains, and how far the noise lies under a sound's mean power.
GAINS, _UNDER = (-36.0, 10.0), (-5.0, 30.0)
#: The shares of the examples that get a gain, noise, and a move. The rest keep classes apart that differ in those.
_AMPLIFIED, _NOISY, _MOVED = 0.6, 0.6, 0.25
#: As shares of the window: the most by which a sound is stretched, bent in time, shifted, and moved in a stream.
_STRETCH, _BEND, _NEAR, _FAR = 0.22, 0.035, 1 / 12, 0.8
#: A frame is part of an event if it has this share of the loudest one's power. An event leaves a fifth of them out.
_AUDIBLE, _LONGEST_EVENT = 0.01, 0.8
#: An event's label fades into the background as the share of it that is in the window falls from the second.
_KEPT = (0.7, 0.93)
#: The share of the examples that get another voice and microphone, and the most of the bands that it moves and mutes.
_RECOLOURED, _WARP, _NOTCH = 0.6, 0.07, 0.12
#: Made-up noise falls with a power of the frequency, and has so many ripples of colour and of loudness.
_SLOPES, _RIPPLES, _WHITE_FRAMES = (-2.5, 0.7), 4, 512

#: A batch shares so many noises, since drawing them takes longer than the rest.
_NOISES = 16


@functools.lru_cache(maxsize=8)
def _white(frame: int, hop: int, bands: Bands) -> np.ndarray:
    """Compute the (frames, bands) powers of white noise."""
    samples = np.random.default_rng(0).standard_normal(frame + hop * (_WHITE_FRAMES - 1))
    frames = np.lib.stride_tricks.sliding_window_view(samples, frame)[::hop]
    return (np.abs(np.fft.rfft(frames * hann(frame)[None])) ** 2 @ bands.bank(frame)).astype(np.float32)


def _between(ends: tuple[float, float], draws: Array) -> Array:
    return ends[0] + (ends[1] - ends[0]) * draws


def _ripples(key: Array, count: int, length: int) -> Array:
    """Draw (count, length) smooth curves, each of a random depth."""
    waves = np.cos(np.pi * np.outer(np.arange(1, _RIPPLES + 1), np.linspace(0, 1, length)))
    draws = jax.random.uniform(key, (count, _RIPPLES + 1))
    return draws[:, :1] * ((2 * draws[:, 1:] - 1) @ waves)


def _recoloured(key: Array, powers: Array) -> Array:
    """Move and weigh the bands of (count, frames, bands) powers, as another voice and another microphone do."""
    (count, _, bands), (of_draws, of_ripples) = powers.shape, jax.random.split(key)
    chosen, warp, middle, width = jax.random.uniform(of_draws, (4, count, 1, 1))
    is_chosen, places = chosen < _RECOLOURED, np.arange(bands).reshape(1, 1, -1)
    sources = jnp.clip(places + is_chosen * (2 * warp - 1) * _WARP * np.minimum(2 * places, bands), 0, bands - 1)
    shares = jnp.maximum(1 - jnp.abs(sources - places.reshape(1, -1, 1)), 0)
    shares *= jnp.where(is_chosen & (jnp.abs(places / bands - middle) < _NOTCH * width / 2), 0.01, 1)
    return powers @ (shares * jnp.exp(is_chosen * _ripples(of_ripples, count, bands)[:, None]))


class Room(NamedTuple):
    """A spectrogram's form, and the classes that are no event.

    Attributes:
        is_log: Whether the features are the powers' logarithms, and not their eighth roots.
        background: The labels that an event gets when it is out of the window. Without any, all classes share them.
        noises: Those of them whose examples are mixed into the others.
    """

    frame: int
    hop: int
    bands: Bands
    is_log: bool
    background: tuple[int, ...] = ()
    noises: tuple[int, ...] = ()

    def _powers(self, features: Array) -> Array:
        return jnp.maximum((jnp.exp(features) if self.is_log else features**8) - FLOOR, 0)

    def _noise(self, key: Array, count: int, split: Split) -> Array:
        """Draw (count, frames, bands) noises of a mean power of one: made up, or the user's, and recoloured."""
        keys, (frames, channels) = jax.random.split(key, 4), split.images.shape[2:]
        slope, start, kind = jax.random.uniform(keys[0], (3, count, 1))
        rows = ((start * _WHITE_FRAMES).astype(jnp.int32) + np.arange(frames)[None]) % _WHITE_FRAMES
        tilt = jnp.exp(_between(_SLOPES, slope) * np.log(self.bands.edges[None, 1:-1]))
        noise = jnp.asarray(_white(self.frame, self.hop, self.bands))[rows] * tilt[:, None]
        noise = jnp.tile(noise, (1, 1, channels // self.bands.count))
        if self.noises:
            is_noise = jnp.isin(jnp.asarray(split.labels), np.array(self.noises))
            chosen = jax.random.choice(keys[1], len(is_noise), (count,), p=is_noise / jnp.maximum(is_noise.sum(), 1))
            recorded = self._powers(jnp.asarray(split.images)[chosen, 0])
            noise = jnp.where((kind[..., None] < 0.4) & is_noise.any(), recorded, noise)
        colour, swell = jnp.exp(_ripples(keys[2], count, channels)), jnp.exp(_ripples(keys[3], count, frames) / 2)
        noise *= colour[:, None] * swell[..., None]
        return noise / (noise.mean(axis=(1, 2), keepdims=True) + 1e-20)

    def _moved(self, powers: Array, draws: Array) -> tuple[Array, Array]:
        """Stretch and shift each sound a little, and move some short events as a stream does, even out of the window.

        Also give the share that each label keeps.
        """
        (last, loudness), (chosen, shift, stretch, bend, phase) = (
            (powers.shape[1] - 1, powers.sum(axis=2)),
            draws[..., None],
        )
        is_audible = loudness > _AUDIBLE * loudness.max(axis=1, keepdims=True)
        is_moved = (chosen < _MOVED) & (is_audible.mean(axis=1, keepdims=True) < _LONGEST_EVENT)
        pace, shift = jnp.exp(_STRETCH * (2 * stretch - 1)), (2 * shift - 1) * jnp.where(is_moved, _FAR, _NEAR)
        times = np.linspace(-0.5, 0.5, last + 1)[None]
        times = times + _BEND * bend * jnp.sin(2 * np.pi * (2 * times + phase))
        sources = jnp.rint(last * (times * pace + 0.5 + shift)).astype(jnp.int32)
        mirrored = last - jnp.abs(last - jnp.abs(sources))
        rows = jnp.where(is_moved & (sources != mirrored), loudness.argmin(axis=1, keepdims=True), mirrored)
        is_inside = (np.arange(last + 1)[None] >= sources[:, :1]) & (np.arange(last + 1)[None] <= sources[:, -1:])
        kept = (is_audible & is_inside).sum(axis=1, keepdims=True) / jnp.maximum(
            is_audible.sum(axis=1, keepdims=True), 1
        )
        share = jnp.where(is_moved, jnp.interp(kept, np.array(_KEPT), np.array([0.0, 1.0])), 1)
        return jax.vmap(lambda sound, taken: sound[taken])(powers, rows), share

    def apply(self, key: Array, features: Array, labels: Array, split: Split, classes: int) -> tuple[Array, Array]:
        """Change (batch, 1, frames, bands) unscaled features of the `split`. Give them with each class's share."""
        of_draws, of_noise, of_colour = jax.random.split(key, 3)
        draws = jax.random.uniform(of_draws, (9, len(features)))
        powers = _recoloured(of_colour, self._powers(features[:, 0]))
        under = jnp.where(draws[6] < _NOISY, 10 ** (-_between(_UNDER, draws[7]) / 10), 0) * powers.mean(axis=(1, 2))
        gain = jnp.where(draws[8] < _AMPLIFIED, 10 ** (_between(GAINS, draws[5]) / 10), 1)
        powers, share = self._moved(powers, draws[:5])
        noise = self._noise(of_noise, _NOISES, split)[np.arange(len(powers)) % _NOISES]
        powers = gain[:, None, None] * (powers + under[:, None, None] * noise)
        nothing = np.isin(np.arange(classes), self.background or range(classes))[None]
        labels = share * jax.nn.one_hot(labels, classes) + (1 - share) * nothing / nothing.sum()
        return (jnp.log(powers + FLOOR) if self.is_log else (powers + FLOOR) ** 0.125)[:, None], labels
