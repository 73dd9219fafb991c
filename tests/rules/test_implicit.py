"""`ImplicitSGD`: its steps, its safeguards, and its fit at any width."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special

import widrow as wd
from tests.streams import needs_shared, one_hot, reference
from widrow.losses import LogLoss
from widrow.rules.core.learner import Problem
from widrow.rules.sgd.implicit import AveragedImplicitSGD


@needs_shared
@pytest.mark.parametrize("name", ["metro_traffic", "noaa_weather"])
def test_without_its_safeguards_it_is_the_plain_reference(name):
    (X, y), classifies = (a[:1000] for a in one_hot(name)), name == "noaa_weather"
    weights = np.resize([1, 0.3, 5, 0, 2], 1000)
    plain = reference("implicit").ImplicitSGD(X.shape[1], log_loss=classifies)
    expected = list(map(plain.learn_one, X, y, weights))
    model = (wd.Classifier if classifies else wd.Regressor)(wd.ImplicitSGD())
    model.learn(X[:1], y[:1])
    model._state.learner.is_guarded = 0.0
    run = model.learn(X[1:], y[1:], sample_weight=weights[1:])
    got = run.probability[:, 1] if classifies else run.prediction
    np.testing.assert_allclose(got, expected[1:], rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("v", [0.01, 3, 1e4])
def test_the_softmax_step_solves_its_equation(v):
    m, y = np.array([2.0, -1.0, 0.5]), np.array([0.0, 1.0, 0.0])
    e, g = y - special.softmax(m), m.copy()
    AveragedImplicitSGD(Problem(1, 3, True), LogLoss(), None).solve_softmax_step(g, v, y)
    root = optimize.brentq(lambda a: e @ (y - special.softmax(m + v * a * e) - a * e), 0, 1)
    np.testing.assert_allclose(g, root * e, rtol=1e-6)


@pytest.mark.parametrize("tails", [0, 2])
def test_it_is_no_worse_than_the_mean_on_too_few_rows(tails):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 300))
    model = wd.Regressor(wd.ImplicitSGD())
    model.learn(X * np.exp(tails * np.abs(X)), 50 + random.normal(size=1000))
    assert model.metrics["rmse"] < 1.1 * model.baseline["rmse"]


@pytest.mark.parametrize("tiny_rows", [1, 50])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_tiny_first_values_do_no_harm(layout, tiny_rows):
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (1000, 2)).astype(float)
    X[:tiny_rows, 0] = 1e-30 * random.random(tiny_rows)
    y = random.random(1000) < special.expit(3 * X[:, 0] - 2)
    assert wd.Classifier(wd.ImplicitSGD()).learn(layout(X), y).metrics["log_loss"] < 0.55


def test_a_wide_sparse_fit_is_least_squares():
    random = np.random.default_rng(0)
    level, year = np.arange(24_000) % 3000, random.integers(2005, 2021, 24_000)
    y = random.normal(size=3000)[level] + 2 * year + random.normal(0, 0.5, 24_000)
    levels = sparse.csr_array((np.ones(24_000), (np.arange(24_000), level)))
    model = wd.Regressor().fit(sparse.hstack([levels, year[:, None]]).tocsr(), y)
    within = pd.DataFrame({"y": y, "x": year}).groupby(level).transform(lambda v: v - v.mean())
    assert model.weights[-1] == pytest.approx(within.x @ within.y / (within.x @ within.x), rel=1e-9)
    assert model.fit_result.converged


def test_an_ill_conditioned_fit_is_least_squares():
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.normal(size=(200, 200)))[0]
    units = random.normal(size=(600, 200))
    X, y = units * np.logspace(0, -4, 200) @ rotation, units.sum(axis=1) + random.normal(size=600)
    model = wd.Regressor(wd.ImplicitSGD()).fit(X, y)
    np.testing.assert_allclose(model.predict(X), wd.Regressor().fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_sparse_logistic_fit_has_no_gradient_left(classes):
    random = np.random.default_rng(0)
    X = sparse.random_array((3000, 40), density=0.2, rng=random, format="csr")
    y = (X @ random.normal(size=(40, classes)) / 3 + random.gumbel(size=(3000, classes))).argmax(1)
    model = wd.Classifier(wd.ImplicitSGD()).fit(X, y)
    assert np.abs(X.T @ (np.eye(classes)[y] - model.predict_proba(X))).max() < 1e-5


def test_a_fit_says_when_the_classes_are_separable():
    x = np.random.default_rng(0).normal(size=200)
    with pytest.warns(wd.Notice, match="no finite optimum"):
        assert (wd.Classifier(wd.ImplicitSGD()).fit(x, x > 0).predict(x) == (x > 0)).mean() > 0.99


def test_a_fit_does_not_memorise_rare_ids():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"user": random.integers(0, 3000, 9000), "x": random.normal(size=9000)})
    y = X.x + random.normal(0, 0.5, 3000)[X.user] + random.logistic(size=9000) > 0
    with pytest.warns(wd.Notice, match="held-out rows"):
        model = wd.Classifier(hashed=["user"]).fit(X[:6000], y[:6000])
    assert -np.log(model.predict_proba(X[6000:])[np.arange(3000), y[6000:] * 1]).mean() < 0.62


@pytest.mark.parametrize(("verb", "tolerance"), [("fit", 1e-7), ("learn", 0.03)])
def test_an_offset_counts_as_it_does_for_newton(verb, tolerance):
    random = np.random.default_rng(0)
    X = {"x": random.normal(size=5000), "exposure": random.normal(size=5000)}
    y = random.poisson(np.exp(0.5 * X["x"] + X["exposure"]))
    model = wd.Regressor(wd.ImplicitSGD(wd.Poisson()), offset="exposure")
    getattr(model, verb)(X, y)
    expected = wd.Regressor(wd.Newton(wd.Poisson()), offset="exposure").fit(X, y)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), rtol=3 * tolerance)
