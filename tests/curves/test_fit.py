"""fit_curve's options, errors and bands, beside SciPy and statsmodels."""

import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import optimize
from statsmodels.regression.linear_model import OLS
from statsmodels.robust import norms
from statsmodels.robust.robust_linear_model import RLM

import widrow as wd

MODEL, START = "a*exp(-b*x) + c", {"a": 1, "b": 1, "c": 1}
X = np.linspace(0, 4, 60)
SIGMA = 0.02 + 0.02 * X
Y = 2.5 * np.exp(-1.3 * X) + 0.5 + np.random.default_rng(0).normal(0, SIGMA)
SPIKED = Y + np.bincount([3, 30, 50], [4, -7, 90], 60)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14}


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose([*found.values()], expected, rtol=tolerance)


@pytest.mark.parametrize("model", [MODEL, decay])
@pytest.mark.parametrize(
    "options", [{}, {"sigma": SIGMA}, {"sigma": SIGMA, "absolute_sigma": True}]
)
def test_errors_are_curve_fits(model, options):
    fit = wd.fit_curve(model, X, Y, **options)
    params, covariance = optimize.curve_fit(decay, X, Y, **options, **TIGHT)
    errors = np.sqrt(np.diag(covariance))
    close(fit.params, params)
    close(fit.std_errors, errors)
    np.testing.assert_allclose(fit.correlations, covariance / np.outer(errors, errors), atol=1e-5)
    assert fit.rss == pytest.approx(
        np.sum(((Y - decay(X, *params)) / options.get("sigma", 1)) ** 2)
    )


@pytest.mark.parametrize("rows", [12, 25_001])
def test_a_linear_model_has_the_bands_and_summary_of_least_squares(rows):
    u, v, noise = np.random.default_rng(0).normal(size=(3, rows))
    y = 1 + 2 * u + 0.01 * v + noise
    fit = wd.fit_curve("a + b*u + c*v", {"u": u, "v": v}, y)
    peer = OLS(y, np.column_stack([np.ones(rows), u, v])).fit()
    band = fit.confidence_band({"u": u, "v": v}, 0.9)
    np.testing.assert_allclose(
        np.transpose(band), peer.get_prediction().conf_int(alpha=0.1), atol=1e-9
    )
    np.testing.assert_allclose(fit.summary().p_values, peer.pvalues, rtol=1e-6)
    assert fit.summary().r_squared == pytest.approx(peer.rsquared)


@given(st.tuples(*[st.sampled_from([(None, None), (0.6, 1.2), (None, 1), (1, 9), (1, None)])] * 3))
def test_bounds_give_scipys_minimum(ranges):
    fit = wd.fit_curve(MODEL, X, Y, start=START, bounds=dict(zip("abc", ranges, strict=True)))
    low, high = np.nan_to_num(np.array(ranges, float), nan=[-np.inf, np.inf]).T
    peer = optimize.least_squares(lambda p: decay(X, *p) - Y, [1, 1, 1], bounds=(low, high))
    assert fit.converged
    assert fit.rss <= 2 * peer.cost * (1 + 1e-9)
    assert np.all((low <= [*fit.params.values()]) & (high >= [*fit.params.values()]))


def test_a_parameter_at_its_bound_is_named():
    fit = wd.fit_curve(MODEL, X, Y, bounds={"c": (None, 0.3)})
    assert fit.params == pytest.approx(wd.fit_curve(MODEL, X, Y, fixed={"c": 0.3}).params)
    assert "take no account of: c" in repr(fit)


@pytest.mark.parametrize("model", [MODEL, decay])
def test_a_fixed_parameter_costs_no_freedom(model):
    fit = wd.fit_curve(model, X, Y, fixed={"b": 1.3})
    peer = OLS(Y, np.column_stack([np.exp(-1.3 * X), np.ones(60)])).fit()
    close(fit.params, np.insert(peer.params, 1, 1.3))
    close(fit.std_errors, np.insert(peer.bse, 1, 0))
    assert fit.summary().names == ["a", "c"]


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy", "arctan"])
def test_a_named_loss_is_scipys_at_the_scale_of_the_noise(loss):
    fit = wd.fit_curve(MODEL, X, SPIKED, loss=loss)
    scale = fit._problem.loss.scale
    options = {"method": "trf", "loss": loss, "f_scale": scale, **TIGHT}
    close(fit.params, optimize.curve_fit(decay, X, SPIKED, [2.5, 1.3, 0.5], **options)[0])
    assert 0.04 < scale < 0.2
    small = wd.fit_curve(MODEL, X, SPIKED / 1e6, start={"a": 1e-6, "b": 1, "c": 0}, loss=loss)
    assert small.params["b"] == pytest.approx(fit.params["b"], rel=1e-3)


