"""Earlier targets as features, against shifted columns and statsmodels' autoregression."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.ar_model import AutoReg

import widrow as wd
from tests.samples import assert_same, assert_same_model, table

pytestmark = pytest.mark.filterwarnings("ignore::widrow.errors.SkippedRows")


def series(rows=300):
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    y = lfilter([1], [1, -0.6, 0, 0.2], 3 + x + random.normal(size=rows))
    return x, np.round(y * 1024) / 1024  # exact beside an offset of 1e9


def shifted(X, y):
    return X.assign(lag1=pd.Series(y).shift(1), lag3=pd.Series(y).shift(3))


@pytest.mark.parametrize("verb", ["learn", "fit"])
@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"degree": 2}])
def test_lags_are_the_shifted_targets_of_every_row_learned_or_not(verb, options):
    X, y = table("number")
    weights = np.arange(300) % 7
    model, peer = wd.Regressor(lags=(3, 1), **options), wd.Regressor(**options)
    getattr(model, verb)(X, y, sample_weight=weights)
    getattr(peer, verb)(shifted(X, y), y, sample_weight=weights)
    assert_same_model(model, peer)


def test_forecasts_are_those_of_an_autoregression_and_change_nothing():
    x, y = series()
    model = wd.Regressor(lags=(1, 3)).fit(x[:280], y[:280])
    peer = AutoReg(y[:280], [1, 3], exog=x[:280]).fit()
    expected = peer.get_prediction(280, 299, exog_oos=x[280:])
    for _ in range(2):
        assert_same(model.predict(x[280:]), expected.predicted_mean)
        assert model.predict_one(x[280]) == pytest.approx(expected.predicted_mean[0])
    low, high = model.predict_interval(x[280:])
    # Ours are a little wider, since they count the weights' errors too.
    ratios = (high - low) / np.ptp(expected.conf_int(), axis=1)
    assert ratios.min() > 1
    assert ratios.max() < 1.03


@pytest.mark.parametrize("rule", ["RLS()", "LMS(0.01)"])
def test_a_forecast_goes_through_crosses_as_a_target_would(rule):
    X, y = table("number")
    model = wd.Regressor(rule, lags=(1, 3), interactions=[("shop", "lag1")], missing="mean")
    model.learn(X[:260], y[:260])
    forecasts = model.predict(X[260:])
    run = model.learn(X[260:], forecasts, sample_weight=np.zeros(40))
    assert np.isfinite(forecasts).all()
    assert_same(run.prediction, forecasts)


@pytest.mark.parametrize(
    "nothing", [np.empty((300, 0)), [{}] * 300, pd.DataFrame(index=range(300))]
)
def test_lags_need_no_other_columns(nothing):
    y, model = series()[1], wd.Regressor(lags=2)
    model.learn(nothing, y)
    assert_same(model.predict(nothing[:5]), AutoReg(y, [2]).fit().forecast(5))


@pytest.mark.filterwarnings("error")
def test_the_first_rows_are_skipped_and_counted_without_a_warning_or_an_error():
    (x, y), model = series(), wd.Regressor(lags=(1, 3), missing="error")
    assert np.isnan([model.learn_one([x[i]], y[i]) for i in range(5)]).tolist() == [1, 1, 1, 0, 0]
    assert (model.rows_seen, model.rows_skipped) == (2, 3)


def test_the_targets_units_and_offset_do_not_matter():
    x, y = series()
    expected = wd.Regressor(lags=(1, 3), degree=2).learn(x, y).error[4:]
    assert_same(wd.Regressor(lags=(1, 3), degree=2).learn(x, y + 1e9).error[4:], expected, 1e-6)
    assert_same(wd.Regressor(lags=(1, 3), degree=2).learn(x, y * 1e6).error[4:] / 1e6, expected)


def test_a_call_that_raises_leaves_the_lags_as_they_were():
    x, y = series()
    model = wd.Regressor(lags=1).fit(x, y)
    before = model.predict(x)
    with pytest.raises(wd.InputError, match="row 1"):
        model.learn([0, np.inf], [50, 60])
    assert_same(model.predict(x), before)


def fitted(**options):
    return wd.Regressor(**options).fit(*series())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wd.Regressor(lags=(0, 1)), "from 1 to 1,000,000, not 0"),
        (lambda: wd.Regressor(lags=range(1, 10**12)), "up to 1,000 lags"),
        (lambda: wd.Regressor(lags=1).learn({"lag1": [1]}, [1]), "Rename yours"),
        (lambda: fitted(lags=1).merge(fitted(lags=1)), "`lags` tie each row"),
        (
            lambda: wd.Regressor(lags=1).fit([0] * 4, [1, 10, 100, 1000]).predict([0] * 200),
            "forecast fewer rows",
        ),
    ],
)
def test_what_lags_cannot_do_is_refused(call, message):
    with pytest.raises(wd.InputError, match=message):
        call()


def seasonal(gaps):
    y = 10 + np.sin(2 * np.pi * np.arange(224) / 12)
    given = y[:200] + np.random.default_rng(0).normal(0, 0.02, 200)
    given[gaps] = np.nan
    return given, y[200:]


@pytest.mark.parametrize("verb", ["learn", "fit"])
@pytest.mark.parametrize("gaps", [[-10], [-1], slice(-20, -3)])
def test_a_gap_in_the_targets_does_not_blank_the_forecasts(verb, gaps):
    (y, future), model = seasonal(gaps), wd.Regressor(lags=(1, 12))
    getattr(model, verb)(np.empty((200, 0)), y)
    assert np.abs(model.predict(np.empty((24, 0))) - future).max() < 0.1


def test_a_row_that_looks_back_to_a_gap_is_forecast_and_skipped_in_any_cuts():
    y = seasonal([150, 151, 163])[0]
    whole, singly = wd.Regressor(lags=(1, 12)), wd.Regressor(lags=(1, 12))
    run = whole.learn([{}] * 200, y, history=True)
    assert_same([singly.learn_one({}, target) for target in y], run.prediction)
    assert np.isfinite(run.prediction[12:]).all()
    assert whole.rows_skipped == singly.rows_skipped == 12 + 6


def shop_sales(rows=90):
    x, y = series(rows)
    return pd.DataFrame({"shop": np.random.default_rng(1).choice(list("abc"), rows), "x": x}), y


def test_each_series_has_the_lags_of_its_own_rows_in_any_cuts(tmp_path):
    X, y = shop_sales()
    own = pd.Series(y).groupby(X.shop)
    model, peer = wd.Regressor(lags=(1, 3), series="shop"), wd.Regressor()
    peer.learn(X[["x"]].assign(lag1=own.shift(1), lag3=own.shift(3)), y)
    model.learn(X[:2], y[:2]), model.learn(X[2:40], y[2:40]), model.save(tmp_path / "m")
    model = wd.load(tmp_path / "m")
    list(map(model.learn_one, X[40:].to_dict("records"), y[40:]))
    assert_same_model(model, peer)


def test_each_series_is_forecast_as_if_it_were_alone():
    X, y = shop_sales()
    model = wd.Regressor(lags=(1, 3), series="shop", categorical="shop").fit(X[:70], y[:70])
    together, ahead = np.array(model.predict_interval(X[70:])), X[70:]
    for shop in "abc":
        alone = model.predict_interval(ahead[ahead.shop == shop])
        assert_same(together[:, ahead.shop == shop], alone)
    assert "shop=b" in model.feature_names
