import jax
import numpy as np
import pytest

import nasjax
from nasjax.data import from_arrays
from nasjax.kernels.cpp import building
from nasjax.kernels.muon import muon_change
from nasjax.networks import NASNetNetwork
from nasjax.spaces import NASNet
from nasjax.training import Classification, Recipe
from nasjax.training.muon import find_matrices
from tests.helpers import assert_close, patterns

MATRICES = ((2, 5, 27), (1, 40, 9), (1, 1, 3), (1, 17, 17))


def by_singular_values(weights, direction, rate):
    left, values, right = np.linalg.svd(direction / np.linalg.norm(direction), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    step = (left * values) @ right
    moved = weights / np.linalg.norm(weights) - rate * step / np.linalg.norm(step)
    return moved / np.linalg.norm(moved) * np.linalg.norm(weights) - weights


@pytest.mark.optimised
@pytest.mark.parametrize("kernels", ["cpp", "xla"])
def test_a_step_is_the_polynomial_of_the_singular_values(kernels):
    building.lanes()
    rng = np.random.default_rng(0)
    pairs = [rng.normal(size=(2, rows, columns)) for count, rows, columns in MATRICES for _ in range(count)]
    weights, direction = np.concatenate([pair.reshape(2, -1) for pair in pairs], axis=1).astype("f")
    change = jax.jit(muon_change, static_argnums=(3, 4))
    wanted = np.concatenate([by_singular_values(*pair, 0.1).reshape(-1) for pair in pairs])
    assert_close(change(weights, direction, 0.1, MATRICES, kernels), wanted, 1e-4)
    np.testing.assert_allclose(change(weights, 0 * direction, 0.1, MATRICES, kernels), 0, atol=1e-6)


def test_cells_learn_with_it_and_their_kernels_keep_their_length():
    data, key = from_arrays(*patterns()), jax.random.key(0)
    network = NASNetNetwork(space=NASNet(["dil_conv_3x3"]), channels=4, cells=1, classes=3, input_shape=data.shape)
    arch = network.space.sample(key)
    model = nasjax.train(Classification(network, batch_size=16), Recipe(steps=30, method="muon"), arch, data, key=key)
    assert model.test_score > 0.9
    first, last = (
        each["stage0"]["pointwise"] for each in (network.init(jax.random.fold_in(key, 1), arch), model.weights)
    )
    np.testing.assert_allclose(np.linalg.norm(last, axis=(3, 4)), np.linalg.norm(first, axis=(3, 4)), rtol=1e-4)
    assert np.abs(last - first).max() > 0.05


def test_matrices_are_found_in_stacks():
    assert find_matrices("stage0", "dense", (2, 6, 1, 8, 8, 3, 3)) == ((12, 8, 72),)
    assert find_matrices("stage0_links", "kernel", (3, 1, 8, 16)) == ((3, 8, 16),)
    assert find_matrices("head", "kernel", (10, 16)) is find_matrices("stem", "scale", (8,)) is None