@pytest.mark.parametrize(
    "loss", [wd.Huber(0.05), wd.Correntropy(0.1), wd.Absolute(), wd.Quantile(0.8), wd.Squared()]
)
def test_a_loss_object_has_its_own_cost_minimised(loss):
    def cost(params):
        return sum(map(loss.cost, decay(X, *params), SPIKED))

    fit = wd.fit_curve(MODEL, X, SPIKED, loss=loss, bounds={"b": (0.5, 5)})
    peer = optimize.minimize(
        cost, [2.5, 1.3, 0.5], method="Nelder-Mead", bounds=[(None, None), (0.5, 5), (None, None)]
    )
    assert fit.converged
    assert cost(fit.params.values()) <= peer.fun + 1e-6


def test_robust_errors_are_statsmodels():
    y = 1 + 2 * X + np.random.default_rng(0).standard_t(2, 60)
    peer = RLM(y, np.column_stack([np.ones(60), X]), norms.HuberT()).fit(tol=1e-13, conv="coefs")
    fit = wd.fit_curve("a + b*x", X, y, loss=wd.Huber(1.345 * peer.scale))
    close(fit.params, peer.params)
    close(fit.std_errors, peer.bse)


def test_the_medians_error_is_that_of_theory():
    y = np.random.default_rng(0).normal(size=4000)
    fit = wd.fit_curve("a*x", np.ones(4000), y, loss=wd.Absolute())
    assert fit.std_errors["a"] == pytest.approx(math.sqrt(math.pi / 2 / 4000), rel=0.1)


def test_a_spike_does_not_capture_a_robust_peak():
    y = np.exp(-((X - 1) ** 2) * 4) + np.random.default_rng(0).normal(0, 0.02, 60) + (X == 4) * 50
    fit = wd.fit_curve("a*exp(-((x - m)/s)^2)", X, y, loss="huber")
    assert fit.params == pytest.approx({"a": 1, "m": 1, "s": 0.5}, rel=0.05)


@pytest.mark.parametrize(
    "model", ["a*d*exp(-b*x) + c", lambda x, a, b, c, d: a * np.exp(d - b * x) + c]
)
def test_dependent_parameters_are_named_and_the_rest_is_right(model):
    with pytest.warns(wd.Notice, match='can\'t tell "a", "d" apart'):
        fit = wd.fit_curve(model, X, Y)
    plain = wd.fit_curve(MODEL, X, Y)
    assert fit.converged
    assert fit.summary().dependent == ["a", "d"]
    close(fit.std_errors, [np.nan, plain.std_errors["b"], plain.std_errors["c"], np.nan])
    np.testing.assert_allclose(fit.confidence_band(X), plain.confidence_band(X), rtol=1e-6)


def test_a_parameter_with_no_effect_is_named():
    with pytest.warns(wd.Notice, match='doesn\'t change with "c"'):
        fit = wd.fit_curve("a*sign(x - c)", X, np.sign(X - 2.5))
    assert math.isnan(fit.std_errors["c"])


def test_a_fit_with_no_minimum_says_so():
    with pytest.warns(wd.Notice) as notices:
        fit = wd.fit_curve(MODEL, X, 3 * X + 1)
    assert not fit.converged
    assert "did not converge" in str(notices[0].message)
    assert "did not converge" in fit.message
    assert "Not converged" in repr(fit)


def test_as_many_rows_as_parameters_give_no_errors():
    fit = wd.fit_curve("a + b*x", [0, 1], [1, 3])
    close(fit.params, [1, 2])
    close(fit.std_errors, [np.nan, np.nan])


