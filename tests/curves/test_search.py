"""fit_curve finds the optimum: NIST's certified ones, and those of curves with a known truth."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import widrow as wd
from benchmarks.curve_cases import FAMILIES, digits, family_case, nist_problems, spectrum
from tests.streams import needs_shared

each_nist = pytest.mark.parametrize("problem", nist_problems(), ids=lambda problem: problem.name)


def optimum_near(truth, model, x, y):
    """Return the least sum of squares that SciPy finds from the true parameters."""
    formula, columns = wd.Formula(model), x if isinstance(x, dict) else {"x": x}

    def curve(_, *ratios):
        return formula(columns | {k: truth[k] * r for k, r in zip(truth, ratios, strict=True)})

    ratios = curve_fit(curve, y, y, np.ones(len(truth)))[0]
    return np.sum((y - curve(y, *ratios)) ** 2)


def noisy(model, x, truth):
    clean = wd.Formula(model)(truth | (x if isinstance(x, dict) else {"x": x}))
    return clean + np.random.default_rng(0).normal(0, 0.02 * np.ptp(clean), len(clean))


@needs_shared
@each_nist
def test_nist_from_both_starts(problem):
    for start in problem.starts:  # a notice of falling back on the search would fail this
        fit = wd.fit_curve(problem.model, problem.x, problem.y, start=start)
        assert fit.converged
        assert digits(fit.params.values(), problem.params) >= 6
        needed = 2 if problem.name == "Lanczos1" else 4  # its residuals are mostly rounding
        assert digits(fit.std_errors.values(), problem.std_errors) >= needed


@needs_shared
@each_nist
def test_nist_with_no_start(problem):
    fit = wd.fit_curve(problem.model, problem.x, problem.y)
    assert fit.converged
    assert problem.is_reached_by(fit.rss)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", [1, 2])
def test_families_at_any_scale_give_the_true_signs_and_frequency(family, seed):
    model, x, y, truth = family_case(family, seed)
    fit = wd.fit_curve(model, x, y)
    assert fit.rss <= optimum_near(truth, model, x, y) * (1 + 1e-6)
    assert all(abs(fit.params[k] - truth[k]) < 5 * fit.std_errors[k] for k in truth)


SCATTER = dict(zip("uv", np.random.default_rng(1).uniform(0, 100, (2, 400)), strict=True))
AWKWARD = {
    "a*exp(-b*x)": (np.linspace(0, 3e9, 50), {"a": 1e6, "b": 1e-9}),
    "a/(1 + exp(b - c*x))": (np.arange(1950, 2021.0), {"a": 5, "b": 400, "c": 0.2}),
    "a/(1 + exp(-k*(x - m)))": (np.r_[-1e4, -10:10:0.5], {"a": 5, "k": 2, "m": 1}),
    "a*x^b": (np.arange(20.0), {"a": 3, "b": 0.5}),
    "a/(1 + (x/k)^n)": (np.r_[0, np.geomspace(1e-10, 1e-4, 14)], {"a": 9, "k": 3e-8, "n": 1.3}),
    "a*exp(-((x - m)/s)^2)": (np.linspace(0, 1, 30_000), {"a": 5, "m": 0.37, "s": 1e-3}),
    "a*exp(-((u - m)^2 + (v - n)^2)/s^2)": (SCATTER, {"a": 1, "m": 30, "n": 60, "s": 9}),
    "a + b*max(x - c, 0)": (np.arange(21.0), {"a": 1, "b": 2, "c": 8}),
}


@pytest.mark.parametrize("model", AWKWARD)
def test_awkward_scales_tails_and_corners(model):
    x, truth = AWKWARD[model]
    fit = wd.fit_curve(model, x, y := noisy(model, x, truth))
    assert fit.converged
    assert fit.rss <= optimum_near(truth, model, x, y) * (1 + 1e-6)


def test_a_minimum_on_a_corner_converges():
    x = np.arange(-5, 6.0)
    y = np.abs(x) - (x == 0)
    fit = wd.fit_curve("a + b*abs(x - c)", x, y, start={"a": 1, "b": 2, "c": 0.4})
    slope, intercept = np.polyfit(np.abs(x), y, 1)
    assert fit.converged
    assert fit.params == pytest.approx({"a": intercept, "b": slope, "c": 0}, abs=1e-6)


def test_an_offset_in_y_changes_only_the_offset():
    x = np.linspace(0, 5, 40)
    y = noisy(model := "a*exp(-k*x) + c", x, {"a": 2, "k": 1, "c": 1})
    near, far = wd.fit_curve(model, x, y), wd.fit_curve(model, x, y + 1e9)
    assert far.params["k"] == pytest.approx(near.params["k"], rel=1e-5)
    assert far.std_errors == pytest.approx(near.std_errors, rel=1e-4)


def test_a_function_needs_no_start():
    model, x, y, _ = family_case("Gaussian peak", 3)
    fit = wd.fit_curve(lambda x, m, s, a, c: a * np.exp(-((x - m) ** 2) / (2 * s**2)) + c, x, y)
    exact = wd.fit_curve(model, x, y)
    assert list(fit.params) == ["m", "s", "a", "c"]
    assert fit.params == pytest.approx(exact.params, rel=1e-6, abs=0)
    assert fit.std_errors == pytest.approx(exact.std_errors, rel=1e-5, abs=0)


def test_a_function_of_all_its_rows_always_gets_them_all():
    def charge(x, a, k):
        return a * np.cumsum(np.exp(-k * x))

    x = np.linspace(0, 5, 12_000)
    assert wd.fit_curve(charge, x, charge(x, 2, 0.7)).params == pytest.approx({"a": 2, "k": 0.7})


def test_part_of_a_start_or_bounds_choose_among_minima():
    x = np.linspace(0, 10, 200)
    y = 3 * np.exp(-((x - 2) ** 2) * 9) + 2 * np.exp(-((x - 8) ** 2) * 9)
    model = "a*exp(-((x - m)/s)^2)"
    assert wd.fit_curve(model, x, y).params["m"] == pytest.approx(2)
    assert wd.fit_curve(model, x, y, start={"m": 7.9}).params["m"] == pytest.approx(8)
    assert wd.fit_curve(model, x, y, bounds={"m": (7, 9)}).params["m"] == pytest.approx(8)


def test_a_start_on_a_plateau_gives_way_to_the_search():
    x = np.arange(1, 20.0)
    with pytest.warns(wd.Notice, match="no clear minimum"):
        fit = wd.fit_curve("a*exp(-k*x)", x, 2 * np.exp(-x / 5), start={"a": 1, "k": 1000})
    assert fit.params == pytest.approx({"a": 2, "k": 0.2})


@pytest.mark.parametrize(
    "size", [1e-20, 1e-12, pytest.param(1e20, marks=pytest.mark.filterwarnings("ignore:`start`"))]
)
@pytest.mark.parametrize("model", ["a*exp(-k*x)", lambda x, a, k: a * np.exp(-k * x)])
def test_a_start_of_the_wrong_size_leaves_no_parameter_behind(model, size):
    x = np.linspace(0, 5, 30)
    y = noisy("a*exp(-k*x)", x, {"a": 1, "k": 0.7})
    a, k = curve_fit(lambda x, a, k: a * np.exp(-k * x), x, y)[0]
    fit = wd.fit_curve(model, x, size * y, start={"a": 1, "k": 1})
    assert fit.params == pytest.approx({"a": a * size, "k": k}, rel=1e-5, abs=0)


def test_the_seed_fixes_the_result():
    model, x, y, _ = family_case("exponential", 0)
    assert wd.fit_curve(model, x, y, seed=5).params == wd.fit_curve(model, x, y, seed=5).params


@pytest.mark.parametrize(("shape", "peaks"), [("Gaussian", 3), ("Lorentzian", 4), ("Gaussian", 6)])
def test_overlapping_peaks_are_found_and_named_in_order(shape, peaks):
    model, x, y, truth = spectrum(shape, peaks, 2)
    fit = wd.fit_curve(model, x, y)
    assert fit.rss <= optimum_near(truth, model, x, y) * (1 + 1e-6)
    assert np.diff([fit.params[f"c{k}"] for k in range(peaks)]).min() > 0


def test_a_function_of_peaks_of_both_signs():
    def peaks(x, b, *p):
        return b + sum(p[k] / (1 + ((x - p[k + 1]) / p[k + 2]) ** 2) for k in (0, 3, 6))

    def named(x, b, a0, c0, w0, a1, c1, w1, a2, c2, w2):
        return peaks(x, b, a0, c0, w0, a1, c1, w1, a2, c2, w2)

    x, truth = np.linspace(0, 100, 120), [1, 2, 35, 5, -1, 50, 6, 1.5, 62, 4]
    fit = wd.fit_curve(named, x, peaks(x, *truth))
    assert [*fit.params.values()] == pytest.approx(truth)


@pytest.mark.parametrize("seed", range(2))
def test_of_two_decays_the_faster_is_named_first(seed):
    x, model = np.linspace(0, 20, 60), "A*exp(-alpha*x) + B*exp(-beta*x)"
    y = noisy(model, x, {"A": 2, "alpha": 1.5, "B": 3, "beta": 0.1})
    assert wd.fit_curve(model, x, y, seed=seed).params["alpha"] > 1


@pytest.mark.parametrize(
    ("model", "y"),
    [("v*x/(k + x)", lambda x: x**1.2), ("a/(1 + exp(-k*(x - 4.5)))", lambda x: x > 4.5)],
)
def test_parameters_that_run_off_to_an_asymptote_are_no_minimum(model, y):
    x = np.arange(10.0)
    with pytest.warns(wd.Notice):
        assert not wd.fit_curve(model, x, y(x) * 1.0, bounds={"k": (0, None)}).converged
