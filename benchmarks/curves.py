"""fit_curve beside SciPy's curve_fit and lmfit: speed from a start, and what each finds."""

import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import lmfit
import numpy as np
from scipy.optimize import curve_fit

import widrow as wd
from benchmarks.curve_cases import (
    DOSE_RESPONSE,
    FAMILIES,
    NIST,
    PEAKS,
    coverage,
    digits,
    dose_response,
    family_case,
    nist_problems,
    plate,
    spectrum,
)
from benchmarks.limits import doing
from benchmarks.measure import Race, check_same, race
from widrow.jit.kernels import forcing

SEEDS = 40


def decay(x: Any, a: float, b: float, c: float) -> Any:
    return a * np.exp(-b * x) + c


def peak(x: Any, a: float, c: float, m: float, s: float) -> Any:
    return a * np.exp(-((x - m) ** 2) / (2 * s**2)) + c


TIMED = {
    "exponential": (decay, {"a": 2.5, "b": 1.3, "c": 0.5}, {"a": 1, "b": 1, "c": 1}),
    "Gaussian peak": (
        peak,
        {"a": 3, "c": 1, "m": 2, "s": 0.4},
        {"a": 2, "c": 0.5, "m": 2.2, "s": 0.6},
    ),
}
"""Each family's function for the peers, its true parameters, and a start."""


def from_a_start(family: str, points: int, scale: int, *, as_function: bool = False) -> Race:
    rows = points * scale
    (function, truth, start), formula = TIMED[family], FAMILIES[family][0]
    x = np.linspace(0, 4, rows)
    y = function(x, **truth) + np.random.default_rng(0).normal(0, 0.1, rows)
    model, given = lmfit.Model(function), function if as_function else formula
    with forcing(compiled=True):  # a few dozen fits are too few to be compiled unasked
        wd.fit_curve(given, x, y, start=start)
    ours, *theirs = race(
        lambda: [*wd.fit_curve(given, x, y, start=start).params.values()],
        lambda: curve_fit(function, x, y, [*start.values()])[0],
        lambda: [*model.fit(y, x=x, **start).best_values.values()],
        rounds=50 if rows < 10_000 else 3,
    )
    for timed in theirs:
        check_same(ours.result, timed.result, 1e-5)
    seconds, peer = min(zip((t.seconds for t in theirs), ("`curve_fit`", "lmfit"), strict=True))
    work = f"`fit_curve` from a start, {family}{' as a function' * as_function}, {points:,} points"
    limit = doing("one evaluation", lambda: function(x, **truth))
    return Race(work, peer, ours.seconds, seconds, limit)


def on_a_plate(scale: int) -> Race:
    """The peer's rough starts are each well's extremes, the middle dose and a slope of 1."""
    wells = 384 * scale
    doses, responses, _ = plate(wells)
    x, y, by = np.tile(doses, wells), responses.ravel(), np.repeat(np.arange(wells), len(doses))

    def loop() -> list[Any]:
        starts = ((well, [well.min(), 1, np.median(doses), well.max()]) for well in responses)
        return [curve_fit(dose_response, doses, well, start)[0] for well, start in starts]

    with warnings.catch_warnings(action="ignore"):
        ours, theirs = race(lambda: wd.fit_curve(DOSE_RESPONSE, x, y, by=by), loop)
    params = np.transpose(theirs.result)[:, :, None]
    rss = np.sum((responses - dose_response(doses, *params)) ** 2, axis=1)
    check_same(np.maximum([fit.rss for fit in ours.result.values()] / rss, 1), 1, 1e-4)
    work = "`fit_curve` with no start, a plate of 384 dose curves"
    limit = doing("one evaluation", lambda: dose_response(doses, *params))
    return Race(work, "`curve_fit` from rough starts", ours.seconds, theirs.seconds, limit)


def races(scale: int) -> Iterator[Race]:
    for family in TIMED:
        for points in 100, 1_000_000:
            yield from_a_start(family, points, scale)
    yield from_a_start("exponential", 100, scale, as_function=True)
    yield on_a_plate(scale)


