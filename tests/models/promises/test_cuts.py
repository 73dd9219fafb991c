"""Promise 1: how the rows are cut or held makes no difference."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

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


def spans(cuts, rows):
    return [slice(*pair) for pair in itertools.pairwise([0, *sorted(cuts), rows])]


@every_rule
@every_task
def test_chunks_with_saving_between_equal_one_call(task, rule, tmp_path):
    X, y = table(task)
    weights = np.resize([1, 0.5, 0, 2, 1], len(y))
    whole, cut = model_for(task, rule), model_for(task, rule)
    expected, got = whole.learn(X, y, sample_weight=weights).prediction, []
    for part in spans([0, 1, 2, 7, 7, 101, 153], len(y)):
        got += cut.learn(X[part], y[part], sample_weight=weights[part]).prediction.tolist()
        cut.save(tmp_path / "model")
        cut = wd.load(tmp_path / "model")
    assert_same(got, expected)
    assert_same_model(cut, whole)


@pytest.mark.filterwarnings("ignore:Skipped the row")
@every_rule
@every_task
def test_one_dict_at_a_time_equals_one_call(task, rule):
    X, y = table(task)
    whole, single = model_for(task, rule), model_for(task, rule)
    expected = whole.learn(X, y).prediction
    assert_same(list(map(single.learn_one, X.to_dict("records"), y)), expected)
    assert_same_model(single, whole)


@every_rule
@every_task
def test_sparse_rows_equal_dense_ones(task, rule):
    X, y = matrix(task)
    dense, packed = (model_for(task, rule, standardize=False) for _ in range(2))
    expected = dense.learn(X, y).prediction
    parts = [packed.learn(sparse.csr_array(X[p]), y[p]).prediction for p in spans([90], len(y))]
    assert_same([*parts[0].tolist(), *parts[1].tolist()], expected)
    assert_same_model(packed, dense)


@every_rule
@every_task
def test_one_array_at_a_time_equals_one_call(task, rule):
    X, y = matrix(task)
    whole, single = (model_for(task, rule, standardize=False) for _ in range(2))
    assert_same(list(map(single.learn_one, X, y)), whole.learn(X, y).prediction)
    assert_same_model(single, whole)


@pytest.mark.parametrize("rule", ["Perceptron(0.1)", "SGD(0.1, Hinge())"])
def test_scores_that_tie_fall_the_same_way_however_the_rows_are_cut(rule):
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (1000, 11)) * 1.0
    y = X @ np.resize([1, -1], 11) + random.normal(size=1000) > 0.5
    whole, cut, traced = (wd.Classifier(rule, standardize=False) for _ in range(3))
    whole.learn(X, y)
    traced.learn(X, y, history=True)
    for part in spans(range(7, 1000, 7), 1000):
        cut.learn(X[part], y[part])
    assert_same_model(cut, whole)
    assert_same_model(traced, whole)


@every_rule
def test_a_pickled_model_goes_on_alone(rule):
    X, y = table("number")
    model = wd.Regressor(rule)
    model.learn(X[:100], y[:100])
    model.learn_one(X.iloc[100], y[100])
    twin = pickle.loads(pickle.dumps(model))
    assert_same(twin.learn(X[101:], y[101:]).prediction, model.learn(X[101:], y[101:]).prediction)


@pytest.mark.filterwarnings("ignore::widrow.Notice")
@every_task
@given(
    cuts=st.lists(st.integers(0, 120), max_size=6),
    seed=st.integers(0, 99),
    missing=st.sampled_from(["skip", "mean"]),
    degree=st.integers(1, 2),
    max_levels=st.sampled_from([2, 100]),
)
def test_any_cuts_of_a_default_model_equal_one_call(task, cuts, seed, **options):
    X, y = table(task, 120, seed)
    whole, cut = model_for(task, **options), model_for(task, **options)
    expected = whole.learn(X, y).prediction
    got = [p for part in spans(cuts, 120) for p in cut.learn(X[part], y[part]).prediction.tolist()]
    assert_same(got, expected, 1e-7)
    assert_same_model(cut, whole, 1e-7)
