"""Windows and the Kalman filter are exact at every row."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

import widrow as wd
from tests.samples import assert_same, matrix, table


@given(window=st.integers(1, 30), intercept=st.booleans(), seed=st.integers(0, 99))
def test_a_window_is_a_fresh_fit_of_its_rows(window, intercept, seed):
    X, y = matrix("number", 70, seed)
    weights, model = (
        np.linspace(0.5, 2, 70),
        wd.Regressor(wd.RLS(window=window), intercept=intercept),
    )
    run = model.learn(X, y, sample_weight=weights, history=True)
    for i in range(0, 69, 4):
        part = slice(max(i + 1 - window, 0), i + 1)
        fresh = wd.Regressor(intercept=intercept).fit(X[part], y[part], sample_weight=weights[part])
        assert_same([run.bias[i], *run.weights[i]], [fresh.bias, *fresh.weights], 1e-7)
        assert_same(run.prediction[i + 1], fresh.predict_one(X[i + 1]), 1e-7)


@pytest.mark.parametrize("place", [0, 19, 20, 33])
def test_a_huge_value_leaves_no_trace_once_it_has_left(place):
    X, y = matrix("number", 80)
    X[place, 1], y[place] = 1e12, -1e12
    run = wd.Regressor(wd.RLS(window=20)).learn(X, y, history=True)
    for i in place + 20, 79:
        assert_same(
            run.weights[i], wd.Regressor().fit(X[i - 19 : i + 1], y[i - 19 : i + 1]).weights, 1e-12
        )


def test_a_window_with_levels_and_a_penalty_is_the_ridge_of_its_rows():
    X, y = table("number")
    X, y = X[X["b"].notna() & ~np.isnan(y)], y[X["b"].notna() & ~np.isnan(y)]
    windowed = wd.Regressor(wd.RLS(window=50, l2=3)).fit(X, y)
    assert_same(windowed.weights, wd.Regressor(wd.RLS(l2=3)).fit(X[-50:], y[-50:]).weights)


def test_a_window_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(wd.InputError, match="too long for 100 features"):
        wd.Regressor(wd.RLS(window=10**6)).learn(np.ones((1, 100)), [1])


def test_kalman_is_statsmodels_diffuse_filter():
    X, y = matrix("number", 100)
    X = X + np.random.default_rng(1).normal(3, 1, X.shape)
    peer = sm.tsa.statespace.MLEModel(y, 6, initialization="diffuse")
    peer["design"], peer["obs_cov"] = sm.add_constant(X).T[None], np.eye(1)
    peer["transition"], peer["selection"], peer["state_cov"] = (
        np.eye(6),
        np.eye(6),
        0.02 * np.eye(6),
    )
    filtered = peer.ssm.filter()
    model = wd.Regressor(wd.Kalman(0.02), standardize=False)
    run = model.learn(X, y, history=True)
    assert_same(np.c_[run.bias, run.weights][6:], filtered.filtered_state.T[6:], 1e-8)
    summary = model.summary()
    assert_same(
        (summary.std_errors / summary.noise) ** 2,
        filtered.predicted_state_cov[..., -1].diagonal(),
        1e-8,
    )


def test_kalman_follows_a_wandering_weight_and_with_no_drift_is_rls():
    random = np.random.default_rng(0)
    x, slope = random.normal(size=3000), np.cumsum(0.05 * random.normal(size=3000))
    y = slope * x + random.normal(size=3000)
    errors = {
        r: wd.Regressor(r).learn(1e3 * x, y).error for r in ("kalman(0.0025)", "kalman(0)", "rls")
    }
    assert errors["kalman(0.0025)"][20:].std() < 1.07 < errors["rls"][20:].std()
    assert_same(errors["kalman(0)"][20:], errors["rls"][20:])


def hard_columns(kind):
    random = np.random.default_rng(0)
    X, levels = random.normal(size=(200, 3)), random.integers(0, 2, 200)
    levels[[120, 160]] = 2
    spikes = np.where(np.arange(200) == 90, 1e9, 1)
    return {
        "a late level": np.c_[X, np.eye(3)[levels], X[:, 0] - X[:, 1], np.full(200, 3)],
        "any units": X * [1e-6, 1, 1e6] + [0, 1e6, 0],
        "an outlier": np.c_[X[:, :2], X[:, 2] * spikes],
        "nearly dependent": np.c_[X, X[:, 0] + 1e-5 * random.normal(size=200)],
    }[kind], X.sum(axis=1) + levels + random.normal(size=200)


@pytest.mark.parametrize("kind", ["a late level", "any units", "an outlier", "nearly dependent"])
@pytest.mark.parametrize("drift", [1e-9, 0.01, 10])
def test_kalmans_covariance_form_does_as_its_information_form(kind, drift):
    (X, y), weights = hard_columns(kind), np.random.default_rng(1).choice([0, 0.1, 1, 10], 200)
    fast, plain, expected = wd.Regressor(wd.Kalman(drift)), wd.Regressor(wd.Kalman(drift)), []
    got = fast.learn(X, y, sample_weight=weights).prediction
    for i in range(200):
        row = slice(i, i + 1)
        expected.extend(plain.learn(X[row], y[row], sample_weight=weights[row]).prediction)
        plain._state.learner.is_fast = False  # so that the next row takes the information form
    assert fast._state.learner.is_fast == (kind != "nearly dependent")
    np.testing.assert_allclose(got[20:], expected[20:], rtol=1e-7)
    np.testing.assert_allclose(fast.summary().to_frame(), plain.summary().to_frame(), 1e-6, 1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_kalman_gives_a_late_class_the_weights_of_its_own_regression(intercept):
    X = np.random.default_rng(0).normal(size=(150, 3))
    labels = np.where(X[:, 0] > 0, "b", "c")
    labels[:30], labels[100:][X[100:, 1] > 0.5] = "c", "a"
    model = wd.Classifier(wd.Kalman(0.01), intercept=intercept)
    model.learn(X, labels)
    for label, weights in zip("abc", model.weights, strict=True):
        own = wd.Regressor(wd.Kalman(0.01), intercept=intercept)
        assert_same(weights, own.fit(X, 2.0 * (labels == label) - 1).weights)
