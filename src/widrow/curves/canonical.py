"""Canonical parameters: among those that give the same curve, the ones that a person would write.

Equal fits are found by trial: of signs, phases, swaps of two parameters, and the search's ties.
"""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.curves.problem import CurveProblem
from widrow.curves.projection import Scored, VariableProjection
from widrow.curves.terms import Term

_HIGH = re.compile(r"top|max|upper|high|^l?k_?a$", re.IGNORECASE)
_LOW = re.compile(r"bot|min|lower|^low|^l?k_?(e|el)?$", re.IGNORECASE)
"""Names that say which of two parameters is the larger. A drug is absorbed faster than cleared."""

Move = tuple[int, int, float, float]
"""Parameter number [0] becomes number [1], times [2], plus [3]."""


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


def moved(points: Floats, moves: tuple[Move, ...]) -> Floats:
    result = points.copy()
    for k, source, sign, shift in moves:
        result[..., k] = sign * points[..., source] + shift
    return result


class EqualFits:
    """Finds the points that give the same curve, and ranks them in the same way for any data."""

    def __init__(
        self, projection: VariableProjection, phases: list[int], terms: list[Term]
    ) -> None:
        self._projection, self._phases, self._terms = projection, phases, terms
        names, others = projection.problem.curve.free, projection.others
        singles = [(k, k, -1.0, 0.0) for k in others]
        singles += [(k, k, sign, math.pi) for k in phases for sign in (1.0, -1.0)]
        owners = {k: term for term in terms for k in term.shape}

        def go_together(j: int, k: int) -> bool:
            return j != k and (j not in owners or k not in owners or owners[j] == owners[k])

        self._moves: list[tuple[Move, ...]] = [(), *((move,) for move in singles)]
        pairs = itertools.combinations(singles, 2)
        self._moves += [(a, b) for a, b in pairs if go_together(a[0], b[0])]
        for j, k in itertools.combinations(others, 2):
            self._moves += [((j, k, 1.0, 0.0), (k, j, 1.0, 0.0))] * go_together(j, k)
        self._blame = np.ones(len(names))
        self._blame[list(others)], self._blame[phases] = 1.5, 0
        highs, lows = ([k for k, name in enumerate(names) if p.search(name)] for p in (_HIGH, _LOW))
        self._ordered = list(itertools.product(highs, lows))
        self._by_name = sorted(set(others) - set(phases), key=names.__getitem__)

    def rank(self, point: Floats, start: Mapping[int, float] | None = None) -> tuple[Any, ...]:
        """Return a key that is least for the fit to report.

        That one has the signs and the order of any start; then the order that names such as top
        and bottom imply; then the fewest negative values; and then the larger under the first name.
        """
        values, known = point.tolist(), (start or {}).items()
        unlike = sum(value * values[k] < 0 for k, value in known)
        for (j, a), (k, b) in itertools.combinations(known, 2):
            unlike += (a - b) * (values[j] - values[k]) < 0
        reversals = sum(values[high] < values[low] for high, low in self._ordered)
        rounded = [-float(f"{values[k]:.3g}") for k in self._by_name]
        return unlike, reversals, float((point < 0) @ self._blame), rounded

    def symmetries(self, point: Floats) -> list[tuple[Move, ...]]:
        """Return the moves that leave this point's curve as it is. The first moves nothing."""
        is_equal = self._equal(point, np.array([moved(point, move) for move in self._moves]))[1]
        return [(), *itertools.compress(self._moves[1:], is_equal[1:])]

    def choose(self, point: Floats, rivals: Floats) -> tuple[Floats, Floats | None]:
        """Return the canonical point, and another that differs in more than signs, if there is one.

        `rivals` are other points that fit about as well.
        """
        ends = [self._best_nearby(start) for start in (point, *self._same_curves(point, rivals))]
        best = min((end for end, _ in ends), key=self.rank)
        candidates = [other for end, nearby in ends for other in (end, *nearby)]
        twins = [other for other in candidates if self.differs(other, best)]
        return self._in_order(best), min(twins, key=self.rank, default=None)

    def _best_nearby(self, point: Floats) -> tuple[Floats, Floats]:
        """Make moves while they lower the rank. Return the last point's equals too."""
        for _ in range(len(point)):
            trials, is_equal = self._equal(point, np.array([moved(point, m) for m in self._moves]))
            equals = trials[is_equal] if is_equal.any() else point[None]
            if self.rank(best := min(equals, key=self.rank)) >= self.rank(equals[0]):
                return equals[0], equals
            point = best
        return point, equals

    def _equal(self, point: Floats, trials: Floats) -> tuple[Floats, Any]:
        """Solve for the trials' linear parameters. Return too whether each fits as well."""
        problem = self._projection.problem
        limit = (
            self._projection.score(point[None]).costs[0] * (1 + 1e-7) + (1e-12 * problem.size) ** 2
        )
        trials, costs = self._projection.score(wrapped(problem, trials, self._phases))
        return trials, costs <= limit

    def _same_curves(self, point: Floats, rivals: Floats) -> list[Floats]:
        """Return points, near the rivals, whose curves are this one's, even between the rows."""
        problem, others = self._projection.problem, list(self._projection.others)
        distinct = [point]
        for rival in rivals:
            sizes = np.abs(np.array(distinct)[:, others])
            if not np.isclose(np.abs(rival[others]), sizes, 0.05, 0).all(axis=1).any():
                distinct.append(rival)
        if len(distinct) == 1 or self._terms or self._phases:
            return []
        data = problem.data[:: 1 + len(problem.data) // 200]
        if problem.curve.is_rowwise(point[None], problem.data.x):
            x = {k: np.append(v, 0.37 * v[1:] + 0.63 * v[:-1]) for k, v in data.x.items()}
        else:
            x = problem.data.x
        data = replace(data, x=x, y=problem.curve.values(point, x), weights=None)
        exact = replace(self._projection, problem=replace(problem, data=data))
        points, costs = exact.polish(np.array(distinct[1:7]), 30)
        return list(points[costs < 1e-20 * np.var(data.y) * len(data)])

    def differs(self, point: Floats, other: Floats) -> bool:
        """Whether two points differ in more than their signs and phases."""
        which = self._blame > 0
        return bool((abs(abs(point) - abs(other)) > 1e-3 * abs(other))[which].any())

    def _in_order(self, point: Floats) -> Floats:
        """Give like terms their names in the order of their peaks along x, the narrower first.

        For decays, that is the faster first. Waves go in the order of their frequencies.
        """
        problem, linear = self._projection.problem, self._projection.linear
        if not self._terms:
            return point
        x = problem.data.x[problem.curve.predictors[0]]
        basis = problem.curve.batch(point[None], problem.data.x, linear, linear=True)[0, :-1]

        def place(term: Term) -> tuple[float, ...]:
            rates = [point[k] for k in term.shape if k not in self._phases]
            if len(rates) < len(term.shape) or len(term.amplitudes) > 1:
                return tuple(rates)
            power = basis[linear.index(term.amplitudes[0])] ** 2
            return x[power.argmax()], power @ (x - x.min()) / power.sum()

        def natural(term: Term) -> list[str]:
            name = problem.curve.free[term.shape[0]]
            return [part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

        result = point.copy()
        for kind in {term.kind for term in self._terms}:
            like = sorted((term for term in self._terms if term.kind == kind), key=natural)
            for term, source in zip(like, sorted(like, key=place), strict=True):
                result[term.params] = point[source.params]
        return result if ((problem.low <= result) & (result <= problem.high)).all() else point


def with_signs_of(start: Floats, problem: CurveProblem, point: Floats) -> Floats:
    """Undo changes of sign that make no difference, as when a width has passed through 0."""
    if not len(changed := (start * point < 0).nonzero()[0]):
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
