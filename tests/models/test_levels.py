"""Which levels get a weight, and which is the reference."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import widrow as wd
from tests.samples import assert_same, assert_same_model

quietly = pytest.mark.filterwarnings("ignore:Column .* share one weight")


def taught(verb, X, y, **options):
    model = wd.Regressor(**options)
    getattr(model, verb)(X, y)
    return model


@quietly
@pytest.mark.parametrize("max_levels", [None, 20])
@pytest.mark.parametrize("verb", ["learn", "fit"])
def test_common_levels_that_come_late_get_their_weights(verb, max_levels):
    random = np.random.default_rng(0)
    shop = [f"rare{i}" for i in range(150)] + list(random.choice(["north", "south"], 600))
    y = [{"north": 10, "south": -10}.get(name, 0) for name in shop] + random.normal(size=750)
    model = taught(verb, {"shop": shop}, y, max_levels=max_levels)
    assert_same(model.predict({"shop": ["north", "south"]}), [10.0, -10.0], 0.02)


@pytest.mark.parametrize("verb", ["learn", "fit"])
def test_fixed_effects_are_those_of_the_within_estimator(verb):
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(120), 3)
    ability = random.normal(size=120)[person]
    X = pd.DataFrame({"x": ability + random.normal(size=360), "person": person})
    y = X.x + 2 * ability + random.normal(0, 0.3, 360)
    dx, dy = (column - column.groupby(person).transform("mean") for column in (X.x, y))
    model = taught(verb, X, y, categorical="person")
    assert (len(model.weights), model.weights[0]) == (121, pytest.approx(dx @ dy / (dx @ dx)))


@pytest.mark.parametrize(("verb", "levels"), [("learn", 101), ("fit", 1)])
def test_a_column_of_ids_leaves_the_other_weights_to_be_learned(verb, levels):
    x = np.random.default_rng(0).normal(size=200)
    with pytest.warns(wd.Notice, match='"name" looks like an ID'):
        model = taught(verb, {"x": x, "name": [f"n{i}" for i in range(200)]}, 3 * x)
    assert (len(model.weights), model.weights[0]) == (1 + levels, pytest.approx(3))


def test_a_fit_keeps_the_commonest_levels():
    with pytest.warns(wd.Notice, match="over 2 levels"):
        model = taught("fit", {"k": list("abcdcdd")}, range(7), max_levels=2)
    assert model.feature_names == ["k=c", "k=d", "k=(other)"]


@quietly
def test_levels_fill_only_the_room_that_a_quadratic_rule_has(monkeypatch):
    monkeypatch.setattr("widrow.models.tabular.DENSE_ROOM", 105)
    levels = np.repeat(np.arange(115), 2)
    for rule, count in ("RLS()", 106), ("ImplicitSGD()", 115):
        assert len(taught("learn", levels, levels, categorical=0, rule=rule).weights) == count


@quietly
@settings(max_examples=8)
@given(st.integers(0, 99), st.lists(st.integers(0, 150), max_size=3), st.sampled_from([2, None]))
def test_which_levels_get_weights_does_not_depend_on_the_cuts(seed, cuts, max_levels):
    random = np.random.default_rng(seed)
    levels = random.choice([0, 1, 2, 3, 4], 150, p=[0.05, 0.05, 0.1, 0.3, 0.5])
    levels[:3] = 0, 1, 2
    if max_levels is None:
        levels[:105] = np.arange(105) + 4
    y = np.where(random.random(150) < 0.03, np.nan, random.normal(size=150))
    options = {"rule": wd.LMS(0.1), "standardize": False, "max_levels": max_levels}
    whole, cut, singly = (wd.Regressor(categorical="k", **options) for _ in range(3))
    expected, ends = whole.learn({"k": levels}, y).prediction, [0, *sorted(cuts), 150]
    runs = [cut.learn({"k": levels[part]}, y[part]) for part in map(slice, ends, ends[1:])]
    assert_same(np.concatenate([run.prediction for run in runs]), expected)
    assert_same([singly.learn_one({"k": k}, t) for k, t in zip(levels, y, strict=True)], expected)
    assert_same_model(cut, whole)
    assert_same_model(singly, whole)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical(list("MLH") * 2, ["L", "M", "H"])),
        pl.Series(list("MLH") * 2, dtype=pl.Enum(["L", "M", "H"])),
    ],
)
def test_a_types_own_order_sets_the_reference(column, tmp_path):
    taught("fit", {"t": column}, [2, 1, 4] * 2).save(tmp_path / "m")
    model = wd.load(tmp_path / "m")
    assert model.feature_names == ["t=L", "t=M", "t=H"]
    assert_same(model.weights, [0.0, 1.0, 3.0])


def test_the_order_in_which_categories_happened_to_come_sets_nothing():
    column = pl.Series(list("MLH"), dtype=pl.Categorical)
    assert taught("fit", {"t": column}, [2, 1, 4]).feature_names == ["t=H", "t=L", "t=M"]


def test_a_level_that_was_never_learned_is_named_when_it_is_predicted():
    model = taught("fit", {"sky": ["clear", "snow"] * 3}, [1, 5] * 3)
    with pytest.warns(wd.Notice, match='"sky" has "hail", which'):
        model.predict({"sky": ["snow", "hail"]})
    with pytest.warns(wd.Notice, match='"sky" has "Snow", which'):
        model.predict_one({"sky": "Snow"})
