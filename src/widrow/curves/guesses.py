"""Random values for parameters, by heuristics, on the scales that data and formula suggest."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import sympy

from widrow.arrays import Floats
from widrow.curves.model import FormulaCurve
from widrow.curves.problem import CurveProblem
from widrow.formula import functions
from widrow.formula.evaluate import Program, value_of

_PER_TURN = np.array([1, 2 * math.pi, 1, 2 * math.pi, math.pi, 2])  # as in sin(2*pi*f*x), sin(w*x)


class Guesses:
    """Each parameter is a size times a random factor, a value of x, or a periodogram's peak."""

    def __init__(self, problem: CurveProblem, random: np.random.Generator) -> None:
        self._problem, self._random = problem, random
        curve, data = problem.curve, problem.data
        self._x = {name: data.x[name] for name in curve.predictors}
        spans = {name: float(np.ptp(x)) or abs(x[0]) or 1.0 for name, x in self._x.items()}
        reaches = {name: float(np.abs(x).max()) or 1.0 for name, x in self._x.items()}
        y_size = float(np.abs(data.y).max()) or 1.0
        sizes = [1.0, 1.0, 1.0, y_size, 1 / y_size]
        for span in spans.values():
            sizes += [*np.power(span, [1, 1, -1, -1, 2, -2, -3]), 1 / span / y_size, span / y_size]
        for x in self._x.values():  # doses may span many decades
            if len(positive := x[x > 0]) and positive.max() > 1e3 * positive.min():
                sizes += [*np.geomspace(positive.min(), positive.max(), 6)[:-1]] * 3
        self._sizes = np.tile(sizes, (len(curve.free), 1))
        self._spans = spans
        self._locations: Mapping[str, Callable[..., Any]] = dict.fromkeys(
            curve.free, lambda *values: [values[len(curve.parameters)]]
        )
        self._waves = dict.fromkeys(curve.free, curve.predictors[0])
        self._share = 0.2
        """Of the guesses for a parameter that may be a place, or a frequency."""
        if isinstance(curve, FormulaCurve):
            natural = [_natural_sizes(curve, x, y_size) for x in (spans, spans, reaches)]
            self._sizes = np.hstack([self._sizes, np.tile(np.transpose(natural), 24)])
            self._locations, self._waves, self._share = (
                _locations(curve),
                _frequencies_of(curve),
                0.6,
            )
        self._frequencies = {name: np.empty(0) for name in self._waves.values()}
        for name in self._frequencies:
            x = (data.x[name] - data.x[name].mean()) / spans[name]
            for degree in 0, 3:
                powers = np.vander(x, degree + 1)
                self._add_peaks(name, data.y - powers @ np.linalg.lstsq(powers, data.y)[0])

    def add_frequencies(self, residuals: Floats) -> None:
        """Offer, from now on, the frequencies that a fit has left unexplained."""
        for name in self._frequencies:
            self._add_peaks(name, residuals)

    def draw(self, count: int) -> Floats:
        """Return this many points, all within the bounds."""
        random, problem = self._random, self._problem
        values = np.array([random.choice(row, count) * self._factors(count) for row in self._sizes])
        kinds = random.random(values.shape)
        for k, name in enumerate(problem.curve.free):
            if name in self._waves and len(peaks := self._frequencies[self._waves[name]]):
                rates = random.choice(peaks, count) * random.choice(_PER_TURN, count)
                rates **= random.choice([1, -1], count)
                values[k] = np.where(kinds[k] > 1 - self._share, rates, values[k])
        for k, name in enumerate(problem.curve.free):
            if name in self._locations:
                fixed = map(np.float64, problem.curve.fixed.values())
                (place,) = self._locations[name](*fixed, *values, *self._somewhere(count))
                values[k] = np.where(
                    (kinds[k] < self._share) & np.isfinite(place), place, values[k]
                )
        points, low, high = values.T, problem.low, problem.high
        inside = np.where(np.isfinite(low), low + np.abs(points), high - np.abs(points))
        between = low + (high - low) * random.random(points.shape)
        inside = np.where(np.isfinite(between), between, inside)
        return np.where((low < points) & (points < high), points, inside)

    def _factors(self, count: int) -> Floats:
        """Return factors that are mostly within 100 of 1, and now and then negative."""
        random = self._random
        decades = random.uniform(-1, 1, count) * random.choice([1, 2, 2, 4], count)
        return np.asarray(10**decades * random.choice([1, 1, 1, -1], count))

    def _somewhere(self, count: int) -> list[Floats]:
        """Return values of each predictor: those of a row, or now and then some way off."""
        data, random = self._problem.data, self._random
        rows, is_off = random.integers(len(data), size=count), random.random(count) < 0.2
        return [
            x[rows] + self._spans[k] * self._factors(count) * is_off for k, x in self._x.items()
        ]

    def _add_peaks(self, name: str, residuals: Floats) -> None:
        peaks = strongest_frequencies(self._problem.data.x[name], residuals)
        self._frequencies[name] = np.concatenate([self._frequencies[name], peaks[:1], peaks])


