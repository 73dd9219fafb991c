"""`by` and `shared`, and the choice among equal fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize
from statsmodels.regression.linear_model import OLS

import widrow as wd
from benchmarks.curve_cases import DOSE_RESPONSE, dose_response, plate

HOURS = np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
DRUG = "c*ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x))"
T = np.tile(np.linspace(0, 4, 9), 3)
CODES, NOISE = np.repeat([0, 1, 2], 9), np.random.default_rng(0).normal(0, 0.05, 27)
FRAME = pd.DataFrame({"t": T, "y": (2 + CODES) * np.exp(-0.7 * T) + NOISE})
FRAME["well"] = np.array(["A2", "A10", "B1"])[CODES]
DECAY = "y ~ a*exp(-k*t)"


def drug(seed):
    random = np.random.default_rng(seed)
    truth = {"c": 9, "ka": random.uniform(0.8, 3), "ke": random.uniform(0.05, 0.12), "x": HOURS}
    return wd.Formula(DRUG)(truth) + random.normal(0, 0.2, 11)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", [DRUG, "320/V*ka/(ka - CL/V)*(exp(-CL/V*x) - exp(-ka*x))"])
def test_of_two_equal_fits_absorption_is_the_faster(model, seed):
    with pytest.warns(wd.Notice, match="Another fit gives the same curve.*ka = 0.[01]"):
        assert wd.fit_curve(model, HOURS, drug(seed), seed=seed).params["ka"] > 0.5


def test_the_bound_that_is_named_gives_the_other_fit():
    with pytest.warns(wd.Notice, match=r'give "ke" a lower end of 0\.\d+ in') as said:
        fit = wd.fit_curve(DRUG, HOURS, drug(0))
    end = float(str(said[0].message).split()[-3])
    other = wd.fit_curve(DRUG, HOURS, drug(0), bounds={"ke": (end, None)})
    assert (other.params["ke"], other.rss) == pytest.approx((fit.params["ka"], fit.rss), rel=1e-5)


@pytest.mark.parametrize("start", [None, {"c": 90, "ka": 0.3, "ke": 0.31}])
def test_every_group_takes_the_same_one_of_its_equal_fits(start, recwarn):
    y, subjects = np.concatenate([*map(drug, range(20))]), np.repeat(range(20), 11)
    frame = wd.fit_curve(DRUG, np.tile(HOURS, 20), y, by=subjects, start=start).to_frame()
    assert ((frame.ka > frame.ke) == (start is None)).all()
    assert len(recwarn) == (start is None)


def test_a_plate_reaches_each_wells_optimum_whatever_its_direction_doses_and_gaps():
    doses, y, truth = plate(60)
    x, wells = np.tile(doses, (60, 1)), np.repeat(range(60), 12)
    y[::3], truth[::3, 1] = (truth[:, [0]] + truth[:, [3]] - y)[::3], -truth[::3, 1]
    x[::7], truth[::7, 2], y[1, 4] = x[::7] * 1e6, truth[::7, 2] * 1e6, np.nan
    with pytest.warns(wd.Notice):
        fits = wd.fit_curve(DOSE_RESPONSE, x.ravel(), y.ravel(), by=wells)
    for well, fit in fits.items():
        peer = optimize.curve_fit(dose_response, x[well], y[well], truth[well], nan_policy="omit")
        assert fit.rss <= np.nansum((y[well] - dose_response(x[well], *peer[0])) ** 2) * (1 + 1e-6)
        assert fit.params["top"] > fit.params["bottom"]


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"sigma": "y", "fixed": {"k": 0.7}}])
def test_each_group_is_as_if_fitted_alone(options):
    frame = FRAME.assign(y=FRAME.y.abs()).sample(frac=1, random_state=0)
    fits = wd.fit_curve(DECAY, frame, by="well", **options)
    assert list(fits) == ["A2", "A10", "B1"]
    alone = wd.fit_curve(DECAY, frame[frame.well == "B1"], **options)
    assert (fits["B1"].params, fits["B1"].std_errors) == (alone.params, alone.std_errors)
    assert fits.to_frame().loc["B1", "a_std_error"] == alone.std_errors["a"]


@pytest.mark.parametrize("model", [DECAY, lambda x, a, k: a * np.exp(-k * x["t"])])
def test_a_shared_parameter_gives_the_fit_of_one_model_for_all(model):
    def joint(t, k, *amplitudes):
        return np.take(amplitudes, CODES) * np.exp(-k * t)

    fits = pickle.loads(pickle.dumps(wd.fit_curve(DECAY, FRAME, by="well", shared="k")))
    fits = fits if model == DECAY else wd.fit_curve(model, FRAME, "y", by="well", shared="k")
    values, covariance = optimize.curve_fit(joint, T, FRAME.y, np.ones(4), xtol=1e-14, ftol=1e-14)
    for g, fit in enumerate(fits.values(), 1):
        assert [*fit.params.values()] == pytest.approx(values[[g, 0]])
        assert [*fit.std_errors.values()] == pytest.approx(np.sqrt(covariance.diagonal()[[g, 0]]))
    assert fits.aic == pytest.approx(27 * np.log(np.mean((FRAME.y - joint(T, *values)) ** 2)) + 8)
    assert "Shared: k = 0.7" in repr(fits)


def test_shared_profiles_are_those_of_the_one_model():
    fit = wd.fit_curve(DECAY, FRAME, by="well", shared=["k"])["A2"]
    whole = "y ~ (a*(g == 0) + b*(g == 1) + c*(g == 2))*exp(-k*t)"
    expected = wd.fit_curve(whole, FRAME.assign(g=CODES)).profile_intervals()
    for name, ends in fit.profile_intervals().items():
        assert ends == pytest.approx(expected[name])


def test_a_shared_slope_is_the_analysis_of_covariance_even_for_groups_of_one_row():
    codes = np.arange(27) // 2
    fits = wd.fit_curve("a + b*x", T, FRAME.y, by=codes, shared="b")
    peer = OLS(FRAME.y.to_numpy(), np.column_stack([np.eye(14)[codes], T])).fit()
    np.testing.assert_allclose(fits.to_frame().a_std_error, peer.bse[:-1])
    assert fits[13].summary().degrees_of_freedom == peer.df_resid


@pytest.mark.parametrize("shared", [(), "k"])
def test_a_group_that_fails_is_reported_and_stops_no_other(shared):
    frame = FRAME.assign(y=FRAME.y.where(CODES != 1))
    with pytest.warns(wd.Notice) as said:
        fits = wd.fit_curve(DECAY, frame, by="well", shared=shared)
    assert 'well "A10": There are fewer rows (0)' in str(said[-1].message)
    assert [fit.converged for fit in fits.values()] == [True, False, True]
    assert np.isnan([*fits["A10"].params.values(), fits["A10"].predict(1)]).all()
    assert "failed" in repr(fits)
    assert "A10 (failed)" in fits.plot(Figure().subplots()).get_legend_handles_labels()[1]


def test_several_columns_make_a_group_and_a_row_without_one_is_left_out():
    frame = FRAME.assign(day=[None, *[1, 2] * 13])
    with pytest.warns(wd.Notice, match="Left out 1 of 27 rows"):
        fits = wd.fit_curve(DECAY, frame, by=["well", "day"], start={"a": 1, "k": 1})
    assert list(fits)[:3] == [("A2", 1), ("A2", 2), ("A10", 1)]


def test_many_groups_are_drawn_in_a_grid():
    fits = wd.fit_curve("a*x + b", T, FRAME.y, by=np.arange(27) // 3)
    ax = fits.plot(Figure().subplots())
    assert [text.get_text() for text in ax.texts] == list("012345678")
    panels = np.floor(ax.lines[0].get_xydata())
    assert np.unique(panels, axis=0, return_counts=True)[1].tolist() == [3] * 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "Well"}, 'Did you mean "well"'),
        ({"by": [1, 2]}, "`by` has 2 rows"),
        ({"shared": "k"}, "with `by`"),
        ({"by": "well", "shared": ["q"]}, '"q", which is not in the model'),
        ({"by": "well", "shared": ["a", "k"]}, "Leave out `by`"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(wd.InputError, match=message):
        wd.fit_curve(DECAY, FRAME, **options)


@pytest.mark.parametrize(("ratio", "is_said"), [(1, False), (10, True)])
def test_sharing_among_groups_of_unequal_noise_is_remarked_on(ratio, is_said):
    x, by = np.tile(np.linspace(0, 4, 30), 3), np.repeat(["a", "b", "c"], 30)
    sigma = np.where(by == "b", 0.01 * ratio, 0.01)
    y = 3 * np.exp(-x) + np.random.default_rng(0).normal(0, sigma)
    options = {"by": by, "shared": "k", "start": {"a": 3, "k": 1}}
    assert ("one noise" in str(wd.fit_curve("a*exp(-k*x)", x, y, **options))) == is_said
    assert "one noise" not in str(wd.fit_curve("a*exp(-k*x)", x, y, sigma=sigma, **options))
