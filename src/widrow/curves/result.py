"""A fitted curve."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from widrow.arrays import Floats
from widrow.curves.data import NumberColumns
from widrow.curves.model import Curve
from widrow.curves.problem import Covariance, CurveProblem
from widrow.display import figure
from widrow.errors import quoted_list
from widrow.optimize.levenberg_marquardt import Minimum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widrow.summary import Summary


class CurveFit:
    """What `fit_curve` found. It prints as its `summary`."""

    params: dict[str, float]
    """Every parameter, the fixed ones too: sorted for a formula, and in order for a function."""
    std_errors: dict[str, float]
    """0 for a fixed parameter, and NaN for one that the data can't fix."""
    correlations: Floats
    """A matrix in the order of `params`, with NaN for those that have no error."""
    rss: float
    """The sum of the squared residuals, each over its `sigma`."""
    converged: bool
    message: str

    def __init__(
        self, problem: CurveProblem, minimum: Minimum, covariance: Covariance, is_absolute: bool
    ) -> None:
        curve, loss = problem.curve, problem.loss
        self._problem, self._point, self._covariance = problem, minimum.x, covariance
        freedom = len(problem.data) - covariance.rank
        self._freedom = math.inf if is_absolute else freedom or math.nan
        if loss is None:
            self.rss = minimum.local.cost
            self._noise = 1.0 if is_absolute else math.sqrt(self.rss / self._freedom)
        else:
            residuals = problem.residuals(minimum.x)
            self.rss = float(residuals @ residuals)
            self._noise = loss.noise(residuals, freedom) if freedom else math.nan
        values = curve.fixed | dict(zip(curve.free, minimum.x.tolist(), strict=True))
        errors = dict(zip(curve.free, (self._noise * covariance.errors).tolist(), strict=True))
        self.params = {name: values[name] for name in curve.parameters}
        self.std_errors = {name: errors.get(name, 0.0) for name in curve.parameters}
        is_free = np.array([name in errors for name in curve.parameters])
        self.correlations = np.full((len(is_free), len(is_free)), np.nan)
        self.correlations[np.outer(is_free, is_free)] = covariance.correlations.ravel()
        self.converged, self._ending = minimum.converged, minimum.message
        self.message = " ".join([*[minimum.message] * self.converged, *self._warnings()])

    def predict(self, x: Any) -> Any:
        """Return the curve at `x`, which takes the forms that it does in `fit_curve`."""
        curve = self._problem.curve.strict()
        with np.errstate(all="ignore"):
            return _like(x, curve.values(self._point, curve.columns(x)))

    def confidence_band(self, x: Any, level: float = 0.95) -> tuple[Any, Any]:
        """Return the low and the high ends of an interval for the true curve, at each `x`."""
        curve = self._problem.curve.strict()
        _, low, high = self._band(curve, curve.columns(x), level)
        return _like(x, low), _like(x, high)

    def summary(self) -> "Summary":
        """Return the fitted parameters with their errors. It prints as a table."""
        from widrow.summary import Summary

        curve, data = self._problem.curve, self._problem.data
        mean = np.average(data.y, weights=None if data.weights is None else data.weights**2)
        total = float(np.sum(data.weighted(data.y - mean) ** 2))
        is_plain = self._problem.loss is None
        return Summary(
            names=curve.free,
            estimates=self._point.copy(),
            std_errors=self._noise * self._covariance.errors,
            degrees_of_freedom=self._freedom,
            r_squared=1 - self.rss / total if total and is_plain else math.nan,
            noise=self._noise if data.weights is None and is_plain else math.nan,
            dependent=self._named(self._covariance.is_dependent),
            _title=f"{data.y_name} ~ {curve}, on {len(data):,} rows",
            _heading="parameter",
            _groups=("estimate",),
            _remark=" ".join(self._remarks()),
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the data, the curve and its 95% band, with the residuals below. Return the axes.

        With several predictors, it draws the data against the fitted values.
        """
        from widrow.plot.curve import draw_fit, grid_over

        curve, data = self._problem.curve, self._problem.data
        fitted = self._band(curve, data.x)
        label, x = next(iter(data.x.items())) if len(data.x) == 1 else ("fitted", fitted[0])
        with np.errstate(all="ignore"):
            is_smooth = len(data.x) == 1 and curve.is_rowwise(self._point[None], data.x)
        grid = grid_over(x) if is_smooth else np.sort(x)
        line = self._band(curve, {label: grid}) if is_smooth else fitted[:, np.argsort(x)]
        sigma = None if data.weights is None else 1 / data.weights
        title = f"{data.y_name} ~ {curve}" + ("" if self.converged else " (not converged)")
        return draw_fit(ax, x, data.y, sigma, fitted[0], grid, line, (title, label, data.y_name))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _band(self, curve: Curve, x: NumberColumns, level: float = 0.95) -> Floats:
        """Return the curve, and its low and high ends."""
        from widrow.summary import half_widths

        rows = np.empty((len(self._point) + 1, len(x[curve.predictors[0]])))
        with np.errstate(all="ignore"):
            curve.jacobian(self._point, x, rows)
            curve.repair_jacobian(self._point, x, rows)
            errors = self._noise * self._covariance.of_curve(rows[:-1])
            reach = half_widths(errors, self._freedom, level)
            return np.array([rows[-1], rows[-1] - reach, rows[-1] + reach])

    def _named(self, is_chosen: Any) -> list[str]:
        return [name for name, yes in zip(self._problem.curve.free, is_chosen, strict=True) if yes]

    def _warnings(self) -> Iterator[str]:
        if not self.converged:
            yield (
                f"The fit did not converge. {self._ending} The model may not suit the data."
                " Simplify it, or use `bounds` or `fixed`."
            )
        covariance = self._covariance
        if idle := quoted_list(self._named(covariance.is_idle)):
            yield f"The curve doesn't change with {idle} here, so the data can't give a value."
        if mixed := quoted_list(self._named(covariance.is_dependent & ~covariance.is_idle)):
            yield f"The data can't tell {mixed} apart. Drop one, or give it a value in `fixed`."

    def _remarks(self) -> Iterator[str]:
        problem = self._problem
        yield self._ending if self.converged else f"Not converged. {self._ending}"
        if problem.data.weights is not None:
            freedom = len(problem.data) - self._covariance.rank
            yield f"χ² is {figure(self.rss)} on {freedom:,} degrees of freedom."
        if (loss := problem.loss) is not None:
            scale = f", at a scale of {figure(loss.scale, 3)}" if loss.name.islower() else ""
            yield f"The loss is {loss.name}{scale}."
        if fixed := problem.curve.fixed:
            yield f"Fixed: {', '.join(f'{name} = {value:g}' for name, value in fixed.items())}."
        if bound := self._named((self._point == problem.low) | (self._point == problem.high)):
            yield f"At a bound, which the errors take no account of: {', '.join(bound)}."


def _like(x: Any, values: Floats) -> Any:
    """Return a number for a number."""
    return float(values[0]) if np.isscalar(x) else values
