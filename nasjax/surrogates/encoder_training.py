"""Training an encoder to predict accuracy, as BONAS does in each round."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from nasjax.spaces.space import Graph
from nasjax.surrogates.encoders import Encoder

_BATCH = 128
_EMBEDDING_BATCH = 500


def weighted_loss(predicted: Array, accuracies: Array, mask: Array) -> Array:
    """The mean squared error, each weighted by (e^t - 1) / (e - 1) so that good cells count most."""
    errors = jnp.expm1(accuracies) / (math.e - 1) * (predicted - accuracies) ** 2
    return jnp.where(mask, errors, 0).sum() / jnp.maximum(mask.sum(), 1)


def fit_encoder(
    encoder: Encoder, key: Array, graphs: Graph, accuracies: Array, mask: Array | None = None, *, epochs: int = 100
) -> Any:
    """Fresh variables, trained through a linear head and a sigmoid with Adam. Accuracies are in [0, 1]."""
    mask = jnp.ones(len(accuracies), bool) if mask is None else mask
    accuracies, size = jnp.where(mask, accuracies, 0), min(_BATCH, len(mask))
    init_key, head_key, order_key = jax.random.split(key, 3)
    variables = encoder.init(init_key, jax.tree.map(lambda leaf: leaf[:1], graphs))
    head = jax.random.uniform(head_key, (encoder.width,), minval=-1) / math.sqrt(encoder.width)
    # One vector makes the optimiser one loop.
    flat, unflatten = ravel_pytree((variables["params"], head, jnp.zeros(())))
    optimiser = optax.adam(1e-3)

    def measuring(params: Any, graphs: Graph, counted: Array) -> tuple[Array, Any]:
        return encoder.apply({**variables, "params": params}, graphs, counted, mutable=["statistics"])

    def loss(flat: Array, rows: Array, counted: Array) -> Array:
        params, head, bias = unflatten(flat)
        embeddings, _ = measuring(params, jax.tree.map(lambda leaf: leaf[rows], graphs), counted)
        return weighted_loss(jax.nn.sigmoid(embeddings @ head + bias), accuracies[rows], counted)

    def epoch(carry: Any, key: Array) -> tuple[Any, None]:
        order = jnp.pad(jnp.argsort(jnp.where(mask, jax.random.uniform(key, mask.shape), 2)), (0, size))

        def step(index: Array, carry: Any) -> Any:
            positions = index * size + jnp.arange(size)
            updates, moments = optimiser.update(
                jax.grad(loss)(carry[0], order[positions], positions < mask.sum()), carry[1]
            )
            return carry[0] + updates, moments

        return lax.fori_loop(0, -(-mask.sum() // size), step, carry), None

    (flat, _), _ = lax.scan(epoch, (flat, optimiser.init(flat)), jax.random.split(order_key, epochs))
    params = unflatten(flat)[0]
    # Fixed statistics keep a candidate's embedding independent of the rest of the pool.
    return {"params": params, **measuring(params, graphs, mask)[1]}


def embed(encoder: Encoder, variables: Any, graphs: Graph) -> Array:
    """(graphs, width) embeddings."""
    count = len(graphs.mask)
    pieces = -(-count // _EMBEDDING_BATCH)
    size = -(-count // pieces)
    rows = jnp.minimum(jnp.arange(pieces * size), count - 1).reshape(pieces, size)
    embeddings = lax.map(lambda piece: encoder.apply(variables, jax.tree.map(lambda leaf: leaf[piece], graphs)), rows)
    return embeddings.reshape(pieces * size, -1)[:count]