def by_scipy(model: str, x: dict[str, Any], y: Any, start: Any = None) -> tuple[Any, Any, float]:
    """Return curve_fit's parameters, errors and sum of squares, all NaN if it gives up."""
    formula = wd.Formula(model)
    names = [name for name in formula.variables if name not in x]

    def function(_: Any, *params: float) -> Any:
        return formula(x | dict(zip(names, params, strict=True)))

    p0 = [1.0 if start is None else start[name] for name in names]
    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        params, covariance = curve_fit(function, np.arange(len(y)), y, p0)
        return params, np.sqrt(np.diag(covariance)), np.sum((y - function(0, *params)) ** 2)
    return np.full(len(names), np.nan), np.full(len(names), np.nan), np.nan


def by_widrow(model: str, x: dict[str, Any], y: Any, start: Any = None) -> tuple[Any, Any, float]:
    with warnings.catch_warnings(action="ignore"):
        fit = wd.fit_curve(model, x, y, start=start)
    return fit.params.values(), fit.std_errors.values(), fit.rss


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def on_nist(fit: Callable[..., tuple[Any, Any, float]]) -> dict[str, str]:
    problems = nist_problems()
    runs = [(p, fit(p.model, p.x, p.y, start)) for p in problems for start in p.starts]
    values = [digits(found[0], p.params) for p, found in runs]
    errors = [digits(found[1], p.std_errors) for p, found in runs if p.name != "Lanczos1"]
    seconds, blind = zip(*(timed(partial(fit, p.model, p.x, p.y)) for p in problems), strict=True)
    reached = [p.is_reached_by(found[2]) for p, found in zip(problems, blind, strict=True)]
    return {
        "NIST's starts: 6 digits in every parameter": share([v >= 6 for v in values]),
        "NIST's starts: fewest digits in a parameter": f"{min(values):.1f}",
        "NIST's starts: 4 digits in every standard error": share([e >= 4 for e in errors]),
        "NIST, no start: the certified sum of squares": share(reached),
        "NIST, no start: median and most seconds": f"{np.median(seconds):.2g}, {max(seconds):.2g}",
    }


def on_family(family: str) -> list[str]:
    reached = []
    for seed in range(SEEDS):
        model, x, y, truth = family_case(family, seed)
        data = model, {"x": x}, y
        optimum = np.fmin(by_widrow(*data, truth)[2], by_scipy(*data, truth)[2])
        reached.append([fit(*data)[2] <= optimum * (1 + 1e-6) for fit in (by_widrow, by_scipy)])
    return [f"{family}, no start: the optimum", *map(share, np.transpose(reached))]


def on_spectra(seeds: int = 6) -> Iterator[list[str]]:
    reached, seconds = [], []
    for shape, peaks, seed in itertools.product(PEAKS, range(2, 7), range(seeds)):
        model, x, y, truth = spectrum(shape, peaks, seed)
        data = model, {"x": x}, y
        took, found = timed(partial(by_widrow, *data))
        optimum = np.fmin(by_widrow(*data, truth)[2], by_scipy(*data, truth)[2])
        reached.append([fit[2] <= optimum * (1 + 1e-4) for fit in (found, by_scipy(*data))])
        seconds.append(took)
    yield ["2 to 6 overlapping peaks, no start: the optimum", *map(share, np.transpose(reached))]
    yield ["those: median and most seconds", f"{np.median(seconds):.2g}, {max(seconds):.2g}", ""]


def preparation() -> float:
    """Return the longest that a first fit from a start takes, over NIST's formulas made new."""
    fits = (
        partial(wd.fit_curve, p.model.replace("b", "new"), p.x, p.y, start=start)
        for p in nist_problems()
        for start in [{f"new{k}": value for k, value in enumerate(p.params, 1)}]
    )
    return max(timed(fit)[0] for fit in fits)


def share(successes: Any) -> str:
    return f"{sum(successes)} of {len(successes)}"


def scores() -> Iterator[list[str]]:
    """Yield what is scored, then widrow's score and curve_fit's, whose default start is all 1."""
    if NIST.is_dir():
        yield ["most seconds to prepare and fit a new formula", f"{preparation():.2g}", ""]
        ours, theirs = on_nist(by_widrow), on_nist(by_scipy)
        yield from ([what, ours[what], theirs[what]] for what in ours)
    yield from map(on_family, FAMILIES)
    yield from on_spectra()
    for name, rate in coverage(1000).items():
        yield [f"95% intervals that cover, of 1,000: `{name}`", f"{rate:.1%}", ""]
