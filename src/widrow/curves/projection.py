"""Variable projection (VarPro), at many points at once.

Where the curve is Φ(θ)·a, the linear parameters a have a least-squares solution for each θ.
So only θ is searched for.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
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
        is_linear = error <= 1e-10 * np.abs(values).max(axis=(0, 2)) + 1e-200
        is_tame = np.maximum(np.abs(a).max(axis=1), np.abs(u).max(axis=1)) < 1e100
        if is_tame.any() and (is_linear & np.isfinite(error))[is_tame].all():
            linear.append(k)
    return tuple(linear)


@dataclass(frozen=True)
class VariableProjection:
    problem: CurveProblem
    linear: tuple[int, ...]

    @property
    def others(self) -> tuple[int, ...]:
        return tuple(k for k in range(len(self.problem.low)) if k not in self.linear)

    def score(self, points: Floats) -> Scored:
        """Return the points with the best values of their linear parameters."""
        size = max(1, _CELLS // len(self.problem.data))
        parts = (points[k : k + size] for k in range(0, len(points), size))
        return joined(*(self._project(part)[0] for part in parts))

    def polish(self, points: Floats, steps: int) -> Scored:
        """Take damped Gauss-Newton steps from every point, by Kaufman's Jacobian."""
        problem, others = self.problem, list(self.others)
        (points, costs), basis, residuals = self._project(points)
        damping, active = np.full(len(points), 1e-2), np.flatnonzero(np.isfinite(costs))
        for _ in range(steps):
            if not len(active):
                break
            slopes = problem.curve.batch(points[active], problem.data.x, self.others)[:, :-1]
            slopes[~np.isfinite(slopes)] = 0
            slopes, units = _shrunk(problem.data.weighted(slopes))
            slopes -= _solve(basis[active], slopes) @ basis[active]
            trials = points[active]
            trials[:, others] += (
                _solve(slopes, residuals[active, None], damping[active])[:, 0] / units
            )
            tried, new_basis, new_residuals = self._project(trials.clip(problem.low, problem.high))
            gains = 1 - tried.costs / costs[active]
            won = active[is_better := gains > 0]
            points[won], costs[won] = tried.points[is_better], tried.costs[is_better]
            basis[won], residuals[won] = new_basis[is_better], new_residuals[is_better]
            damping[active] *= np.where(is_better, 0.2, 8)
            active = active[(np.abs(gains) > 1e-7) & (damping[active] < 1e6)]
        return Scored(points, costs)

    def _project(self, points: Floats) -> tuple[Scored, Floats, Floats]:
        """Return also each point's basis for its linear parameters, and its residuals."""
        problem, linear, points = self.problem, list(self.linear), points.copy()
        points[:, linear] = 0
        rows = problem.curve.batch(points, problem.data.x, self.linear, linear=True)
        rows[:, -1] = problem.data.y - rows[:, -1]
        rows = problem.data.weighted(rows)
        (basis, units), target = _shrunk(rows[:, :-1]), rows[:, -1:]
        amounts = _solve(basis, target)
        low, high = (ends[linear] * units[:, None] for ends in (problem.low, problem.high))
        if (is_held := (amounts < low) | (amounts > high)).any():
            held = np.where(is_held, amounts.clip(low, high), 0)
            amounts = (held + _solve(basis * ~is_held.mT, target - held @ basis)).clip(low, high)
        residuals = (target - amounts @ basis)[:, 0]
        points[:, linear] = amounts[:, 0] / units
        costs = np.vecdot(residuals, residuals)
        costs[~np.isfinite(costs + points.sum(axis=1))] = np.inf
        return Scored(points.clip(problem.low, problem.high), costs), basis, residuals


def _shrunk(rows: Floats) -> tuple[Floats, Floats]:
    """Scale rows to a peak of 1, so that their squares can't overflow. Return the peaks too."""
    peaks = np.abs(rows).max(axis=-1)
    peaks[peaks < 1e-250] = np.inf
    return rows * (1 / peaks[..., None]), np.minimum(peaks, 1e300)


def _solve(bases: Floats, targets: Floats, damping: Floats | float = 0.0) -> Floats:
    """For each point, return the blend of its basis that is nearest to each of its targets."""
    gram, k = bases @ bases.mT, np.arange(bases.shape[1])
    gram[~np.isfinite(gram)] = 0
    gram[:, k, k] = gram[:, k, k] * (1 + 1e-13 + np.reshape(damping, (-1, 1))) + 1e-12
    return np.linalg.solve(gram, bases @ targets.mT).mT  # type: ignore[return-value]
