"""The non-linear least-squares problem: its linearisation, and the covariance at its minimum.

The Jacobian J = QR is never kept. Each block of rows is reduced to R and Qᵀr, for residuals r.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from widrow.arrays import Floats, Mask
from widrow.curves import fast
from widrow.curves.data import Data
from widrow.curves.model import Curve, FormulaCurve
from widrow.curves.robust import RobustLoss
from widrow.optimize.levenberg_marquardt import Minimum, levenberg_marquardt

_BLOCK = 10_000  # rows that stay in the cache, and that BLAS works on without threads


@dataclass(frozen=True)
class CurveProblem:
    """A curve with its data and the bounds of its free parameters."""

    curve: Curve
    data: Data
    low: Floats
    high: Floats
    loss: RobustLoss | None = None

    @cached_property
    def size(self) -> float:
        """The length of the weighted targets."""
        return float(blas.dnrm2(self.data.weighted(self.data.y).ravel()))

    @property
    def precision(self) -> float:
        return self.curve.precision

    def on(self, rows: Any) -> "CurveProblem":
        return replace(self, data=self.data[rows])

    def holding(self, values: Mapping[str, float]) -> "CurveProblem":
        """Return the problem with more of its parameters fixed."""
        rest = [name not in values for name in self.curve.free]
        curve = replace(self.curve, fixed={**self.curve.fixed, **values})
        return replace(self, curve=curve, low=self.low[rest], high=self.high[rest])

    def named(self, params: Floats) -> dict[str, float]:
        """Return the values of all the parameters, fixed and free."""
        return self.curve.fixed | dict(zip(self.curve.free, params.tolist(), strict=True))

    def point(self, values: Mapping[str, float]) -> Floats:
        return np.array([values[name] for name in self.curve.free], np.float64)

    def residuals(self, params: Floats) -> Floats:
        return self.data.weighted(self.data.y - self.curve.values(params, self.data.x))

    def cost(self, params: Floats) -> float:
        """Return the sum of squares, or the robust loss. It is infinite where undefined."""
        residuals = self.residuals(params)
        cost = residuals @ residuals if self.loss is None else self.loss.reweigh(residuals[None])
        return float(cost) if math.isfinite(cost) else math.inf

    def solve(self, start: Floats, most_steps: int = 2000) -> Minimum:
        curve, data = self.curve, self.data
        if not len(start):
            return Minimum(start, self.cost(start), np.empty((0, 0)), True, "")
        if isinstance(curve, FormulaCurve) and self.loss is None and len(data) <= fast.MOST_ROWS:
            weights = np.ones(len(data)) if data.weights is None else data.weights
            rows = np.array([*(data.x[name] for name in curve.predictors), data.y, weights])
            fixed, limits = np.array([*curve.fixed.values()]), (self.size, self.precision)
            arguments = self.low, self.high, *limits, np.ascontiguousarray(start), most_steps
            if minimum := fast.descend(curve.program, rows, fixed, *arguments):
                return minimum
        return levenberg_marquardt(self, start, most_steps)

    def profile(self, name: str, value: float, start: Floats) -> tuple[float, Floats]:
        """Return the least cost with one parameter at this value, and the point that has it."""
        rest = self.holding({name: value})
        minimum = rest.solve(rest.point(self.named(start)), most_steps=200)
        return minimum.cost, self.point(rest.named(minimum.x))

    def triangle(self, params: Floats) -> Floats:
        """Return [R, Qᵀr]."""
        triangle = np.empty((len(params), len(params) + 1))
        self.linearize(params, triangle)
        return triangle

    def linearize(self, x: Floats, triangle: Floats) -> float:
        """Reduce each block of rows to a triangle, and those to one. Return the cost."""
        reduced = [self._reduce(x, *block) for block in self._blocks(x)]
        costs, parts = zip(*reduced, strict=True)
        triangle[:] = parts[0] if len(parts) == 1 else triangle_of(np.vstack(parts).T.copy())
        return float(sum(costs)) if math.isfinite(sum(costs) + triangle.sum()) else math.inf

    def _blocks(self, params: Floats) -> Iterator[tuple[Data, Floats]]:
        """Yield some of the data at a time, with the curve's `jacobian` there."""
        curve, data = self.curve, self.data
        space = np.empty((len(params) + 1, len(self._parts[0] if curve.takes_blocks else data)))
        if not curve.takes_blocks:
            curve.jacobian(params, data.x, space)
        for k, part in enumerate(self._parts):
            if curve.takes_blocks:
                curve.jacobian(params, part.x, rows := space[:, : len(part)])
            else:
                rows = space[:, k * _BLOCK : (k + 1) * _BLOCK]
            yield part, rows

    @cached_property
    def _parts(self) -> list[Data]:
        return [self.data[k : k + _BLOCK] for k in range(0, len(self.data), _BLOCK)]

    def _reduce(self, params: Floats, part: Data, rows: Floats) -> tuple[float, Floats]:
        if not math.isfinite(np.vecdot(rows, rows).sum()) and np.isfinite(rows[-1]).all():
            self.curve.repair_jacobian(params, part.x, rows)
        residuals = np.subtract(part.y, rows[-1], out=rows[-1])
        if part.weights is not None:
            rows *= part.weights
        cost = float(residuals @ residuals) if self.loss is None else self.loss.reweigh(rows)
        return cost, triangle_of(rows)


