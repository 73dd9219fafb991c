"""`rolling` against statsmodels, pandas and fresh fits."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.regression.rolling import RollingOLS

import widrow as wd
from tests.samples import assert_same

WEIGHTS, ERRORS = ["bias", "a_weight", "b_weight"], ["bias_std_error", "a_std_error", "b_std_error"]


def panel(count=240, seed=0):
    """Return rows of three stocks on irregular days, in no order."""
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, count))
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.permutation(2 * count)[:count], "D")
    columns = {"a": a, "b": b + 50, "y": a - b + noise, "day": days}
    return pd.DataFrame(
        columns | {"stock": random.choice([*"xyz"], count)}, random.permutation(count)
    )


def roll(frame, rule=None, **options):
    return wd.rolling(frame, "y", ["a", "b"], rule, **options)


@given(window=st.integers(5, 40), seed=st.integers(0, 99))
def test_each_group_equals_rolling_ols(window, seed):
    frame = panel(seed=seed)
    got = roll(frame, wd.RLS(window=window), by="stock", time="day")
    assert got.index.equals(frame.index)
    for _, group in frame.sort_values("day").groupby("stock"):
        design, ours = sm.add_constant(group[["a", "b"]]), got.loc[group.index]
        peer = RollingOLS(group["y"], design, window, min_nobs=4, expanding=True).fit()
        assert_same(ours[WEIGHTS][3:], peer.params[3:], 1e-6)
        assert_same(ours[ERRORS][3:], peer.bse[3:], 1e-6)
        assert ours[WEIGHTS].isna().sum().tolist() == [2] * 3
        foreseen = (ours[WEIGHTS].shift().to_numpy() * design).sum(axis=1, skipna=False)
        assert_same(ours["prediction"], foreseen, 1e-8)
        assert_same(ours["error"], group["y"] - foreseen, 1e-8)


@pytest.mark.parametrize("span", ["20d", "480 hours", datetime.timedelta(days=20)])
def test_a_window_in_time_holds_the_rows_that_pandas_does(span):
    frame = panel().sort_values("day")
    frame.loc[frame.index[50:55], "y"] = np.nan
    got = wd.rolling(frame, "y", [], wd.RLS(window=span), time="day")
    expected = frame.rolling("20D", on="day")["y"]
    assert_same(got["bias"], expected.mean())
    assert_same(got["bias_std_error"], expected.std() / np.sqrt(expected.count()))


def test_a_window_that_empties_has_no_weights_and_then_starts_again():
    frame = pd.DataFrame(
        {"y": [1, 3, np.nan, 8, 10], "t": pd.to_datetime([0, 1, 50, 99, 100], unit="s")}
    )
    assert_same(
        wd.rolling(frame, "y", [], "rls(window='5s')", time="t")["bias"], [1, 2, np.nan, 8, 9]
    )


def test_a_half_life_in_time_weighs_rows_by_their_age():
    frame = panel()
    got, last = roll(frame, wd.RLS(half_life="4w"), time="day"), frame["day"].idxmax()
    fades = 0.5 ** ((frame["day"][last] - frame["day"]).dt.days / 28)
    peer = sm.WLS(frame["y"], sm.add_constant(frame[["a", "b"]]), fades).fit()
    assert_same(got.loc[last, WEIGHTS], peer.params)
    even = frame.assign(day=pd.date_range("2021", periods=240, freq="2D"))
    assert_same(
        roll(even, wd.RLS(half_life="4w"), time="day").drop(columns="day"),
        roll(even, wd.RLS(half_life=14)),
        1e-7,
    )


@pytest.mark.parametrize("rule", ["RLS(window=30)", "Kalman(0.01)", "LMS(0.01)"])
def test_a_delay_shifts_the_weights_and_hides_the_latest_targets(rule):
    frame = panel()
    prompt, late = (roll(frame, rule, by="stock", delay=delay) for delay in (0, 4))
    shifted = prompt.groupby(frame["stock"])[WEIGHTS + ERRORS].shift(4)
    is_begun = frame.groupby("stock").cumcount() >= 4
    assert_same(late[WEIGHTS + ERRORS][is_begun], shifted[is_begun])
    before = late.groupby(frame["stock"])[WEIGHTS].shift().to_numpy()
    assert_same(
        late["prediction"][is_begun],
        (before * sm.add_constant(frame[["a", "b"]])).sum(axis=1, skipna=False)[is_begun],
        1e-8,
    )


@pytest.mark.parametrize("rule", ["RLS(half_life=20)", "Kalman(0.01)", "RLS(l2=1)"])
def test_one_group_is_a_regressor_with_levels_gaps_and_weights(rule):
    frame = panel().assign(w=np.linspace(0.5, 2, 240))
    frame.loc[frame.index[100], "a"] = np.nan
    got = wd.rolling(frame, "y", ["a", "stock"], rule, sample_weight="w")
    model = wd.Regressor(rule)
    run = model.learn(frame[["a", "stock"]], frame["y"], sample_weight=frame["w"], history=True)
    assert_same(got["prediction"][20:], run.prediction[20:])
    assert_same(got["stock=z_weight"][20:], run.weights[20:, -1])
    assert_same(got["stock=z_std_error"].iloc[-1], model.summary().std_errors[-1])
    assert "stock=x_weight" not in got


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_the_result_is_the_kind_of_frame_that_was_given(kind):
    frame = panel().assign(half=np.arange(240) // 120)
    given = kind(
        {name: frame[name].tolist() for name in frame} | {"day": frame["day"].dt.date.tolist()}
    )
    got, expected = (
        roll(f, "rls(window='99d')", by=["stock", "half"], time="day") for f in (given, frame)
    )
    assert type(got) is type(given)
    assert_same(
        np.array((got.collect() if kind is pl.LazyFrame else got)["a_weight"]), expected["a_weight"]
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M+02:00",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%y",
        "%a, %d %B %Y",
        "%b %d, %Y",
    ],
)
def test_dates_as_text_give_the_same(spelling):
    frame, rule = panel(), wd.RLS(window="60d")
    assert_same(
        roll(frame.assign(day=frame["day"].dt.strftime(spelling)), rule, time="day").drop(
            columns="day"
        ),
        roll(frame, rule, time="day").drop(columns="day"),
    )


@pytest.mark.parametrize(
    ("days", "options", "message"),
    [
        (["01/02/2021", "03/04/2021"], {}, "At row 0.*in another order"),
        (["24-01-15", "24-01-16"], {}, "At row 0.*in another order"),
        (["01/15/62", "01/15/99"], {}, "no clear century"),
        (["15.1.2021 10:00", "15.1.2021 25:99"], {}, "At row 1.*not a date"),
        (["2021-01-02", "soon"], {}, 'At row 1, column "t": "soon" is not a date'),
        (["2021-01-02", None], {}, "At row 1.*missing"),
        ([1, 2], {"rule": "rls(window='3d')"}, "needs a column of dates"),
        ([1, 2], {"rule": "rls(window='3mo')"}, "months and years differ"),
        ([1, 2], {"rule": "rls(window=3, half_life=3)"}, "not both"),
        ([1, 2], {"rule": "pnlms"}, "for a Filter"),
        ([1, 2], {"by": "T"}, 'Did you mean "t"'),
        ([1, 2], {"delay": -1}, "`delay` must be"),
    ],
)
def test_bad_input_gets_a_message(days, options, message):
    with pytest.raises(wd.InputError, match=message):
        wd.rolling({"x": [1, 2], "y": [3, 4], "t": days}, "y", "x", time="t", **options)


def test_a_divergence_names_the_frames_own_row():
    frame = pd.DataFrame(
        {"a": 1.0, "b": 0.0, "y": np.tile([0.0, 1.0, 0.0, -1.0], 50), "g": [0, 1] * 100}
    )
    with pytest.raises(wd.DivergenceError) as raised:
        roll(frame, wd.LMS(9), by="g")
    assert raised.value.row % 2 == 1


def test_no_rows_give_no_rows():
    assert roll(panel()[:0], by="stock", time="day").shape == (0, 11)


def test_a_level_still_to_come_leaves_the_past_as_it_was():
    frame = panel()
    late = frame.assign(stock=[*frame["stock"][:-1], "zz"])
    got, expected = (wd.rolling(each, "y", ["a", "stock"])[:-1] for each in (late, frame))
    assert_same(got[[*expected]], expected)
    assert got["stock=zz_weight"].isna().all()


def test_a_feature_that_is_constant_in_each_group_gets_a_notice():
    with pytest.warns(wd.Notice, match='can.t determine "bias", "b"'):
        got = roll(panel().assign(b=lambda f: f["stock"].map(ord)), by="stock")
    assert got["a_weight"].isna().all()


def test_whole_weights_are_precisions_and_a_missing_key_is_a_group():
    frame = panel().assign(w=np.arange(1000, 1240), key=[pd.NaT, pd.Timestamp("2020")] * 120)
    odd = frame[::2]
    peer = sm.WLS(odd["y"], sm.add_constant(odd[["a", "b"]]), odd["w"]).fit()
    assert_same(roll(frame, by="key", sample_weight="w")[ERRORS].iloc[-2], peer.bse)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_the_result_has_the_keys_and_r_squared_and_waits_for_enough_rows(kind):
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    columns = {"x": x, "y": y, "g": ["a", "b"] * 15, "t": np.arange(30)}
    frame = pd.DataFrame(columns, index=[7] * 30) if kind is pd.DataFrame else kind(columns)
    got = wd.rolling(frame, "y", "x", wd.RLS(window=8), by="g", time="t", min_rows=6)
    assert type(got) is type(frame)
    got = got.collect() if kind is pl.LazyFrame else got
    assert np.asarray(got["g"]).tolist() == columns["g"]
    assert np.asarray(got["t"]).tolist() == [*range(30)]
    peer = RollingOLS(y[::2], sm.add_constant(x[::2]), 8, min_nobs=6, expanding=True).fit()
    assert_same(np.asarray(got["r_squared"])[::2], peer.rsquared, 1e-9)
    assert_same(np.asarray(got["x_weight"])[::2], peer.params[:, 1], 1e-9)
    assert np.isnan(np.asarray(got["prediction"])[::2]).tolist() == [True] * 6 + [False] * 9
    if kind not in (pd.DataFrame, dict):
        assert pa.table(got)["x_weight"].null_count == 10
