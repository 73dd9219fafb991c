"""Least squares over all the rows so far, which may fade."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import inline
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import one_pass
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row, inner, is_usable
from widrow.rules.core.shards import Shards, Whole
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.fir.rls import FirRLS
from widrow.rules.rls.base import RLSBase
from widrow.rules.rls.covariance import Covariance, SandwichMeat
from widrow.rules.rls.statistics import ORIGIN, RSS, StatsStack, insert_rows
from widrow.rules.rls.udu_blocked import BlockedGivens
from widrow.rules.rls.window import Windowed, in_whole_ticks
from widrow.settings import (
    not_negative,
    optional,
    or_duration,
    positive,
    seconds,
    up_to_one,
    validate,
    whole,
)

_SWEEP_ROWS = 128  # long enough to repay copying the factor, short enough to redo singly


@dataclass(init=False)
class GrowingWindow(RLSBase):
    """An exact learner that keeps no rows, and so must be ready for a class yet to come."""

    unseen: StatsStack = field(metadata=saved("unseen_class"))
    """The fit of the target -1. Empty if a bias can fit that alone."""

    def __init__(self, problem: Problem, rule: str, l2: float = 0.0) -> None:
        super().__init__(problem, rule, l2)
        needs_unseen = problem.classifies and not problem.intercept
        self.unseen = StatsStack.start(int(needs_unseen), 1 + problem.features)

    @inline
    def add_to_all(self, x: Row, targets: Floats, weight: float, forgetting: float) -> None:
        for k in range(len(targets) + len(self.unseen.totals)):
            is_seen = k < len(targets)
            squares = self.pile.of(k) if is_seen else self.unseen.of(0)
            squares.add(x, targets[k] if is_seen else -1.0, weight, self.constant, forgetting)

    def add_class(self, k: int) -> None:
        # Every earlier row had the target -1 for this class.
        self.pile.put(k, self.pile if self.constant else self.unseen, 0)
        if self.constant:
            squares = self.pile.of(k)
            squares.factor.theta[:], squares.totals[[ORIGIN, RSS]] = 0.0, (-1.0, 0.0)


@dataclass(init=False)
class LeastSquares(GrowingWindow):
    forgetting: float
    """For each row."""
    half_life: float
    """In the ticks that `elapse` is given. Infinite if time doesn't count."""
    fading: Floats = field(metadata=saved("decay"))
    """What time has faded since the last row, and all that has been faded since the first."""
    clock: Integers = field(metadata=saved("clock"))
    scatter: SandwichMeat = field(metadata=saved("sandwich_meat"))
    _sweep: BlockedGivens

    def __init__(self, problem: Problem, forgetting: float, half_life: float, l2: float) -> None:
        super().__init__(problem, "RLS", l2)
        needs_scatter = (forgetting < 1 or half_life < math.inf) and not (problem.classifies or l2)
        self.forgetting, self.half_life = forgetting, half_life
        self.fading = np.ones(2)
        self.clock = np.zeros(1, np.int64)
        self.scatter = SandwichMeat.start((1 + problem.features) * needs_scatter)
        self._sweep = BlockedGivens.start(1 + problem.features)

    @inline
    def elapse(self, now: int) -> None:
        if self.rows[0]:
            self.fading[0] *= 2 ** ((self.clock[0] - now) / self.half_life)
        self.clock[0] = now

    @inline
    def penalty_now(self) -> float:
        return self.l2 if self.standardize else float(self.l2 * self.fading[1])

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        forgetting = self.forgetting * self.fading[0]
        self.fading[0], self.fading[1] = 1.0, max(forgetting * self.fading[1], 1e-200)
        self.add_to_all(x, targets, weight, forgetting)
        if len(self.scatter.means):
            self.scatter.add(self.pile.of(0).shifted(x, self.constant).values, weight, forgetting)

    @inline
    def learn(self, batch: Batch) -> int:
        count = len(batch.scores)
        for start in range(0, count, _SWEEP_ROWS):
            stop = min(start + _SWEEP_ROWS, count)
            row = self.learn_singly(batch, self.sweep(batch, start, stop), stop)
            if row < stop:
                return row
        return count

    @inline
    def sweep(self, batch: Batch, start: int, stop: int) -> int:
        """Learn these rows four at a time, if a sweep can. Return the first row left."""
        end, squares, total = stop - (stop - start) % 4, self.pile.of(0), 0
        if end == start or self.l2 or len(self.origin) + len(self.unseen.totals) > 1:
            return start
        self._sweep.take(squares)
        for i in range(start, end, 4):
            learned = self._sweep.absorb(batch, i, self.constant, squares.shift, self.forgetting)
            if learned < 0:
                return start
            total += learned
        if not math.isfinite(inner(self._sweep.theta, self._sweep.diagonal)):
            return start
        if total:
            self._sweep.give(squares)
            self.rows[0] += total
        for i in range(start, end if len(self.scatter.means) else start):
            x, weight = batch.rows.row(i), batch.weight(i)
            if weight > 0 and is_usable(x):
                self.scatter.add(squares.shifted(x, self.constant).values, weight, self.forgetting)
        return end

    def covariance(self) -> Covariance:
        return replace(super().covariance(), scatter=self.scatter)

    def merge(self, other: "LeastSquares", outputs: list[int], translation: Floats) -> None:
        for k, theirs in enumerate(outputs):
            _add(self.pile, k, other.pile, theirs, translation)
        for k in range(len(self.unseen.totals)):
            _add(self.unseen, k, other.unseen, k, translation)
        self.rows += other.rows


