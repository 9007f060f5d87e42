"""Outputs of any layout, and statistics over several calls, beside the same sums in NumPy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nasjax.kernels.lowering import Context, Lowering
from nasjax.modules import Network, Splits, Task
from nasjax.modules.batching import in_batches
from tests.modules.test_true_scores import KEY, X, activation, module_of

SEQUENCES = X[:44].reshape(11, 4, 4)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.transpose(1, 0, 2),
        lambda x: {"last": x.transpose(1, 2, 0), "first": x[:, 0]},
        lambda x: x.reshape(-1, 4),
        lambda x: x.transpose(1, 0, 2).reshape(-1, 4),
        lambda x: (x, x.sum(axis=(0, 1))),
        lambda x: x[:, 0] @ x[:, 1].T,
        lambda x: (x * (x > 0)).sum() / (x > 0).sum(),
    ],
)
def test_batches_give_the_outputs_of_the_whole(model):
    found, wanted = jax.jit(in_batches(model, 11, 4))(SEQUENCES), model(SEQUENCES)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5, strict=False), found, wanted)
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, wanted)


def test_time_major_outputs_still_run_in_batches_and_time_major_inputs_at_once():
    assert "scan" in str(jax.make_jaxpr(in_batches(lambda x: x.swapaxes(0, 1), 11, 4))(SEQUENCES))
    added = in_batches(lambda x, mask: x + mask.swapaxes(0, 1), 11, 4)(SEQUENCES, SEQUENCES.swapaxes(0, 1))
    np.testing.assert_array_equal(added, 2 * SEQUENCES)


def first_view(model, x):
    return model(x).mean()


@pytest.mark.parametrize(("score", "shift"), [(None, 3), (first_view, 0)])
def test_statistics_are_the_mean_over_the_calls_that_are_scored(score, shift):
    def views(model, x):
        return jnp.mean(model(x) + model(x + 6) + model(x + 100, train=False))

    module = module_of(lambda self, x, train: activation(nn.BatchNorm(not train, name="norm")(x)))
    network, arch, x = Network(module, X[:1]), np.zeros(1, np.int32), X[:64]
    task = Task(network, views, score=score)
    measured = task.validate(network.init(KEY, arch), arch, task.validation_batches(Splits(x, x)), Context(Lowering()))
    found = measured.statistics["norm"]
    np.testing.assert_allclose([found["mean"], found["var"]], [x.mean(axis=0) + shift, x.var(axis=0)], atol=2e-3)