def test_missing_rows_are_left_out_with_a_notice():
    x, y = [None, *X[1:]], np.append(Y[:-1], np.nan)
    with pytest.warns(wd.Notice, match='2 of 60 rows, missing a number in "x" or "y"'):
        fit = wd.fit_curve(MODEL, x, y, start=START)
    assert fit.params == wd.fit_curve(MODEL, X[1:-1], Y[1:-1], start=START).params


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (MODEL, list(X)),
        (MODEL, X[:, None]),
        (MODEL, pd.Series(X, name="t")),
        ("a*exp(-b*t) + c", pd.Series(X, name="t")),
        (wd.Formula("a*exp(-b*t) + c"), pl.DataFrame({"t": X, "note": ["text"] * 60})),
        ("a*exp(-b*x0*x1) + c", np.column_stack([X / 2, np.full(60, 2)])),
        (decay, pd.Series(X, name="t")),
        (lambda x, a, b, c: decay(x["t"], a, b, c), pd.DataFrame({"t": X})),
        (lambda x, a, b, c: decay(x[0] + x[1], a, b, c), (X / 2, X / 2)),
        (lambda x, a, b, c: decay(x[:, 1], a, b, c), np.column_stack([-X, X])),
        (lambda x, *p: decay(x, *p), X),
    ],
)
def test_each_form_of_x_fits_and_predicts(model, x):
    expected = decay(X, *optimize.curve_fit(decay, X, Y, **TIGHT)[0])
    np.testing.assert_allclose(wd.fit_curve(model, x, Y, start=START).predict(x), expected, 1e-6)


def test_a_column_named_pi_is_not_passed_over_in_silence():
    with pytest.warns(wd.Notice, match="put it in backticks"):
        wd.fit_curve("a*x + pi", {"x": X, "pi": X}, Y)


def test_a_fit_pickles_and_predicts_one_number():
    fit = pickle.loads(pickle.dumps(wd.fit_curve(MODEL, X, Y, start=START)))
    low, high = fit.confidence_band(2.0)
    assert low < fit.predict(2) == pytest.approx(decay(2, **fit.params))
    assert isinstance(high, float)


def test_a_missing_x_leaves_the_rest_of_a_band():
    bands = [
        wd.fit_curve(m, X, Y, start=START).confidence_band([1, np.nan]) for m in (MODEL, decay)
    ]
    assert np.isnan(bands[0]).tolist() == [[False, True]] * 2
    np.testing.assert_allclose(*bands)


def test_what_a_function_raises_in_predict_gets_through():
    fit = wd.fit_curve(lambda x, a: a * (x + X), X, Y)
    with pytest.raises(ValueError, match="broadcast"):
        fit.predict(X[:2])


def test_differences_suit_a_time_stamp_and_a_parameter_near_zero():
    def peak(x, a, c, m):
        return a * np.exp(-((x - m) ** 2)) + c

    x, start = X + 1.7e9, {"a": 1, "c": 1e-14, "m": 1.7e9 + 2.2}
    y = peak(x, 2, 0, 1.7e9 + 2) + np.random.default_rng(0).normal(0, 0.01, 60)
    exact = wd.fit_curve("a*exp(-(x - m)^2) + c", x, y, start=start)
    close(wd.fit_curve(peak, x, y, start=start).std_errors, [*exact.std_errors.values()], 1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "a*exp(-b*t)"}, 'columns are "x"'),
        ({"model": "a*x1 + b*x2", "x": np.ones((60, 2))}, "Use each"),
        ({"model": "2*x"}, "No parameter"),
        ({"model": 3}, "a formula or a function"),
        ({"model": "a*log(x)"}, "At row 0: The curve is undefined"),
        ({"model": "a/(x - 4)", "start": {"a": 1}}, "At row 59: .*a=1"),
        ({"model": lambda x, a: a * x[:3]}, "each of 60 rows"),
        ({"model": lambda x, a: a * x + np.ones(2)}, "raised ValueError"),
        ({"model": lambda x, *p: x}, "name each in `start`"),
        ({"y": Y[1:]}, '60 rows, but "y" has 59'),
        ({"y": np.append(Y[1:], np.inf)}, 'row 59, column "y": It is infinite'),
        ({"y": ["1", *Y[1:]]}, "row 0.*not a number"),
        ({"y": Y * 1e200}, "Rescale"),
        ({"x": X[:2], "y": Y[:2]}, "fewer rows"),
        ({"start": {"k": 1}}, '"k", which is not in the model'),
        ({"start": [1, 1, 1]}, "must be a dict"),
        ({"fixed": {"x": 1}}, "a column"),
        ({"fixed": {"a": np.nan}}, "finite number"),
        ({"bounds": {"a": (1, 1)}}, "use `fixed`"),
        ({"bounds": {"a": 1}}, r"\(low, high\)"),
        ({"bounds": {"a": (2, 3)}, "start": START}, "outside its `bounds`"),
        ({"sigma": X}, "row 0.*above 0"),
        ({"sigma": np.eye(60)}, "one value for each row"),
        ({"absolute_sigma": True}, "Give `sigma`"),
        ({"loss": wd.LogLoss()}, "`loss` must be"),
        ({"loss": wd.Huber}, "`loss` must be"),
        ({"seed": -1}, "`seed`"),
    ],
)
def test_bad_input_is_explained(changes, message):
    with pytest.raises(wd.InputError, match=message):
        wd.fit_curve(**{"model": MODEL, "x": X, "y": Y} | changes)


