"""Variable projection (VarPro), at many points at once.

Where the curve is Φ(θ)·a, the linear parameters a have a least-squares solution for each θ.
So only θ is searched for.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.curves.data import Data
from widrow.curves.problem import CurveProblem

_CELLS = 16_000  # points × rows whose temporaries stay in the cache


class Scored(NamedTuple):
    """Points in rows, with their sums of squares."""

    points: Floats
    costs: Floats

    def best(self, count: int, marks: Floats | None = None) -> "Scored":
        """Return up to this many, without near copies or undefined ones.

        The lowest costs come first, or else the lowest `marks`.
        """
        marks = self.costs if marks is None else marks
        order = np.argsort(marks)
        order = order[np.diff(marks[order], prepend=-1) > 1e-7 * marks[order]][:count]
        return Scored(self.points[order], self.costs[order])


def joined(*groups: Scored) -> Scored:
    return Scored(*map(np.concatenate, zip(*groups, strict=True)))


def linear_parameters(problem: CurveProblem, points: Floats) -> tuple[int, ...]:
    """Return parameters in which the curve is jointly linear, by trying it at these points."""
    linear: list[int] = []
    for k in range(points.shape[1]):
        trials = np.array([points] * 4)
        u = points[:, chosen := [*linear, k]]
        v = u * np.cos(np.arange(u.size)).reshape(u.shape)
        trials[:, :, chosen] = u, v, 0 * u, 2 * u - 3 * v
        values = problem.curve.batch(np.concatenate(trials), problem.data.x, ())
        a, b, origin, blend = values = values.reshape(4, len(points), -1)
        error = np.abs(blend - (2 * a - 3 * b + 2 * origin)).max(axis=1)
        is_tame = np.maximum(np.abs(a).max(axis=1), np.abs(u).max(axis=1)) < 1e100
        shares = (error / (np.abs(values).max(axis=(0, 2)) + 1e-190))[is_tame]
        # At a point or two, terms that cancel may leave more than the usual rounding.
        if len(shares) and shares.max() < 1e-5 and np.mean(shares < 1e-10) > 0.9:
            linear.append(k)
    return tuple(linear)


@dataclass(frozen=True)
class VariableProjection:
    """Parameters that are neither `linear` nor `others` stay as they are in each point.

    If the problem's data are a stack, each point has its own row of it.
    """

    problem: CurveProblem
    linear: tuple[int, ...]
    others: tuple[int, ...]

    def score(self, points: Floats) -> Scored:
        """Return the points with the best values of their linear parameters."""
        size = max(1, _CELLS // self.problem.data.y.shape[-1])
        parts = (slice(k, k + size) for k in range(0, max(len(points), 1), size))
        return joined(*(self._project(points[part], self._data(part))[0] for part in parts))

    def polish(self, points: Floats, steps: int, tolerance: float = 1e-7) -> Scored:
        """Take damped Gauss-Newton steps from every point, by Kaufman's Jacobian."""
        problem, others = self.problem, list(self.others)
        (points, costs), basis, residuals = self._project(points, problem.data)
        damping, active = np.full(len(points), 1e-2), np.flatnonzero(np.isfinite(costs))
        for _ in range(steps if others else 0):
            if not len(active):
                break
            data, trials = self._data(active), points[active]
            slopes = problem.curve.batch(trials, data.x, self.others)[:, :-1]
            slopes[~np.isfinite(slopes)] = 0
            slopes, units = _shrunk(data.weighted(slopes))
            slopes -= _solve(basis[active], slopes) @ basis[active]
            moves = _solve(slopes, residuals[active, None], damping[active])[:, 0] / units
            trials[:, others] = (trials[:, others] + moves).clip(*self._bounds(others))
            tried, new_basis, new_residuals = self._project(trials, data)
            gains = 1 - tried.costs / costs[active]
            won = active[is_better := gains > 0]
            points[won], costs[won] = tried.points[is_better], tried.costs[is_better]
            basis[won], residuals[won] = new_basis[is_better], new_residuals[is_better]
            damping[active] *= np.where(is_better, 0.2, 8)
            active = active[(np.abs(gains) > tolerance) & (damping[active] < 1e6)]
        return Scored(points, costs)

    def cancellation(self, points: Floats) -> Floats:
        """Return the summed lengths of the linear parameters' terms, over that of the targets."""
        data, linear = self.problem.data, list(self.linear)
        basis = data.weighted(self.problem.curve.batch(points, data.x, self.linear, True)[:, :-1])
        lengths = np.linalg.norm(basis * points[:, linear, None], axis=-1).sum(axis=1)
        return np.asarray(lengths / (self.problem.size or 1))

    def _data(self, points: slice | Integers) -> Data:
        data = self.problem.data
        return data[points] if data.y.ndim == 2 else data

    def _bounds(self, which: list[int]) -> tuple[Floats, Floats]:
        return self.problem.low[which], self.problem.high[which]

    def _project(self, points: Floats, data: Data) -> tuple[Scored, Floats, Floats]:
        """Return also each point's basis for its linear parameters, and its residuals."""
        linear, others, points = list(self.linear), list(self.others), points.copy()
        points[:, linear], points[:, others] = 0, points[:, others].clip(*self._bounds(others))
        rows = self.problem.curve.batch(points, data.x, self.linear, linear=True)
        rows[:, -1] = data.y - rows[:, -1]
        rows = data.weighted(rows)
        (basis, units), target = _shrunk(rows[:, :-1]), rows[:, -1:]
        amounts = _solve(basis, target)
        low, high = (ends * units[:, None] for ends in self._bounds(linear))
        if (is_held := (amounts < low) | (amounts > high)).any():
            held = np.where(is_held, amounts.clip(low, high), 0)
            amounts = (held + _solve(basis * ~is_held.mT, target - held @ basis)).clip(low, high)
        residuals = (target - amounts @ basis)[:, 0]
        points[:, linear] = (amounts[:, 0] / units).clip(*self._bounds(linear))
        costs = np.vecdot(residuals, residuals)
        costs[~np.isfinite(costs + points.sum(axis=1))] = np.inf
        return Scored(points, costs), basis, residuals