def triangle_of(columns: Floats) -> Floats:
    """Return [R, Qᵀr] for the columns [QR, r], by modified Gram-Schmidt, which overwrites them.

    It is as accurate as LAPACK's QR. That uses threads even on a thin block, and so is many
    times slower when the cores are busy.
    """
    triangle, vectors = np.zeros((len(columns) - 1, len(columns))), list(columns)
    for k, unit in enumerate(vectors[:-1]):
        if (length := blas.dnrm2(unit)) < 1e-305:
            continue
        triangle[k, k] = length
        unit *= 1 / length
        for j in range(k + 1, len(vectors)):
            triangle[k, j] = along = blas.ddot(unit, vectors[j])
            vectors[j] = blas.daxpy(unit, vectors[j], a=-along)
    return triangle


class Covariance(NamedTuple):
    """The parameters' covariance for noise of size 1: (JᵀJ)⁺ = root·rootᵀ, from an SVD of J."""

    root: Floats
    errors: Floats
    """The root of its diagonal, or NaN for a parameter that is not estimable."""
    is_idle: Mask
    """For each parameter, whether the curve doesn't change with it."""
    null_space: Floats
    """The directions that the data say nothing about, in these `units` of the parameters."""
    units: Floats
    rank_tolerance: float

    @classmethod
    def at(
        cls, problem: CurveProblem, params: Floats, triangle: Floats, rss: float
    ) -> "Covariance":
        """`triangle` is R, for the Jacobian QR."""
        norms = np.hypot.reduce(triangle, axis=0, initial=0)
        is_idle = _is_idle(problem, params, norms, rss)
        norms[is_idle] = np.inf
        units = 1 / norms
        _, values, directions, _ = lapack.dgesvd(triangle * units)
        tolerance = 10 * problem.precision * values[0]
        rank = np.count_nonzero(values > tolerance)
        root, null_space = directions[:rank].T / values[:rank], directions[rank:]
        errors = np.hypot.reduce(root, axis=1, initial=0) * units
        if rank < len(params):
            # A parameter is not estimable if rounding can't explain its part in the null space.
            is_lost = np.linalg.norm(null_space, axis=0) > _leakage(tolerance, root, 1.0)
            errors[is_idle | is_lost] = np.nan
        return cls(root * units[:, None], errors, is_idle, null_space, units, tolerance)

    @classmethod
    def unknown(cls, count: int) -> "Covariance":
        unknown = np.full(count, np.nan)
        return cls(np.diag(unknown), unknown, unknown > 0, np.empty((0, count)), unknown, 0.0)

    def of_function(self, slopes: Floats) -> Floats:
        """Return the error of what has each column for its gradient, by the delta method.

        It is NaN where that is not estimable.
        """
        parts, scaled = slopes.T @ self.root, slopes.T * self.units
        lost, lengths = (np.linalg.norm(v, axis=1) for v in (scaled @ self.null_space.T, scaled))
        is_lost = lost > _leakage(self.rank_tolerance, parts, lengths) + 1e-6 * lengths
        return np.where(is_lost, np.nan, np.linalg.norm(parts, axis=1))

    @property
    def rank(self) -> int:
        return len(self.root.T)

    @property
    def is_singular(self) -> bool:
        return len(self.null_space) > 0

    @property
    def is_dependent(self) -> Mask:
        """For each parameter, whether others can make up for a change in it, or it is idle."""
        return np.isnan(self.errors) & self.is_singular


def _leakage(rank_tolerance: float, roots: Floats, lengths: Floats | float) -> Floats:
    """Return how far into the null space mere rounding could carry each row."""
    reach = 10 * rank_tolerance * np.linalg.norm(roots, axis=1)
    return np.asarray(np.minimum(reach, 0.01 * lengths))


def _is_idle(problem: CurveProblem, params: Floats, norms: Floats, rss: float) -> Mask:
    """Find parameters out on a plateau, such as the rate of a decay that is over before row 1.

    Their slopes are tiny, but so might be those in odd units. So try the step that the slope
    says would move the curve a little.
    """
    is_idle, little = norms < 1e-300, 1e-4 * math.sqrt(rss) + 1e-12 * problem.size or 1
    for k, (value, norm) in enumerate(zip(params.tolist(), norms.tolist(), strict=True)):
        if abs(value) * norm < little and not is_idle[k]:
            step = np.eye(len(params))[k] * little / norm
            change = np.linalg.norm(problem.residuals(params + step) - problem.residuals(params))
            is_idle[k] = not little / 2 < change < 2 * little
    return is_idle
