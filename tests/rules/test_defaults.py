"""The tuning-free rules: equal to their plain references, and good on real streams."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import widrow as wd
from benchmarks.scenes import shared_module
from benchmarks.streams import STREAMS
from tests.streams import default_model, frame, needs_shared, one_hot, reference

LIMITS = {
    "trump_approval": 0.52,
    "bike_hourly": 74,
    "metro_traffic": 602,
    "occupancy": 0.070,
    "noaa_weather": 0.460,
    "phishing": 0.295,
}


def score(name, X):
    metrics = default_model(name).learn(X, frame(name)[1]).metrics
    return metrics["log_loss" if STREAMS[name].classifies else "mae"]


@needs_shared
@pytest.mark.parametrize("name", LIMITS)
def test_defaults_score_well_in_any_units(name):
    X, _ = frame(name)
    plain = score(name, X)
    assert plain <= LIMITS[name]
    for column in STREAMS[name].numeric:
        for changed in X[column] * 1e6, X[column] + 1e9:
            assert score(name, X.assign(**{column: changed})) == pytest.approx(plain, rel=1e-4)


@needs_shared
@pytest.mark.filterwarnings("ignore::widrow.Notice")
def test_defaults_beat_the_running_mean_or_class_shares_on_every_raw_stream():
    league = shared_module("league")
    for name, entry in league.STREAMS.items():
        X, y = league.load(name)
        if entry["task"] == "regress":
            loss = league.loss(wd.Regressor().learn(X, y).prediction, y)
            assert loss < league.loss(np.full(len(y), np.nan), y), name
            continue
        model = wd.Classifier()
        loss = league.loss(model.learn(X, y).probability, y, model.classes)
        hits = np.asarray(y)[:, None] == model.classes
        counts = 1 + hits.cumsum(axis=0) - hits
        assert loss < league.loss(counts / counts.sum(axis=1)[:, None], y, model.classes), name


@needs_shared
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "rule", "plain"),
    [
        ("trump_approval", None, lambda p: reference("rls").RLS(p)),
        ("bike_hourly", None, lambda p: reference("rls").RLS(p)),
        ("trump_approval", wd.RLS(forgetting=0.97), lambda p: reference("rls").RLS(p, 0.97)),
        ("phishing", None, lambda p: reference("newton").Newton(p)),
        ("noaa_weather", None, lambda p: reference("newton").Newton(p)),
    ],
)
def test_defaults_equal_the_plain_reference(name, rule, plain, is_weighted, monkeypatch):
    # The reference holds back no prediction. test_rls.py checks the ones that RLS does.
    monkeypatch.setattr("widrow.rules.rls.rls._shrinks", lambda problem, l2: False)
    (X, y), (rows, targets) = frame(name), one_hot(name)
    weights = np.resize([1, 0.3, 5, 0, 2] if is_weighted else [1], 1000).astype(float)
    learner = plain(rows.shape[1])
    expected = list(map(learner.learn_one, rows, targets, weights))
    run = default_model(name, rule).learn(X[:1000], y[:1000], sample_weight=weights)
    got = run.probability[:, 1] if STREAMS[name].classifies else run.prediction
    np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("classifies", [False, True])
def test_one_pass_over_wide_badly_scaled_rows_ends_near_the_batch_optimum(classifies):
    random = np.random.default_rng(0)
    units, truth = random.normal(size=(35_000, 250)), random.normal(size=250) / 8
    X, train, test = units * np.logspace(-3, 3, 250), slice(25_000), slice(25_000, None)
    if classifies:
        y = units @ truth + random.logistic(size=len(X)) > 0
        model, peer = (
            wd.Classifier(wd.ImplicitSGD()),
            LogisticRegression(C=1e6).fit(units[train], y[train]),
        )
        model.learn(X[train], y[train])
        answers = model.predict_proba(X[test]), peer.predict_proba(units[test])
        got, best = (-np.log(np.where(y[test], p[:, 1], p[:, 0])).mean() for p in answers)
    else:
        y, model = units @ truth + random.normal(size=len(X)), wd.Regressor(wd.ImplicitSGD())
        model.learn(X[train], y[train])
        answers = model.predict(X[test]), units[test] @ np.linalg.lstsq(units[train], y[train])[0]
        got, best = (np.mean((y[test] - prediction) ** 2) for prediction in answers)
    assert got < 1.05 * best


def test_implicit_sgd_learns_sparse_rows_in_any_scale():
    random = np.random.default_rng(1)
    X = sparse.random_array((30_000, 300), density=0.05, rng=random, format="csr")
    y = X @ random.normal(size=300) + 0.3 * random.normal(size=30_000)
    run = wd.Regressor(wd.ImplicitSGD()).learn(X @ sparse.diags_array(np.logspace(-3, 3, 300)), y)
    assert run.error[-5000:].std() < 0.33


@pytest.mark.parametrize("rule", [wd.Newton, wd.ImplicitSGD])
def test_robust_and_count_losses_need_no_tuning(rule):
    random = np.random.default_rng(2)
    X, truth = random.normal(size=(20_000, 3)), np.array([0.5, -0.3, 0.1])
    spoiled = X @ truth + random.normal(size=20_000) + 50 * (random.random(20_000) < 0.05)
    for loss, y in (wd.Huber(1.0), spoiled), (wd.Poisson(), random.poisson(np.exp(3 + X @ truth))):
        model = wd.Regressor(rule(loss))
        model.learn(X * 1000, y)
        np.testing.assert_allclose(model.weights * 1000, truth, atol=0.04)


def test_degree_two_learns_an_ellipse_in_one_pass():
    errors = []
    for seed in range(40):
        X = np.random.default_rng(seed).uniform(-5, 5, (7000, 2))
        x, y = X.T
        inside = x**2 + 2 * y**2 - 2 * x * y - x + y < 5
        model = wd.Classifier(degree=2)
        model.learn(X[:2000], inside[:2000])
        errors.append(np.mean(model.predict(X[2000:]) != inside[2000:]))
    assert np.mean(errors) < 0.0055


@pytest.mark.parametrize("weight", [1e15, 1e17, 1e100])
def test_newton_takes_a_weight_too_large_to_count_down_from(weight):
    model, x, y = wd.Regressor(wd.Newton()), [1.0, 2.0, 3.0, 4.0], [0.0, 1.0, 7.0, 1.0]
    model.learn(x, y, sample_weight=[1, 1, weight, 1])
    assert model.predict([3.0]) == pytest.approx([7.0], abs=1e-9)


def test_newton_takes_weights_that_add_up_to_one_as_it_takes_none():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    y = X[:, 0] + random.logistic(size=300) > 0
    weighted = wd.Classifier().learn(X, y, sample_weight=np.full(300, 1 / 300))
    np.testing.assert_allclose(weighted.probability, wd.Classifier().learn(X, y).probability)


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("size", [1e3, 1e9])
def test_huber_recovers_from_an_outlier_among_the_first_rows(size, row):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 3))
    y = X @ [1, 2, 3] + random.normal(size=3000) + size * (np.arange(3000) == row)
    model = wd.Regressor(wd.Newton(wd.Huber(1.0)))
    model.learn(X, y)
    np.testing.assert_allclose([model.bias, *model.weights], [0, 1, 2, 3], atol=0.2)
