"""An accelerator rounds the operands of a product unless it is told not to, and no result on a CPU would show it."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import subjaxprs
from jax.extend.core.primitives import dot_general_p

import nasjax
from nasjax import e2nas, evaluators, searchers, surrogates
from nasjax.data import load_table
from nasjax.searchers.guided import Guide, guided
from nasjax.spaces import Choices

KEY, SPACE = jax.random.key(0), Choices([[8, 16, 32], "abc", [1, 2, 3]])
ARCHS, X, Y = np.zeros((6, 3), np.int32), np.ones((6, 4), np.float32), np.ones(6, np.float32)
HIGHEST = (jax.lax.Precision.HIGHEST,) * 2


def precisions(jaxpr):
    """Of every product of floats, at any depth."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general" and jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating):
            yield equation.params["precision"]
    for inner in subjaxprs(jaxpr):
        yield from precisions(inner)


def precisions_of(function, *arguments):
    return set(precisions(jax.make_jaxpr(function)(*arguments).jaxpr))


def with_gradient(function):
    return jax.value_and_grad(lambda x: sum(leaf.sum() for leaf in jax.tree.leaves(function(x))))


def encoded(kind, y):
    encoder, graphs = kind(len(SPACE.node_types), width=8, depth=3), jax.vmap(SPACE.graph)(ARCHS)
    return surrogates.embed(encoder, surrogates.fit_encoder(encoder, KEY, graphs, y), graphs)


def novelty(code):
    vae = e2nas.GraphVAE(SPACE, hidden=4, latent=4)
    weights = vae.init(KEY)
    return e2nas.novelty(
        lambda z: vae.logits(weights, z, ARCHS[0]).ravel(), code, np.ones(9), e2nas.Archive.empty(4), 6
    )


def on_a_vae(space):
    vae = e2nas.GraphVAE(space, hidden=4)
    weights = jax.tree.map(lambda leaf: jnp.ones(leaf.shape), jax.eval_shape(vae.init, KEY))
    return searchers.bonas(space, encoder=functools.partial(vae.encode, weights))


FUNCTIONS = {
    "process": (lambda x: surrogates.fit_process(x, Y).predict(x), X),
    "regression": (with_gradient(lambda x: surrogates.predict_regression(surrogates.fit_regression(X, Y), x)), X),
    "sigmoid regression": (lambda x: surrogates.fit_sigmoid_regression(x, Y), X),
    "quadrature": (with_gradient(lambda y: surrogates.quadrature_moments(y, y)), Y),
    "gcn": (functools.partial(encoded, surrogates.GCN), Y),
    "mlp": (functools.partial(encoded, surrogates.MLP), Y),
    "lstm": (functools.partial(encoded, surrogates.LSTM), Y),
    "novelty": (with_gradient(novelty), X[0]),
}
SEARCHERS = {
    "bonas": functools.partial(searchers.bonas, moments="quadrature"),
    "bonas on a vae": on_a_vae,
    "bonas-plus": searchers.bonas_plus,
    "bonas-plus for a front": functools.partial(searchers.bonas_plus, pareto=True),
    "guided": lambda space: guided(space, Guide(np.eye(3, dtype=np.int32), X[:3], Y[:4]), batch=2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_surrogate_multiplies_at_full_precision(name):
    assert precisions_of(*FUNCTIONS[name]) == {HIGHEST}


@pytest.mark.parametrize("name", SEARCHERS)
def test_a_searcher_is_lowered_for_cuda_and_tpu_at_full_precision(name):
    searcher = SEARCHERS[name](SPACE)
    traced = jax.jit(searcher.ask).trace(jax.eval_shape(searcher.init, KEY))
    for platform in ("cuda", "tpu"):
        products = re.findall(r"stablehlo\.dot_general.*f32>", traced.lower(lowering_platforms=(platform,)).as_text())
        assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@pytest.fixture
def rounded_products(monkeypatch):
    """As on an accelerator: operands keep `bits[0]` bits of their fraction, unless the precision is the highest."""
    bind, bits = dot_general_p.bind, [23]

    def rounding(first, second, **options):
        if options["precision"] != HIGHEST and jnp.issubdtype(jnp.result_type(first), jnp.floating):
            first, second = (jax.lax.reduce_precision(each, 8, bits[0]) for each in (first, second))
        return bind(first, second, **options)

    monkeypatch.setattr(dot_general_p, "bind", rounding)
    yield bits
    jax.clear_caches()


@pytest.mark.slow
def test_with_bfloat16_and_tf32_products_the_searchers_keep_their_regret(rounded_products, table_file):
    table, regrets = load_table(table_file), []
    scores = table.column("accuracy")
    for rounded_products[0], third in ((23, 1 / 3), (10, 1365 / 4096), (7, 171 / 512)):
        jax.clear_caches()
        assert jnp.full((1, 1), 1 / 3) @ jnp.ones((1, 1)) == np.float32(third)
        for searcher in (searchers.bonas_plus(table.space), searchers.bonas(table.space, epochs=20)):
            result = nasjax.run(nasjax.compose(searcher, evaluators.table(table)), scores, key=KEY, budget=20)
            assert np.isfinite(result.trials[-1].columns["forecast"])
            regrets.append([scores.max() - trial.score for trial in result.trials])
    assert regrets[:2] == regrets[2:4] == regrets[4:]


def test_a_plain_product_is_found_inside_loops_and_branches():
    def nested(x):
        return jax.lax.map(lambda row: jax.lax.cond(row[0] > 0, lambda: jax.jit(jnp.dot)(row, row), row.sum), x)

    assert precisions_of(nested, X) == {None}
