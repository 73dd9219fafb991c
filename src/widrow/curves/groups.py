"""One curve fitted to many groups of rows, which may share some of its parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.curves.canonical import moved
from widrow.curves.data import stacked
from widrow.curves.guesses import Guesses
from widrow.curves.problem import Covariance, CurveProblem, triangle_of
from widrow.curves.projection import Scored, VariableProjection
from widrow.curves.robust import RobustLoss
from widrow.curves.search import Search, Start
from widrow.curves.solve import Misfit, Solution, check_size, descend, judged, solve, views
from widrow.errors import InputError
from widrow.optimize.levenberg_marquardt import Minimum, levenberg_marquardt

_FEW_GROUPS = 16
"""Up to this many each get the whole search."""


def solve_groups(
    problems: Sequence[CurveProblem], given: Mapping[str, float], loss: RobustLoss | None, seed: int
) -> list[Solution]:
    """Fit each group alone. One that can't be fitted has NaN values, and the reason."""
    solutions: dict[int, Solution] = {}
    for g, problem in enumerate(problems):
        try:
            check_size(problem)
        except InputError as error:
            solutions[g] = Solution.failed(problem, error.problem)
    usable, names = [g for g in range(len(problems)) if g not in solutions], problems[0].curve.free
    starts: list[dict[int, Start]] = [{}]
    if len(usable) > _FEW_GROUPS and given.keys().isdisjoint(names):
        by_view = zip(*(views(problems[g], loss) for g in usable), strict=True)
        found = (_starts_together(view, np.random.default_rng(seed)) for view in by_view)
        starts = [dict(zip(usable, view, strict=False)) for view in found]
    for g in usable:
        try:
            if g in starts[0]:
                own = [view[g] for view in starts if g in view]
                solutions[g] = descend(problems[g], loss, own, seed, most_steps=300)
            else:
                solutions[g] = solve(problems[g], given, loss, seed)
        except InputError as error:
            solutions[g] = Solution.failed(problems[g], error.problem)
    if not given.keys().isdisjoint(names):
        _follow_start(solutions, given, loss, seed)
    return [solutions[g] for g in range(len(problems))]


def _follow_start(
    solutions: dict[int, Solution], given: Mapping[str, float], loss: RobustLoss | None, seed: int
) -> None:
    """Where a descent has crossed to an equal fit, go back to the one that is like the start."""
    fitted = {g: found for g, found in solutions.items() if found.minimum.converged}
    if not fitted:
        return
    first = min(fitted.values(), key=lambda found: found.covariance.is_singular)
    search = Search(replace(first.problem, loss=None), np.random.default_rng(seed))
    start = {first.problem.curve.free.index(k): v for k, v in search.held(given).items()}
    moves, rank = search.equal_fits.symmetries(first.minimum.x), search.equal_fits.rank
    for g, found in fitted.items():
        point = found.minimum.x
        best = min((moved(point, move) for move in moves), key=lambda p: rank(p, start)[0])
        if (best != point).any():
            problem = replace(found.problem, loss=None)
            best = replace(search.projection, problem=problem).score(best[None]).points[0]
            other = descend(problem, loss, [Start(best)], seed)
            if other.misfit.rss <= found.misfit.rss * (1 + 1e-3):
                solutions[g] = other


