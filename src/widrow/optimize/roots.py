"""`find_root`: the Newton-Raphson method, damped, and safeguarded by bisection."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widrow.errors import InputError, quoted, quoted_list
from widrow.optimize.minimize import relative_tolerance
from widrow.optimize.objective import FiniteDifferences, as_formula, called, function_or_none
from widrow.optimize.result import Result, Stop
from widrow.settings import finite, optional, switch, whole

if TYPE_CHECKING:
    from widrow.formula import Formula


def find_root(
    g: "Callable[[float], Any] | Formula | str",
    start: Any = None,
    *,
    bracket: tuple[float, float] | None = None,
    derivative: Callable[[float], Any] | None = None,
    guarded: bool = True,
    tolerance: float | None = None,
    max_iterations: int | None = None,
) -> Result:
    """Find an x where `g`, a function of a number or a formula in one variable, is 0.

        x ← x - g(x)/g′(x)

    The search shortens a step that would raise |g|. Once g has changed sign, or given a `bracket`
    across which it does, it bisects whenever a step would leave the bracket or gain too little.
    `guarded=False` is the plain iteration. In the result, `x` is a number.

    >>> find_root("x^2 - 2", 1).path[:4]
    array([1.        , 1.5       , 1.41666667, 1.41421569])
    """
    derivative = function_or_none("derivative", derivative)
    if formula := as_formula("g", g):
        if len(names := formula.variables) > 1:
            raise InputError(f"A root needs one variable, not {quoted_list(names)}.")
        g, derivative = formula, derivative or formula.gradient
        start = start.get(names[0], start) if isinstance(start, Mapping) else start
    assert callable(g)
    if isinstance(start, list | tuple | np.ndarray) and np.size(start) == 1:
        start = np.ravel(start)[0]
    start = optional(finite)("start", start)
    low, high = _checked_bracket(bracket, start, switch("guarded", guarded))
    search = RootSearch(
        g, derivative, low, high, optional(relative_tolerance)("tolerance", tolerance) or 1e-14
    )
    limit = optional(whole(1))("max_iterations", max_iterations) or (2_500 if guarded else 500)
    with np.errstate(all="ignore"):
        return search.run(start, guarded, limit)


def _checked_bracket(bracket: Any, start: float | None, guarded: bool) -> tuple[float, float]:
    if bracket is None:
        if start is None:
            raise InputError("Give a `start`, or a `bracket` across which g changes sign.")
        return -math.inf, math.inf
    if not guarded:
        raise InputError("A `bracket` is a guard, so it can't go with `guarded=False`.")
    if not (np.iterable(bracket) and len(ends := list(bracket)) == 2):
        raise InputError(f"`bracket` must be a (low, high) pair, not {quoted(bracket)}.")
    low, high = sorted(finite("bracket", end) for end in ends)
    if start is not None and not low <= start <= high:
        raise InputError(f"`start` is outside the `bracket` ({low:g}, {high:g}). Move it inside.")
    return low, high


class _Sample(NamedTuple):
    x: float
    g: float

    def opposes(self, other: "_Sample") -> bool:
        return self.g < 0 < other.g or other.g < 0 < self.g


class RootSearch:
    """Each way of stepping yields its iterates, and returns when it has converged."""

    def __init__(
        self,
        g: Callable[[float], Any],
        derivative: Callable[[float], Any] | None,
        low: float,
        high: float,
        tolerance: float,
    ) -> None:
        self._g, self._derivative, self._tolerance = g, derivative, tolerance
        self._low, self._high = low, high
        self._curve = FiniteDifferences(
            lambda x: self._at(x[0]).g, np.array([low]), np.array([high])
        )
        self._path: list[_Sample] = []
        self._evaluations = 0

    def run(self, start: float | None, guarded: bool, max_iterations: int) -> Result:
        try:
            for sample in self._steps(start, guarded):
                if len(self._path) > max_iterations:
                    raise Stop(f"No root after {max_iterations:,} iterations. Give a `bracket`.")
                self._path.append(sample)
            if not self._dips(self._path[-1], 0.1):
                raise Stop("g has a jump, a pole or an underflow here, and no root.")
            stop = Stop("The next step is within the tolerance.", converged=True)
        except Stop as early:
            stop = early
        (x, value), (path, values) = self._path[-1], np.array(self._path).T
        counts = len(path) - 1, self._evaluations
        return Result(x, value, stop.converged, stop.message, *counts, values, path)

    def _steps(self, start: float | None, guarded: bool) -> Iterator[_Sample]:
        ends = [self._at(x) for x in (self._low, self._high) if math.isfinite(x)]
        roots = [end for end in ends if end.g == 0]
        if ends and not (roots or ends[0].opposes(ends[1])):
            values = " and ".join(f"{end.g:g} at {end.x:g}" for end in ends)
            raise InputError(f"g must change sign across the `bracket`, but is {values}.")
        here = self._at(self._low / 2 + self._high / 2 if start is None else start)
        if math.isnan(here.g) or not (ends or math.isfinite(here.g)):
            raise InputError(f"g has no finite value at {here.x:g}. Give another `start`.")
        yield here
        if roots and here.g != 0:
            yield roots[0]
        elif ends:
            yield from self._bracketed(here, ends[here.opposes(ends[1])])
        else:
            yield from self._damped(here) if guarded else self._plain(here)

    def _plain(self, here: _Sample) -> Iterator[_Sample]:
        while not self._is_small(step := self._newton_step(here), here):
            if self._is_far(here.x + step) or not math.isfinite(
                (here := self._at(here.x + step)).g
            ):
                raise Stop("The iteration diverged. Use `guarded=True`, or another `start`.")
            yield here

    def _damped(self, here: _Sample) -> Iterator[_Sample]:
        """Lower |g| until g changes sign. If that stalls, look for a change on either side."""
        while not self._is_small(step := self._newton_step(here), here):
            if not (new := self._shortened(here, step)):
                if not self._dips(here, 1e-6):  # if it does, g touches 0 and turns back
                    yield from self._find_bracket()
                return
            if new.opposes(here):
                yield new
                yield from self._bracketed(new, here)
                return
            yield (here := new)

    def _shortened(self, here: _Sample, step: float) -> _Sample | None:
        while math.isfinite(step) and not self._is_small(step, here):
            if not self._is_far(here.x + step):
                new = self._at(here.x + step)
                is_better = abs(new.g) < abs(here.g) or (new.opposes(here) and math.isfinite(new.g))
                if is_better and (abs(new.g) > 1e-300 or self._dips(new, 0.1)):
                    return new
            step /= 2 if abs(step) < 100 * (1 + abs(here.x)) else 100
        return None

    def _find_bracket(self) -> Iterator[_Sample]:
        start = self._path[0]
        latest = {-1: start, 1: start}
        for distance in (abs(start.x) or 1.0) * np.geomspace(2**-10, 2**50, 121):
            for side, inner in latest.items():
                if inner.opposes(outer := self._at(start.x + side * distance)):
                    yield outer
                    yield from self._bracketed(outer, inner)
                    return
                latest[side] = outer if abs(outer.g) > 0 else inner
        raise Stop(
            "g neither reaches 0 near here nor changes sign. Give a `bracket`, if it has one."
        )

    def _bracketed(self, here: _Sample, other: _Sample) -> Iterator[_Sample]:
        """Take Newton's step while that stays inside, and is under half the step before last."""
        last = before = math.inf
        while not self._is_small(width := other.x - here.x, here):
            if self._is_small(step := self._newton_step(here), here) and math.isfinite(here.g):
                return
            if not (0 < step / width < 1 and abs(step) < before / 2):
                step = other.x / 2 - here.x / 2
            before, last = last, abs(step)
            if math.isnan((new := self._at(here.x + step)).g):
                raise Stop(
                    f"g has no value at {new.x:g}, between its two signs. Narrow the `bracket`."
                )
            here, other = new, here if new.opposes(here) else other
            yield here

    def _newton_step(self, here: _Sample) -> float:
        if here.g == 0:
            return 0.0
        if self._derivative:
            slope = called(self._derivative, here.x, "derivative", ())
        else:
            self._curve.curvatures[:] = 0.0  # so that the step is measured afresh
            slope = self._curve.measure_curvature(np.array([here.x]), here.g)[0]
        return float(-here.g / slope) if np.isfinite(slope) else math.nan

    def _is_small(self, step: float, here: _Sample) -> bool:
        size = max(abs(here.x), 1e-16 * min(abs(here.x - self._path[0].x), 1.0))
        return abs(step) <= self._tolerance * size or here.x + step / 2 == here.x

    def _is_far(self, x: float) -> bool:
        return not abs(x) < 1e100 * max(abs(self._path[0].x), 1.0)

    def _dips(self, here: _Sample, ratio: float) -> bool:
        """Whether |g| is far smaller here than close by, as it is at a root."""
        size = max(abs(here.x), min(abs(here.x - self._path[0].x), 1.0)) or 1.0
        away = max(1e-4, 100 * self._tolerance) * size
        places = max(here.x - away, self._low), min(here.x + away, self._high)
        return any(max(abs(here.g), 1e-302) < ratio * abs(self._at(x).g) < math.inf for x in places)

    def _at(self, x: float) -> _Sample:
        self._evaluations += 1
        return _Sample(float(x), float(called(self._g, float(x), "g", ())))
