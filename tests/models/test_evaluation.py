"""`evaluate` agrees with scikit-learn's metrics, and `explain` with closed forms."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import widrow as wd
from widrow.sklearn import WidrowClassifier


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    a, b, idle, noise = random.normal(size=(4, 300))
    town = random.choice(["x", "y", "z"], 300)
    y = 3 * a - b + 1.5 * (town == "z") + noise / 2
    return pd.DataFrame({"a": 10 + a, "town": town, "b": b, "idle": idle}, range(5, 305)), y


def test_a_regression_is_scored_beside_the_learned_mean(frame):
    (X, y), model = frame, wd.Regressor()
    model.learn(X[:200], y[:200])
    found = model.evaluate(X[200:], np.append(y[200:-1], np.nan))
    errors = (y[200:] - model.predict(X[200:]))[:-1]
    assert (found.rows, found.skipped, model.rows_seen, found.confusion) == (99, 1, 200, None)
    assert found.metrics == pytest.approx(
        {"mae": abs(errors).mean(), "rmse": np.mean(errors**2) ** 0.5}
    )
    assert found.baseline["mae"] == pytest.approx(abs(y[200:-1] - y[:200].mean()).mean())
    assert_allclose(np.sort(found.plot(Figure().subplots()).lines[0].get_ydata()), np.sort(errors))


@pytest.mark.parametrize("edges", [[0], [-1, 2]])
def test_classes_are_scored_as_scikit_learn_does(frame, edges):
    X, labels = frame[0].drop(columns="b"), np.array(["m", "z", "a"])[np.digitize(frame[1], edges)]
    model = wd.Classifier()
    model.learn(X[:150], labels[:150])
    X, labels = X[150:], labels[150:]
    found, said, chances = model.evaluate(X, labels), model.predict(X), model.predict_proba(X)
    expected = {"accuracy": np.mean(said == labels), "log_loss": metrics.log_loss(labels, chances)}
    if len(edges) == 1:
        expected["auc"] = metrics.roc_auc_score(labels, chances[:, 1])
    assert found.metrics == pytest.approx(expected, abs=1e-4)
    assert_array_equal(found.confusion, metrics.confusion_matrix(labels, said))
    assert_allclose(
        [*found.precision.values()], metrics.precision_score(labels, said, average=None)
    )
    assert_allclose([*found.recall.values()], metrics.recall_score(labels, said, average=None))
    assert len(found.plot(Figure().subplots()).figure.axes) == 2
    one = model.predict_proba_one(X.iloc[0].to_dict())
    assert list(one) == model.classes.tolist()
    assert_allclose([*one.values()], chances[0])


def test_a_label_that_was_never_learned_is_wrong():
    model = wd.Classifier().fit([1, 2, 8, 9, 6, 4], ["b", "b", "c", "c", "b", "c"])
    found = model.evaluate([1, 9, 9], ["b", "c", "a"])
    assert found.confusion.tolist() == [[0, 0, 1], [0, 1, 0], [0, 0, 1]]
    assert found.recall == {"a": 0, "b": 1, "c": 1}
    assert found.metrics["log_loss"] == model.evaluate([1, 9], ["b", "c"]).metrics["log_loss"]


def test_there_must_be_something_to_score():
    with pytest.raises(wd.InputError, match="learned no rows"):
        wd.Regressor().evaluate([1], [1])
    with pytest.raises(wd.InputError, match="nothing to score"):
        wd.Regressor().fit([1, 2], [1, 2]).evaluate([1], [np.nan])


def test_a_linear_part_is_the_weight_times_the_distance_from_the_mean(frame):
    X, y = frame
    model = wd.Regressor().fit(X, y)
    parts, w = model.explain(X), dict(zip(model.feature_names, model.weights, strict=True))
    assert list(parts) == ["base", *X]
    assert parts.index.equals(X.index)
    assert_allclose(parts["base"], y.mean())
    assert_allclose(parts["a"], w["a"] * (X.a - X.a.mean()))
    levels = X.town.map(lambda town: w[f"town={town}"]).astype(float)
    assert_allclose(parts["town"], levels - levels.mean())
    ticks = wd.plot.effects(model, ax=Figure().subplots()).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["a", "b", "town", "idle"]


def test_hashed_columns_keep_their_own_parts(frame):
    X, y = frame[0].assign(shop=[*"pq"] * 150), frame[1]
    model = wd.Regressor(hashed=["town", "shop"])
    model.learn(X, y)
    parts = model.explain(X)
    assert np.ptp(parts["base"]) < 1e-9
    assert parts["town"].groupby(X.town).std().max() < 1e-9 < parts["town"].std()
    assert_allclose(parts.sum(axis=1), model.predict(X))


def test_a_classifiers_parts_sum_to_its_score(frame):
    X, y = frame[0].drop(columns="b"), np.digitize(frame[1], [-1, 2])
    estimator = WidrowClassifier().fit(X, y)
    assert_allclose(estimator.explain(X).sum(axis=1), estimator.decision_function(X).max(axis=1))


def test_a_kernel_shares_a_product_between_its_factors():
    X = np.random.default_rng(0).normal(size=(80, 3))
    X -= X.mean(axis=0)
    y = X[:, 0] * X[:, 1] + X[:, 2]
    model = wd.Regressor(wd.KernelRLS(kernel="polynomial", degree=2, l2=1e-6)).fit(X, y)
    parts, half = model.explain(X), X[:, 0] * X[:, 1] / 2
    assert_allclose([*parts.values()], [0 * y, half, half, X[:, 2]], atol=1e-3)


def test_auto_credits_the_columns_that_matter(frame):
    (X, y), model = frame, wd.Regressor(wd.Auto())
    model.learn(X, y)
    parts = model.explain(X[:40])
    assert_allclose(parts.sum(axis=1), model.predict(X[:40]))
    assert parts["base"][5:].std() < 0.1
    assert np.corrcoef(parts["a"], X.a[:40])[0, 1] > 0.95
    assert parts["idle"].std() < parts["b"].std() / 2
