"""Functions that were written for curve_fit or lmfit work as they are."""

from types import SimpleNamespace

import lmfit
import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import widrow as wd

X = np.linspace(0, 4, 40)
NOISE = np.random.default_rng(0).normal(0, 0.01, 40)
Y = 3 * np.exp(-0.8 * X) + NOISE


def switched(x, a, double=False, k=1, form="exp", *, weights=None):
    return (1 + double) * a * {"exp": np.exp(-k * x), "line": 1 - k * x}[form]


def series(x, a, k, terms=30):
    return a / sum((k * x) ** n / np.prod(np.arange(1.0, n + 1)) for n in range(terms))


def in_place(x, a, k):
    x *= -k
    return a * np.exp(x)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (switched, X),
        (series, X),
        (in_place, X),
        (lambda x, *, a, k: a * np.exp(-k * x), X),
        (lambda x, a, k: a * np.exp(-k * x[0] * x[1]), (X / 2, 2.0)),
        (lambda x, a, k: a * np.exp(-k * np.concatenate(x)), [X[:10], X[10:]]),
        (lambda x, a, k: a * np.exp(-k * x.t.to_numpy()), pd.DataFrame({"t": X, "id": "a"})),
        (lambda x, a, k: a * np.exp(-k * x["t"]), pd.DataFrame({"t": X, "unused": np.nan})),
        (lambda x, a, k: a * np.exp(-k * x["t"][: x["n"]]), {"t": X, "n": 40}),
        (lambda x, a, k: a * np.exp(-k * x.times), SimpleNamespace(times=X)),
        (lambda x, a, k: a * np.exp(-k * x[:-1]), np.append(X, 5)),
        (lambda x, a, k: a * np.exp(-k * X[x]), np.arange(40)),
        (lambda x, a, k: a * np.exp(-k * X), None),
    ],
)
def test_any_arguments_and_any_x(function, x):
    fit = wd.fit_curve(function, x, Y)
    values, covariance = optimize.curve_fit(lambda x, a, k: a * np.exp(-k * x), X, Y)
    assert fit.params == pytest.approx(dict(zip("ak", values, strict=True)), rel=1e-6)
    assert fit.std_errors["k"] == pytest.approx(covariance[1, 1] ** 0.5, rel=1e-5)
    np.testing.assert_allclose(fit.predict(x), Y - fit.residuals)


def test_fixed_sets_a_switch_and_a_count():
    plain = wd.fit_curve("a*(1 - k*x)", X, Y).params
    fit = wd.fit_curve(switched, X, Y, fixed={"double": True, "form": "line"})
    assert fit.params == pytest.approx(plain | {"a": plain["a"] / 2})
    fit = wd.fit_curve(series, X, Y, fixed={"terms": 2}, start={"a": 1, "k": 1})
    assert fit.rss == pytest.approx(wd.fit_curve("a/(1 + k*x)", X, Y).rss)


def test_lmfits_own_line_shapes():
    y = lmfit.lineshapes.gaussian(X, 2, 1.5, 0.3) + NOISE
    peer = lmfit.Model(lmfit.lineshapes.gaussian).fit(y, x=X, sigma=0.5, center=1.4)
    assert wd.fit_curve(lmfit.lineshapes.gaussian, X, y).params == pytest.approx(
        peer.best_values, rel=1e-5
    )


def test_an_image_with_a_gap():
    def hill(xy, height, x0, y0):
        return height * np.exp(-((xy[0] - x0) ** 2) - (xy[1] - y0) ** 2)

    grid = np.meshgrid(np.linspace(-3, 3, 10), np.linspace(-3, 3, 12))
    image = hill(grid, 2, 0.5, -1)
    image[3, 4] = np.nan
    with pytest.warns(wd.Notice, match="Left out 1 of 120"):
        fit = wd.fit_curve(hill, grid, image)
    assert fit.params == pytest.approx({"height": 2, "x0": 0.5, "y0": -1})
    assert fit.confidence_band(grid)[0].shape == (12, 10)


@pytest.mark.parametrize("offset", [2_459_100, 1.7e9])
def test_errors_and_bands_at_large_offsets(offset):
    def wave(x, a, w, p, c):
        return a * np.sin(w * x + p) + c

    t = np.sort(np.random.default_rng(0).uniform(0, 240, 40))
    y, start = wave(t, 0.2, 0.367, 1, -3) + NOISE, {"a": 0.2, "w": 0.367, "p": 1, "c": -3}
    near = wd.fit_curve(wave, t, y, start=start)
    far = wd.fit_curve(wave, t + offset, y, start=start | {"p": (1 - 0.367 * offset) % (2 * np.pi)})
    assert far.converged
    assert far.std_errors["w"] == pytest.approx(near.std_errors["w"], rel=0.01)
    widths = np.subtract(*far.confidence_band(offset + 99)), np.subtract(*near.confidence_band(99))
    assert widths[0] == pytest.approx(widths[1], rel=0.01)


def step(x, edge, before, after):
    return np.where(x < edge, before, after)


@pytest.mark.parametrize("start", [None, {"edge": 400, "before": 0, "after": 0}])
@pytest.mark.parametrize("model", [step, "before*(x < edge) + after*(x >= edge)"])
def test_a_steps_edge_is_searched_for(model, start):
    x = np.arange(800.0)
    y = step(x, 213.5, -6, 1) + np.random.default_rng(0).normal(0, 0.3, 800)
    with pytest.warns(wd.Notice, match='doesn\'t change with "edge"'):
        fit = wd.fit_curve(model, x, y, start=start)
    assert fit.converged
    assert fit.params == pytest.approx(
        {"edge": 213.5, "before": y[:214].mean(), "after": y[214:].mean()}
    )
    assert fit.profile_intervals()["edge"] == pytest.approx((213, 214))


def test_a_jump_is_searched_for_though_its_parameter_has_a_slope_too():
    def onset(x, t0, a, b):
        return np.where(x > t0, a + b * (x - t0) ** 2, 0)

    y = onset(X, 1.3, 1, 0.2) + NOISE
    fit = wd.fit_curve(onset, X, y, start={"t0": 3, "a": 1, "b": 1})
    assert fit.rss <= NOISE @ NOISE


def test_an_epoch_far_from_the_data_keeps_its_slope():
    def cycle(x, a, period, epoch):
        return a * np.cos(2 * np.pi * (x - epoch) / period)

    x, start = 2_459_100 + 7 * X, {"a": 1, "period": 3.3, "epoch": 0.4}
    y = cycle(x, **start) + NOISE
    exact = wd.fit_curve("a*cos(2*pi*(x - epoch)/period)", x, y, start=start)
    errors = wd.fit_curve(cycle, x, y, start=start).std_errors
    assert errors["period"] == pytest.approx(exact.std_errors["period"], rel=0.01)


def test_a_function_that_broadcasts_wrongly_is_called_a_point_at_a_time():
    fit = wd.fit_curve(lambda x, a, k: a * np.exp(-k * x) / np.exp(-k * x).sum(), X, Y)
    assert fit.rss == pytest.approx(wd.fit_curve("a*exp(-k*x)", X, Y).rss)
