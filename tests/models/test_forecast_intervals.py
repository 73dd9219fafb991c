"""The intervals of a model with lags, against processes whose forecast errors are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import widrow as wd
from tests.samples import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::widrow.errors.SkippedRows")


def nothing(rows):
    return np.empty((rows, 0))


def autoregressive(noise, weight=0.8):
    return signal.lfilter([1], [1, -weight], noise)


def normal_widths(horizons, level, weight=0.8):
    return 2 * stats.norm.ppf(0.5 + level / 2) * np.sqrt(np.cumsum(weight ** (2 * horizons)))


@pytest.mark.parametrize("verb", ["learn", "fit"])
def test_a_true_model_gets_the_textbook_widths_at_any_horizon(verb):
    y, model = (
        1e6 + autoregressive(np.random.default_rng(0).normal(size=5000)),
        wd.Regressor(lags=1),
    )
    getattr(model, verb)(nothing(5000), y)
    low, high = model.predict_interval(nothing(600), 0.9)
    assert np.abs((high - low) / normal_widths(np.arange(600), 0.9) - 1).max() < 0.2
    assert np.mean(high - low) == pytest.approx(normal_widths(np.arange(600), 0.9).mean(), rel=0.07)


def test_errors_that_the_lags_leave_correlated_and_skewed_are_covered():
    noise = np.random.default_rng(1).exponential(size=8000)
    y = autoregressive(np.convolve(noise, np.ones(6))[:8000], 0.5)
    model, below, above = wd.Regressor(lags=1), [], []
    model.learn(nothing(2000), y[:2000])
    for start in range(2000, 8000, 20):
        (low, high), truth = model.predict_interval(nothing(4), 0.8), y[start : start + 20]
        below.append(truth[:4] < low)
        above.append(truth[:4] > high)
        model.learn(nothing(20), truth)
    assert np.abs(np.mean([below, above], axis=1) - 0.1).max() < 0.045


def test_a_chaotic_map_soon_fills_its_range():
    y, random = np.full(1500, 0.3), np.random.default_rng(2)
    for i in range(1, 1500):
        y[i] = 3.9 * y[i - 1] * (1 - y[i - 1]) + random.normal(0, 1e-3)
    low, high = wd.Regressor(lags=1, degree=2).fit(nothing(1500), y).predict_interval(nothing(25))
    assert high[0] - low[0] == pytest.approx(2 * 1.96e-3, rel=0.15)
    assert high[-1] - low[-1] > 0.8


def test_each_series_has_widths_of_its_own_size():
    sizes = np.geomspace(1, 1000, 40)
    y = autoregressive(np.random.default_rng(3).normal(size=(40, 200))).T * sizes
    X = pd.DataFrame({"shop": np.tile(np.arange(40), 200)})
    model = wd.Regressor(lags=1, series="shop", intercept=False).fit(X, y.ravel())
    low, high = model.predict_interval(X[:200])
    ratios = (high - low).reshape(5, 40) / np.outer(normal_widths(np.arange(5), 0.95), sizes)
    assert np.abs(np.log(ratios)).max() < 0.35
    coverage = 2 * stats.norm.cdf(1.96 * ratios) - 1
    assert coverage.mean() == pytest.approx(0.95, abs=0.02)


def test_cuts_single_rows_and_saves_give_the_same_intervals(tmp_path):
    random = np.random.default_rng(4)
    X = pd.DataFrame({"x": random.normal(size=520), "sky": random.choice(["dry", "wet"], 520)})
    y = autoregressive(X.x + (X.sky == "wet") + random.normal(size=520))
    y[300], X.loc[480, "x"] = np.nan, np.nan
    options = {"lags": (1, 3), "missing": "indicator", "interactions": [("sky", "lag1")]}
    whole, model = wd.Regressor(**options), wd.Regressor(**options)
    whole.learn(X[:500], y[:500])
    model.learn(X[:250], y[:250])
    model.save(tmp_path / "m")
    model = wd.load(tmp_path / "m")
    for row, target in zip(X[250:500].to_dict("records"), y[250:500], strict=True):
        model.learn_one(row, target)
    assert_same(model.predict_interval(X[500:]), whole.predict_interval(X[500:]), 1e-7)


def test_a_rule_with_no_formula_has_no_ends_without_its_rows(tmp_path):
    y = autoregressive(np.random.default_rng(5).normal(size=300))
    (model := wd.Regressor("LMS(0.01)", lags=1)).learn(nothing(300), y)
    assert np.isfinite(model.predict_interval(nothing(3))).all()
    model.save(tmp_path / "m", keep_rows=False)
    bare = wd.load(tmp_path / "m")
    assert_same(bare.predict(nothing(3)), model.predict(nothing(3)))
    assert np.isinf(bare.predict_interval(nothing(3))).all()
    assert not np.load(tmp_path / "m")["recent_rows.numbers"].size
