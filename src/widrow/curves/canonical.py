"""Canonical parameters: among those that fit equally well, the ones that a person would write."""

import itertools
import math

import numpy as np

from widrow.arrays import Floats
from widrow.curves.problem import CurveProblem
from widrow.curves.projection import Scored, VariableProjection


def smoothest(problem: CurveProblem, scored: Scored, count: int) -> Scored:
    """Return the best points, with a tie going to the less steep: a wave before its aliases."""
    points, x = scored.points, problem.data.x
    if not len(points):
        return scored
    nudged = {name: column + 1e-7 * np.ptp(column) for name, column in x.items()}
    rises = problem.curve.batch(points, nudged, ()) - problem.curve.batch(points, x, ())
    steepness = np.nan_to_num(np.log(np.abs(rises).sum(axis=(1, 2))), nan=0, posinf=0, neginf=0)
    costs = scored.costs + (1e-12 * problem.size) ** 2
    return scored.best(count, costs * (1 + 1e-5 * steepness))


def phases_of(problem: CurveProblem, points: Floats) -> list[int]:
    """Return the parameters of which a whole turn changes nothing, by trying it at these points."""
    phases = []
    for k in range(points.shape[1]):
        trials = np.array([points] * 3)
        trials[:, :, k] = np.array([1, 2, 1 + 2 * math.pi])[:, None]
        values = problem.curve.batch(np.concatenate(trials), problem.data.x, ())
        first, moved, turned = values.reshape(3, len(points), -1)
        part, whole = (np.abs(other - first).max(axis=1) for other in (moved, turned))
        is_telling = part > 1e-6 * np.abs(first).max(axis=1)
        if is_telling.any() and np.median((whole / part)[is_telling]) < 1e-8:
            phases.append(k)
    return phases


def wrapped(problem: CurveProblem, points: Floats, phases: list[int]) -> Floats:
    """Return the points with their phases within ±π, if the bounds allow."""
    result = points.copy()
    result[:, phases] = (points[:, phases] + math.pi) % (2 * math.pi) - math.pi
    return np.where((problem.low <= result) & (result <= problem.high), result, points)


def canonical(projection: VariableProjection, point: Floats, phases: list[int]) -> Floats:
    """Make widths, frequencies and amplitudes positive if that is free, and wrap phases to ±π."""
    problem, others = projection.problem, projection.others
    limit = projection.score(point[None]).costs[0] * (1 + 1e-7) + (1e-12 * problem.size) ** 2
    blame = np.ones(len(point))
    blame[list(others)], blame[phases] = 1.5, 0
    moves = [(k, -1, 0.0) for k in others] + [(k, s, math.pi) for k in phases for s in (1, -1)]
    choices = [(), *((move,) for move in moves), *itertools.combinations(moves, 2)]
    for _ in others:
        trials = np.tile(point, (len(choices), 1))
        for trial, choice in zip(trials, choices, strict=True):
            for k, sign, shift in choice:
                trial[k] = sign * trial[k] + shift
        trials, costs = projection.score(wrapped(problem, trials, phases))
        faults = np.where(costs <= limit, (trials < 0) @ blame, np.inf)
        if faults.min() == np.inf:
            break
        point = trials[faults.argmin()]
        if faults.argmin() == 0:
            break
    return point


def with_signs_of(start: Floats, problem: CurveProblem, point: Floats) -> Floats:
    """Undo changes of sign that make no difference, as when a width has passed through 0."""
    if not len(changed := np.flatnonzero(start * point < 0)):
        return point
    if problem.curve.takes_blocks:
        problem = problem.on(slice(None, None, 1 + len(problem.data) // 5000))
    residuals = problem.residuals(point)
    for group in (list(g) for size in (1, 2, 3) for g in itertools.combinations(changed, size)):
        trial = point.copy()
        trial[group] = np.copysign(point[group], start[group])
        is_allowed = (problem.low <= trial).all() and (trial <= problem.high).all()
        if is_allowed and np.allclose(problem.residuals(trial), residuals, 1e-12, 0):
            point = trial
    return point
