"""What follows from a fit: profiles, derived values, inversion and bands, beside the peers."""

import math

import lmfit
import numpy as np
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS, WLS

import widrow as wd
from benchmarks.curve_cases import coverage
from widrow.jit.kernels import must_compile

X = np.linspace(0.2, 3, 14)
Y = 4 * X / (1.5 + X) + np.random.default_rng(0).normal(0, 0.2, 14)
MODEL, START = "v*x/(k + x)", {"v": 4, "k": 1}


def saturation(x, v, k):
    return v * x / (k + x)


def by_lmfit(**expressions):
    params = lmfit.create_params(**START, **{k: {"expr": v} for k, v in expressions.items()})
    tight = {"xtol": 1e-14, "ftol": 1e-14, "epsfcn": 1e-15}
    return lmfit.Model(saturation).fit(Y, params, x=X, fit_kws=tight)


@pytest.mark.parametrize("model", [MODEL, saturation])
def test_profile_intervals_are_lmfits(model):
    peer = by_lmfit().conf_interval(sigmas=[0.9])
    for name, ends in wd.fit_curve(model, X, Y, start=START).profile_intervals(0.9).items():
        assert ends == pytest.approx((peer[name][0][1], peer[name][2][1]), rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"sigma": X, "absolute_sigma": True}])
def test_a_linear_models_profile_is_symmetric_and_gets_no_warning(options):
    fit = wd.fit_curve("a + b*x", X, Y, **options)
    found = [*fit.profile_intervals().values()]
    np.testing.assert_allclose(np.transpose(found), fit.summary().intervals(), rtol=1e-6)
    assert "misleads" not in repr(fit)


def test_the_table_gives_the_profile_where_a_symmetric_interval_misleads():
    fit = wd.fit_curve(MODEL, X[:7], Y[:7], start=START)
    (low, high), k = fit.profile_intervals()["k"], fit.params["k"]
    assert high - k > 2 * (k - low)
    assert f"k from {low:.5g} to" in " ".join(repr(fit).split())


def test_a_profile_stops_at_a_bound_and_is_open_where_the_data_leave_it():
    y = X * (1 - 0.02 * X) + 0.1 * np.cos(40 * X)
    fit = wd.fit_curve(MODEL, X, y, start={"v": 50, "k": 50}, bounds={"k": (30, None)})
    assert fit.profile_intervals()["k"] == (30, math.inf)


@pytest.mark.parametrize("loss", ["huber", wd.Absolute()])
def test_a_robust_profile_is_near_the_symmetric_interval_on_many_rows(loss):
    x = np.linspace(0, 1, 1500)
    y = x + np.random.default_rng(0).standard_t(4, 1500)
    fit = wd.fit_curve("a*x", x, y, start={"a": 1}, loss=loss)
    width = np.ptp(fit.profile_intervals()["a"])
    assert width == pytest.approx(2 * 1.96 * fit.std_errors["a"], rel=0.25)
    assert np.mean(y > fit.prediction_band(x, 0.9)[1]) == pytest.approx(0.05, abs=0.01)


def test_derived_values_bands_residuals_and_aic_are_lmfits():
    fit, peer = wd.fit_curve(MODEL, X, Y, start=START), by_lmfit(ratio="v/k")
    ratio, reach = fit.derived("v/k"), stats.t.ppf(0.975, 12)
    assert ratio[:2] == pytest.approx((peer.params["ratio"].value, peer.params["ratio"].stderr))
    assert (ratio.low, ratio.high) == pytest.approx(ratio[0] + np.array([-reach, reach]) * ratio[1])
    assert fit.aic == pytest.approx(peer.aic)
    np.testing.assert_allclose(fit.residuals, Y - peer.best_fit, atol=1e-7)
    peer.eval_uncertainty(sigma=0.95)
    np.testing.assert_allclose(fit.prediction_band(X)[1], peer.best_fit + peer.dely_predicted, 1e-6)


def test_a_weighted_prediction_band_is_statsmodels():
    design, fit = np.vander(X, 2), wd.fit_curve("a*x + b", X, Y, sigma=X)
    peer = WLS(Y, design, X**-2).fit()
    for sigma, weights in (None, X**-2), (2, 0.25):
        expected = peer.get_prediction(design, weights=weights).conf_int(obs=True)
        np.testing.assert_allclose(np.transpose(fit.prediction_band(X, sigma=sigma)), expected)


def test_inversion_is_the_derived_closed_form():
    fit = wd.fit_curve(MODEL, X, Y, start=START)
    for y in 1, 3.3:  # the second is beyond the data
        assert fit.invert(y) == pytest.approx(fit.derived(f"k*{y}/(v - {y})"), rel=1e-6)
    assert fit.invert([1, np.nan]).estimate == pytest.approx(
        [fit.invert(1)[0], np.nan], nan_ok=True
    )


def test_inverting_a_line_has_the_textbooks_error():
    peer = OLS(Y, np.vander(X, 2)).fit()
    x = (2 - peer.params[1]) / peer.params[0]
    error = peer.get_prediction([x, 1]).se_mean[0] / peer.params[0]
    assert wd.fit_curve("a*x + b", X, Y).invert(2)[:2] == pytest.approx((x, error))


def test_inversion_names_other_crossings_and_values_out_of_reach():
    fit = wd.fit_curve("a*exp(-(x - m)^2)", X, np.exp(-((X - 1.5) ** 2)), start={"a": 2, "m": 1})
    with pytest.warns(wd.Notice, match="x = 0.5, 2.5"):
        assert fit.invert(math.exp(-1)).estimate == pytest.approx(0.5)
    with pytest.warns(wd.Notice, match="never reaches"):
        assert math.isnan(fit.invert(2).estimate)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.derived("v/q"), '"q" is not a parameter'),
        (lambda fit: fit.invert("half"), "must be a number"),
        (lambda fit: fit.profile_intervals(95), "`level`"),
        (lambda fit: fit.prediction_band(X, sigma=1), "had no `sigma`"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(wd.InputError, match=message):
        call(wd.fit_curve(MODEL, X, Y, start=START))


def test_the_table_shows_the_digits_that_the_error_warrants():
    x = np.linspace(656, 656.6, 200)
    y = np.exp(-((x - 656.2793) ** 2) / 0.0018) + np.random.default_rng(0).normal(0, 0.01, 200)
    start = {"a": 1, "c": 656.3, "w": 0.05}
    assert " 656.279" in repr(wd.fit_curve("a*exp(-(x - c)^2/(2*w^2))", x, y, start=start))


def test_intervals_cover_the_truth_93_to_97_times_in_100():
    if not must_compile():
        pytest.skip("too many fits for the plain form")
    assert all(0.93 <= rate <= 0.97 for rate in coverage(1000).values())
