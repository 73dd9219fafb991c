"""Least squares over all the rows so far, which may fade."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import inline
from widrow.persist.schema import saved
from widrow.rules.base import Problem
from widrow.rules.core.batch import Batch
from widrow.rules.core.row import Row, inner, is_usable
from widrow.rules.least_squares.evidence import Evidence, Scatter
from widrow.rules.least_squares.exact import Exact
from widrow.rules.least_squares.squares import ORIGIN, RSS, Pile
from widrow.rules.least_squares.sweep import Sweep

_SWEEP_ROWS = 128  # long enough to repay copying the factor, short enough to redo singly


@dataclass(kw_only=True)
class Cumulative(Exact):
    """An exact learner that keeps no rows, and so must be ready for a class yet to come."""

    unseen: Pile = field(metadata=saved("unseen_class"))
    """The fit of the target -1. Empty if a bias can fit that alone."""

    @staticmethod
    def fields_for(problem: Problem, rule: str, l2: float = 0.0) -> dict[str, Any]:
        unseen = Pile.start(int(problem.classifies and not problem.intercept), 1 + problem.features)
        return Exact.fields_for(problem, rule, l2) | {"unseen": unseen}

    @inline
    def add_to_all(self, x: Row, targets: Floats, weight: float, forgetting: float) -> None:
        for k in range(len(targets) + len(self.unseen.totals)):
            is_seen = k < len(targets)
            squares = self.pile.of(k) if is_seen else self.unseen.of(0)
            squares.add(x, targets[k] if is_seen else -1.0, weight, self.constant, forgetting)

    def welcome(self, k: int) -> None:
        # Every earlier row had the target -1 for this class.
        self.pile.put(k, self.pile if self.constant else self.unseen, 0)
        if self.constant:
            squares = self.pile.of(k)
            squares.factor.theta[:], squares.totals[[ORIGIN, RSS]] = 0.0, (-1.0, 0.0)


@dataclass(kw_only=True)
class LeastSquares(Cumulative):
    forgetting: float
    """For each row."""
    half_life: float
    """In the ticks that `elapse` is given. Infinite if time doesn't count."""
    fading: Floats = field(metadata=saved("decay"))
    """What time has faded since the last row, and all that has been faded since the first."""
    clock: Integers = field(metadata=saved("clock"))
    scatter: Scatter = field(metadata=saved("sandwich_meat"))
    _sweep: Sweep

    @classmethod
    def start(
        cls, problem: Problem, forgetting: float, half_life: float, l2: float
    ) -> "LeastSquares":
        needs_scatter = (forgetting < 1 or half_life < math.inf) and not (problem.classifies or l2)
        return cls(
            **cls.fields_for(problem, "RLS", l2),
            forgetting=forgetting,
            half_life=half_life,
            fading=np.ones(2),
            clock=np.zeros(1, np.int64),
            scatter=Scatter.start((1 + problem.features) * needs_scatter),
            _sweep=Sweep.start(1 + problem.features),
        )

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

    def evidence(self) -> Evidence:
        return replace(super().evidence(), scatter=self.scatter)
