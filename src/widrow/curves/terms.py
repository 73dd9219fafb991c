"""Sums of terms, such as a spectrum's peaks, and a heuristic search that adds one at a time.

It is forward selection with exchanges: a new term starts where the residuals are largest, or as
half of a term that is already there, and then all are refitted. Last, each term in turn is taken
out and put back elsewhere, until that stops gaining.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.curves.guesses import Guesses
from widrow.curves.problem import CurveProblem
from widrow.curves.projection import Scored, VariableProjection, joined

_MOST_CANCELLATION = 4.0
"""Terms whose lengths sum to more than this many times the data's are distrusted."""


class Term(NamedTuple):
    """Parameters that only one term of the sum has. Like terms list theirs in the same order."""

    amplitudes: tuple[int, ...]
    shape: tuple[int, ...]
    kind: int
    """Like terms, which can swap places, are of the same kind."""

    @property
    def params(self) -> list[int]:
        return [*self.amplitudes, *self.shape]


def terms_of(projection: VariableProjection, probes: Floats) -> list[Term]:
    """Return the terms of the curve, if it has several, by trying it at these points."""
    problem, linear, others = projection.problem, projection.linear, projection.others
    if min(len(linear), len(others)) < 2:
        return []

    def basis(points: Floats) -> Floats:
        points = points.copy()
        points[:, list(linear)] = 0
        return problem.curve.batch(points, problem.data.x, linear, linear=True)

    rows, owners = basis(probes), dict[frozenset[int], list[int]]()
    rounding = 1e-9 * (np.abs(rows) + np.abs(rows[:, -1:])).max(axis=2)
    for k in others:
        moved = probes.copy()
        moved[:, k] = np.roll(probes[:, k], 1)
        is_changed = (np.abs(basis(moved) - rows).max(axis=2) > rounding).any(axis=0)
        if is_changed.any() and not is_changed[-1]:
            owners.setdefault(frozenset(itertools.compress(linear, is_changed)), []).append(k)
    own = [amplitudes for amplitudes in owners if not any(other < amplitudes for other in owners)]
    if len(own) < 2 or any(a & b for a, b in itertools.combinations(own, 2)):
        return []
    values, terms = problem.curve.batch(probes, problem.data.x, ()), list[Term]()

    def can_swap(a: Term, b: Term) -> bool:
        swapped = probes.copy()
        swapped[:, a.params + b.params] = probes[:, b.params + a.params]
        errors = np.abs(problem.curve.batch(swapped, problem.data.x, ()) - values).max(axis=(1, 2))
        ratios = errors / np.abs(values).max(axis=(1, 2))
        return bool(np.nanmax(ratios, initial=-1) >= 0 and np.nanquantile(ratios, 0.9) < 1e-12)

    for amplitudes in own:
        new = Term(tuple(sorted(amplitudes)), tuple(owners[amplitudes]), len(terms))
        orders = itertools.product(*map(itertools.permutations, new[:2]))
        matches = (
            Term(order[0], order[1], old.kind)
            for order in itertools.islice(orders, 24)
            for k, old in enumerate(terms)
            if old.kind == k and [*map(len, old[:2])] == [*map(len, order)]
            if can_swap(old, Term(order[0], order[1], old.kind))
        )
        terms.append(next(matches, new))
    return terms


def search_by_terms(
    projection: VariableProjection, terms: list[Term], guesses: Guesses, random: np.random.Generator
) -> Scored:
    """Return the best point of each search. They stop once the residuals look like noise.

    The first gives like terms one sign, since a broad peak less a narrow one is a trap.
    """
    found = []
    for has_one_sign in True, False:
        best = _TermSearch(projection, terms, guesses, random).run(has_one_sign)
        found.append(projection.polish(best.points, 10))
        if any(looks_like_noise(projection.problem, point) for point in found[-1].points):
            break
    return joined(*found)


