"""Missing numbers, keys that a dict lacks, and columns that fill late."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import widrow as wd
from tests.samples import assert_same, assert_same_model
from widrow.errors import SkippedRows


def weather(count=60, mean=1013.0):
    readings = np.random.default_rng(0).normal([mean, 10], [8, 3], (count, 2))
    return [{"hpa": p, "wind": w} for p, w in readings.tolist()], readings @ [5, 1]


def in_every_way(rows, y, **options):
    """Return a model that learned the rows in one call, having checked it against other cuts."""
    whole, halves, singly = (wd.Regressor(**options) for _ in range(3))
    whole.learn(rows, y)
    for part in slice(3), slice(3, None):
        halves.learn(rows[part], y[part])
    list(map(singly.learn_one, rows, y))
    assert_same_model(halves, whole, 1e-6)
    assert_same_model(singly, whole, 1e-6)
    return whole


def weight(model, name):
    return model.weights[model.feature_names.index(name)]


@pytest.mark.parametrize("mean", [1013.0, 0.0])
@pytest.mark.parametrize("missing", [None, "mean", "indicator"])
def test_an_absent_reading_is_as_one_that_is_none(missing, mean):
    rows, y = weather(mean=mean)
    lacking = [{"wind": row["wind"]} if i % 3 == 2 else row for i, row in enumerate(rows)]
    model, twin = in_every_way(lacking, y, missing=missing), wd.Regressor(missing=missing)
    twin.learn([{"hpa": None} | row for row in lacking], y)
    assert_same_model(model, twin)
    assert_same(model.predict_one({"wind": 9}), twin.predict([{"hpa": None, "wind": 9}])[0])


@pytest.mark.parametrize("verb", ["learn", "fit"])
def test_a_reading_that_comes_late_gets_its_slope(verb):
    rows, y = weather()
    rows[:2], model = [{"wind": row["wind"]} for row in rows[:2]], wd.Regressor()
    model = in_every_way(rows, y) if verb == "learn" else model.fit(rows, y)
    assert weight(model, "hpa") == pytest.approx(5, abs=0.02)


@pytest.mark.filterwarnings("ignore::widrow.Notice")
@pytest.mark.parametrize("first_gap", [10, 25, 31, 40])
def test_keys_are_judged_alike_in_one_call_and_row_by_row(first_gap):
    random = np.random.default_rng(0)
    rows = [{"x": random.normal(), "n": int(random.integers(1, 4))} for _ in range(60)]
    y = random.normal(size=60)
    for row in rows[first_gap::3]:
        del row["n"]
    whole, singly = wd.Regressor(), wd.Regressor()
    whole.learn(rows, y)
    for row, target in zip(rows, y, strict=True):
        singly.learn_one(row, target)
    assert singly.rows_skipped == whole.rows_skipped
    np.testing.assert_allclose(singly.weights, whole.weights)


def test_a_frames_reading_is_missing_from_a_dict_but_its_dummy_is_zero():
    rows, y = weather()
    model = wd.Regressor().fit(pd.DataFrame(rows).assign(sale=np.arange(60) % 2), y)
    assert model.predict_one(rows[0]) == pytest.approx(y[0])
    with pytest.warns(SkippedRows, match='the row for a missing number in column "hpa"'):
        assert np.isnan(model.predict_one({"wind": 9, "sale": 1}))


@pytest.mark.parametrize("scale", [1, 0.125])
def test_words_and_flags_that_come_and_go_are_zero(scale):
    random = np.random.default_rng(0)
    bags = [Counter(f"w{k}" for k in random.zipf(1.3, 6) % 25) for _ in range(60)]
    rows, y = [{k: scale * n for k, n in bag.items()} for bag in bags], random.normal(size=60)
    options = {"rule": wd.LMS(0.01), "standardize": False}
    model, twin = in_every_way(rows, y, **options), wd.Regressor(**options)
    twin.learn(pd.DataFrame(rows).fillna(0), y)
    assert_same_model(model, twin)


def test_an_unknown_key_is_named_with_the_one_that_it_may_stand_for():
    model = wd.Regressor(missing="mean").fit(*weather())
    with pytest.warns(wd.Notice, match='not learned "hPa ".* Did you mean "hpa"'):
        model.predict_one({"hPa ": 1013, "wind": 9})


def test_one_skipped_row_gives_a_notice():
    rows, y = weather()
    rows[9]["wind"] = None
    with pytest.warns(SkippedRows, match='1 of 60 rows .* "wind"'):
        wd.Regressor().learn(rows, y)


@pytest.mark.parametrize("verb", ["learn", "fit"])
def test_an_indicator_fills_with_the_mean_and_adds_a_flag(verb):
    rows, y = weather()
    X = pd.DataFrame(rows)
    X.loc[4::5, "hpa"] = np.nan
    means = X.hpa.expanding().mean() if verb == "learn" else X.hpa.mean()
    by_hand = {"hpa": X.hpa.fillna(means), "hpa=(missing)": X.hpa.isna(), "wind": X.wind}
    model, twin = wd.Regressor(missing="indicator"), wd.Regressor()
    getattr(model, verb)(X, y), getattr(twin, verb)(by_hand, y)
    assert_same_model(model, twin, 1e-7)
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.parametrize("value", [lambda i: "ab"[i % 2], lambda i: i * i % 11])
@pytest.mark.parametrize("empty", [None, np.nan])
def test_a_column_that_starts_empty_is_the_same_in_any_cuts(value, empty):
    rows = [{"x": i % 7, "c": empty if i < 5 else value(i)} for i in range(20)]
    model = in_every_way(rows, np.arange(20.0))
    assert model.rows_skipped == (0 if isinstance(value(0), str) else 5)


def test_a_number_that_was_long_empty_costs_no_rows():
    rows, y = weather(140)
    for row in rows[:105] + rows[-3:]:
        row["hpa"] = None
    y = np.array([row["wind"] + 5 * (row["hpa"] or 1000) for row in rows])
    whole, cut = wd.Regressor(), wd.Regressor()
    whole.learn(rows, y), cut.learn(rows[:103], y[:103]), cut.learn(rows[103:], y[103:])
    assert_same_model(cut, whole, 1e-6)
    assert (whole.rows_seen, weight(whole, "hpa")) == (140, pytest.approx(5))


@pytest.mark.parametrize("rule", ["ImplicitSGD()", "SGD(0.01, l1=0.001, momentum=0.5)"])
@pytest.mark.parametrize("form", ["words", "levels"])
def test_new_features_taken_in_place_give_the_model_of_one_call(form, rule, tmp_path):
    random = np.random.default_rng(0)
    ids, y = random.integers(0, [400, 400, 400, 3], (150, 4)).tolist(), random.normal(size=150)
    rows, options = [{f"w{k}": 1 for k in row} for row in ids], {}
    if form == "levels":
        rows = [{"a": f"a{row[0] % 60}", "b": f"b{row[3]}"} for row in ids]
        options = {"interactions": [("a", "b")]}
    model = in_every_way(rows, y, rule=rule, **options)
    singly = wd.Regressor(rule, **options)
    list(map(singly.learn_one, rows, y))
    with pytest.raises(wd.InputError, match="not a finite"):
        singly.learn_one({"new": np.inf} | rows[0], 1)
    assert singly.predict_one(rows[-1]) == pytest.approx(model.predict(rows)[-1])
    assert_same(singly.predict(rows), model.predict(rows))
    singly.save(tmp_path / "m")
    assert_same_model(wd.load(tmp_path / "m"), model, 1e-6)