def _starts_together(problems: Sequence[CurveProblem], random: np.random.Generator) -> list[Start]:
    """Search for all the groups' starts at once. Return none if the model is too hard for that.

    It is a heuristic. One group gets a round of the search. A sample try mutants of its fit, and
    all try the sample's fits. Last, those that fit worst get draws on their own scales, for as
    long as that gains.
    """
    sizes = [np.ptp(problem.data.y) for problem in problems]
    pilot = problems[np.argsort(sizes)[len(sizes) * 3 // 4]]
    search = Search(pilot, random)
    others, count = search.projection.others, len(problems)
    if not search.is_rowwise or len(others) > 3 or search.phases or search.terms:
        return []
    try:
        first = search.run(most_rounds=1)
    except InputError:
        return []
    equal_fits, moves = search.equal_fits, search.equal_fits.symmetries(first.point)
    if pilot.curve.jumps(first.point, pilot.data.x) or (first.twin is not None and len(moves) == 1):
        return []
    mutants = [search.mutants(np.tile(first.point, (30, 1)), k) for k in (1, 2) if others]
    pool, sample = np.vstack([first.point, *mutants]), random.permutation(count)[:32]
    sampled = _Stack(search.projection, [problems[g] for g in sample])
    pool = np.vstack([sampled.best(np.tile(pool, (len(sample), 1, 1)), 3).points, pool[::8]])
    stack = _Stack(search.projection, problems)
    best = stack.best(np.tile(pool, (count, 1, 1)), 2)

    variations = np.array([np.var(p.data.weighted(p.data.y)) * len(p.data) for p in problems])
    rows, is_tried = np.array([len(p.data) for p in problems]), np.zeros(count, np.bool_)
    for size in 2 ** np.arange(1, count.bit_length() + 1):
        orders = (np.argsort(-best.costs / scale) for scale in (rows, variations))
        worst = np.unique([order[~is_tried[order]][:size] for order in orders])
        if not (others and len(worst)):
            break
        is_tried[worst], own = True, [problems[g] for g in worst]
        draws = np.array([Guesses(problem, random).draw(200 * len(others)) for problem in own])
        if not _keep_better(best, worst, _Stack(search.projection, own).best(draws, 10)):
            break

    best = Scored(*(part[:, 0] for part in stack.score(best.points[:, None], 8, 1e-10)))
    equals, costs = stack.score(np.stack([moved(best.points, move) for move in moves], axis=1))
    starts = []
    for points, is_equal in zip(equals, costs <= costs[:, :1] * (1 + 1e-6) + 1e-300, strict=True):
        point, *rest = sorted(points[is_equal], key=equal_fits.rank)
        twins = (
            other for other in rest if first.twin is not None and equal_fits.differs(point, other)
        )
        starts.append(Start(point, next(twins, None)))
    return starts


def _keep_better(best: Scored, groups: Integers, found: Scored) -> bool:
    """Keep the points that are better for these groups. Return whether any is clearly so."""
    is_better, is_clear = (found.costs < share * best.costs[groups] for share in (1, 0.98))
    for old, new in zip(best, found, strict=True):
        old[groups[is_better]] = new[is_better]
    return bool(is_clear.any())


class _Stack:
    """Variable projection for many groups at once. Arrays are groups × points × parameters."""

    def __init__(self, projection: VariableProjection, problems: Sequence[CurveProblem]) -> None:
        lengths = np.array([len(problem.data) for problem in problems])
        self._projection, self._parts = projection, []
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            for part in np.array_split(alike, min(1 + len(alike) * length // 20_000, len(alike))):
                self._parts.append((part, stacked([problems[g].data for g in part])))

    def score(self, points: Floats, steps: int = 0, tolerance: float = 1e-3) -> Scored:
        result = Scored(np.empty_like(points), np.empty(points.shape[:2]))
        for part, data in self._parts:
            own = data[np.repeat(np.arange(len(part)), points.shape[1])]
            projection = replace(
                self._projection, problem=replace(self._projection.problem, data=own)
            )
            flat = np.concatenate(points[part])
            found = projection.polish(flat, steps, tolerance) if steps else projection.score(flat)
            for whole, values in zip(result, found, strict=True):
                whole[part] = values.reshape(len(part), *whole.shape[1:])
        return result

    def best(self, points: Floats, count: int) -> Scored:
        """Polish each group's best few points, and return the best of those."""
        groups, scored = np.arange(len(points)), self.score(points)
        points, costs = self.score(
            scored.points[groups[:, None], scored.costs.argsort()[:, :count]], 10
        )
        return Scored(points[groups, costs.argmin(axis=1)], costs.min(axis=1))


def solve_shared(
    problems: Sequence[CurveProblem],
    shared: Sequence[str],
    given: Mapping[str, float],
    loss: RobustLoss | None,
    seed: int,
) -> list[Solution]:
    """Fit all the groups at once, with one value of each shared parameter, and one noise."""
    values = {name: given[name] for name in shared if name in given}
    if len(values) < len(shared):
        alone = [s for s in solve_groups(problems, given, loss, seed) if s.minimum.cost < math.inf]
        alone = [s for s in alone if s.minimum.converged and not s.covariance.is_singular] or alone
        if not alone:  # no group has rows enough, so take them all for one curve
            data = problems[0].data.joined([problem.data for problem in problems[1:]])
            alone = [solve(replace(problems[0], data=data), given, loss, seed)]
        fits = [s.problem.named(s.minimum.x) for s in alone]
        values = {k: sorted(fit[k] for fit in fits)[len(fits) // 2] for k in shared} | values
    best: tuple[SharedProblem, Minimum, dict[int, Solution]] | None = None
    for _ in range(4):  # with the shared values settled, a search may do better for some group
        held = solve_groups([problem.holding(values) for problem in problems], given, loss, seed)
        kept = {g: found for g, found in enumerate(held) if found.minimum.cost < math.inf}
        if not kept:
            break
        if best is None and loss is not None:
            scales = [found.problem.loss.scale for found in kept.values() if found.problem.loss]
            loss = replace(loss, scale=float(np.median(scales)), is_relative=False)
        members = [replace(problems[g], loss=loss) for g in kept]
        points = [found.problem.named(found.minimum.x) for found in kept.values()]
        joint = SharedProblem(members, list(shared), points)
        minimum = joint.solve()
        if best is not None and not minimum.cost < best[1].cost * (1 - 1e-6):
            break
        best, values = (joint, minimum, kept), dict(zip(shared, minimum.x.tolist(), strict=True))
    results = {} if best is None else dict(zip(best[2], best[0].solutions(best[1]), strict=True))
    return [
        results.get(g) or Solution.failed(problem, held[g].minimum.message)
        for g, problem in enumerate(problems)
    ]


@dataclass
class SharedProblem:
    """The cost as a function of the shared parameters, with each group's own at their best.

    So the time grows only in proportion to the groups. The Jacobian is Kaufman's: the shared
    parameters' columns, less what each group's own can make up for.
    """

    groups: list[CurveProblem]
    shared: list[str]
    values: list[dict[str, float]]
    """Each group's parameters, where the cost was least so far."""
    _least: float = math.inf

    def __post_init__(self) -> None:
        first = self.groups[0]
        which = [first.curve.free.index(name) for name in self.shared]
        self.low, self.high, self.precision = first.low[which], first.high[which], first.precision
        self.size = math.hypot(*(group.size for group in self.groups))

    def solve(self) -> Minimum:
        start = np.array([self.values[0][name] for name in self.shared])
        if not self.shared:
            return Minimum(
                start, self.linearize(start, np.empty((0, 1))), np.empty((0, 0)), True, ""
            )
        minimum = levenberg_marquardt(self, start, 200)
        self.values = [own.named(found.x) for own, found in self._minima(minimum.x)]
        return minimum

    def linearize(self, x: Floats, triangle: Floats) -> float:
        minima = self._minima(x)
        if not (cost := sum(found.cost for _, found in minima)) < math.inf:
            return math.inf
        values = [own.named(found.x) for own, found in minima]
        if cost < self._least:
            self._least, self.values = cost, values
        if self.shared:
            parts = map(partial(self._split, holds_bounds=True), self.groups, values)
            triangle[:] = triangle_of(np.vstack([rest for _, rest in parts]).T.copy())
        return cost

    def profile(self, g: int, name: str, value: float, start: Floats) -> tuple[float, Floats]:
        """As `CurveProblem.profile`, for one group's parameter and the cost of all."""
        groups, values = self.groups.copy(), self.values.copy()
        values[g] = groups[g].named(start)
        values = [own | {k: values[g][k] for k in self.shared} for own in values]
        for h in range(len(groups)) if name in self.shared else [g]:
            groups[h] = groups[h].holding({name: value})
        rest = SharedProblem(groups, [other for other in self.shared if other != name], values)
        return rest.solve().cost, self.groups[g].point(rest.values[g] | {name: value})

    def solutions(self, minimum: Minimum) -> list[Solution]:
        """Return each group's part. Its covariance allows for the error of the shared values."""
        plain = [replace(group, loss=None) for group in self.groups]
        parts = list(map(self._split, plain, self.values))
        pooled = triangle_of(np.vstack([rest for _, rest in parts]).T.copy())[:, :-1]
        points = [group.point(values) for group, values in zip(plain, self.values, strict=True)]
        residuals = [group.residuals(point) for group, point in zip(plain, points, strict=True)]
        covariances = []
        for group, point, misses, (own, _) in zip(plain, points, residuals, parts, strict=True):
            rows = np.vstack([own, np.zeros((len(pooled), len(point) + 1))])
            rows[len(own) :, [group.curve.free.index(name) for name in self.shared]] = pooled
            triangle = triangle_of(rows.T.copy())[:, :-1]
            covariances.append(Covariance.at(group, point, triangle, float(misses @ misses)))
        count = len(self.shared)
        rank = count + sum(covariance.rank - count for covariance in covariances)
        misfit = Misfit.of(np.concatenate(residuals), minimum.cost, rank, self.groups[0].loss)
        solutions = []
        for g, (_, alone) in enumerate(self._minima(minimum.x)):
            group, covariance, profile = self.groups[g], covariances[g], partial(self.profile, g)
            ending = (minimum if alone.converged else alone)._replace(x=points[g], cost=alone.cost)
            ending = judged(group, ending, covariance)
            solutions.append(Solution(group, ending, covariance, misfit, profile, Start(points[g])))
        return solutions

    def _minima(self, x: Floats) -> list[tuple[CurveProblem, Minimum]]:
        held = dict(zip(self.shared, x.tolist(), strict=True))
        pairs = zip((group.holding(held) for group in self.groups), self.values, strict=True)
        return [(own, own.solve(own.point(values), most_steps=200)) for own, values in pairs]

    def _split(
        self, group: CurveProblem, values: dict[str, float], holds_bounds: bool = False
    ) -> tuple[Floats, Floats]:
        """Part [R, Qᵀr] into what the group's own columns span, and the shared columns' rest."""
        names, point = group.curve.free, group.point(values)
        triangle, is_own = group.triangle(point), np.array([k not in self.shared for k in names])
        if holds_bounds:
            is_own &= (group.low < point) & (point < group.high)
        own = triangle[:, :-1][:, is_own]
        own = own / np.maximum(np.hypot.reduce(own, axis=0, initial=0), 1e-300)
        spanned = own @ np.linalg.lstsq(own, triangle, rcond=10 * self.precision)[0]
        return spanned, (triangle - spanned)[:, [*map(names.index, self.shared), -1]]