def _add(pile: StatsStack, k: int, source: StatsStack, i: int, translation: Floats) -> None:
    """Insert the rows of another factor. Row 0 holds the means, so it alone feels the shifts."""
    ours, theirs = pile.of(k), source.of(i)
    upper, pivots, theta = theirs.factor
    rows, targets = (np.triu(upper, 1) + np.eye(len(upper))) @ translation, theta.copy()
    rows[0] += theirs.shift @ translation - ours.shift
    targets[0] += theirs.totals[ORIGIN] - ours.totals[ORIGIN]
    ours.totals[RSS:] += theirs.totals[RSS:]
    insert_rows(pile, k, rows * np.sqrt(pivots)[:, None], targets * np.sqrt(pivots))


# Recursive least squares.


@dataclass(frozen=True, kw_only=True)
class RLS(Rule):
    """Exact least squares after every row: the default for a `Regressor`.

        w = argmin Σ forgetting^age · (y - w·x)² + l2·‖w‖²

    Where the rows leave w open, it has the least norm. To follow a drifting stream, give a
    `half_life`, for forgetting = 2^(-1/half_life), or a `window` of the latest rows. In
    `rolling`, either may be a duration, such as "30d". Costs O(features²) a row, or
    O(features³) with a window or a penalty.

    >>> model = wd.Regressor(RLS())
    >>> model.learn([0, 1, 2, 3], [7, 10, 13, 16]).prediction
    array([ 0.,  7., 13., 16.])
    """

    forgetting: float = 1.0
    half_life: float | str | timedelta | None = None
    window: int | str | timedelta | None = None
    l2: float = 0.0

    def __post_init__(self) -> None:
        half_life, window = optional(or_duration(positive)), optional(or_duration(whole(1)))
        validate(self, forgetting=up_to_one, half_life=half_life, window=window, l2=not_negative)
        given = {
            "forgetting": self.forgetting < 1,
            "half_life": self.half_life,
            "window": self.window,
        }
        if len(names := [name for name in given if given[name]]) > 1:
            raise InputError(f"RLS takes {names[0]} or {names[1]}, not both.")

    @property
    def _factor(self) -> float:
        """The forgetting for each row, however it was given."""
        return 2 ** (-1 / self.half_life) if isinstance(self.half_life, float) else self.forgetting

    def can_merge(self) -> bool:
        return self == RLS(l2=self.l2)

    def shard_solver(self) -> Callable[[LeastSquares, Shards], Iterator[Progress]] | None:
        from widrow.rules.rls.batch import fit  # LAPACK is slow to import

        return fit if self.can_merge() else None

    def penalizes_products(self) -> bool:
        return self.l2 > 0

    def duration(self) -> float | None:
        span = self.window or self.half_life
        return seconds(span) if isinstance(span, str) else None

    def start(self, problem: Problem) -> RLSBase:
        ticks = self._ticks(problem.tick)
        if self.window is None:
            return LeastSquares(problem, self._factor, ticks or math.inf, self.l2)
        span = self.window if isinstance(self.window, int) else in_whole_ticks(ticks or 0.0)
        return Windowed(problem, span, ticks is not None, self.l2)

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        self._ticks(None)
        return None if self.window else FirRLS.start(spec, self._factor, self.l2)

    def fit(self, learner: RLSBase, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        if isinstance(learner, LeastSquares) and learner.forgetting == 1:
            from widrow.rules.rls.batch import fit  # LAPACK is slow to import

            yield from fit(learner, Whole(batch, learner.dense_width))
        else:
            yield one_pass(self, learner, batch)

    def _ticks(self, tick: float | None) -> float | None:
        if (span := self.duration()) is None:
            return None
        if tick is None:
            raise InputError(
                f'"{self.window or self.half_life}" is a duration, which needs a column of dates.'
                " Name one in `time`, for rolling; or give a number of rows."
            )
        return span / tick