def _shrunk(rows: Floats) -> tuple[Floats, Floats]:
    """Scale rows to a peak of 1, so that their squares can't overflow. Return the peaks too."""
    sizes = np.abs(rows)  # NumPy is slow to reduce a short last axis
    peaks = sizes.T.copy().max(axis=0).T if rows.shape[-1] < 40 else sizes.max(axis=-1)
    peaks[peaks < 1e-250] = np.inf
    return rows * (1 / peaks[..., None]), np.minimum(peaks, 1e300)


def _solve(bases: Floats, targets: Floats, damping: Floats | float = 0.0) -> Floats:
    """For each point, return the blend of its basis that is nearest to each of its targets."""
    ridge = 1 + 1e-13 + np.reshape(damping, (-1, 1))
    if bases.shape[1] == 2:  # a fast path, by Cramer's rule
        u, v = bases[:, :1], bases[:, 1:]
        pairs = (u, u), (u, v), (v, v), (targets, u), (targets, v)
        uu, uv, vv, tu, tv = (np.einsum("...n,...n", *pair) for pair in pairs)
        uu, vv = uu * ridge + 1e-12, vv * ridge + 1e-12
        blends: Floats = np.stack([tu * vv - tv * uv, tv * uu - tu * uv], -1)
        blends /= (uu * vv - uv * uv)[..., None]
        return blends
    gram, k = bases @ bases.mT, np.arange(bases.shape[1])
    gram[~np.isfinite(gram)] = 0
    gram[:, k, k] = gram[:, k, k] * ridge + 1e-12
    return np.linalg.solve(gram, bases @ targets.mT).mT  # type: ignore[return-value]
