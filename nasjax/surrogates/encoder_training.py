"""Training an encoder to predict accuracy, as BONAS does in each round."""

import math
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.typing import VariableDict
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from nasjax.compiling import bound
from nasjax.core.space import Graph
from nasjax.errors import InputError
from nasjax.surrogates.encoders import Encoder
from nasjax.surrogates.regression import checked_accuracies, matmul

_BATCH = 128
_EMBEDDING_BATCH = 500


def weighted_loss(predicted: Array, accuracies: Array, mask: Array) -> Array:
    """Compute the mean squared error, with weights (e^t - 1) / (e - 1) so that good cells count most."""
    errors = jnp.expm1(accuracies) / (math.e - 1) * (predicted - accuracies) ** 2
    return jnp.where(mask, errors, 0).sum() / jnp.maximum(mask.sum(), 1)


def _check_graphs(graphs: Graph) -> None:
    chex.assert_rank(graphs.mask, 2)
    count, nodes = graphs.mask.shape
    chex.assert_shape([graphs.types, graphs.edges], [(count, nodes), (count, nodes, nodes)])


def fit_encoder(
    encoder: nn.Module, key: Array, graphs: Graph, accuracies: Array, mask: Array | None = None, *, epochs: int = 100
) -> VariableDict:
    """Train an encoder from scratch, through a linear head and a sigmoid, with Adam.

    Args:
        encoder: A `GCN`, `MLP` or `LSTM`, or your own module from a batch of graphs to (n, width) embeddings.
        key: Decides the initial weights and the order of the batches.
        graphs: With a leading axis of n, as `jax.vmap(space.graph)` gives them.
        accuracies: (n,) in [0, 1].
        mask: (n,) true for the rows to learn from. None is all.
        epochs: Passes over those rows.

    Returns:
        The encoder's variables, for `embed`.
    """
    accuracies = checked_accuracies(accuracies, mask)
    mask = jnp.ones(len(accuracies), bool) if mask is None else mask
    return jax.jit(bound(fitted_encoder, encoder, epochs=epochs))(key, graphs, accuracies, mask)


def fresh_variables(encoder: nn.Module, key: Array, graphs: Graph) -> VariableDict:
    """Draw an encoder's weights, and refuse a user's module that cannot be trained as one."""
    embeddings, variables = encoder.init_with_output(key, jax.tree.map(lambda leaf: leaf[:1], graphs))
    if jnp.shape(embeddings)[:-1] != (1,):
        raise InputError(
            f"An encoder must give (graphs, width) embeddings. For one graph it gave {jnp.shape(embeddings)}."
        )
    if "params" not in variables or "batch_stats" in variables:
        raise InputError("An encoder needs weights to train, and cannot have a batch norm. Use a layer norm.")
    return variables


def fitted_encoder(
    encoder: nn.Module, key: Array, graphs: Graph, accuracies: Array, mask: Array, epochs: int
) -> VariableDict:
    """Train an encoder from scratch on scores that are not checked, and so may lie outside [0, 1]."""
    _check_graphs(graphs)
    chex.assert_shape([accuracies, mask], (len(graphs.mask),))
    accuracies = jnp.where(mask, accuracies, 0)
    size = min(_BATCH, len(mask))
    init_key, head_key, order_key = jax.random.split(key, 3)
    variables = fresh_variables(encoder, init_key, graphs)
    width = jax.eval_shape(encoder.apply, variables, graphs).shape[1]
    head = jax.random.uniform(head_key, (width,), minval=-1) / math.sqrt(width)
    # One vector makes the optimiser one loop.
    flat, unflatten = ravel_pytree((variables["params"], head, jnp.zeros(())))
    optimiser = optax.adam(1e-3)

    def measuring(params: VariableDict, graphs: Graph, counted: Array) -> tuple[Array, Any]:
        inputs = (graphs, counted) if isinstance(encoder, Encoder) else (graphs,)
        return encoder.apply({**variables, "params": params}, *inputs, mutable=["statistics"])

    def loss(flat: Array, rows: Array, counted: Array) -> Array:
        params, head, bias = unflatten(flat)
        embeddings, _ = measuring(params, jax.tree.map(lambda leaf: leaf[rows], graphs), counted)
        return weighted_loss(jax.nn.sigmoid(matmul(embeddings, head) + bias), accuracies[rows], counted)

    def epoch(carry: tuple[Array, optax.OptState], key: Array) -> tuple[tuple[Array, optax.OptState], None]:
        order = jnp.pad(jnp.argsort(jnp.where(mask, jax.random.uniform(key, mask.shape), 2)), (0, size))

        def step(index: Array, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
            flat, moments = carry
            positions = index * size + jnp.arange(size)
            gradient = jax.grad(loss)(flat, order[positions], positions < mask.sum())
            updates, moments = optimiser.update(gradient, moments)
            return flat + updates, moments

        # An accelerator runs a loop of known length without waiting for the host.
        batches = 1 if size == len(mask) else (mask.sum() + size - 1) // size
        return lax.fori_loop(0, batches, step, carry), None

    (flat, _), _ = lax.scan(epoch, (flat, optimiser.init(flat)), jax.random.split(order_key, epochs))
    params = unflatten(flat)[0]
    # Fixed statistics keep a candidate's embedding independent of the rest of the pool.
    return {"params": params, **measuring(params, graphs, mask)[1]}


def embed(encoder: nn.Module, variables: VariableDict, graphs: Graph) -> Array:
    """Embed graphs, a few hundred at a time. A graph's embedding does not depend on the others.

    Args:
        encoder: A `GCN`, `MLP` or `LSTM`, or your own module from a batch of graphs to (n, width) embeddings.
        variables: From `fit_encoder`.
        graphs: With a leading axis of n, as `jax.vmap(space.graph)` gives them.

    Returns:
        (n, width) embeddings.
    """
    return jax.jit(bound(_embedded, encoder))(variables, graphs)


def _embedded(encoder: nn.Module, variables: VariableDict, graphs: Graph) -> Array:
    _check_graphs(graphs)
    count = len(graphs.mask)
    pieces = math.ceil(count / _EMBEDDING_BATCH)
    size = math.ceil(count / pieces)
    rows = jnp.minimum(jnp.arange(pieces * size), count - 1).reshape(pieces, size)
    embeddings = lax.map(lambda piece: encoder.apply(variables, jax.tree.map(lambda leaf: leaf[piece], graphs)), rows)
    return embeddings.reshape(pieces * size, -1)[:count]
