import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from nasjax import surrogates
from nasjax.data import load_table
from nasjax.spaces import NB201
from nasjax.surrogates.gaussian_process import to_scores
from tests.helpers import real


@pytest.mark.optimised
def test_the_posterior_equals_scikit_learns_and_finds_the_relevant_feature():
    x = np.random.default_rng(0).normal(size=(70, 4))
    y = np.sin(2 * x[:, 0])
    process = jax.jit(surrogates.fit_process)(x, y, np.arange(70) < 50)
    kernel = float(process.smooth) * kernels.Matern(nu=1.5) + float(process.linear) * kernels.DotProduct(0) + 0.5
    scaled = x * np.asarray(process.relevance)
    reference = GaussianProcessRegressor(kernel, alpha=float(process.noise), optimizer=None).fit(scaled[:50], y[:50])
    mean, variance = process.predict(x[50:])
    np.testing.assert_allclose([mean, np.sqrt(variance)], reference.predict(scaled[50:], return_std=True), atol=5e-3)
    assert process.relevance[0] > 3 * process.relevance[1:].max()


def test_normal_scores_share_ties_and_put_failures_last():
    found = surrogates.normal_scores(np.array([5, np.nan, 7, 5, -1e30, 100]), np.arange(6) < 5)
    np.testing.assert_allclose(
        found[:5], stats.norm.ppf((stats.rankdata([5, -np.inf, 7, 5, -1e30]) - 0.5) / 5), atol=1e-5
    )


def test_156_cells_rank_nas_bench_201():
    table = load_table(real("nasbench201.csv.gz"))
    scores, features = table.column("cifar10_test"), surrogates.structural_features(table.space)
    x, rows = jax.jit(features.of)(table.space.rows), np.random.default_rng(0).permutation(len(scores))[:156]
    process = surrogates.fit_process(x[rows], surrogates.normal_scores(scores[rows], rows >= 0), groups=features.groups)
    assert stats.kendalltau(process.predict(x)[0], scores)[0] > 0.81


def test_a_small_spaces_table_of_features_holds_what_a_large_space_computes(monkeypatch):
    space = NB201(("none", "skip_connect", "nor_conv_3x3"))
    archs = np.random.default_rng(0).integers(0, 3, (50, 6))
    tabulated = surrogates.structural_features(space)
    monkeypatch.setattr("nasjax.surrogates.features._TABULATED", 0)
    np.testing.assert_allclose(tabulated.of(archs), jax.jit(surrogates.structural_features(space).of)(archs), atol=1e-5)


def test_normal_scores_turn_back_into_scores_and_go_on_at_the_outer_slope():
    quantiles = stats.norm.ppf((np.arange(9) + 0.5) / 9)
    scores, wanted = np.append(10 + 3 * quantiles[::-1], [0, 0]), np.array([-4, -1, 0.3, 5])
    np.testing.assert_allclose(to_scores(wanted, scores, np.arange(11) < 9), 10 + 3 * wanted, atol=1e-4)
