"""The objective function, counted and kept within bounds, with its derivatives.

They are the user's own, or finite differences. The step of a difference is found by a heuristic,
which measures the function's curvature and rounding in place of assuming its units.
"""

import itertools
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widrow.arrays import Floats, Mask
from widrow.errors import InputError, quoted

if TYPE_CHECKING:
    from widrow.formula import Formula

EPSILON = float(np.finfo(np.float64).eps)


class Point(NamedTuple):
    x: Floats
    value: float
    gradient: Floats


def called(function: Callable[[Any], Any], x: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """Call a user's function. Where `math` would raise and NumPy give NaN, give NaN."""
    try:
        answer = function(x)
    except (ArithmeticError, ValueError) as error:
        if isinstance(error, ValueError) and "math domain" not in str(error):
            raise
        return np.full(shape, math.nan)
    array = np.asarray(answer)
    if array.dtype.kind not in "biufc" or array.size != math.prod(shape):
        wanted = f"an array of shape {shape}" if shape else "one number"
        raise InputError(f"`{name}` must return {wanted}, but returned {quoted(answer)}.")
    if array.dtype.kind == "c":  # as from a root of a negative Python float
        array = np.where(array.imag == 0, array.real, math.nan)
    return array.astype(np.float64).reshape(shape)


class Objective:
    """A function on a box. A subclass says where its derivatives come from."""

    is_exact = True
    """Whether the gradient still tells which way is down when rounding hides that in f."""

    def __init__(
        self,
        function: Callable[[Floats], Any],
        low: Floats,
        high: Floats,
        hessian: Callable[[Floats], Any] | None = None,
    ) -> None:
        self._function, self._hessian = function, hessian
        self.low, self.high = low, high
        self.evaluations = 0
        self.curvatures = np.zeros(len(low))
        """The Hessian's diagonal, as last measured. An entry is 0 where rounding hid it."""
        self.probe_steps = np.zeros(len(low))
        """For each axis, a step that is short for the function and long for its rounding."""

    @property
    def knows_hessian(self) -> bool:
        return self._hessian is not None

    def value(self, x: Floats) -> float:
        """Return f(x), or infinity where that is not a finite number."""
        self.evaluations += 1
        value = float(called(self._function, x.copy(), "f", ()))
        return value if math.isfinite(value) else math.inf

    def point(self, x: Floats, value: float) -> Point | None:
        """Add the gradient. Return None if there is no going on from x."""
        if value == math.inf or not np.isfinite(gradient := self.gradient(x, value)).all():
            return None
        return Point(x, value, gradient)

    def gradient(self, x: Floats, value: float) -> Floats:
        raise NotImplementedError

    def measure_curvature(self, x: Floats, value: float) -> Floats:
        """Measure `curvatures` and `probe_steps`, which stand for each variable's units.

        Return the most accurate gradient that can be had.
        """
        raise NotImplementedError

    def use_central_differences(self) -> bool:
        """Use them from now on, if the gradient is numerical. Return whether that is a change."""
        return False

    def resolution(self, point: Point) -> Floats | float:
        """Return the steps below which the gradient is no guide."""
        return 0.0

    def hessian(self, point: Point) -> Floats:
        if self._hessian:
            return called(self._hessian, point.x.copy(), "hessian", 2 * point.x.shape)
        return self.measured_hessian(point)

    def measured_hessian(self, point: Point) -> Floats:
        raise NotImplementedError

    def rough_hessian(self) -> Floats | None:
        """Return the Hessian where the curvature was last measured, if that is cheap."""
        raise NotImplementedError

    def beside(self, x: Floats, i: int, step: float) -> list[Floats]:
        """Return x moved by `step` along axis i, and then by -step, as far as the bounds allow."""
        size = min(max(abs(step), 4 * EPSILON * abs(x[i])), (self.high[i] - self.low[i]) / 4)
        points = []
        for place in x[i] + math.copysign(size, step), x[i] - math.copysign(size, step):
            if self.low[i] <= place <= self.high[i] and place != x[i]:
                points.append(x.copy())
                points[-1][i] = place
        return points

    def clip(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.low), self.high)

    def blocks(self, x: Floats, direction: Floats) -> Mask:
        """Return which variables are at a bound that `direction` presses against."""
        return ((x <= self.low) & (direction <= 0)) | ((x >= self.high) & (direction >= 0))


