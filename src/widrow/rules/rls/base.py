"""What the least-squares learners share: the weights and predictions that their statistics give."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import Record, inline, noinline
from widrow.jit.math import copy
from widrow.linalg.minimum_norm import minimum_norm
from widrow.linalg.udu import padded_rows
from widrow.linalg.vectors import dot
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.core.learner import LinearLearner, Problem
from widrow.rules.core.rows import Batch, DenseRow, Row, is_usable
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import StatsStack, SufficientStats

MOST_FEATURES = 2_500
MOST_CELLS = 100_000_000


def check_size(problem: Problem, rule: str) -> None:
    """Refuse a problem whose factors would be too large."""
    cells = problem.outputs * (1 + problem.features) ** 2
    if problem.features > MOST_FEATURES or cells > MOST_CELLS:
        classes = f" for {problem.outputs:,} classes" if problem.outputs > 1 else ""
        raise InputError(
            f"{problem.features:,} features{classes} are too many for {rule}, whose cost"
            " grows with their square. Use `rule=ImplicitSGD()`, or fewer columns or levels."
        )


@dataclass
class NoPenalty(Record):
    @inline
    def added_to(self, stack: StatsStack, k: int, l2: float, standardize: bool) -> SufficientStats:
        return stack.of(k)


@dataclass
class RidgePenalty(NoPenalty):
    copies: StatsStack

    @inline
    def added_to(self, stack: StatsStack, k: int, l2: float, standardize: bool) -> SufficientStats:
        self.copies.put(0, stack, k)
        self.copies.of(0).penalize(l2, standardize)
        return self.copies.of(0)


@dataclass(init=False)
class RLSBase(LinearLearner):
    """A subclass keeps `stats` up to date, in `update` or in `refresh`."""

    standardize: bool
    l2: float
    stats: StatsStack = field(metadata=saved("statistics"))
    """One for each output."""
    solutions: Floats = field(metadata=saved("coefficients"))
    """Each output's bias and weights on the shifted row, solved only when they are needed."""
    solved_at: Integers = field(metadata=saved("solved_at"))
    """The row count for which each solution holds."""
    _penalty: NoPenalty
    _basis: Floats

    def __init__(self, problem: Problem, rule: str, l2: float = 0.0) -> None:
        check_size(problem, rule)
        super().__init__(problem, Squared(), may_anchor=False)
        width = 1 + problem.features
        self.standardize, self.l2 = problem.standardize, l2
        self.stats = StatsStack.start(problem.outputs, width)
        self.solutions = problem.zeros()
        self.solved_at = np.full(problem.outputs, -1)
        self._penalty = RidgePenalty(StatsStack.start(1, width)) if l2 else NoPenalty()
        self._basis = padded_rows(width, width)

    @inline
    def refresh(self) -> None:
        """Catch up on work that `update` has put off."""

    @inline
    def current_l2(self) -> float:
        return self.l2

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.refresh()
        for k in range(len(scores)):
            scores[k] = self.score_by_weights(x, k) if self.l2 else self.score_by_factor(x, k)

    @inline
    def score_by_factor(self, x: Row, k: int) -> float:
        """A row in the span of those learned needs no weights."""
        stats = self.stats.of(k)
        score, _, is_in_span = stats.predict(x, self.constant)
        return float(stats.target_shift + score) if is_in_span else self.score_by_weights(x, k)

    @inline
    def predict_all(self, batch: Batch) -> None:
        if len(batch.scores) > 1:  # `predict` may do without it
            self.refresh()
        for i in range(len(batch.scores)):
            x, scores = batch.rows.row(i), batch.scores[i]
            if not is_usable(x):
                scores[:] = math.nan
            elif len(batch.scores) > 1 and self.can_predict_from_weights(x, len(batch.scores)):
                for k in range(len(scores)):  # one solve serves all the rows, at O(features) each
                    scores[k] = self.score_by_weights(x, k)
            else:
                self.predict(x, scores)

    @inline
    def can_predict_from_weights(self, x: Row, count: int) -> bool:
        """Whether b + w·x is known to be the prediction for this row, which is one of `count`."""
        return True

    @inline
    def score_by_weights(self, x: Row, k: int) -> float:
        if self.solved_at[k] != self.rows[0]:
            self.solve(k)
        return self.score_by_solution(x, k)

    @inline
    def score_by_solution(self, x: Row, k: int) -> float:
        stats, w = self.stats.of(k), self.solutions[k]
        product = DenseRow(x.values).dot_about(stats.shift[1:], w[1:])
        return float(stats.target_shift + (self.constant * w[0] + product))

    @noinline
    def solve(self, k: int) -> None:
        minimum_norm(self.penalized(k).factor, self.standardize, self.solutions[k], self._basis)
        self.solved_at[k] = self.rows[0]

    @inline
    def penalized(self, k: int) -> SufficientStats:
        """Return output k's statistics or, if there is a penalty, a copy that includes it."""
        return self._penalty.added_to(self.stats, k, self.current_l2(), self.standardize)

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        self.refresh()
        if self.solved_at[k] != self.rows[0]:
            self.solve(k)
        stats = self.stats.of(k)
        copy(self.solutions[k], w)
        w[0] += stats.target_shift - dot(w, stats.shift)

    @property
    def dense_width(self) -> int:
        return len(self._basis) - 1

    def reference_row(self) -> Floats:
        return self.stats.of(0).shift[1:]

    def covariance(self) -> Covariance:
        return Covariance.of(self.stats)

    def no_std_errors_reason(self) -> str:
        return "A penalty biases the weights, so they have no error bars." if self.l2 else ""

    def r_squared(self) -> float:
        return self.stats.of(0).r_squared(self.solutions[0])

    def negate_output(self, k: int) -> None:
        stats = self.stats.of(k)
        stats.factor.theta[:] *= -1
        stats.target_shift, self.solved_at[k] = -stats.target_shift, -1


@dataclass(init=False)
class GrowingWindow(RLSBase):
    """A learner of all the rows so far. It keeps none, so it prepares for a class yet to come."""

    unseen_class: StatsStack = field(metadata=saved("unseen_class"))
    """The statistics of a target that is always −1. Empty if the bias alone can fit that."""

    def __init__(self, problem: Problem, rule: str, l2: float = 0.0) -> None:
        super().__init__(problem, rule, l2)
        is_needed = problem.classifies and not problem.intercept
        self.unseen_class = StatsStack.start(int(is_needed), 1 + problem.features)

    @inline
    def add_row(self, x: Row, targets: Floats, weight: float, forgetting: float) -> None:
        for k in range(len(targets)):
            self.stats.of(k).add(x, targets[k], weight, self.constant, forgetting)
        for k in range(self.unseen_class.size()):
            self.unseen_class.of(k).add(x, -1.0, weight, self.constant, forgetting)

    def add_class(self, k: int) -> None:
        # Every earlier row had the target −1 for this class.
        self.stats.put(k, self.stats if self.constant else self.unseen_class, 0)
        if self.constant:
            stats = self.stats.of(k)
            stats.factor.theta[:], stats.target_shift, stats.rss = 0.0, -1.0, 0.0
