"""A softmax over a sample of the vocabulary. In a small model, the whole output layer is half of the work."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from nasjax.language.decoder import Arrays, Design, features, head_of
from nasjax.language.products import product

SAMPLED_WORDS = 4096
#: This share of the draws is spread evenly, since a cut model expects other words than the whole one.
_EVENLY = 0.05


class Words(NamedTuple):
    """Distinct tokens, each with the logarithm of how many of the vocabulary it stands for."""

    ids: Array
    log_weights: Array


def chances_for(expected: np.ndarray) -> np.ndarray:
    """Give each token's chance of being drawn, from how often it is expected. The common ones are always drawn."""
    if len(expected) <= SAMPLED_WORDS:
        return np.ones(len(expected), np.float32)
    shares = (1 - _EVENLY) * np.float64(expected) / expected.sum() + _EVENLY / len(expected)
    factor = scipy.optimize.brentq(
        lambda factor: np.minimum(factor * shares, 1).sum() - SAMPLED_WORDS, 0, 1 / shares.min()
    )
    return np.minimum(factor * shares, 1).astype(np.float32)


def drawn(key: Array, chances: Array) -> Words:
    """Draw by systematic sampling, which meets every chance with a fixed number of words."""
    points = jnp.arange(min(SAMPLED_WORDS, len(chances))) + jax.random.uniform(key, minval=0.01, maxval=0.99)
    ids = jnp.minimum(jnp.searchsorted(jnp.cumsum(chances), points), len(chances) - 1)
    return Words(ids, -jnp.log(chances[ids]))


def shared_by(rows: Array) -> Array:
    """Give the mean row of an output layer. It changes no probability, but rounded with GPT-2's, it drowns them."""
    return rows.mean(axis=0, keepdims=True)


def log_probabilities(design: Design, ends: Arrays, x: Array, targets: Array, words: Words, precision: str) -> Array:
    """Estimate the distribution over the true next token, which comes first, and the others that `words` stand for."""
    read, head = features(design, ends, x), head_of(ends)
    shared = shared_by(head[words.ids])
    others = product(read, (head[words.ids] - shared).astype(precision), 1) + words.log_weights[None, None]
    others = jnp.where(words.ids[None, None] == targets[..., None], -1e9, others)
    # The true token is rounded as the others are. A training would otherwise learn to profit from the difference.
    true = (jnp.float32(read.astype(precision)) * (head[targets] - shared[None]).astype(precision)).sum(
        axis=-1, keepdims=True
    )
    return jax.nn.log_softmax(jnp.concatenate([true, others], axis=-1))
