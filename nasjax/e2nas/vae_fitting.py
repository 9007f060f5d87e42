"""Training the graph VAE."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from nasjax.compiling import bound
from nasjax.core.network import Parameters
from nasjax.e2nas.vae import GraphVAE
from nasjax.errors import require_positive

_BATCH, _RATE, _KL_WEIGHT, _NOISE = 64, 4e-3, 0.005, 0.3
_STANDARDISING = 2048


class Fitting(NamedTuple):
    weights: Parameters
    optimiser: optax.OptState
    key: Array
    step: Array
    steps: Array


def _optimiser(steps: Array) -> optax.GradientTransformation:
    def schedule(step: Array) -> Array:
        return _RATE * jnp.minimum((step + 1) / 100, 1) * jnp.minimum(2 * (1 - step / steps), 1)

    return optax.chain(optax.clip_by_global_norm(5), optax.adam(schedule, b2=0.99))


def _draw(vae: GraphVAE, key: Array, count: int, archs: Array | None) -> Array:
    if archs is None:
        return jax.vmap(vae.space.sample)(jax.random.split(key, count))
    archs = jnp.asarray(archs)
    chex.assert_shape(archs, (None, len(vae.space.sizes)))
    return archs[jax.random.randint(key, (count,), 0, len(archs))]


def start(vae: GraphVAE, key: Array, steps: Array | int) -> Fitting:
    weights = vae.init(key)
    return Fitting(
        weights, _optimiser(jnp.int32(steps)).init(weights), jax.random.fold_in(key, 1), jnp.int32(0), jnp.int32(steps)
    )


def advance(vae: GraphVAE, fitting: Fitting, count: Array | int, archs: Array | None = None) -> Fitting:
    """Take up to `count` more steps down the teacher-forced cross-entropy plus 0.005 KL."""
    optimiser = _optimiser(fitting.steps)

    def loss(weights: Parameters, arch: Array, noise: Array) -> Array:
        mean, log_variance = vae.posterior(weights, arch)
        logits = vae.logits(weights, mean + _NOISE * jnp.exp(log_variance / 2) * noise, arch)
        divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum() / 2
        return optax.softmax_cross_entropy_with_integer_labels(logits, arch).sum() + _KL_WEIGHT * divergence

    def step(_: Array, fitting: Fitting) -> Fitting:
        batch_key, noise_key = jax.random.split(jax.random.fold_in(fitting.key, fitting.step))
        batch = _draw(vae, batch_key, _BATCH, archs), jax.random.normal(noise_key, (_BATCH, vae.size))
        gradient = jax.grad(lambda weights: jax.vmap(loss, (None, 0, 0))(weights, *batch).mean())(fitting.weights)
        gradient["standard"] = jax.tree.map(jnp.zeros_like, gradient["standard"])
        updates, moments = optimiser.update(gradient, fitting.optimiser)
        return fitting._replace(
            weights=optax.apply_updates(fitting.weights, updates), optimiser=moments, step=fitting.step + 1
        )

    return lax.fori_loop(0, jnp.minimum(count, fitting.steps - fitting.step), step, fitting)


def finish(vae: GraphVAE, fitting: Fitting, archs: Array | None = None) -> Parameters:
    """Return the weights, with the mean and the spread that standardise the codes."""
    codes = vae.encode(fitting.weights, _draw(vae, fitting.key, _STANDARDISING, archs))
    return fitting.weights | {"standard": {"mean": codes.mean(axis=0), "spread": codes.std(axis=0) + 1e-6}}


def fit_vae(vae: GraphVAE, key: Array, *, steps: int = 1500, archs: Array | None = None) -> Parameters:
    """Train a VAE to reconstruct architectures. It needs no scores.

    Args:
        vae: The model.
        key: Decides the initial weights, the batches and the noise.
        steps: Updates, each on 64 architectures.
        archs: (n, length) those to train on. None is fresh draws from the space.

    Returns:
        The weights, with the mean and spread that standardise the codes.
    """
    require_positive(steps=steps)
    return jax.jit(bound(_fitted, vae, steps))(key, archs)


def _fitted(vae: GraphVAE, steps: int, key: Array, archs: Array | None) -> Parameters:
    return finish(vae, advance(vae, start(vae, key, steps), steps, archs), archs)
