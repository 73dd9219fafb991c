"""Merging any split is one fit."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widrow as wd
from tests.samples import assert_same, matrix, model_for, table


@pytest.mark.filterwarnings("ignore::widrow.Notice")
@given(
    cuts=st.lists(st.integers(0, 200), max_size=4),
    degree=st.integers(1, 3),
    intercept=st.booleans(),
    l2=st.sampled_from([0, 2]),
    seed=st.integers(0, 99),
)
def test_any_split_merges_to_one_fit(cuts, l2, seed, **options):
    X, y = table("number", 250, seed)
    X, weights, parts = X.sort_values("shop"), np.linspace(0.5, 3, 250), []
    for k, rows in enumerate(np.split(np.arange(250), sorted(cuts))):
        parts.append(wd.Regressor(wd.RLS(l2=l2), **options))
        parts[-1].learn(X.iloc[rows, :: 1 - 2 * (k % 2)], y[rows], sample_weight=weights[rows])
    merged = reduce(wd.Regressor.merge, parts)
    whole = wd.Regressor(wd.RLS(l2=l2), **options).fit(X, y, sample_weight=weights)
    assert (merged.rows_seen, merged.rows_skipped) == (whole.rows_seen, whole.rows_skipped)
    assert_same(merged.predict(X), whole.predict(X))
    assert_same(
        merged.predict_interval(X) if not l2 else [], whole.predict_interval(X) if not l2 else []
    )
    assert_same(merged.summary().r_squared, whole.summary().r_squared)


def test_offset_arrays_merge_and_go_on_and_the_parts_stay_as_they_were():
    X, y = matrix("number")
    X, y = X + 1e6, y + 1e6
    first, second = wd.Regressor().fit(X[:100], y[:100]), wd.Regressor().fit(X[100:200], y[100:200])
    weights, merged = first.weights, first.merge(second)
    assert merged.metrics["mae"] == pytest.approx(
        (first.metrics["mae"] + second.metrics["mae"]) / 2
    )
    merged.learn(X[200:], y[200:])
    whole = wd.Regressor().fit(X, y)
    assert_same(merged.weights, whole.weights)
    assert_same(merged.summary().std_errors, whole.summary().std_errors)
    assert (first.weights.tolist(), first.rows_seen) == (weights.tolist(), 100)


def test_dicts_with_other_keys_merge_with_a_notice():
    X, y = matrix("number")
    rows = [dict(zip("abc" if i < 150 else "dcb", x, strict=False)) for i, x in enumerate(X)]
    with pytest.warns(wd.Notice, match='Only one of the models has "a", "d"'):
        merged = (
            wd.Regressor().fit(rows[:150], y[:150]).merge(wd.Regressor().fit(rows[150:], y[150:]))
        )
    filled = [dict.fromkeys("abcd", 0.0) | row for row in rows]
    assert_same(merged.predict(filled), wd.Regressor().fit(filled, y).predict(filled))


@pytest.mark.parametrize("task", ["two classes", "many classes"])
def test_least_squares_classifiers_merge(task):
    X, y = matrix(task)
    first, second = model_for(task, "rls"), model_for(task, "rls")
    first.learn(X[:200], y[:200])
    second.learn(X[200:][::-1], y[200:][::-1])
    assert_same(first.merge(second).weights, model_for(task, "rls").fit(X, y).weights)


@pytest.mark.filterwarnings("ignore::widrow.Notice")
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"max_levels": 2}, {"max_levels": 2}, 'Column "shop": Some of its levels share a weight'),
        ({"max_levels": 3}, {"max_levels": 3}, "Raise `max_levels`"),
        ({"rule": "rls(half_life=9)"}, {"rule": "rls(half_life=9)"}, "depends on the order"),
        ({"rule": "rls(window=9)"}, {"rule": "rls(window=9)"}, "depends on the order"),
        ({"missing": "mean"}, {"missing": "mean"}, "fills by the rows before"),
        ({}, {"degree": 2}, "differ in `degree`"),
    ],
)
def test_what_could_not_be_exact_is_refused(first, second, message):
    X, y = table("number")
    halves = [X["shop"] != "annex", X["shop"] != "east"]
    models = [
        wd.Regressor(**s).fit(X[h], y[h]) for s, h in zip((first, second), halves, strict=True)
    ]
    with pytest.raises(wd.InputError, match=message):
        models[0].merge(models[1])


def test_other_kinds_of_model_and_column_are_refused():
    X, y = matrix("number")
    for first, second, message in [
        (wd.Classifier().fit(X, y > 0), wd.Classifier().fit(X, y > 0), "depends on the order"),
        (wd.Regressor().fit(X, y), wd.Classifier(), "another Regressor"),
        (wd.Regressor().fit(X, y), wd.Regressor().fit(X[:, 1:], y), "different columns"),
        (wd.Regressor().fit({"a": [1]}, [1]), wd.Regressor().fit({"a": ["x"]}, [1]), "categories"),
    ]:
        with pytest.raises(wd.InputError, match=message):
            first.merge(second)
