import jax
import numpy as np
import pytest
from scipy.stats import kendalltau

from nasjax import surrogates
from nasjax.spaces import NB201, Graph, NASNet
from nasjax.surrogates.encoder_training import weighted_loss
from tests.helpers import assert_close, draw

SPACE = NASNet()
GCN = surrogates.GCN(len(SPACE.node_types))


def measuring(variables, graphs):
    return GCN.apply(variables, graphs, np.ones(len(graphs.mask), bool), mutable=["statistics"])[0]


@pytest.fixture(scope="module")
def case():
    graphs = jax.device_get(jax.vmap(SPACE.graph)(draw(SPACE, 8)))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(GCN.init, jax.random.key(0), graphs)
    return jax.tree.map(lambda leaf: rng.normal(0.1, 0.5, leaf.shape).astype("f"), shapes), graphs


def test_the_gcn_ignores_node_order_and_padding(case):
    variables, (types, edges, mask) = case
    order = np.random.default_rng(0).permutation(14)
    types, mask = np.pad(types, [(0, 0), (0, 3)], constant_values=4), np.pad(mask, [(0, 0), (0, 3)])
    edges = np.pad(edges, [(0, 0), (0, 3), (0, 3)], constant_values=True)
    shuffled = Graph(types[:, order], edges[:, order][:, :, order], mask[:, order])
    assert_close(jax.jit(measuring)(variables, shuffled), jax.jit(measuring)(*case), 1e-4)


@pytest.mark.optimised
def test_the_gcn_and_its_gradient_follow_the_equation(case):
    variables, (types, edges, _) = case
    adjacency = np.pad(edges, [(0, 0), (0, 1), (0, 1)]).astype("f")
    adjacency[:, :-1, -1] = 1

    def plain(params):
        x = np.eye(GCN.node_types + 1, dtype="f")[np.pad(types, [(0, 0), (0, 1)], constant_values=-1)]
        for layer in range(4):
            x = (adjacency + np.eye(12, dtype="f")).swapaxes(1, 2) @ x @ params[f"layer{layer}"]["kernel"]
            norm = params[f"layer{layer}"]
            x = jax.nn.relu(jax.nn.standardize(x, (0, 1)) * norm["scale"][None, None] + norm["offset"][None, None])
        return x[:, -1]

    def both(function):
        output, pull_back = jax.vjp(function, variables["params"])
        return output, pull_back(output)

    assert_close(
        jax.jit(lambda: both(lambda params: measuring(variables | {"params": params}, case[1])))(),
        jax.jit(lambda: both(plain))(),
        2e-3,
    )


def test_the_loss_weights_good_cells_most():
    loss = weighted_loss(
        np.array([0.5, 0.5, 0.0, 9]), np.array([1.0, 0.0, 0.5, 1]), np.array([True, True, True, False])
    )
    assert loss == pytest.approx((0.25 + 0.25 * np.expm1(0.5) / np.expm1(1)) / 3)


@pytest.mark.parametrize("kind", [surrogates.GCN, surrogates.MLP, surrogates.LSTM])
def test_an_encoder_learns_to_rank_unseen_cells(kind):
    space, encoder = NB201(), kind(7, width=16)
    archs = draw(space, 200)
    accuracies, graphs = 0.3 + 0.1 * (archs == 3).sum(axis=1), jax.vmap(space.graph)(archs)

    @jax.jit
    def predict(known):
        features = surrogates.embed(
            encoder, surrogates.fit_encoder(encoder, jax.random.key(0), graphs, accuracies, known), graphs
        )
        return surrogates.predict_regression(surrogates.fit_sigmoid_regression(features, accuracies, known), features)[
            0
        ]

    assert kendalltau(predict(np.arange(200) < 100)[100:], accuracies[100:])[0] > 0.4