def looks_like_noise(problem: CurveProblem, point: Floats) -> bool:
    """Whether sums of neighbouring residuals are no larger than those of independent ones."""
    order = problem.data.x[problem.curve.predictors[0]].argsort()
    residuals, blocks = problem.residuals(point)[order], min(len(order) // 4, 40)
    sums = np.add.reduceat(residuals, np.arange(blocks) * len(order) // max(blocks, 1))
    is_exact = residuals @ residuals < (1e-10 * problem.size) ** 2
    return bool(is_exact or (blocks >= 10 and sums @ sums < 1.2 * residuals @ residuals))


class _TermSearch:
    def __init__(
        self,
        projection: VariableProjection,
        terms: list[Term],
        guesses: Guesses,
        random: np.random.Generator,
    ) -> None:
        self._whole, self._terms, self._guesses, self._random = projection, terms, guesses, random
        self._problem = projection.problem

    def run(self, has_one_sign: bool) -> Scored:
        """Return the best point found, or none if the curve was never defined."""
        present, rest = list[Term](), list(self._terms)
        best = self._whole.score(self._guesses.draw(100)).best(1)
        while rest and len(best.points):
            kinds = {term.kind: term for term in reversed(rest)}.values()
            tried = [(self._added(best.points[0], present, term), term) for term in kinds]
            best, term = min(tried, key=lambda pair: self._marks(pair[0]).min(initial=np.inf))
            if has_one_sign and len(term.amplitudes) == len(best.points) == 1:
                self._keep_sign(term, best.points[0, term.amplitudes[0]])
            present.append(term)
            rest.remove(term)
        idle = 0
        for term in present * 4:
            if idle == len(present) or not len(best.points):
                break
            kept = [other for other in present if other != term]
            start = self._without([term], best.points)
            start = self._projection(kept).polish(start, 5).points
            new = self._added(start[0], kept, term)
            is_better = (self._marks(new) < (1 - 1e-4) * self._marks(best) - self._floor).any()
            best, idle = (new, 0) if is_better else (best, idle + 1)
        return best

    def _keep_sign(self, term: Term, amplitude: float) -> None:
        """Bound the amplitudes of this term's kind to its side of 0."""
        low, high = self._problem.low.copy(), self._problem.high.copy()
        for k in (other.amplitudes[0] for other in self._terms if other.kind == term.kind):
            if low[k] < 0 < high[k]:
                (low if amplitude > 0 else high)[k] = 0
        self._problem = replace(self._problem, low=low, high=high)

    @property
    def _floor(self) -> float:
        return (1e-12 * self._problem.size) ** 2

    def _added(self, point: Floats, present: list[Term], term: Term) -> Scored:
        """Return the best fit with one more term."""
        projection = self._projection([*present, term])
        absent = [other for other in self._terms if other not in (*present, term)]
        point = self._without([*absent, term], point[None])[0]
        placed = projection.score(self._placed(point, present, term)).best(4)
        split = projection.score(self._split(point, present, term))
        found = joined(placed, split)
        for count, steps, tolerance in (len(found.points), 5, 1e-3), (3, 20, 3e-4), (1, 40, 1e-5):
            found = projection.polish(
                found.best(count, self._marks(found)).points, steps, tolerance
            )
        return found

    def _placed(self, point: Floats, present: list[Term], term: Term) -> Floats:
        """Return points with the new term drawn at random, often where the residuals are large."""
        count, random, shape = 150, self._random, list(term.shape)
        points, fresh = np.tile(point, (count, 1)), self._guesses.draw(count)
        drawn = shape if present else list(self._projection([term]).others)
        points[:, drawn] = fresh[:, drawn]
        if like := [other.shape for other in present if other.kind == term.kind]:
            copies = point[random.choice(like, count)] * random.choice(
                [1, 0.5], (count, len(shape))
            )
            points[:, shape] = np.where(random.random(copies.shape) < 0.7, copies, fresh[:, shape])
        y = self._problem.data.y
        misfits = self._problem.residuals(point) if present else y - np.median(y)
        chances = np.nan_to_num(misfits / np.abs(misfits).max()) ** 4 + 1e-9
        rows = random.choice(len(y), count, p=chances / chances.sum())
        x = self._problem.data.x[random.choice(self._problem.curve.predictors)]
        for i in range(count * 2 // 3):  # any one of its parameters may be its place
            points[i, shape[i % len(shape)]] = x[rows[i]]
        return points

    def _split(self, point: Floats, present: list[Term], term: Term) -> Floats:
        """Return points at which a like term has parted in two, along one of its parameters."""
        data, linear, points = self._problem.data, self._whole.linear, []
        slopes = self._problem.curve.batch(point[None], data.x, tuple(range(len(point))))[0]
        for other in (other for other in present if other.kind == term.kind):
            length = np.linalg.norm(point[[*other.amplitudes]] @ slopes[[*other.amplitudes]])
            for old, new in zip(other.shape, term.shape, strict=True):
                points.append(parted := point.copy())
                parted[[*term.shape]] = point[[*other.shape]]
                parted[[old, new]] += np.array([-0.3, 0.3]) * length / np.linalg.norm(slopes[old])
        return np.nan_to_num(np.reshape(points, (-1, len(linear) + len(self._whole.others))))

    def _projection(self, present: Sequence[Term]) -> VariableProjection:
        absent = {k for term in self._terms if term not in present for k in term.params}
        linear, others = self._whole.linear, self._whole.others
        kept = (tuple(k for k in part if k not in absent) for part in (linear, others))
        return VariableProjection(self._problem, *kept)

    def _without(self, terms: Sequence[Term], points: Floats) -> Floats:
        points = points.copy()
        points[:, [k for term in terms for k in term.amplitudes]] = 0
        return points

    def _marks(self, found: Scored) -> Floats:
        """Return the costs, raised where huge amplitudes cancel: such fits lead nowhere."""
        excess = self._whole.cancellation(found.points) / _MOST_CANCELLATION
        return np.asarray(found.costs * np.fmax(excess, 1))
