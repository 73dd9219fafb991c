"""The non-linear least-squares problem: its linearisation, and the covariance at its minimum.

The Jacobian J = QR is never kept. Each block of rows is reduced to R and Qᵀr, for residuals r.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas

from widrow.arrays import Floats, Mask
from widrow.curves.data import Data
from widrow.curves.model import Curve
from widrow.curves.robust import RobustLoss
from widrow.optimize.levenberg_marquardt import LevenbergMarquardt, Linearization, Minimum

_BLOCK = 10_000  # rows that stay in the cache, and that BLAS works on without threads


@dataclass(frozen=True)
class CurveProblem:
    curve: Curve
    data: Data
    low: Floats
    high: Floats
    loss: RobustLoss | None = None

    @cached_property
    def size(self) -> float:
        """The length of the weighted targets."""
        return float(blas.dnrm2(self.data.weighted(self.data.y)))

    def on(self, rows: Any) -> "CurveProblem":
        return replace(self, data=self.data[rows])

    def holding(self, values: dict[str, float]) -> "CurveProblem":
        """Return the problem with more of its parameters fixed."""
        rest = [name not in values for name in self.curve.free]
        curve = replace(self.curve, fixed=self.curve.fixed | values)
        return replace(self, curve=curve, low=self.low[rest], high=self.high[rest])

    def residuals(self, params: Floats) -> Floats:
        return self.data.weighted(self.data.y - self.curve.values(params, self.data.x))

    def solve(self, start: Floats, most_steps: int = 2000) -> Minimum:
        limits = self.low, self.high, self.size, self.curve.precision
        return LevenbergMarquardt(self.linearise, *limits).run(start, most_steps)

    def linearise(self, params: Floats) -> Linearization:
        """Reduce each block of rows to a triangle, and those to one."""
        reduced = [self._reduce(params, *block) for block in self._blocks(params)]
        costs, triangles = zip(*reduced, strict=True)
        whole = triangles[0] if len(reduced) == 1 else _triangle(np.vstack(triangles).T.copy())
        cost = sum(costs) if math.isfinite(sum(costs) + whole.sum()) else math.inf
        return Linearization(cost, whole[:, :-1], whole[:, -1])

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
        return cost, _triangle(rows)


def _triangle(columns: Floats) -> Floats:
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


@dataclass(frozen=True)
class Covariance:
    """The parameters' covariance for noise of size 1: (JᵀJ)⁺ = root·rootᵀ, from an SVD of J."""

    root: Floats
    is_dependent: Mask
    """For each parameter, whether others can make up for a change in it, or it does nothing."""
    is_idle: Mask
    null_space: Floats
    """The directions that the data say nothing about, in these `units` of the parameters."""
    units: Floats
    rank_tolerance: float

    @classmethod
    def at(cls, problem: CurveProblem, minimum: Minimum) -> "Covariance":
        local = minimum.local
        if problem.loss is not None:
            local = replace(problem, loss=None).linearise(minimum.x)
        is_idle = _is_idle(problem, minimum.x, local)
        units = 1 / np.where(is_idle, np.inf, local.norms)
        _, values, directions = np.linalg.svd(local.triangle * units)
        rank_tolerance = 10 * problem.curve.precision * values[0]
        is_kept = values > rank_tolerance
        root = directions[is_kept].T / values[is_kept]
        # A parameter is not estimable if more of it lies in the null space than rounding explains.
        null_space = np.linalg.norm(directions[~is_kept], axis=0)
        is_dependent = is_idle | (null_space > _leakage(rank_tolerance, root, 1.0))
        return cls(
            root * units[:, None],
            is_dependent,
            is_idle,
            directions[~is_kept],
            units,
            rank_tolerance,
        )

    def of_curve(self, slopes: Floats) -> Floats:
        """Return the error at each column of slopes, or NaN where the data leave the curve open."""
        parts, scaled = slopes.T @ self.root, slopes.T * self.units
        null_space, lengths = (
            np.linalg.norm(v, axis=1) for v in (scaled @ self.null_space.T, scaled)
        )
        is_open = null_space > _leakage(self.rank_tolerance, parts, lengths) + 1e-6 * lengths
        return np.where(is_open, np.nan, np.linalg.norm(parts, axis=1))

    @property
    def rank(self) -> int:
        return len(self.root.T)

    @property
    def errors(self) -> Floats:
        return np.where(self.is_dependent, np.nan, np.hypot.reduce(self.root, axis=1, initial=0))

    @property
    def correlations(self) -> Floats:
        rows = self.root / self.errors[:, None]
        return np.clip(rows @ rows.T, -1, 1)


def _leakage(rank_tolerance: float, roots: Floats, lengths: Floats | float) -> Floats:
    """Return how far into the null space mere rounding could carry each row."""
    return np.asarray(
        np.minimum(10 * rank_tolerance * np.linalg.norm(roots, axis=1), 0.01 * lengths)
    )


def _is_idle(problem: CurveProblem, params: Floats, local: Linearization) -> Mask:
    """Find parameters out on a plateau, such as the rate of a decay that is over before row 1.

    Their slopes are tiny, but so might be those in odd units. So try the step that the slope
    says would move the curve a little.
    """
    norms, length = local.norms, math.sqrt(local.cost)
    is_idle, little = norms < 1e-300, 1e-4 * length + 1e-12 * problem.size or 1
    for k in np.flatnonzero(~is_idle & (np.abs(params) * norms < little)):
        step = np.eye(len(params))[k] * little / norms[k]
        change = np.linalg.norm(problem.residuals(params + step) - problem.residuals(params))
        is_idle[k] = not little / 2 < change < 2 * little
    return is_idle
