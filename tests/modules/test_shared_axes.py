"""With the weights at zero that a narrow block does not read, the wide block must compute the narrow one."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nasjax.modules import Network, Width
from tests.modules.test_true_scores import KEY, X, module_of


def gates_of_flat_tokens(width, x):
    both = nn.Dense(2 * width)(x.reshape(-1, 4)).reshape(*x.shape[:2], 2, width)
    return both[:, :, 0] * both[:, :, 1]


def twice_the_steps(width, x):
    return nn.Dense(3 * width)(x).reshape(len(x), -1, width)


def gates_in_a_scan(width, x):
    return jax.lax.map(nn.glu, nn.Dense(2 * width)(x))


def gates_from_a_table(width, x):
    return nn.glu(nn.Embed(2, 2 * width)((x > 0).astype(int)))


def picked_steps(width, x):
    return jnp.concatenate([nn.Dense(width)(x), x], axis=-1)[jnp.arange(len(x)), x[..., 0].argmax(axis=1)]


def groups(width, x):
    return nn.Conv(4 * width, (3,), feature_group_count=2)(nn.Dense(2 * width)(x))


def depthwise_gates(width, x):
    return nn.glu(nn.Conv(2 * width, (3,), feature_group_count=2 * width)(nn.Dense(2 * width)(x)))


def depth_multiplier(width, x):
    return nn.Conv(4 * width, (3,), feature_group_count=4)(x)


@pytest.mark.parametrize(("narrow", "examples"), [(1, 1), (2, 3)])
@pytest.mark.parametrize(
    "block",
    [
        gates_of_flat_tokens,
        twice_the_steps,
        gates_in_a_scan,
        gates_from_a_table,
        picked_steps,
        groups,
        depthwise_gates,
        depth_multiplier,
    ],
)
def test_the_narrow_block_is_a_part_of_the_wide_one(block, narrow, examples):
    def whole(width, x):
        return nn.Dense(2)(block(width, x))

    x, rng = X[:15].reshape(3, 5, 4), np.random.default_rng(0)
    module = module_of(lambda self, x: Width(lambda width: functools.partial(whole, width), [narrow, 3])(x))
    network, archs = Network(module, x[:examples]), np.array([[0], [1]])
    forms, used = jax.eval_shape(network.init_supernet, KEY), jax.jit(network.used)(archs[0])
    supernet = jax.tree.map(lambda form, mask: rng.normal(size=form.shape).astype("f") * np.asarray(mask), forms, used)
    run = jax.jit(lambda arch: network.apply(network.extract(supernet, arch), arch, x))
    np.testing.assert_allclose(run(archs[0]), run(archs[1]), atol=1e-4)