_MOST_MEASURED = 200  # past this many axes, a gradient for each costs more than the search


class Differentiable(Objective):
    """A function with its gradient, which is only called where f was called and was finite."""

    def __init__(
        self,
        function: Callable[[Floats], Any],
        gradient: Callable[[Floats], Any],
        low: Floats,
        high: Floats,
        hessian: Callable[[Floats], Any] | None = None,
    ) -> None:
        super().__init__(function, low, high, hessian)
        self._gradient, self._largest = gradient, 0.0
        self._measured: Floats | None = None

    def gradient(self, x: Floats, value: float) -> Floats:
        gradient = called(self._gradient, x.copy(), "gradient", x.shape)
        if (is_vertical := np.isinf(gradient)).any():  # as sqrt is at 0: a bound may hold it
            gradient[is_vertical & self.blocks(x, -gradient)] = 0.0
        return gradient

    def measure_curvature(self, x: Floats, value: float) -> Floats:
        point = Point(x, value, self.gradient(x, value))
        if len(x) <= _MOST_MEASURED:
            self._measured = self.measured_hessian(point)
            self.curvatures = self._measured.diagonal()
        else:
            self._reset_probe_steps(x)
            self.curvatures = np.full(len(x), self._curvature_downhill(point))
        return point.gradient

    def rough_hessian(self) -> Floats | None:
        return self._measured

    def measured_hessian(self, point: Point) -> Floats:
        self._reset_probe_steps(point.x)
        self._largest = max(self._largest, abs(point.value))
        columns = np.array([self._column(point, i) for i in range(len(point.x))])
        return (columns + columns.T) / 2

    def _reset_probe_steps(self, x: Floats) -> None:
        """Follow each variable's size, but not down to a 0 that it happens to be near."""
        self.probe_steps = np.maximum(1e-7 * np.abs(x), np.minimum(self.probe_steps, 1e-7))
        self.probe_steps[self.probe_steps == 0] = 1e-7

    def _column(self, point: Point, i: int) -> Floats:
        """Step along axis i until its slope changes a little, and keep that probe step."""
        slope, step, column = point.gradient[i], self.probe_steps[i], np.zeros(len(point.x))
        for _ in range(5):
            if not (places := self.beside(point.x, i, math.copysign(step, -slope))):
                break
            if not (other := self.point(places[0], self.value(places[0]))):
                step /= 1e3
                continue
            moved, change = other.x[i] - point.x[i], other.gradient - point.gradient
            if abs(change[i]) < 1e4 * EPSILON * abs(slope):
                if column[i] or abs(slope * step) > self._largest > 0:
                    # What a longer step met was a kink. Only on a line does that hold a minimum.
                    return column * (len(column) == 1)
                step *= 1e4
                continue
            agrees = math.isclose(column[i], change[i] / moved, rel_tol=1e-3)
            self.probe_steps[i], column = step, change / moved
            if agrees or abs(change[i]) <= 1e-10 * self._largest / abs(moved) + 1e-5 * abs(slope):
                break
            step /= 1e3
        return column

    def _curvature_downhill(self, point: Point) -> float:
        if not (length := np.linalg.norm(point.gradient)) > 0:
            return 0.0
        x = self.clip(point.x - point.gradient * (np.linalg.norm(self.probe_steps) / length))
        if (x == point.x).all() or not (other := self.point(x, self.value(x))):
            return 0.0
        return float(np.linalg.norm(other.gradient - point.gradient) / np.linalg.norm(x - point.x))


