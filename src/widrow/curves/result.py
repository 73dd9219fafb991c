"""A fitted curve, and what can be inferred from it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.curves import intervals
from widrow.curves.data import NumberColumns
from widrow.curves.function import FunctionCurve
from widrow.curves.model import Curve
from widrow.curves.solve import Solution
from widrow.display import figure, to_error
from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.formula import Formula
from widrow.summary import Summary, half_widths

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widrow.plot.curve import Drawing


Intervals = dict[str, tuple[float, float]]


class Estimate(NamedTuple):
    """A quantity that follows from a fit, with its error by the delta method, and its interval."""

    estimate: Any
    std_error: Any
    low: Any
    high: Any


class CurveFit:
    """What `fit_curve` found. It prints as its `summary`."""

    params: dict[str, float]
    """Every parameter, the fixed ones too: sorted for a formula, and in order for a function."""
    std_errors: dict[str, float]
    """0 for a fixed parameter, and NaN for one that the data can't fix."""
    rss: float
    """The sum of the squared residuals, each over its `sigma`."""
    converged: bool

    def __init__(self, solution: Solution, is_absolute: bool) -> None:
        self._solution, (problem, minimum, covariance, misfit) = solution, solution[:4]
        self._problem, self._point, self._covariance = problem, minimum.x, covariance
        self._freedom = math.inf if is_absolute else misfit.rows - misfit.rank or math.nan
        self._noise = 1.0 if is_absolute and problem.loss is None else misfit.noise
        self._is_shared = misfit.rows > len(problem.data)
        curve, values = problem.curve, problem.named(minimum.x)
        errors = dict(zip(curve.free, (self._noise * covariance.errors).tolist(), strict=True))
        self.params = {name: values[name] for name in curve.parameters}
        self.std_errors = {name: errors.get(name, 0.0) for name in curve.parameters}
        self.rss, self.converged = misfit.rss, minimum.converged
        if self._is_shared:
            self.rss = float(np.sum(problem.residuals(minimum.x) ** 2))

    @property
    def correlations(self) -> Floats:
        """A matrix in the order of `params`, with NaN for those that have no error."""
        curve, rows = self._problem.curve, self._covariance.root / self._covariance.errors[:, None]
        is_free = np.isin(curve.parameters, curve.free)
        matrix = np.full((len(is_free), len(is_free)), np.nan)
        matrix[np.outer(is_free, is_free)] = np.clip(rows @ rows.T, -1, 1).ravel()
        return matrix

    @property
    def message(self) -> str:
        """How the fit ended, and anything that is wrong with it."""
        return " ".join([*[self._solution.minimum.message] * self.converged, *self._warnings()])

    @property
    def residuals(self) -> Floats:
        """y less the curve, for each row that was fitted."""
        data = self._problem.data
        with np.errstate(all="ignore"):
            return data.y - self._problem.curve.values(self._point, data.x)

    @property
    def aic(self) -> float:
        """n·log(rss/n) + 2k, as in lmfit: lower is better. It is NaN under a robust `loss`."""
        misfit = self._solution.misfit
        return intervals.aic(misfit.rss if self._problem.loss is None else math.nan, *misfit[2:4])

    def predict(self, x: Any) -> Any:
        """Return the curve at `x`, which takes the forms that it does in `fit_curve`."""
        with np.errstate(all="ignore"):
            curve, columns, shape = self._problem.curve.at(x, self._point)
            return _shaped(curve.values(self._point, columns), shape)

    def confidence_band(self, x: Any, level: float = 0.95) -> tuple[Any, Any]:
        """Return the low and the high ends of an interval for the true curve, at each `x`."""
        with np.errstate(all="ignore"):
            curve, columns, shape = self._problem.curve.at(x, self._point)
        return self._estimate(*self._curve(curve, columns), level, shape)[2:]

    def prediction_band(self, x: Any, level: float = 0.95, *, sigma: Any = None) -> tuple[Any, Any]:
        """Return the low and the high ends of an interval for a new measurement, at each `x`.

        `sigma` is that of the new measurements. By default, the fit's own is interpolated.
        """
        with np.errstate(all="ignore"):
            curve, columns, shape = self._problem.curve.at(x, self._point)
        values, errors = self._curve(curve, columns)
        spread = self._new_sigma(columns, sigma, len(values))
        if self._problem.loss is None:
            return self._estimate(values, np.hypot(errors, self._noise * spread), level, shape)[2:]
        # The noise isn't normal, so the residuals' own quantiles say how far it reaches.
        reach = half_widths(errors, self._freedom, level)
        residuals = self._problem.data.weighted(self.residuals)
        ends = np.quantile(residuals, [0.5 - level / 2, 0.5 + level / 2], method="weibull")
        low, high = (values + np.copysign(np.hypot(end * spread, reach), end) for end in ends)
        return _shaped(low, shape), _shaped(high, shape)

    def profile_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return each fitted parameter's profile-likelihood interval, as R's confint does for nls.

        It follows the curvature of the model. An end that the data leave open is infinite.
        """
        return self._intervals(self._problem.curve.free, level)

    def derived(self, formula: str | Formula, level: float = 0.95) -> Estimate:
        """Return a function of the parameters, such as "log(2)/k", with its error."""
        formula = formula if isinstance(formula, Formula) else Formula(formula)
        if unknown := [name for name in formula.variables if name not in self.params]:
            listed = quoted_list(self.params)
            raise InputError(f"{quoted(unknown[0])} is not a parameter. They are {listed}.")
        slopes = dict(zip(formula.variables, formula.gradient(self.params), strict=True))
        gradient = np.array([[slopes.get(name, 0.0)] for name in self._problem.curve.free])
        with np.errstate(all="ignore"):
            error = self._noise * self._covariance.of_function(gradient)
        return self._estimate(np.array([formula(self.params)]), error, level, ())

    def invert(self, y: Any, level: float = 0.95) -> Estimate:
        """Return the x at which the curve equals `y`, a number or an array, with its error.

        If there are several, it is the lowest within the data, with a notice.
        """
        targets, (name, x) = _numbers("y", y), self._axis()
        if name is None or not self._is_smooth():
            raise InputError("invert needs a curve whose value follows from one number, x.")
        curve = self._problem.curve

        def f(at: Any) -> Floats:
            return curve.values(self._point, self._columns(name, at))

        with np.errstate(all="ignore"):
            found = [intervals.crossings(f, target, x) for target in targets.ravel()]
            places = np.array([roots[0] if roots else math.nan for roots in found])
            steps = 1e-6 * np.where(places == 0, np.ptp(x), np.minimum(np.abs(places), np.ptp(x)))
            slopes = (f(places + steps) - f(places - steps)) / ((places + steps) - (places - steps))
            errors = self._curve(curve, self._columns(name, places))[1] / np.abs(slopes)
        if missed := [
            f"{t:g}" for t, r in zip(targets.flat, found, strict=True) if t == t and not r
        ]:
            notify(f"The curve never reaches {quoted_list(missed, 5)}, so x is NaN there.")
        if several := next((roots for roots in found if len(roots) > 1), None):
            listed = ", ".join(map(figure, several[:5]))
            notify(f"The curve has that value at {name} = {listed}. The first is given.")
        return self._estimate(places, errors, level, targets.shape)

    def summary(self) -> Summary:
        """Return the fitted parameters with their errors. It prints as a table."""
        curve, data = self._problem.curve, self._problem.data
        total = 0.0
        if len(data):
            mean = np.average(data.y, weights=None if data.weights is None else data.weights**2)
            total = float(np.sum(data.weighted(data.y - mean) ** 2))
        is_plain = self._problem.loss is None
        return Summary(
            names=list(curve.free),
            estimates=self._point.copy(),
            std_errors=self._noise * self._covariance.errors,
            degrees_of_freedom=self._freedom,
            r_squared=1 - self.rss / total if total and is_plain else math.nan,
            noise=self._noise if data.weights is None and is_plain else math.nan,
            dependent=self._named(self._covariance.is_dependent),
            _title=f"{self._title()}, on {len(data):,} rows",
            _heading="parameter",
            _groups=("estimate",),
            _remark=self._remark,
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the data, the curve and its 95% band, with the residuals below. Return the axes.

        With several predictors, it draws the data against the fitted values.
        """
        from widrow.plot.curve import draw_fit

        title = self._title() + ("" if self.converged else " (not converged)")
        name, x = self._axis()
        return draw_fit(
            ax, self._drawing(name, x), (title, name or "fitted", self._problem.data.y_name)
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _title(self) -> str:
        return f"{self._problem.data.y_name} ~ {self._problem.curve}"

    def _axis(self) -> tuple[str | None, Floats]:
        """Return the one predictor that varies, or else None and the fitted values."""
        data, names = self._problem.data, self._problem.curve.predictors
        varied = [name for name in names if (data.x[name] != data.x[name][:1]).any()] or names
        return (
            (varied[0], data.x[varied[0]]) if len(varied) == 1 else (None, data.y - self.residuals)
        )

    def _is_smooth(self) -> bool:
        with np.errstate(all="ignore"):
            return self._problem.curve.is_rowwise(self._point[None], self._problem.data.x)

    def _columns(self, name: str, x: Floats) -> NumberColumns:
        """Return columns with these values of one predictor. The others are constant."""
        return {k: np.resize(v[:1], len(x)) for k, v in self._problem.data.x.items()} | {name: x}

    def _drawing(self, name: str | None, x: Floats, points: int = 4000) -> "Drawing":
        from widrow.plot.curve import Drawing, grid_over

        curve, data = self._problem.curve, self._problem.data
        if name is not None and len(data) and self._is_smooth():
            grid = grid_over(x, points)
            line, errors = self._curve(curve, self._columns(name, grid))
        else:
            grid, (line, errors) = (
                np.sort(x),
                np.array(self._curve(curve, data.x))[:, np.argsort(x)],
            )
        band = np.array([line, *self._estimate(line, errors, 0.95, line.shape)[2:]])
        sigma = None if data.weights is None else 1 / data.weights
        return Drawing(x, data.y, sigma, self.residuals, grid, band)

    def _curve(self, curve: Curve, x: NumberColumns) -> tuple[Floats, Floats]:
        """Return the curve's values and their standard errors."""
        rows = np.empty((len(self._point) + 1, len(next(iter(x.values())))))
        if isinstance(curve, FunctionCurve) and not self._covariance.is_singular:
            curve = replace(curve, axes=self._covariance.root.T)
        with np.errstate(all="ignore"):
            curve.jacobian(self._point, x, rows)
            curve.repair_jacobian(self._point, x, rows)
            return rows[-1], self._noise * self._covariance.of_function(rows[:-1])

    def _estimate(self, values: Floats, errors: Floats, level: float, shape: Any) -> Estimate:
        errors = np.where(np.isnan(values), np.nan, errors)
        reach = half_widths(errors, self._freedom, level)
        return Estimate(
            *(_shaped(v, shape) for v in (values, errors, values - reach, values + reach))
        )

    def _new_sigma(self, x: NumberColumns, sigma: Any, count: int) -> Any:
        weights, (name, known) = self._problem.data.weights, self._axis()
        if sigma is not None:
            sigma = _numbers("`sigma`", sigma).ravel()
            if weights is None:
                raise InputError("The fit had no `sigma`, so new measurements can't have one.")
            if len(sigma) not in (1, count) or (sigma <= 0).any():
                raise InputError("`sigma` must be a number above 0, or one for each x.")
            return sigma
        if weights is None or not np.ptp(weights):
            return 1.0 if weights is None else 1 / weights[0]
        if name not in x:
            raise InputError("The rows differ in `sigma`. Give that of the new measurements.")
        places, which = np.unique(known, return_inverse=True)
        variances = np.bincount(which, weights**-2) / np.bincount(which)
        return np.interp(x[name], places, np.sqrt(variances))

    def _profile(self, level: float) -> intervals.Profile:
        quantile = float(half_widths(np.ones(1), self._freedom, level)[0])
        return intervals.Profile(self._solution, self._noise, quantile)

    def _intervals(self, names: list[str], level: float) -> Intervals:
        profile, free = self._profile(level), self._problem.curve.free
        return {name: profile.interval(free.index(name)) for name in names}

    def _lopsided(self, names: list[str]) -> list[str]:
        """Return those of the parameters whose symmetric 95% intervals mislead."""
        profile, free = self._profile(0.95), self._problem.curve.free
        return [name for name in names if self.converged and profile.is_lopsided(free.index(name))]

    def _named(self, is_chosen: Any) -> list[str]:
        return [name for name, yes in zip(self._problem.curve.free, is_chosen, strict=True) if yes]

    def _warnings(self) -> Iterator[str]:
        yield from self._troubles()
        if self._can_swap():
            yield self._twin()

    def _troubles(self) -> Iterator[str]:
        solution, covariance = self._solution, self._covariance
        if solution.left_start:
            yield "`start` led to no clear minimum, so the fit is from a search for a better one."
        if math.isnan(solution.minimum.cost):
            yield solution.minimum.message
        elif not self.converged:
            yield (
                f"The fit did not converge. {solution.minimum.message} The model may not suit the"
                " data. Simplify it, or use `bounds` or `fixed`."
            )
        if covariance.is_singular:
            if idle := quoted_list(self._named(covariance.is_idle)):
                yield f"The curve doesn't change with {idle} here, so it has no standard error."
            if mixed := quoted_list(self._named(covariance.is_dependent & ~covariance.is_idle)):
                yield f"The data can't tell {mixed} apart. Drop one, or give it a value in `fixed`."

    def _can_swap(self) -> bool:
        """Whether there is an equal fit as natural as this one, and not merely its mirror image."""
        point, twin = self._solution.start[:2]
        if twin is None or self._covariance.is_singular or not self.converged:
            return False
        return bool(_is_swapped(point, twin).any() or (point * twin >= 0).all())

    def _twin(self) -> str:
        """Name the other fit that gives the same curve, and a bound that picks it."""
        (point, twin), names = self._solution.start[:2], self._problem.curve.free
        assert twin is not None
        differs = np.flatnonzero(~np.isclose(point, twin, 1e-3, 0))
        values = ", ".join(f"{names[k]} = {figure(twin[k], 3)}" for k in differs)
        apart = np.abs(point - twin)[differs] / self._covariance.errors[differs]
        is_flipped = np.isclose(point, -twin, 1e-3, 0)[differs]
        k = differs[np.lexsort([apart, _is_swapped(point, twin)[differs], is_flipped])[-1]]
        between = 0.0 if point[k] * twin[k] <= 0 else np.sign(twin[k]) * np.sqrt(point[k] * twin[k])
        digits = 2 + max(0, math.ceil(-math.log10(abs(1 - twin[k] / (point[k] or 1)) or 1)))
        side = "a lower" if twin[k] > point[k] else "an upper"
        return (
            f"Another fit gives the same curve: {values}. To get that one, give {quoted(names[k])}"
            f" {side} end of {figure(between, digits)} in `bounds`."
        )

    @cached_property
    def _remark(self) -> str:
        return " ".join(self._remarks())

    def _remarks(self) -> Iterator[str]:
        problem, (_, minimum, _, misfit, _, start, _) = self._problem, self._solution
        yield minimum.message if self.converged else f"Not converged. {minimum.message}"
        if problem.data.weights is not None:
            yield f"χ² is {figure(misfit.rss)} on {misfit.rows - misfit.rank:,} degrees of freedom."
        if (loss := problem.loss) is not None:
            scale = f", at a scale of {figure(loss.scale, 3)}" if loss.name.islower() else ""
            yield f"The loss is {loss.name}{scale}."
        if fixed := problem.curve.fixed:
            yield f"Fixed: {', '.join(f'{name} = {value:g}' for name, value in fixed.items())}."
        if bound := self._named((self._point == problem.low) | (self._point == problem.high)):
            yield f"At a bound, which the errors take no account of: {', '.join(bound)}."
        if start.twin is not None and not self._covariance.is_singular:
            yield self._twin()
        if start.has_like_terms:
            yield "Like terms can swap names. They are in order along x, or the faster first."
        if names := self._lopsided(problem.curve.free):
            limits = []
            for name, ends in self._intervals(names, 0.95).items():
                low, high = (to_error(end, self.std_errors[name]) for end in ends)
                limits.append(f"{name} from {low} to {high}")
            yield f"A symmetric interval misleads here. The profile gives {', '.join(limits)}."


def _is_swapped(point: Floats, twin: Floats) -> Any:
    """Return which parameters have exchanged values with another."""
    is_taken = np.isclose(point[:, None], twin, 1e-3, 0)
    return (is_taken & is_taken.T).any(axis=1) & ~is_taken.diagonal()


def _numbers(name: str, given: Any) -> Floats:
    try:
        return np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or numbers, not {quoted(given)}.") from None


def _shaped(values: Floats, shape: tuple[int, ...]) -> Any:
    """Return a number for a number."""
    return values.reshape(shape) if shape else float(values[0])
