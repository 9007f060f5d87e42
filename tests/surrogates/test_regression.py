import jax
import numpy as np
import pytest
from sklearn.linear_model import BayesianRidge

from nasjax import surrogates

pytestmark = pytest.mark.optimised

# The mean and deviation of y, then the true and the analytic mean and deviation of sigmoid(y).
MOMENTS = np.array(
    [
        [0, 1, 0.500000, 0.208276, 0.500000, 0.230537],
        [0, 0.1, 0.500000, 0.024938, 0.500000, 0.114537],
        [2.2, 0.05, 0.900160, 0.004494, 0.900153, 0.117242],
        [2.944, 0.1, 0.949765, 0.004778, 0.949705, 0.125101],
        [2.944, 1, 0.927255, 0.071212, 0.923766, 0.147903],
        [-2, 0.5, 0.129007, 0.056278, 0.129148, 0.153854],
    ]
)


@pytest.mark.parametrize(("moments", "column"), [(surrogates.quadrature_moments, 2), (surrogates.analytic_moments, 4)])
def test_reference_moments(moments, column):
    mean, variance = jax.jit(jax.vmap(moments))(MOMENTS[:, 0], MOMENTS[:, 1] ** 2)
    np.testing.assert_allclose(np.c_[mean, np.sqrt(variance)], MOMENTS[:, column : column + 2], atol=3e-6)


def test_regression_equals_bayesian_ridge_and_ignores_masked_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 9))
    y = x @ rng.normal(size=9) + 0.5 * rng.normal(size=80)
    flat = {"alpha_1": 0, "alpha_2": 0, "lambda_1": 0, "lambda_2": 0}
    reference = BayesianRidge(fit_intercept=False, tol=1e-9, **flat).fit(x[:60], y[:60])
    posterior = jax.jit(surrogates.fit_regression)(x, np.r_[y[:60], [np.nan] * 20], np.arange(80) < 60)
    mean, variance = surrogates.predict_regression(posterior, x[60:])
    np.testing.assert_allclose(
        [mean, np.sqrt(variance)], reference.predict(x[60:], return_std=True), rtol=1e-3, atol=1e-4
    )
    np.testing.assert_allclose(posterior[2:], [reference.lambda_, reference.alpha_], rtol=1e-3)


def test_regression_is_finite_in_degenerate_cases():
    x = np.random.default_rng(0).normal(size=(5, 64))
    features = np.stack([x, x * (np.arange(64) < 3), 0 * x, x, x])
    accuracies = np.array([[0.1, 0.5, 0.6, 0.9, 0.95]] * 3 + [[0.5] * 5, [0, 1, 1, 0, 1]])
    posteriors = jax.vmap(surrogates.fit_sigmoid_regression)(features, accuracies)
    mean, variance = jax.vmap(surrogates.predict_regression)(posteriors, features + 1)
    assert np.isfinite(surrogates.upper_confidence_bound(*surrogates.analytic_moments(mean, variance))).all()
    assert (variance > 0).all()
