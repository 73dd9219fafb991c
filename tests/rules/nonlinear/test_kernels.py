"""Kernel functions, and kernel RLS."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.kernel_ridge import KernelRidge

import widrow as wd
from benchmarks.shapes import mackey_glass
from tests.samples import assert_same, matrix
from widrow.rules.kernel_methods.functions import ScaledKernel, StandardKernel

RAW = {"intercept": False, "standardize": False}
WRITTEN = "exp(-gamma*distance) + (1.5 - gamma)*dot"


def wavy(rows, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (rows, 2))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + noise * random.normal(size=rows)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@given(st.integers(1, 70), st.integers(1, 9), st.floats(1e-3, 30))
def test_the_named_kernels_are_their_formulas(count, features, gamma):
    X = np.random.default_rng(count).normal(size=(count, features))
    rbf, cubic = (
        ScaledKernel.start(k, gamma, features, 1.0)
        for k in (StandardKernel(), StandardKernel(3, 2.0))
    )
    expected = np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    np.testing.assert_allclose(rbf.gram(X, X), expected, rtol=1e-12, atol=1e-99)
    assert_same(cubic.gram(X, X), (gamma * X @ X.T + 2) ** 3)


def test_a_formula_is_its_gram_matrix_and_is_saved(tmp_path):
    X, y = matrix("two classes")
    model = wd.Classifier(wd.SVM(kernel=WRITTEN, gamma=0.5), standardize=False).fit(X, y)
    gram = np.exp(-0.5 * cdist(X, X)) + X @ X.T
    peer = svm.SVC(kernel="precomputed", tol=1e-8).fit(gram, y)
    beta, support = peer.dual_coef_[0], np.ix_(peer.support_, peer.support_)
    assert model.margin == pytest.approx((beta @ gram[support] @ beta) ** -0.5, rel=1e-4)
    model.save(tmp_path / "m")
    for twin in wd.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert twin.margin == model.margin


def test_a_formula_that_fails_mercers_condition_is_refused():
    with pytest.raises(wd.InputError, match="Mercer's condition"):
        wd.Classifier(wd.SVM(kernel=WRITTEN, gamma=2)).fit(*matrix("two classes"))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("rfb", 'Did you mean "rbf"'),
        ("exp(-dist^2)", 'Did you mean "distance"'),
        ("3", "a formula in dot, distance"),
        (np.dot, "can't hold a function"),
    ],
)
def test_a_bad_kernel_gets_a_message(kernel, message):
    with pytest.raises(wd.InputError, match=message):
        wd.SVM(kernel=kernel)


@pytest.mark.parametrize("verb", ["learn", "fit"])
@pytest.mark.parametrize("kernel", [{"kernel": "rbf"}, {"kernel": "poly", "degree": 2}], ids=str)
def test_within_its_budget_it_is_kernel_ridge_regression(verb, kernel):
    (X, y), (others, _), weights = wavy(80, 0.1), wavy(20, seed=1), 1 + np.arange(80) % 2
    model = wd.Regressor(wd.KernelRLS(gamma=2, l2=0.1, **kernel), **RAW)
    getattr(model, verb)(X, y, sample_weight=weights)
    peer = KernelRidge(alpha=0.1, gamma=2, **kernel).fit(X, y, sample_weight=weights)
    assert_same(model.predict(others), peer.predict(others), 1e-6)


def test_after_many_evictions_the_factor_is_still_that_of_the_stored_rows():
    model = wd.Regressor(wd.KernelRLS(gamma=1, budget=25, drift=1e-3), **RAW)
    X, y = wavy(5000, 0.3)
    model.learn(X, y)
    learner = model._state.learner
    stored, basis = learner.expansion()[0], learner.gp.basis
    gram, lower = np.exp(-cdist(stored, stored, "sqeuclidean")), np.tril(basis.cholesky[:25, :25])
    assert not {row.tobytes() for row in stored} <= {row.tobytes() for row in X[:100]}
    assert_same(lower @ lower.T, gram)
    assert_same(basis.inverse_diagonal[:25], np.linalg.inv(gram).diagonal(), 1e-4)


@pytest.mark.parametrize("verb", ["learn", "fit"])
@pytest.mark.parametrize(("noise", "limit"), [(0, 0.005), (1, 0.2)])
def test_the_default_suits_clean_rows_and_noisy_ones(verb, noise, limit):
    (X, y), (others, truth) = wavy(2000, noise), wavy(500, seed=1)
    model = wd.Regressor(wd.KernelRLS())
    getattr(model, verb)(X * [1e-4, 1e4], y + 1e6)
    assert rms(model.predict(others * [1e-4, 1e4]) - 1e6 - truth) < limit


@pytest.mark.parametrize("rule", [wd.SVM(kernel="poly"), wd.KernelRLS("poly")], ids=str)
def test_first_rows_that_happen_to_be_close_do_not_throw_a_polynomial_out(rule):
    X, y = wavy(100)
    X[1, 0] = X[0, 0] + 0.02
    assert wd.Regressor(rule).learn(X, y).metrics["rmse"] < 1.5 * y.std()


def test_with_drift_it_follows_a_function_that_changes():
    X, y = wavy(3000, 0.05)
    y[1500:] *= -1
    still, moving = (wd.Regressor(wd.KernelRLS(budget=60, drift=d)).learn(X, y) for d in (0, 1e-3))
    assert rms(moving.error[-500:]) < 0.2 * rms(still.error[-500:])


def test_a_filter_predicts_mackey_glass_with_a_third_of_the_linear_error(tmp_path):
    series = mackey_glass(3000)
    linear = wd.Filter(6, wd.RLS()).learn(series[:-1], series[1:]).error
    model = wd.Filter(6, wd.KernelRLS())
    first = model.learn(series[:500], series[1:501]).error
    size = len(pickle.dumps(model))
    model.save(tmp_path / "m")
    model = wd.load(tmp_path / "m")
    errors = np.append(first, model.learn(series[500:-1], series[501:]).error)
    assert rms(errors[200:]) < rms(linear[200:]) / 3
    assert len(pickle.dumps(model)) < size + 100
    assert "not linear" in str(model.summary())
    assert not hasattr(model, "weights")


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, X, y: model.weights,
        lambda model, X, y: model.learn(X, y, history=True),
        lambda model, X, y: wd.rolling({"x": X[:, 0], "y": y}, "y", ["x"], model.rule),
    ],
)
def test_asking_for_weights_names_the_cause(ask):
    model = wd.Regressor(wd.KernelRLS(budget=5))
    model.learn(*wavy(30))
    with pytest.raises(wd.InputError, match="not linear"):
        ask(model, *wavy(30))
    assert str(model.summary()).endswith("kernels on 5 stored rows.")
