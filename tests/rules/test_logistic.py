"""`Newton` on many classes, on sorted rows and on separated ones."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widrow as wd
from widrow.rules.newton.logistic import scaled_tail


def multinomial(rows, features, classes, strength=1.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    scores = X @ random.normal(0, strength, (features, classes))
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def log_loss(model, X, y):
    return -np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean()


@pytest.mark.parametrize("rows", [500, 40_000], ids=["directly", "from a sample"])
def test_a_softmax_fit_has_the_multinomial_weights_and_errors(rows, tmp_path):
    X, y = multinomial(rows, 3, 4)
    X = X * [1e-3, 1, 1e3] + [0, 50, 0]
    wd.Classifier().fit(X, y).save(tmp_path / "model")
    summary = wd.load(tmp_path / "model").summary()
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    np.testing.assert_allclose(summary.estimates[1:], peer.params.T, rtol=1e-6)
    np.testing.assert_allclose(summary.std_errors[1:], peer.bse.T, rtol=1e-6)
    assert not summary.estimates[0].any()
    assert np.isnan(summary.std_errors[0]).all()


def test_a_softmax_too_large_for_its_hessian_still_reaches_the_optimum(monkeypatch):
    X, y = multinomial(600, 3, 5)
    exact = wd.Classifier().fit(X, y)
    monkeypatch.setattr("widrow.rules.newton.irls.MOST_JOINT", 10)
    model = wd.Classifier().fit(X, y)
    np.testing.assert_allclose(model.weights, exact.weights, atol=1e-3)
    assert model.fit_result.converged
    assert "over 10 weights" in str(model.summary())


@pytest.mark.parametrize(("verb", "most"), [("fit", 0.05), ("learn", 0.1)])
@pytest.mark.parametrize("rule", [wd.Newton(), wd.ImplicitSGD()], ids=str)
def test_a_softmax_finds_the_middle_class(rule, verb, most):
    random = np.random.default_rng(0)
    z = random.normal(size=4000)
    truth = special.softmax(np.c_[-4 * z - 2, 0 * z, 4 * z - 2], axis=1)
    model = wd.Classifier(rule)
    getattr(model, verb)(6e4 + 1.5e4 * z, (random.random((4000, 1)) > truth.cumsum(1)).sum(1))
    assert np.abs(model.predict_proba(6e4 + 1.5e4 * z) - truth).max() < most


@pytest.mark.parametrize(("features", "classes", "strength"), [(10, 30, 1), (100, 2, 0.1)])
def test_one_pass_over_few_noisy_rows_ends_near_the_batch_fit(features, classes, strength):
    X, y = multinomial(3000, features, classes, strength)
    model, peer = wd.Classifier(), LogisticRegression(C=100).fit(X[:2000], y[:2000])
    model.learn(X[:2000], y[:2000])
    assert log_loss(model, X[2000:], y[2000:]) < 1.05 * log_loss(peer, X[2000:], y[2000:])
    assert model.metrics["log_loss"] < model.baseline["log_loss"]


def test_the_normal_tail_is_right_to_rounding():
    x = np.linspace(0, 30, 3001)
    tails = [scaled_tail(value) for value in x]
    np.testing.assert_allclose(tails, special.erfcx(x / np.sqrt(2)) / 2, rtol=3e-15)


@pytest.mark.parametrize("options", [{}, {"offset": 0}, {"intercept": False}], ids=str)
def test_blocks_of_rows_learn_as_single_rows_do(options):
    X, y = multinomial(900, 8, 2)
    X[:, 3], X[:500, 4], X[600:, 5] = 0, 0, 100 * X[600:, 5]  # the prior has to follow these
    X[700, 1], weights = np.nan, np.resize([1, 0.3, 1], 900)
    weights[[750, 800]] = 0, 5
    whole, in_parts = wd.Classifier(**options), wd.Classifier(**options)
    with pytest.warns(wd.Notice, match="Skipped"):
        run = whole.learn(X, y, sample_weight=weights)
    with pytest.warns(wd.Notice, match="Skipped"):
        runs = [  # each is too short for a block
            in_parts.learn(X[part], y[part], sample_weight=weights[part]).probability
            for part in np.split(np.arange(900), 60)
        ]
    np.testing.assert_allclose(run.probability, np.vstack(runs), atol=1e-11)
    np.testing.assert_allclose(whole.weights, in_parts.weights, rtol=1e-9)
    for name, array in whole._state.arrays().items():
        if "scaler" in name or "prior" in name:
            np.testing.assert_allclose(array, in_parts._state.arrays()[name], atol=1e-12)


def test_a_softmax_goes_on_from_its_fit():
    X, y = multinomial(3000, 3, 4)
    model = wd.Classifier().fit(X[:2000], y[:2000])
    model.learn(X[2000:], y[2000:])
    expected = wd.Classifier().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=0.03)


@pytest.mark.parametrize("load", [load_iris, load_digits])
def test_rows_sorted_by_class_give_a_good_model_in_any_cuts(load):
    X, y = load(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 7 // 10])
    train = train[np.argsort(-y[train], kind="stable")]
    train[[5, -1]] = train[[-1, 5]]
    model, in_parts = wd.Classifier(), wd.Classifier()
    model.learn(X[train], y[train])
    for part in np.array_split(train, 7):
        in_parts.learn(X[part], y[part])
    assert np.mean(model.predict(X[test]) == y[test]) > 0.93
    np.testing.assert_allclose(in_parts.weights, model.weights, atol=1e-9)


def test_two_sorted_classes_have_the_linear_discriminants_weights():
    X, y = multinomial(2000, 3, 2)
    order = np.argsort(-y, kind="stable")
    model = wd.Classifier()
    model.learn(X[order], np.array(["no", "yes"])[y[order]])
    means = np.array([X[y == k].mean(axis=0) for k in range(2)])
    expected = np.linalg.solve(np.cov((X - means[y]).T), means[1] - means[0])
    np.testing.assert_allclose(model.weights, expected, rtol=0.01)
    odds = np.log(y.mean() / (1 - y.mean()))
    assert model.bias == pytest.approx(odds - expected @ means.mean(axis=0), abs=0.01)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_separated_level_loses_only_its_own_error_bar(classes):
    X, y = multinomial(400, 1, classes)
    ward = np.resize(["a", "b"], 400).astype(object)
    ward[np.flatnonzero(y == 1)[:3]] = "lone"
    with pytest.warns(wd.Notice, match="ward=lone"):
        model = wd.Classifier().fit(pd.DataFrame({"x": X[:, 0], "ward": ward}), y)
    summary, rest = model.summary(), ward != "lone"
    design = np.column_stack([np.ones(400), X, ward == "b"])[rest]
    peer = sm.MNLogit(y[rest], design).fit(disp=False)
    kept = [summary.names.index(name) for name in ("(bias)", "x", "ward=b")]
    estimates, errors = (
        np.atleast_2d(a)[1 - classes :] for a in (summary.estimates, summary.std_errors)
    )
    np.testing.assert_allclose(estimates[:, kept], peer.params.T, atol=1e-6)
    np.testing.assert_allclose(errors[:, kept], peer.bse.T, rtol=1e-6)
    assert np.isnan(errors[:, summary.names.index("ward=lone")]).all()


@pytest.mark.parametrize(("load", "most_joint"), [(load_breast_cancer, 1500), (load_digits, 100)])
def test_classes_that_are_separable_by_chance_get_sound_probabilities(
    load, most_joint, monkeypatch
):
    monkeypatch.setattr("widrow.rules.newton.irls.MOST_JOINT", most_joint)
    X, y = load(return_X_y=True)
    train, test = np.split(np.random.default_rng(1).permutation(len(y)), [len(y) * 7 // 10])
    with pytest.warns(wd.Notice, match="no finite optimum"):
        model = wd.Classifier().fit(X[train], y[train])
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[train], y[train])
    assert log_loss(model, X[test], y[test]) < 1.2 * log_loss(peer, X[test], y[test])
    assert np.isnan(model.summary().std_errors).all()


def test_many_classes_of_which_most_pairs_are_separable_take_few_steps():
    random = np.random.default_rng(0)
    y = random.integers(0, 15, 1000)
    X = (random.normal(0, 2, (15, 8))[y] + random.normal(size=(1000, 8))) ** 3
    with pytest.warns(wd.Notice, match="no finite optimum"):
        model = wd.Classifier().fit(X[:600], y[:600])
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:600], y[:600])
    assert model.fit_result.iterations < 100
    assert log_loss(model, X[600:], y[600:]) < log_loss(peer, X[600:], y[600:])


@pytest.mark.parametrize("rule", [wd.Newton, wd.ImplicitSGD, lambda **given: wd.SGD(0.05, **given)])
def test_one_against_the_rest_is_a_model_for_each_class(rule):
    X, y = multinomial(300, 3, 3)
    model = wd.Classifier(rule(multiclass="ovr"), classes=range(3))
    model.learn(X, y)
    for k in range(3):
        alone = wd.Classifier(rule(multiclass="ovr"))
        alone.learn(X, y == k)
        np.testing.assert_allclose(model.weights[k], alone.weights, rtol=1e-9)


def test_a_coding_that_the_rule_lacks_is_refused():
    with pytest.raises(wd.InputError, match='"softmax" or "ovr"'):
        wd.Newton(multiclass="ovo")
    with pytest.raises(wd.InputError, match="needs LogLoss"):
        wd.SGD(0.1, wd.Hinge(), multiclass="softmax")


@pytest.mark.parametrize(("exponent", "classes"), [(1.1, 2), (1.5, 2), (1.8, 3)])
def test_a_column_of_ids_that_say_nothing_does_little_harm(exponent, classes):
    random, model = np.random.default_rng(0), wd.Classifier()
    labels = random.integers(classes, size=1200) * (random.random(1200) < 0.3)
    model.learn({"user": [f"u{k}" for k in random.zipf(exponent, 1200)]}, labels)
    assert model.metrics["log_loss"] < 1.1 * model.baseline["log_loss"]
