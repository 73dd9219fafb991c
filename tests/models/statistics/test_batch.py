"""`fit` on least squares: certified digits, rank, ridge, and going on from there."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge

import widrow as wd
from benchmarks import nist
from tests.samples import assert_same, every_task, matrix, model_for, table
from tests.streams import needs_shared


def coefficients(model):
    return np.append(model.bias, model.weights)


@needs_shared
@pytest.mark.parametrize("name", nist.NAMES)
def test_nists_digits_survive_a_save(name, tmp_path):
    X, y, settings, weights, errors = nist.problem(name)
    wd.Regressor(**settings).fit(X, y).save(tmp_path / "model")
    summary = wd.load(tmp_path / "model").summary()
    assert nist.digits(summary.estimates, weights) >= (12 if name == "Filip" else 13)
    assert nist.digits(summary.std_errors, errors) >= 12


def test_refinement_finds_exact_weights_under_huge_residuals():
    x = np.arange(21.0)
    unfitted = np.zeros(21)
    unfitted[:7] = 1e7 * np.array([1, -6, 15, -20, 15, -6, 1])  # sixth differences hide quintics
    y = np.polyval([6, 5, 4, 3, 2, 1], x) + unfitted
    assert_same(coefficients(wd.Regressor(degree=5).fit(x, y)), [1, 2, 3, 4, 5, 6], 1e-14)


@given(
    rows=st.sampled_from([2, 5, 30, 1100]),
    intercept=st.booleans(),
    is_weighted=st.booleans(),
    seed=st.integers(0, 999),
)
def test_dependent_columns_in_any_units_get_the_least_norm(rows, intercept, is_weighted, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(rows, 4)), random.normal(size=rows)
    X = np.c_[X, X[:, 0], X[:, 1] - X[:, 2]] * 10.0 ** random.integers(-7, 8, 6)
    weights = random.uniform(0.1, 3, rows) if is_weighted else np.ones(rows)
    model = wd.Regressor(intercept=intercept).fit(X, y, sample_weight=weights)
    Z = (X - intercept * np.average(X, 0, weights)) * np.sqrt(weights)[:, None]
    scales = np.linalg.norm(Z, axis=0)
    expected = np.linalg.lstsq(Z / scales, y * np.sqrt(weights), rcond=1e-10)[0]
    assert_same(model.weights * scales, expected, 1e-8)
    assert model.summary().rank == min(rows, 4 + intercept)


@every_task
@pytest.mark.parametrize("intercept", [True, False])
def test_fit_then_learn_is_one_stream(task, intercept):
    X, y = table(task, 1500)
    fitted, streamed = (model_for(task, wd.RLS(), intercept=intercept) for _ in range(2))
    fitted.fit(X[:400], y[:400])
    expected = streamed.learn(X, y).prediction[400:]
    assert_same(fitted.learn(X[400:], y[400:]).prediction, expected)
    assert_same(fitted.weights, streamed.weights)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("apart", [1, 0.05, 1e-5, "early"])
@pytest.mark.parametrize("noise", [1, 1e-9])
def test_many_rows_keep_their_digits_however_close_two_columns_are(intercept, apart, noise):
    random, rows = np.random.default_rng(0), 12_000
    X, weights = random.normal(size=(rows, 4)) * [1, 1, 1e6, 0], random.uniform(0, 2, rows)
    if apart == "early":  # only the first rows are well conditioned
        apart = np.where(np.arange(rows) < 2000, 1, 0)
        X[2000:, 0] *= 1e5
    X[:, 1] = X[:, 0] + apart * X[:, 1]
    y = X @ [1, 2, 3e-6, 0] + noise * random.normal(size=rows)
    summary = wd.Regressor(intercept=intercept).fit(X, y, sample_weight=weights).summary()
    Z = np.c_[np.ones((rows, int(intercept))), X[:, :3]] * np.sqrt(weights)[:, None]
    Q, R = np.linalg.qr(Z)
    assert_same(summary.estimates[:-1], np.linalg.solve(R, Q.T @ (y * np.sqrt(weights))), 1e-8)
    errors = np.linalg.norm(np.linalg.inv(R), axis=1)
    np.testing.assert_allclose(summary.std_errors[:-1] / summary.noise, errors, rtol=1e-9)
    assert summary.noise == pytest.approx(noise, rel=0.03)


def test_sparse_rows_fit_as_dense_ones_do():
    X, y = matrix("number", 30_000)
    assert_same(
        wd.Regressor("rls").fit(sparse.csr_array(X), y).weights, wd.Regressor().fit(X, y).weights
    )


@pytest.mark.parametrize("verb", ["fit", "learn"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("rows", [3, 200])
def test_ridge_is_scikit_learns(verb, standardize, rows):
    X, y = matrix("number", rows, seed=3)
    X, weights = (X + 0.1 * X[:, ::-1]) * [1, 1e3, 1e-2, 5, 1], np.linspace(0.5, 2, rows)
    model = wd.Regressor(wd.RLS(l2=7), standardize=standardize)
    getattr(model, verb)(X, y, sample_weight=weights)
    spreads = np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    scales = np.where(standardize & (spreads > 0), spreads, 1)
    peer = Ridge(7, solver="svd").fit(X / scales, y, weights)
    assert_same(coefficients(model), np.append(peer.intercept_, peer.coef_ / scales))
    summary = model.summary()
    assert summary.r_squared == pytest.approx(peer.score(X / scales, y, weights))
    assert np.isnan(summary.std_errors).all()


def test_a_raw_penalty_fades_as_in_the_textbook_on_tables_and_filters():
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    X, w, P, expected = np.c_[x, np.r_[0, x[:-1]]], np.zeros(2), np.eye(2) / 5, []
    for row, target in zip(X, y, strict=True):
        expected.append(w @ row)
        gain = P @ row / (0.9 + row @ P @ row)
        w, P = w + gain * (target - w @ row), (P - np.outer(gain, row @ P)) / 0.9
    rule = wd.RLS(forgetting=0.9, l2=5)
    assert_same(
        wd.Regressor(rule, intercept=False, standardize=False).learn(X, y).prediction, expected
    )
    assert_same(wd.Filter(2, rule).learn(x, y).prediction, expected)


def test_ridge_on_products_is_that_of_the_users_own_in_any_order():
    x = np.random.default_rng(0).normal(5, 2, 100)
    powers = np.c_[x, x**2]
    expected = Ridge(10).fit(powers / powers.std(axis=0), x**2).coef_ / powers.std(axis=0)
    for rows in np.sort(x), x:
        assert_same(wd.Regressor(wd.RLS(l2=10), degree=2).fit(rows, rows**2).weights, expected)
