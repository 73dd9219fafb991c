"""Each row must meet its own target."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import widrow as wd

X = pd.DataFrame({"x": [3.0, 1.0, 2.0, 5.0]})
SORTED = X.sort_values("x")


@pytest.mark.parametrize(
    "call",
    [
        lambda: wd.Regressor().fit(SORTED, 2 * X.x),
        lambda: wd.Regressor().learn(X[1:3], X.x[2:]),
        lambda: wd.Regressor().fit(X, X.x, sample_weight=SORTED.x),
        lambda: wd.Regressor().fit({"x": SORTED.x}, X.x),
        lambda: wd.Regressor().predict({"a": X.x, "b": SORTED.x}),
    ],
)
def test_indexes_that_differ_are_refused(call):
    with pytest.raises(wd.InputError, match="different indexes"):
        call()


def test_an_index_that_may_have_been_reset_gives_a_notice():
    with pytest.warns(wd.Notice, match="paired by position"):
        model = wd.Regressor().fit(X[1:].reset_index(drop=True), 2 * X.x[1:])
    assert model.weights == pytest.approx([2])


def test_a_lazy_frame_is_paired_only_if_its_order_is_fixed():
    lazy = pl.from_pandas(X).lazy().with_columns(y=3 * pl.col("x"))
    for loose in lazy.group_by("x").mean(), lazy.unique(), lazy.join(lazy, on="x"):
        with pytest.raises(wd.InputError, match="no fixed order"):
            wd.Regressor().fit(loose.select("x"), loose.select("y"))
    for fixed in lazy.group_by("x", maintain_order=True).mean(), lazy.unique().sort("x"):
        assert wd.Regressor().fit(fixed.select("x"), fixed.select("y")).weights == pytest.approx(
            [3]
        )


def test_the_label_of_a_row_from_itertuples_is_no_feature():
    model = wd.Regressor()
    for row in X.itertuples():
        model.learn_one(row, 2 * row.x)
    assert model.feature_names == ["x"]


@pytest.mark.parametrize(
    ("first", "later"), [([0, 1], ["0", "1"]), (["0", "1"], [0.0, 1.0]), ([0, 1], ["0.0", "1.0"])]
)
def test_a_label_is_the_same_as_a_number_or_as_text(first, later):
    model, twin, x = wd.Classifier(), wd.Classifier(), [1, 5, 2, 6]
    model.learn(x, np.array(first + later, object)), model.learn_one([7], later[1])
    twin.learn([*x, 7], first * 2 + first[1:])
    assert model.classes.tolist() == first
    assert model.weights == pytest.approx(twin.weights)


def days(dates):
    return {"day": pd.to_datetime(dates, unit="D")}, np.arange(len(dates)) % 3


@pytest.mark.parametrize("dates", [pd.date_range, pd.period_range])
def test_lags_are_held_against_an_index_of_dates(dates):
    y = pd.Series([1.0, 3, 2, 5], dates("2024-01-01", periods=4))
    wd.Regressor(lags=1).learn(np.empty((4, 0)), y)
    with pytest.raises(wd.InputError, match="index of y run backwards"):
        wd.Regressor(lags=1).learn(np.empty((4, 0)), y[::-1])


@pytest.mark.filterwarnings("ignore:.*is left out")
def test_lags_are_held_against_the_dates():
    wd.Regressor(lags=1).learn(*days([1, 2, 4, 5]))
    with pytest.raises(wd.InputError, match="dates run backwards"):
        wd.Regressor(lags=1).fit(*days([5, 4, 2, 1]))
    with pytest.warns(wd.Notice, match='"day" repeat.*`series`'):
        wd.Regressor(lags=1).learn(*days([1, 1, 2, 2, 3, 3]))
    columns, y = days([1, 1, 2, 2, 3, 3])
    wd.Regressor(lags=1, series="shop").learn(columns | {"shop": list("ababab")}, y)