def strongest_frequencies(x: Floats, y: Floats, count: int = 3) -> Floats:
    """Return the peaks of a periodogram, in cycles for each unit of x, up to Nyquist's limit.

    Rows go to the nearest point of a fine grid, so x may be uneven and in any order.
    """
    if not len(gaps := np.diff(np.unique(x))):
        return np.empty(0)
    spacing = max(float(np.median(gaps)) / 4, float(gaps.sum()) / 2**19)
    grid = np.bincount(np.rint((x - x.min()) / spacing).astype(np.int64), y - y.mean())
    length = 4 << len(grid).bit_length()
    power = np.abs(np.fft.rfft(grid, length)[: length // 8 + 1])
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    return peaks[np.argsort(-power[peaks])[:count]] / (length * spacing)


def _natural_sizes(curve: FormulaCurve, x_sizes: dict[str, float], y_size: float) -> Floats:
    """Return the parameters' sizes by dimensional analysis.

    The terms of a sum are alike in size, a function's argument is near 1, and the whole is near
    y. In logarithms these are linear equations, which least squares reconciles.
    """
    symbols, count = curve.formula._symbols, len(curve.free)
    *unknowns, one = np.eye(count + 1)  # a log size is a blend of the unknown ones, and a number
    known = {symbols[name]: unknown for name, unknown in zip(curve.free, unknowns, strict=True)}
    for name, value in (x_sizes | curve.fixed).items():
        known[symbols[name]] = one * math.log(abs(value) or 1)
    balances: list[Floats] = []

    def log_size(node: Any) -> Any:
        if node.is_Atom:
            return known[node] if node in known else one * math.log(abs(value_of(node) or 1))
        sizes = [log_size(argument) for argument in node.args]
        if node.is_Mul:
            return sum(sizes)
        if node.is_Pow or node.func == functions.power:
            exponent = value_of(node.args[1])
            balances.append(sizes[1])
            return sizes[0] * (1 if exponent is None else exponent)
        if node.func in (functions.heaviside, functions.sign):
            return 0 * one
        if len(sizes) == 3 and node.is_Function:  # the Voigt profile, which is a density
            balances.extend(a - b for a, b in itertools.pairwise(sizes))
            return -np.mean(sizes, axis=0)
        if node.is_Add or node.func in (functions.maximum, functions.minimum, functions.absolute):
            balances.extend(a - b for a, b in itertools.pairwise(sizes))
            return np.mean(sizes, axis=0)
        balances.append(sizes[0] - sum(sizes[1:]))
        return 0 * one

    whole = log_size(curve.formula._expression) - one * math.log(y_size)
    equations = np.array([*balances, whole])
    return np.exp(np.clip(np.linalg.lstsq(equations[:, :-1], -equations[:, -1])[0], -300, 300))


@lru_cache(maxsize=64)
def _locations(curve: FormulaCurve) -> dict[str, Program]:
    """Return the parameters that may mark a place, as c does in x - c and in c - k*x.

    With each goes the value that makes its sum 0, from the fixed parameters, the free, and x.
    """
    formula, found = curve.formula, {}
    free = {formula._symbols[name]: name for name in curve.free}
    predictors = [formula._symbols[name] for name in curve.predictors]
    for total in sorted(formula._expression.atoms(sympy.Add) - {formula._expression}, key=str):
        for term in total.args if total.has(*predictors) else ():
            factor, symbol = term.as_coeff_Mul()
            if symbol in free:
                order = (*curve.fixed, *curve.free, *curve.predictors)
                found[free[symbol]] = formula._program([(term - total) / factor], order)
    return found


@lru_cache(maxsize=64)
def _frequencies_of(curve: FormulaCurve) -> dict[str, str]:
    """Return the parameters that may be frequencies or periods, each with its x."""
    symbols = curve.formula._symbols
    found: dict[str, str] = {}
    for wave in sorted(curve.formula._expression.atoms(sympy.sin, sympy.cos, sympy.tan), key=str):
        for predictor in curve.predictors:
            rate = wave.args[0].diff(symbols[predictor]).free_symbols
            found |= {name: predictor for name in curve.free if symbols[name] in rate}
    return found
