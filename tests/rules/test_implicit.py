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


def documents(classes, rows=3000, words=1500):
    """Return counts of 40 words a row, from a Zipf's law that each class bends, and the classes."""
    random = np.random.default_rng(0)
    shares = np.exp(0.5 * random.normal(size=(classes, words))) / np.arange(5, 5 + words)
    y = random.integers(0, classes, rows)
    counts = random.multinomial(40, (shares / shares.sum(axis=1, keepdims=True))[y])
    return sparse.csr_array(counts.astype(float)), y


@pytest.mark.parametrize("order", ["up", "down", "twice", "then mixed"])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("layout", [sparse.csr_array.toarray, sparse.csr_array])
def test_sorted_classes_give_as_good_a_model_as_mixed_ones(layout, classes, order):
    X, y = documents(classes)
    X, up = layout(X), np.argsort(y[:2000], kind="stable")
    rest = {"twice": up[1::2], "then mixed": np.sort(up[1::2])}
    rows = np.append(up[::2], rest[order]) if order in rest else up[:: 1 if order == "up" else -1]
    mixed, model = wd.Classifier(), wd.Classifier()
    mixed.learn(X[:2000], y[:2000])
    model.learn(X[rows], y[rows])
    losses = [m.evaluate(X[2000:], y[2000:]).metrics["log_loss"] for m in (model, mixed)]
    assert losses[0] < 1.1 * losses[1] < 0.4 * np.log(classes)


def test_sorted_text_gives_a_good_model():
    X, y = documents(3)
    text = pd.DataFrame({"text": [" ".join(f"w{j}" for j in row) for row in X.tolil().rows]})
    rows, model = np.argsort(y[:2000]), wd.Classifier(text=["text"])
    model.learn(text.iloc[rows], y[rows])
    assert np.mean(model.predict(text[2000:]) == y[2000:]) > 0.85


def test_sorted_classes_get_the_true_odds_from_features_that_repeat():
    random = np.random.default_rng(0)
    y = np.repeat([0, 1], [6000, 2000])
    x = 1e6 + y + random.normal(size=8000)  # the log odds are x - 1e6 - 1/2 - log(3)
    model = wd.Classifier(wd.ImplicitSGD())
    model.learn(np.tile(x[:, None], 10), y)
    at = np.array([-1, 0.5, 2])
    found = model.predict_proba(np.tile(1e6 + at[:, None], 10))[:, 1]
    np.testing.assert_allclose(found, special.expit(at - 0.5 - np.log(3)), atol=0.04)


def test_mixed_classes_take_the_same_steps_with_no_stand_in():
    X, y = documents(3, rows=500)
    model, plain = wd.Classifier(), wd.Classifier()
    model.learn(X, y)
    plain.learn(X[:1], y[:1])
    plain._state.learner.stand_in.close()
    plain.learn(X[1:], y[1:])
    np.testing.assert_array_equal(model.weights, plain.weights)


def test_sorted_classes_may_be_cut_anywhere_and_saved(tmp_path):
    X, y = documents(3, rows=600)
    rows = np.argsort(-y)
    X, y = sparse.hstack([X, 2000.0 + np.arange(600)[:, None] % 7]).tocsr()[rows], y[rows]
    whole, model = wd.Classifier(), wd.Classifier()
    whole.learn(X, y)
    for start in range(0, 600, 37):
        model.learn(X[start : start + 37], y[start : start + 37])
        model.save(tmp_path / "model")
        model = wd.load(tmp_path / "model")
    np.testing.assert_array_equal(model.weights, whole.weights)


def test_a_year_in_a_sparse_matrix_is_learned():
    X, random = documents(2)[0], np.random.default_rng(1)
    year = random.integers(2005, 2021, 3000)
    model = wd.Regressor()
    model.learn(sparse.hstack([X, year[:, None]]).tocsr(), 2 * year + random.normal(size=3000))
    assert model.weights[-1] == pytest.approx(2, rel=0.03)
    assert model.metrics["rmse"] < 0.35 * model.baseline["rmse"]


def test_sparse_rows_are_centred_where_nine_tenths_have_a_feature():
    X = 5 + np.random.default_rng(0).normal(size=(200, 5))
    X[50::20, 1] = X[100:, 2] = X[0, 3] = X[1::2, 4] = 0
    model, dense = wd.Regressor(wd.ImplicitSGD()), wd.Regressor(wd.ImplicitSGD())
    model.learn(sparse.csr_array(X), X.sum(axis=1))
    scaler, means = model._state.learner.scaler, X.mean(axis=0) * [1, 1, 0, 0, 0]
    np.testing.assert_allclose(scaler.means, means)
    np.testing.assert_allclose(scaler.squares, np.square(X - means).sum(axis=0))
    dense.learn(sparse.csr_array(X[:1]), X[:1].sum(axis=1))
    dense.learn(X[1:], X[1:].sum(axis=1))  # the zeros are now written out
    np.testing.assert_allclose(model.weights, dense.weights)
