"""A date's hour and weekday, against pandas'."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import widrow as wd
from tests.samples import assert_same, assert_same_model

WHEN = pd.Series(pd.date_range("1969-12-13", periods=200, freq="29h")).mask(np.arange(200) == 50)
ZONED = pd.Series(pd.date_range("2024-03-01", periods=200, freq="29h", tz="America/Chicago"))
Y = np.random.default_rng(0).normal(size=200)


def learned(X, y=Y, categorical="t", **options):
    model = wd.Regressor(categorical=categorical, **options)
    model.learn(X, y)
    return model


def by_hand(when, **options):
    parts = {"t.hour": when.dt.hour, "t.weekday": when.dt.day_of_week}
    return learned(parts, categorical=list(parts), **options)


@pytest.mark.parametrize(
    "cells",
    [
        WHEN,
        WHEN.to_numpy().astype("M8[m]"),
        WHEN.tolist(),
        list(WHEN.to_numpy()),
        WHEN.dt.to_period("h"),
        pl.from_pandas(WHEN),
        *map(WHEN.dt.strftime, ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p"]),
        *map(WHEN.dt.strftime, ["%a, %d %b %Y %H:%M:%S +0530", "%d.%m.%Y %H:%M"]),
    ],
)
def test_every_kind_of_date_gives_its_hour_and_weekday(cells):
    assert_same_model(learned({"t": cells}), by_hand(WHEN))


@pytest.mark.parametrize(
    "cells", [ZONED, pl.from_pandas(ZONED), ZONED.tolist(), ZONED.map(pd.Timestamp.isoformat)]
)
def test_a_date_in_a_time_zone_is_read_on_its_own_clock(cells):
    assert_same_model(learned({"t": cells}), by_hand(ZONED))


def test_the_order_of_day_and_month_is_settled_once_and_saved(tmp_path):
    rows = [{"t": text} for text in WHEN.dt.strftime("%d/%m/%Y %H:%M")]
    learned(rows[:1], Y[:1]).save(tmp_path / "m")
    model = wd.load(tmp_path / "m")
    list(map(model.learn_one, rows[1:], Y[1:]))
    assert_same_model(model, by_hand(WHEN))
    with pytest.raises(wd.InputError, match='row 1, column "t": "01/13/1970" is not a date like'):
        model.predict([{}, {"t": "01/13/1970"}])


def test_parts_of_a_date_cross_and_merge():
    options = {"interactions": [("t.weekday", "t.hour")]}
    assert_same_model(learned({"t": WHEN}, **options), by_hand(WHEN, **options))
    merged = learned({"t": WHEN[:9]}, Y[:9]).merge(learned({"t": WHEN[9:]}, Y[9:]))
    assert_same(merged.predict({"t": WHEN}), learned({"t": WHEN}).predict({"t": WHEN}))


@pytest.mark.parametrize("rows", [[{"t": "2024-01-31", "x": 1}], [["2024-01-31", 1]]])
def test_dates_as_text_are_left_out_unless_they_are_named(rows):
    with pytest.warns(wd.Notice, match="holds dates.*name it in `categorical`"):
        model = learned(rows, [1], categorical=())
    assert (len(model.feature_names), model.predict(rows).tolist()) == (1, [1])


def test_version_numbers_are_not_dates():
    assert learned({"t": ["1.2.10", "10.11.12"]}, [1, 2]).feature_names[0] == "t=1.2.10"


@pytest.mark.filterwarnings("ignore:.*is left out")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learned({"t": ["01/02/2024"]}, [1]), "in another order"),
        (lambda: learned({"t": ["2024-01-31", "2024-02-01", "soon"]}, Y[:3]), 'row 2.*"soon"'),
        (lambda: learned({"t": WHEN - WHEN[0]}), "must hold dates"),
        (lambda: learned({"t": WHEN}).predict({"t": [1.5]}), "not a date"),
        (lambda: learned({"t": WHEN, "t.hour": Y}), "Rename yours"),
        (lambda: learned({"t": WHEN, "x": Y}, interactions=[("t", "x")]), 'cross "t.hour"'),
        (lambda: learned({"t": WHEN, "x": Y}, Y, (), interactions=[("t.hour", 1)]), "`categ"),
    ],
)
def test_what_is_no_clear_date_is_refused(call, message):
    with pytest.raises(wd.InputError, match=message):
        call()


def test_a_column_of_dates_may_start_empty():
    rows = [{"t": None}] * 2 + [{"t": f"2024-01-0{1 + k % 2} 0{k % 3}:00"} for k in range(12)]
    model = learned(rows[:2], Y[:2])
    list(map(model.learn_one, rows[2:], Y[2:14]))
    assert_same(model.predict(rows[2:]), learned(rows, Y[:14]).predict(rows[2:]))
