"""The search for starting values, which is a heuristic: multistart on the projected problem.

Each round draws many points on the scales that the data and the formula suggest, mutates the
best, and takes Gauss-Newton steps from a few. Rounds repeat until they stop gaining.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.curves.canonical import EqualFits, phases_of, smoothest, wrapped
from widrow.curves.guesses import Guesses
from widrow.curves.problem import CurveProblem
from widrow.curves.projection import Scored, VariableProjection, joined, linear_parameters
from widrow.curves.terms import Term, looks_like_noise, search_by_terms, terms_of
from widrow.errors import InputError

_FEW_ROWS = 300  # on which points are drawn and mutated
_MORE_ROWS = 20_000  # on which the best of them are judged
_MOST_ROUNDS = 12


class Start(NamedTuple):
    point: Floats
    twin: Floats | None = None
    """Other values that give the same curve, and differ in more than their signs."""
    has_like_terms: bool = False


def find_start(
    problem: CurveProblem, given: Mapping[str, float], random: np.random.Generator
) -> Start:
    """Return the best point found. It has the `given` values, unless they can be solved for."""
    search = Search(problem, random)
    if not (held := search.held(given)):
        return search.run()
    rest = problem.holding(held)
    found = Search(rest, random).run().point if rest.curve.free else np.empty(0)
    return Start(problem.point(rest.named(found)))


class Search:
    """Finds out the problem's structure by trying its curve at random points, and then searches."""

    def __init__(self, problem: CurveProblem, random: np.random.Generator) -> None:
        self.problem, self.guesses, self._random = problem, Guesses(problem, random), random
        self._probes = self.guesses.draw(40)
        self.is_rowwise = problem.curve.is_rowwise(self._probes[:12], problem.data.x)
        linear = linear_parameters(self._thinned(_FEW_ROWS), self._probes)
        others = tuple(k for k in range(len(problem.low)) if k not in linear)
        self.projection = VariableProjection(self._thinned(_MORE_ROWS), linear, others)
        self._rivals = [Scored(self._probes[:0], np.empty(0))]

    @cached_property
    def phases(self) -> list[int]:
        return phases_of(self._thinned(_FEW_ROWS), self._probes[:16])

    @cached_property
    def terms(self) -> list[Term]:
        return terms_of(self._on(_FEW_ROWS), self._probes[:24])

    @cached_property
    def equal_fits(self) -> EqualFits:
        return EqualFits(self.projection, self.phases, self.terms)

    def held(self, given: Mapping[str, float]) -> dict[str, float]:
        """Return those of the given values that can't be solved for."""
        names = (self.problem.curve.free[k] for k in self.projection.others)
        return {name: given[name] for name in names if name in given}

    def run(self, most_rounds: int = _MOST_ROUNDS) -> Start:
        problem, full = self.problem, self.projection
        if not full.others:
            return Start(full.score(self._probes[:1]).points[0])
        best, idle_rounds, patience = self._finish(problem.curve.defaults()), 0, len(full.others)
        if self.terms:
            found = search_by_terms(self._on(3 * _FEW_ROWS), self.terms, self.guesses, self._random)
            best = smoothest(full.problem, joined(best, self._finish(found.points)), 1)
            if len(full.others) >= 6 and len(best.points):  # where rounds seldom gain
                patience, most_rounds = (
                    1,
                    0 if looks_like_noise(full.problem, best.points[0]) else 3,
                )
        variation = np.var(full.problem.data.weighted(full.problem.data.y)) * len(full.problem.data)
        for _ in range(most_rounds):
            is_faint = (best.costs > 0.8 * variation).any()  # a few rows wouldn't show the curve
            finalists = self._round(self._on(_FEW_ROWS * (10 if is_faint else 1)), best.points)
            if not len(finalists):
                continue
            record = best.costs.min(initial=np.inf) * (1 - 1e-4) - (1e-14 * full.problem.size) ** 2
            best = smoothest(full.problem, joined(best, self._finish(finalists)), 1)
            idle_rounds = 0 if (best.costs < record).any() else idle_rounds + 1
            if idle_rounds >= min(patience, 4):
                break
            for point in best.points:
                self.guesses.add_frequencies(problem.residuals(point))
        if not len(best.points):
            is_undefined = np.array([~np.isfinite(problem.residuals(p)) for p in self._probes])
            raise InputError(
                f"The curve is undefined here, for all values tried.{problem.curve.why_undefined()}"
                " Check the row, or give a `start`.",
                row=int(is_undefined.sum(axis=0).argmax()),
            )
        rivals = joined(*self._rivals)
        point, twin = self.equal_fits.choose(best.points[0], rivals.points[rivals.costs.argsort()])
        return Start(point, twin, len({term.kind for term in self.terms}) < len(self.terms))

    def scan(self, point: Floats, jumps: list[int]) -> Floats:
        """Search along parameters in which the curve jumps, since their slopes are no guide."""
        problem = self.problem
        projection = replace(self.projection, problem=problem)
        smooth = replace(projection, others=tuple(set(projection.others) - set(jumps)))
        best = smooth.polish(point[None], 10)
        for _ in range(20):
            before = best.costs[0]
            for k in jumps:
                values = self._places(best.points[0, k])
                trials = np.tile(best.points[0], (len(values), 1))
                trials[:, k] = values.clip(problem.low[k], problem.high[k])
                found = smooth.polish(smooth.score(trials).best(4).points, 10).best(1)
                best = found if (found.costs < best.costs * (1 - 1e-9)).any() else best
            if not best.costs[0] < before:
                break
        point = best.points[0]
        for k in jumps:
            if np.isfinite(middle := _flat_range(problem, point, k).mean()):
                point[k] = middle
        return np.asarray(point)

    def _places(self, value: float) -> Floats:
        """Return values for an edge: between the rows near it, and then ever further away."""
        shares = np.outer([-1, 1], np.geomspace(1e-4, 1, 12)).ravel()
        values = [value * (1 + shares)]
        for name in self.problem.curve.predictors:
            x = np.unique(self.problem.data.x[name])
            gaps, near = x[:-1] / 2 + x[1:] / 2, int(np.searchsorted(x, value))
            spaced = gaps[self._random.integers(1 + len(gaps) // 60) :: 1 + len(gaps) // 60]
            values += [gaps[max(near - 30, 0) : near + 30], spaced, value + np.ptp(x) * shares]
        return np.concatenate(values)

    def mutants(self, parents: Floats, changes: int) -> Floats:
        """Return copies of the points, with some non-linear parameters drawn afresh."""
        children, fresh = parents.copy(), self.guesses.draw(len(parents))
        for _ in range(changes):
            where = (
                np.arange(len(parents)),
                self._random.choice(self.projection.others, len(parents)),
            )
            children[where] = fresh[where]
        return children

    def _round(self, projection: VariableProjection, best: Floats) -> Floats:
        """Return the best distinct points that one round finds."""
        count = 300 * min(len(projection.others), 5)

        def mutated(parents: Floats, changes: int) -> Scored:
            return projection.score(self.mutants(self._random.choice(parents, count // 4), changes))

        pool = projection.score(self.guesses.draw(count)).best(count // 10)
        if not len(pool.points):
            return pool.points
        starts = [pool.points[:: max(1, len(pool.points) // 20)]]  # mutants crowd into one basin
        if len(projection.others) > 1:
            for _ in range(3):
                pool = joined(pool, mutated(pool.points, 1)).best(count // 10)
            starts.append(pool.points[:10])
            if len(best):
                starts += [mutated(best, k).best(6).points for k in (1, 2)]
        points, costs = polished = projection.polish(np.concatenate(starts), 10)
        is_close = costs < 1.5 * costs.min() + (1e-3 * projection.problem.size) ** 2
        self._rivals.append(Scored(points[is_close], costs[is_close]))
        rough = smoothest(projection.problem, polished, 12)
        return smoothest(projection.problem, projection.polish(rough.points, 30), 6).points

    def _finish(self, finalists: Floats) -> Scored:
        """Take the best two to their minima, on more rows and with every parameter free."""
        full = self.projection
        scored = full.score(wrapped(self.problem, finalists, self.phases))
        points = smoothest(full.problem, scored, 2).points
        minima = [full.problem.solve(point, most_steps=40) for point in points]
        ends = np.reshape([minimum.x for minimum in minima], points.shape)
        return Scored(ends, np.array([minimum.cost for minimum in minima]))

    def _on(self, count: int) -> VariableProjection:
        return replace(self.projection, problem=self._thinned(count))

    def _thinned(self, count: int) -> CurveProblem:
        """Keep about so many rows: uneven, against aliases, and favouring what stands out."""
        data = self.problem.data
        if len(data) <= count or not self.is_rowwise:
            return self.problem
        salience = data.weighted(data.y - np.median(data.y)) ** 2
        chances = 0.7 / len(data) + 0.3 * salience / (salience.sum() or 1)
        return self.problem.on(np.flatnonzero(self._random.random(len(data)) < count * chances))


def _flat_range(problem: CurveProblem, point: Floats, k: int) -> Floats:
    """Return the ends of the range of a parameter over which the curve stays exactly the same."""
    values, trial, ends = problem.curve.values(point, problem.data.x), point.copy(), []
    span = max(np.ptp(problem.data.x[problem.curve.predictors[0]]), abs(point[k]))
    for side, bound in (-1, problem.low[k]), (1, problem.high[k]):
        near, far = 0.0, min(2 * span, abs(bound - point[k]))
        for _ in range(45):
            trial[k] = point[k] + side * (middle := (near + far) / 2)
            is_same = np.array_equal(problem.curve.values(trial, problem.data.x), values)
            near, far = (middle, far) if is_same else (near, middle)
        ends.append(point[k] + side * (near if near < span else np.inf))
    return np.array(ends)
