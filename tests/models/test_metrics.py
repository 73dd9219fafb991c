"""The metrics equal scikit-learn's on the predictions that a run returns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import widrow as wd


def stream(rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    return X, 500 + X @ [2, -1, 0.5] + random.logistic(size=rows)


def errors(y, predictions):
    mae, rmse = metrics.mean_absolute_error, metrics.root_mean_squared_error
    return pytest.approx({"mae": mae(y, predictions), "rmse": rmse(y, predictions)})


def test_a_stream_leaves_out_its_first_row_and_a_fit_does_not():
    X, y = stream(60)
    model = wd.Regressor()
    run = model.learn(X, y)
    assert model.metrics == run.metrics == errors(y[1:], run.prediction[1:])
    assert model.baseline == errors(y[1:], (y.cumsum() / np.arange(1, 61))[:-1])
    assert model.fit(X, y).metrics == errors(y, model.predict(X))


@pytest.mark.parametrize("rows", [400, 1000, 7777])
def test_recent_metrics_are_those_of_about_the_last_tenth(rows):
    X, y = stream(rows)
    y[3] = 1e30
    model = wd.Regressor("rls(half_life=1)")
    predictions = model.learn(X[:, :0], y).prediction
    spans = range(rows * 85 // 1000, rows * 12 // 100)
    assert any(model.recent_metrics == errors(y[-n:], predictions[-n:]) for n in spans)


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), ("yes", "no"), (1, 7)])
@given(cut=st.integers(0, 5), seed=st.integers(0, 9))
def test_two_classes_have_an_auc_whichever_comes_first(labels, cut, seed):
    X, score = stream(400, seed)
    y, model = np.take(labels, score > 500), wd.Classifier()
    runs = model.learn(X[:cut], y[:cut]), model.learn(X[cut:], y[cut:])
    chances = wd.Classifier().learn(X, y).probability[:, 1]
    error = 5e-3 if 7 in labels else 1e-3  # the first 7 was unforeseen, so it ranks last
    expected = metrics.roc_auc_score(y[1:], chances[1:])
    assert model.metrics["auc"] == pytest.approx(expected, abs=error)
    assert runs[1].metrics["auc"] == pytest.approx(model.metrics["auc"], abs=0.02)
    recent = [metrics.roc_auc_score(y[-n:], chances[-n:]) for n in range(34, 48)]
    assert min(abs(model.recent_metrics["auc"] - np.array(recent))) < 0.01
    assert model.baseline["auc"] == 0.5


def test_more_classes_have_no_auc():
    X, score = stream(100)
    model = wd.Classifier()
    model.learn(X, np.digitize(score, [499, 501]))
    assert model.metrics.keys() == model.recent_metrics.keys() == {"accuracy", "log_loss"}
