"""`Newton(Quantile(q))`, against a linear program and against known quantiles."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import QuantileRegressor

import widrow as wd


@pytest.mark.parametrize("q", [0.02, 0.5, 0.9])
def test_fit_solves_the_linear_program(q):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(400, 3)), random.uniform(0.5, 2, 400)
    y = X @ [1, -2, 0.5] + random.standard_t(1, 400) * np.exp(X[:, 0])
    scale = np.array([1e-3, 1, 1e3])
    model = wd.Regressor(wd.Newton(wd.Quantile(q))).fit(X * scale, y + 1e4, sample_weight=weights)
    peer = QuantileRegressor(quantile=q, alpha=0).fit(X, y, weights)
    np.testing.assert_allclose(model.weights * scale, peer.coef_, atol=1e-8)
    assert model.bias == pytest.approx(peer.intercept_ + 1e4, abs=1e-8)
    assert model.fit_result.converged


@pytest.mark.parametrize("y", [np.arange(60) % 4, np.full(60, 7), 2 * np.arange(60)])
def test_fit_takes_ties_dependent_columns_and_exact_lines(y):
    X = np.column_stack([np.arange(60), np.eye(3)[np.arange(60) % 3]])
    ours = wd.Regressor(wd.Newton(wd.Quantile(0.75))).fit(X, y)
    errors = y - QuantileRegressor(quantile=0.75, alpha=0).fit(X, y).predict(X)
    assert ours.fit_result.value == pytest.approx(np.mean(errors * (0.75 - (errors < 0))), abs=1e-9)
    assert ours.fit_result.converged


@pytest.mark.parametrize("fitted", [0, 500])
@pytest.mark.parametrize("q", [0.05, 0.5, 0.9])
@pytest.mark.parametrize(
    "noise", [stats.norm(), stats.lognorm(1), stats.t(2)], ids=["normal", "skewed", "heavy"]
)
def test_learn_finds_the_quantile_in_any_units(noise, q, fitted):
    random = np.random.default_rng(0)
    X = random.normal(size=(10_000, 3))
    centre, errors = X @ [30, -20, 0], noise.rvs(10_000, random)
    model, rows, y = wd.Regressor(wd.Newton(wd.Quantile(q))), X * 1e-4, 1e6 * (centre + errors)
    if fitted:
        model.fit(rows[:fitted], y[:fitted])
    model.learn(rows[fitted:], y[fitted:])
    misses = model.predict(rows) / 1e6 - centre - noise.ppf(q)
    standard_error = np.sqrt(q * (1 - q) * 4 / 10_000) / noise.pdf(noise.ppf(q))
    assert np.sqrt(np.mean(misses**2)) < 2.5 * standard_error
