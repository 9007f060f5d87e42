import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nasjax.networks import RecurrentNetwork
from nasjax.spaces import Recurrent
from tests.helpers import assert_close

TEXTS = ["sigmoid relu~0 identity~1 tanh~1 relu~0", "relu identity~0 sigmoid~1"]


def plain(xp, text, weights, tokens, hidden, masks, normalise):
    def sigmoid(x):
        return 1 / (1 + xp.exp(-x))

    activations = {"tanh": xp.tanh, "relu": lambda x: xp.maximum(x, 0), "identity": lambda x: x, "sigmoid": sigmoid}
    nodes, cell, logits = [token.partition("~")[::2] for token in text.split()], weights["cell"], []
    for words in tokens:
        states = []
        for index, (name, source) in enumerate(nodes):
            if index:
                read = states[int(source)]
                product = read @ cell["nodes"][index]
            else:
                read, joined = hidden, xp.hstack([weights["words"]["embedding"][words] * masks[0], hidden * masks[1]])
                product = joined @ xp.vstack([cell["input"], cell["nodes"][0]])
            update, gate = xp.split(product, 2, axis=1)
            state = read + sigmoid(gate) * (activations[name](update) - read)
            states.append(
                state / xp.maximum(xp.sqrt((state**2).mean(axis=1, keepdims=True)), 1) if normalise else state
            )
        leaves = [state for index, state in enumerate(states) if str(index) not in [source for _, source in nodes]]
        hidden = sum(leaves) / len(leaves)
        logits.append((hidden * masks[2]) @ weights["words"]["embedding"].T + weights["words"]["offset"][None])
    return xp.stack(logits), hidden


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("text", TEXTS)
def test_the_cell_equals_numpy_and_its_gradient_plain_autodiff(text, shared):
    network, rng = (
        RecurrentNetwork(space=Recurrent(5, 3), hidden=6, vocabulary=11, shared=shared),
        np.random.default_rng(0),
    )
    arch = network.space.parse(text)
    weights = jax.tree.map(
        lambda leaf: rng.normal(0, 0.6, leaf.shape), jax.eval_shape(network.init, jax.random.key(0), arch)
    )
    inputs = rng.integers(0, 11, (3, 2)), 2 * rng.normal(size=(2, 6)), 2.0 * (rng.random((3, 2, 6)) > 0.3)
    assert_close(jax.jit(network.apply)(weights, arch, *inputs), plain(np, text, weights, *inputs, shared), 1e-4)
    ours = jax.jit(jax.grad(lambda weights: jnp.sin(network.apply(weights, arch, *inputs)[0]).sum()))(weights)
    assert_close(
        ours,
        jax.jit(jax.grad(lambda weights: jnp.sin(plain(jnp, text, weights, *inputs, shared)[0]).sum()))(weights),
        1e-3,
    )
    nodes = len(text.split())
    assert network.costs(arch).params == sum(leaf.size for leaf in jax.tree.leaves(weights)) - (5 - nodes) * 72