def test_the_picture_has_the_data_the_curve_and_the_residuals():
    fit = wd.fit_curve(MODEL, X, Y, start=START, sigma=SIGMA)
    ax = fit.plot(Figure().subplots())
    data, curve = (line.get_xydata().T.astype(float) for line in ax.lines)
    np.testing.assert_array_equal(data, [X, Y])
    np.testing.assert_allclose(curve[1], decay(curve[0], **fit.params))
    residuals = ax.figure.axes[1].lines[-1].get_ydata()
    np.testing.assert_allclose(residuals, (Y - decay(X, **fit.params)) / SIGMA)


def test_several_predictors_are_drawn_against_the_fitted_values():
    fit = wd.fit_curve("a*u + b*v", x := {"u": X, "v": X**2}, Y)
    drawn = fit.plot(Figure().subplots()).lines[0].get_xydata()
    np.testing.assert_allclose(drawn.T, [fit.predict(x), Y])


def test_a_left_side_takes_y_from_the_columns_or_transforms_it():
    expected = pytest.approx(np.polyfit(X, np.log(Y), 1))
    assert [*wd.fit_curve("log(v) ~ a*t + b", {"t": X, "v": Y}).params.values()] == expected
    assert [*wd.fit_curve("log(y) = a*x + b", X, Y).params.values()] == expected
    with pytest.raises(wd.InputError, match="two sides"):
        wd.fit_curve(MODEL, X)


def test_a_dose_of_zero_keeps_the_logarithmic_axis_and_a_constant_column_keeps_x():
    columns = {"dose": np.repeat([0, 0.94, 1.88, 3.75, 7.5, 15], 10), "T": np.full(60, 2.0)}
    ax = wd.fit_curve("a*T + b*dose", columns, Y).plot(Figure().subplots())
    assert (ax.get_xscale(), ax.figure.axes[1].get_xlabel()) == ("symlog", "dose")


@pytest.mark.parametrize("argument", ["y", "sigma", "by"])
def test_a_column_in_another_order_is_refused(argument):
    frame = pd.DataFrame({"x": np.arange(6.0), "y": np.arange(6.0), "sigma": 1.0, "by": 0})
    given = {"y": "y", argument: frame[argument][::-1]}
    with pytest.raises(wd.InputError, match=f"x and {argument} have different indexes"):
        wd.fit_curve("a*x", frame, **given)


def test_a_lazy_frame_of_no_fixed_order_keeps_its_rows_together():
    x = np.arange(2000.0)
    lazy = pl.LazyFrame({"x": x, "y": 3 * x}).group_by("x").mean()
    assert wd.fit_curve("a*x", lazy, "y").params == pytest.approx({"a": 3})
    with pytest.raises(wd.InputError, match="no fixed order"):
        wd.fit_curve("a*x", lazy, lazy.select("y"))
