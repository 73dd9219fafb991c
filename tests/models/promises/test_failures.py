"""Promises 4 and 5: trouble is reported, and a call that raises leaves the model as it was."""

import copy
import os

import numpy as np
import pandas as pd
import pytest

import widrow as wd
from tests.samples import (
    assert_same,
    assert_same_model,
    every_rule,
    every_task,
    matrix,
    model_for,
    table,
)
from widrow.rules.registry import parse_rule


def assert_untouched(model, twin, X, y):
    assert_same_model(model, twin, 0)
    assert_same(model.learn(X, y).prediction, twin.learn(X, y).prediction, 0)
    assert_same_model(model, twin, 0)


@every_rule
@every_task
@pytest.mark.parametrize("bad", [np.inf, 1e300, "ten"])
def test_a_bad_cell_is_located_and_changes_nothing(task, rule, bad):
    X, y = table(task)
    model = model_for(task, rule)
    model.learn(X[:90], y[:90])
    twin, spoiled = copy.deepcopy(model), X[90:].astype({"a": object})
    spoiled.loc[290, "a"] = bad  # after a new level, and with many classes a new class
    with pytest.raises(wd.InputError, match=r'row 200, column "a": .* Fix') as caught:
        model.learn(spoiled, y[90:])
    assert (caught.value.row, caught.value.column) == (200, "a")
    with pytest.raises(wd.InputError, match='column "a"'):
        model.learn_one({"a": bad, "shop": "east", "b": 1.0}, y[0])
    assert_untouched(model, twin, X[90:], y[90:])


@every_rule
def test_a_failed_fit_keeps_what_was_learned(rule):
    X, y = table("number")
    model = wd.Regressor(rule, missing="error")
    model.learn(X[:15], y[:15])
    twin = copy.deepcopy(model)
    with pytest.raises(wd.InputError, match=r'row 20, column "b": .*missing="mean"'):
        model.fit(X, y)
    assert_untouched(model, twin, X[:15], y[:15])


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "rule",
    [
        wd.LMS,
        lambda step: wd.SGD(step, momentum=0.9, l2=0.1),
        lambda step: wd.SGD(step, average=True, batch_size=2),
    ],
)
def test_a_rule_that_blows_up_names_the_row_and_a_stable_step(rule, standardize):
    X, y = matrix("number")
    X *= 30
    model = wd.Regressor(rule(3.0), standardize=standardize)
    model.learn(X[:1], y[:1])
    twin = copy.deepcopy(model)
    with pytest.raises(wd.DivergenceError, match=r"diverged at row \d+: step_size=3.0") as caught:
        model.learn(X, y)
    assert_same_model(model, twin, 0)
    assert f"less than {caught.value.step_size:g}" in str(caught.value)
    stable = wd.Regressor(rule(caught.value.step_size), standardize=standardize)
    assert stable.learn(X, y).metrics["mae"] < stable.baseline["mae"]


def test_divergence_one_row_at_a_time_and_in_fit_is_reported():
    X, y = matrix("number")
    model = wd.Regressor(wd.LMS(3.0), standardize=False)
    with pytest.raises(wd.DivergenceError) as caught:
        list(map(model.learn_one, X, y))
    assert caught.value.row == model.rows_seen
    assert np.isfinite(model.weights).all()
    with pytest.raises(wd.DivergenceError):
        model.fit(X, y)


def test_large_raw_numbers_are_no_divergence_for_a_bounded_slope():
    X, y = matrix("two classes")
    assert (
        wd.Classifier(wd.Perceptron(), standardize=False).learn(X * 1e9, y).metrics["accuracy"]
        > 0.7
    )


def test_a_wild_feature_is_no_divergence_once_scaled():
    X, y = matrix("number", 3000)
    X[100, 3] = 1e12
    assert np.abs(wd.Regressor(wd.LMS(0.01)).learn(X, y).error[-500:]).mean() < 0.4


def test_a_fit_that_does_not_converge_says_so():
    exclusive_or = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    with pytest.warns(wd.Notice, match="did not converge"):
        model = wd.Classifier(wd.Perceptron(), standardize=False).fit(*exclusive_or)
    assert not model.fit_result.converged


@every_rule
def test_a_save_that_is_cut_short_leaves_the_old_file(rule, tmp_path, monkeypatch):
    X, y = table("number")
    model, path = wd.Regressor(rule), tmp_path / "model.npz"
    model.save(path)
    old = path.read_bytes()
    model.learn(X, y)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == old
    assert os.listdir(tmp_path) == ["model.npz"]


def test_the_row_whose_step_would_blow_up_is_refused_and_the_model_goes_on():
    X, y = matrix("number")
    model = wd.Regressor(wd.LMS(0.1), standardize=False)
    model.learn(X, y)
    twin = copy.deepcopy(model)
    with pytest.raises(wd.DivergenceError, match="row 300"):
        model.learn_one(np.full(5, 1e4), 1.0)
    assert_untouched(model, twin, X, y)


@every_rule
@every_task
def test_each_complete_row_gets_a_prediction(task, rule):
    """Without this, a rule that predicted only NaN would keep every other promise."""
    X, y = table(task)
    predictions = model_for(task, rule).learn(X, y).prediction
    is_usable = X.b[2:].notna() | parse_rule(rule).takes_raw_columns
    assert pd.notna(predictions[2:]).tolist() == is_usable.tolist()
    assert len({*predictions[pd.notna(predictions)]}) > 1