class Parabola(NamedTuple):
    """The parabola through three values along one axis."""

    step: float
    slope: float = math.nan
    curvature: float = math.nan
    signal_to_noise: float = math.inf
    """How many times larger its second difference is than the rounding of the values."""

    def disagreement(self, finer: "Parabola") -> float:
        """Return how far apart the two put the minimum, as a share of the longer step."""
        if not (abs(finer.curvature) > 0 and math.isfinite(self.curvature)):
            return math.inf
        apart = abs((self.slope - finer.slope) / finer.curvature) / self.step
        return apart + min(abs(self.curvature / finer.curvature - 1), 1e9) ** 4


class FiniteDifferences(Objective):
    """A function with no gradient. Differences are one-sided until the search needs better."""

    is_exact = False
    _is_central = False
    _measured: Point

    def use_central_differences(self) -> bool:
        was_central, self._is_central = self._is_central, True
        return not was_central

    def resolution(self, point: Point) -> Floats:
        return 1e-4 * self.probe_steps if self._is_central else 100 * self._short_steps(point.value)

    def gradient(self, x: Floats, value: float) -> Floats:
        if (np.abs(x - self._measured.x) > 1e8 * self.probe_steps).any():
            return self.measure_curvature(x, value)
        if self._is_central:
            return np.array(
                [self._parabola(x, value, i, h).slope for i, h in enumerate(self.probe_steps)]
            )
        return np.array(
            [self._chord(x, value, i, h) for i, h in enumerate(self._short_steps(value))]
        )

    def measure_curvature(self, x: Floats, value: float) -> Floats:
        steps = np.where(self.probe_steps > 1e-6 * np.abs(x), self.probe_steps, 1e-5 * np.abs(x))
        fits = [self._best_parabola(x, value, i, step or 1e-5) for i, step in enumerate(steps)]
        self.probe_steps, slopes, curvatures, _ = np.array(fits).T
        self.curvatures, self._measured = np.nan_to_num(curvatures), Point(x, value, slopes)
        return slopes  # type: ignore[no-any-return]

    def measured_hessian(self, point: Point) -> Floats:
        self.measure_curvature(point.x, point.value)
        ahead, behind = self._hessian_from(1), self._hessian_from(-1)
        ahead, behind = np.where(np.isfinite([ahead, behind]), [ahead, behind], [behind, ahead])
        return (ahead + behind) / 2  # type: ignore[no-any-return]

    def rough_hessian(self) -> Floats | None:
        return self._hessian_from(1) if len(self.probe_steps) <= 30 else None

    def _hessian_from(self, side: int) -> Floats:
        """Add the mixed differences to the diagonal. The errors of the two sides cancel."""
        (x, value, slopes), hessian = self._measured, np.diag(self.curvatures)
        places = (self.beside(x, i, side * step) for i, step in enumerate(self.probe_steps))
        moves = {i: place[0] - x for i, place in enumerate(places) if place}
        for i, j in itertools.combinations(moves, 2):
            move = moves[i] + moves[j]
            rise = self.value(self.clip(x + move)) - value
            twist = rise - move @ (slopes + self.curvatures * move / 2)
            hessian[i, j] = hessian[j, i] = twist / move[i] / move[j]
        return hessian

    def _short_steps(self, value: float) -> Floats:
        """Return the steps at which a chord errs as much from rounding as from curvature."""
        balanced = 2 * np.sqrt(EPSILON * abs(value) / np.abs(self.curvatures))
        balanced = np.where(self.curvatures == 0, 1e-3 * self.probe_steps, balanced)
        return np.clip(balanced, 1e-5 * self.probe_steps, self.probe_steps, out=balanced)

    def _chord(self, x: Floats, value: float, i: int, step: float) -> float:
        for other in (places := self.beside(x, i, step)):
            if (rise := self.value(other) - value) < math.inf:
                return float(rise / (other[i] - x[i]))
        return math.nan if places else 0.0

    def _parabola(self, x: Floats, value: float, i: int, step: float) -> Parabola:
        """Use a point on each side, or two on one side at a bound or the edge of f's domain."""
        if not (places := self.beside(x, i, step)):
            return Parabola(step, 0.0, 0.0, 0.0)
        known = [(p[i] - x[i], v) for p in places if (v := self.value(p)) < math.inf]
        if len(known) == 1:
            further = x.copy()
            further[i] = x[i] + 2 * known[0][0]
            further = self.clip(further)
            known.append((further[i] - x[i], self.value(further)))
        if len(known) < 2 or known[1][1] == math.inf or known[0][0] == known[1][0]:
            return Parabola(step)
        (a, at_a), (b, at_b) = known
        curvature = 2 * ((at_a - value) / a - (at_b - value) / b) / (a - b)
        rounding = EPSILON * max(abs(value), abs(at_a), abs(at_b), 1e-290)
        slope = (at_a - value) / a - curvature * a / 2
        return Parabola(abs(a), slope, curvature, abs(curvature) * a * a / rounding)

    def _best_parabola(self, x: Floats, value: float, i: int, step: float) -> Parabola:
        fit = self._parabola(x, value, i, step)
        if fit.signal_to_noise < 1e3:
            return self._lengthened(x, value, i, fit)
        if step == self.probe_steps[i] and 0.5 < fit.curvature / self.curvatures[i] < 2:
            return fit
        while x[i] == 0 and fit.curvature * fit.step**2 > abs(value) > 0 and fit.step > 1e-30:
            fit = self._parabola(x, value, i, fit.step / 100)  # at 0, the step was only a guess
        # Shorter steps agree better and better, until noise that f doesn't show takes over.
        best, least = fit, math.inf
        for _ in range(8):
            if fit.signal_to_noise < 1e8:
                return fit
            finer = self._parabola(x, value, i, fit.step / 100)
            disagreement = fit.disagreement(finer)
            if least < 0.1 and disagreement > least:
                break
            best, least, fit = fit, disagreement, finer
            if least < 1e-4:
                break
        return best

    def _lengthened(self, x: Floats, value: float, i: int, fit: Parabola) -> Parabola:
        """Lengthen the step until the curvature shows. If it never does, until the slope does."""
        fits = [fit]
        while fit.signal_to_noise < 1e3 and len(fits) < (
            3 if abs(fit.slope * fit.step) > abs(value) else 6
        ):
            fit = self._parabola(
                x, value, i, fit.step * math.sqrt(1e5 / max(fit.signal_to_noise, 0.1))
            )
            fits.append(fit)
        if (
            1e3 <= fit.signal_to_noise < 1e13
        ):  # a sharper rise comes from a distant wall, not from here
            return fit
        sloped = (
            f for f in fits if f.signal_to_noise < 1e3 and abs(f.slope * f.step) > 1e-9 * abs(value)
        )
        return next(sloped, fits[0])._replace(curvature=0.0)


def as_formula(name: str, given: Any) -> "Formula | None":
    """Return the formula that was given, or None for a function, which never loads sympy."""
    if callable(given) and "widrow.formula" not in sys.modules:
        return None
    from widrow.formula import Formula

    formula = Formula(given) if isinstance(given, str) else given
    if not callable(formula):
        raise InputError(f"`{name}` must be a function or a formula, not {quoted(given)}.")
    if not isinstance(formula, Formula):
        return None
    if not formula.variables:
        raise InputError(f"The formula {quoted(formula)} has no variable to search over.")
    return formula


def function_or_none(name: str, given: Any) -> Any:
    if not (given is None or callable(given)):
        raise InputError(f"`{name}` must be a function, not {quoted(given)}.")
    return given
