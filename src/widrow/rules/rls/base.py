"""What the learners of exact least squares share: all that follows from their `SufficientStats`."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import inline
from widrow.jit.math import copy
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.core.learner import LinearLearner, Problem
from widrow.rules.core.rows import Batch, DenseRow, Row, inner, is_usable
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import ORIGIN, StatsStack, SufficientStats
from widrow.rules.rls.udu import check_size, least_norm


@dataclass(init=False)
class RLSBase(LinearLearner):
    """A subclass keeps `pile` up to date, in `update` or in `refresh`."""

    standardize: bool
    l2: float
    pile: StatsStack = field(metadata=saved("statistics"))
    solutions: Floats = field(metadata=saved("coefficients"))
    """Each output's bias and weights on the shifted row. A fit refines them past the factor."""
    solved_at: Integers = field(metadata=saved("solved_at"))
    """The row count at which they were worked out."""
    _penalized: StatsStack
    _basis: Floats

    def __init__(self, problem: Problem, rule: str, l2: float = 0.0) -> None:
        check_size(problem, rule)
        super().__init__(problem, Squared(), may_anchor=False)
        width = 1 + problem.features
        self.standardize, self.l2 = problem.standardize, l2
        self.pile = StatsStack.start(problem.outputs, width)
        self.solutions = problem.zeros()
        self.solved_at = np.full(problem.outputs, -1)
        self._penalized = StatsStack.start(int(l2 > 0), width)
        self._basis = np.zeros((width, width))

    def reference_row(self) -> Floats:
        return self.pile.of(0).shift[1:]

    @inline
    def refresh(self) -> None:
        """Catch up on work that `update` has put off."""

    @property
    def dense_width(self) -> int:
        return len(self._basis) - 1

    @inline
    def penalty_now(self) -> float:
        return self.l2

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.refresh()
        for k in range(len(scores)):
            squares, m, in_span = self.pile.of(k), 0.0, False
            if not self.l2:
                m, _, in_span = squares.factor.look(
                    squares.shifted(x, self.constant).values, squares
                )
            scores[k] = squares.totals[ORIGIN] + m if in_span else self.by_weights(x, k)

    @inline
    def by_weights(self, x: Row, k: int) -> float:
        if self.solved_at[k] != self.rows[0]:
            self.work_out(k)
        squares, w = self.pile.of(k), self.solutions[k]
        product = DenseRow(x.values).dot_about(squares.shift[1:], w[1:])
        return float(squares.totals[ORIGIN] + (self.constant * w[0] + product))

    @inline
    def predict_all(self, batch: Batch) -> None:
        self.refresh()
        for i in range(len(batch.scores)):
            x, scores = batch.rows.row(i), batch.scores[i]
            if not is_usable(x):
                scores[:] = math.nan
            elif len(batch.scores) == 1:
                self.predict(x, scores)
            else:  # one solve serves all the rows, at O(features) each
                for k in range(len(scores)):
                    scores[k] = self.by_weights(x, k)

    @inline
    def work_out(self, k: int) -> None:
        least_norm(self.solvable(k).factor, self.standardize, self.solutions[k], self._basis)
        self.solved_at[k] = self.rows[0]

    @inline
    def solvable(self, k: int) -> SufficientStats:
        """Return output k's squares, or a copy that has the penalty too."""
        if not self.l2:
            return self.pile.of(k)
        self._penalized.put(0, self.pile, k)
        self._penalized.of(0).penalize(self.penalty_now(), self.standardize)
        return self._penalized.of(0)

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        self.refresh()
        if self.solved_at[k] != self.rows[0]:
            self.work_out(k)
        squares = self.pile.of(k)
        copy(self.solutions[k], w)
        w[0] += squares.totals[ORIGIN] - inner(w, squares.shift)

    def covariance(self) -> Covariance:
        return Covariance.of(self.pile)

    def no_std_errors_reason(self) -> str:
        return "A penalty biases the weights, so they have no error bars." if self.l2 else ""

    def r_squared(self) -> float:
        return self.pile.of(0).explained(self.solutions[0])

    def negate_output(self, k: int) -> None:
        self.pile.negate(k)
        self.solved_at[k] = -1
