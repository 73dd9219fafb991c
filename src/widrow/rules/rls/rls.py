"""Recursive least squares (RLS), in square-root-free Givens form (QRD-RLS).

The textbook keeps P = (XᵀX)⁻¹ and the weights w, and with a forgetting factor λ does

    k = Px/(λ + xᵀPx),   w ← w + k·(y − w·x),   P ← (P − k·xᵀP)/λ.

That P loses its definiteness to rounding, and needs a made-up start. This keeps its inverse, as
the factor XᵀX = UᵀDU, which gives the same w and starts from nothing. `linalg/udu.py` has the
rotations and their source, and `statistics.py` the sums that go with the factor.

    textbook      here
    P⁻¹           UᵀDU, in `stats.of(k).factor`
    w             the solution of Uw = θ, found only when it is asked for; θ is the rotated targets
    k             never formed: the rotations update θ instead
    w·x           u·θ, where Uᵀu = x
    xᵀPx          Σ u²/D, the leverage
    λ             `forgetting`

A row goes from `update` through `add_row`, in `base.py`, to `SufficientStats.add`, which fades D,
and then to the rotations in `UDU.update_with`.

The weights are always those of least squares. `shrinkage.py` tames the wildest predictions.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Self

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import elements, inline
from widrow.linalg.udu_blocked import BLOCK_ROWS, FadingBlock, RowBlock
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import one_pass
from widrow.rules.core.learner import Problem, predict_batch
from widrow.rules.core.rows import Batch, Row
from widrow.rules.core.shards import Shards, Whole, earlier
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.fir.rls import FirRLS
from widrow.rules.rls.base import RLSBase, check_size
from widrow.rules.rls.batch import least_squares
from widrow.rules.rls.blocks import BlockedRLS
from widrow.rules.rls.covariance import Covariance, SandwichMeat
from widrow.rules.rls.shrinkage import NEVER, Shrinkage, most_nullity
from widrow.rules.rls.statistics import PIVOT_FLOOR, add_energy
from widrow.rules.rls.window import SlidingWindow, in_whole_ticks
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

_RECENTRE_EVERY = 128
_QUICK_RANK = 200
"""Up to this rank, it is quick enough to solve for the weights at each row that raises it."""


@dataclass(frozen=True, kw_only=True)
class RLS(Rule):
    """Exact least squares after every row: the default for a `Regressor`.

        w = argmin Σ forgetting^age · (y - w·x)² + l2·‖w‖²

    The penalty is on standardised weights: each w[j]² is multiplied by its feature's variance.
    Under `standardize=False` it is on the raw ones, and fades with the rows, as in the textbook.

    Where the rows don't determine w, it has the least norm. To follow a drifting stream, give a
    `half_life`, for forgetting = 2^(-1/half_life), or a `window` of the latest rows. In
    `rolling`, either may be a duration, such as "30d". Costs O(features²) a row, or
    O(features³) with a window or a penalty.

    With no window or penalty, a regressor shrinks a prediction that its rows can't support toward
    the mean target, as it does the third one here. Under `standardize=False` it doesn't.

    >>> model = wd.Regressor(RLS())
    >>> model.learn([0, 1, 2, 3], [7, 10, 13, 16]).prediction
    array([ 0. ,  7. ,  9.4, 16. ])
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
    def _forgetting_factor(self) -> float:
        """The forgetting for each row, however it was given."""
        return 2 ** (-1 / self.half_life) if isinstance(self.half_life, float) else self.forgetting

    def can_merge(self) -> bool:
        return self == RLS(l2=self.l2)

    def shard_solver(self) -> Callable[["RLSLearner", Shards], Iterator[Progress]] | None:
        return _solve if self.can_merge() else None

    def penalizes_products(self) -> bool:
        return self.l2 > 0

    def duration(self) -> float | None:
        span = self.window or self.half_life
        return seconds(span) if isinstance(span, str) else None

    def start(self, problem: Problem) -> RLSBase:
        ticks = self._ticks(problem.tick)
        if self.window is None and (ticks or self._forgetting_factor < 1):
            return FadingRLS(problem, self.l2, self._forgetting_factor, ticks or math.inf)
        if self.window is None:
            return (DefaultRLS if _shrinks(problem, self.l2) else RLSLearner)(problem, self.l2)
        span = self.window if isinstance(self.window, int) else in_whole_ticks(ticks or 0.0)
        return SlidingWindow(problem, span, ticks is not None, self.l2)

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        self._ticks(None)
        return None if self.window else FirRLS(spec, self._forgetting_factor, self.l2)

    def fit(self, learner: RLSBase, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        if isinstance(learner, RLSLearner) and learner.forgetting == 1:
            (progress,) = _solve(learner, rows := Whole(batch, learner.dense_width))
            rows.fold(partial(predict_batch, learner), earlier)  # solved, it is only read
            yield progress._replace(has_scored=True)
        else:
            progress = one_pass(self, learner, batch)
            if isinstance(learner, RLSLearner):
                learner.shrinkage.starts_at[0] = learner.rows[0] + 1
            yield progress

    def _ticks(self, tick: float | None) -> float | None:
        if (span := self.duration()) is None:
            return None
        if tick is None:
            raise InputError(
                f'"{self.window or self.half_life}" is a duration, which needs a column of dates.'
                " Name one in `time`, for rolling; or give a number of rows."
            )
        return span / tick


def _shrinks(problem: Problem, l2: float) -> bool:
    return problem.standardize and problem.intercept and not (problem.classifies or l2)


def _solve(learner: "RLSLearner", rows: Shards) -> Iterator[Progress]:
    progress = least_squares(learner, rows)
    learner.shrinkage.starts_at[0] = learner.rows[0] + 1
    yield progress


@dataclass(init=False)
class RLSLearner(BlockedRLS):
    """Least squares over all the rows so far. `blocks.py` has a fast path for many rows."""

    shrinkage: Shrinkage = field(metadata=saved("shrinkage"))

    def __init__(
        self, problem: Problem, l2: float, forgetting: float = 1.0, block: RowBlock | None = None
    ) -> None:
        width = 1 + problem.features
        super().__init__(problem, l2, forgetting, block or RowBlock(width))
        # Only a learner that forgets brings its own block. `shrinkage.py` says why it has leeway.
        leeway = 2.0 if block else 0.0
        self.shrinkage = Shrinkage.start(width, is_wanted=_shrinks(problem, l2), leeway=leeway)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        # P⁻¹ ← P⁻¹ + weight·x·xᵀ,   P⁻¹w ← P⁻¹w + weight·x·y
        self.add_row(x, targets, weight, forgetting=1.0)

    @inline
    def score_by_factor(self, x: Row, k: int) -> float:
        stats, rows = self.stats.of(k), self.rows[0]
        score, leverage, is_in_span = stats.predict(x, self.constant)  # w·x and xᵀPx
        if not is_in_span:
            stats.write_row(x, self.constant, stats.scratch[0])
            score, leverage = self.predict_outside_span(x, k)
        if self.shrinkage.is_on(rows):
            score = self.shrinkage.shrunk(stats, rows, score, leverage)
        return float(stats.target_shift + score)

    @inline
    def predict_outside_span(self, x: Row, k: int) -> tuple[float, float]:
        """Solving for the weights is the most accurate way, but too slow at a high rank."""
        stats, rows, shrinkage = self.stats.of(k), self.rows[0], self.shrinkage
        is_slow = rows >= shrinkage.starts_at[0] and stats.factor.rank() > _QUICK_RANK
        if not (shrinkage.is_on(rows) or is_slow):
            return self.score_by_weights(x, k) - stats.target_shift, 0.0
        if self.standardize:
            return shrinkage.project(stats, rows, most_nullity(stats, rows))
        shrinkage._projector.by_row_space(stats.factor, stats.scratch[0])
        return stats.factor.forward_substitute(stats.scratch[0], stats.scratch[1])

    @inline
    def can_predict_from_weights(self, x: Row, count: int) -> bool:
        if not self.shrinkage.is_on(self.rows[0]):
            return True
        # The test for a row takes O(features³) to prepare, which only many rows repay.
        return count > len(self._basis) and self.shrinkage.spares(self.stats.of(0), self.rows[0], x)

    @inline
    def may_shrink(self, count: int, leverage: float, weight: float) -> bool:
        """Bound each term of `Shrinkage.greatest_leverage` by the sums around the block."""
        before, after, rows = self._backup.of(0), self.stats.of(0), self.rows[0]
        if not self.shrinkage.is_on(rows + count):
            return False
        kept = self.forgetting ** (2.0 * count)
        unexplained = min(after.rss / (kept * before.total_squares() + 1e-300), 1.0)
        heaviest = max(weight, before.weight_sum / before.row_count)
        mean_weight = min(after.weight_sum / (kept * before.row_count), heaviest)
        freedom = rows - after.factor.rank()
        return not leverage * mean_weight * ((rows + count) * unexplained + 1) <= freedom + 1

    def unshrunk(self) -> Self:
        view = copy.copy(self)
        view.shrinkage = replace(self.shrinkage, starts_at=np.array([NEVER]))
        return view

    def merge(self, other: Self, outputs: list[int], translation: Floats) -> None:
        for k, theirs in enumerate(outputs):
            self.stats.merge(k, other.stats.of(theirs), translation)
        for k in range(self.unseen_class.size()):
            self.unseen_class.merge(k, other.unseen_class.of(k), translation)
        are_fits = all(each.shrinkage.starts_at == each.rows + 1 for each in (self, other))
        self.rows += other.rows
        if are_fits:
            self.shrinkage.starts_at[:] = self.rows + 1


@dataclass(init=False)
class DefaultRLS(RLSLearner):
    """The default regressor's case. It never solves while it learns, so it compiles sooner."""

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        scores[0] = self.score_by_factor(x, 0)

    @inline
    def predict_outside_span(self, x: Row, k: int) -> tuple[float, float]:
        stats, rows, is_on = self.stats.of(k), self.rows[0], self.shrinkage.is_on(self.rows[0])
        if not is_on and self.solved_at[k] == rows:
            return self.score_by_solution(x, k) - stats.target_shift, 0.0
        return self.shrinkage.project(stats, rows, most_nullity(stats, rows) if is_on else math.inf)


@dataclass(init=False)
class FadingRLS(RLSLearner):
    """Rows fade by their age, in rows or in time."""

    _block: FadingBlock
    half_life: float
    """In the ticks that `elapse` is given. Infinite if time doesn't count."""
    decay: Floats = field(metadata=saved("decay"))
    clock: Integers = field(metadata=saved("clock"))
    meat: SandwichMeat = field(metadata=saved("sandwich_meat"))

    # What time has left of a row's weight since the last row, and all forgetting since the first.
    pending_decay, total_decay = elements("decay", 2)

    def __init__(self, problem: Problem, l2: float, forgetting: float, half_life: float) -> None:
        check_size(problem, "RLS")
        width = 1 + problem.features
        super().__init__(problem, l2, forgetting, FadingBlock(width, width, float, has_empty=True))
        self.half_life, self.decay, self.clock = half_life, np.ones(2), np.zeros(1, np.int64)
        self.meat = SandwichMeat.start(0 if problem.classifies or l2 else width)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        forgetting = self.forgetting * self.pending_decay
        self.pending_decay, self.total_decay = 1.0, max(forgetting * self.total_decay, 1e-200)
        # P⁻¹ ← λ·P⁻¹ + weight·x·xᵀ,   P⁻¹w ← λ·P⁻¹w + weight·x·y
        self.add_row(x, targets, weight, forgetting)
        self.add_to_meat(x, weight, forgetting)
        if self.constant and self.rows[0] % _RECENTRE_EVERY == 0:
            self.recentre(x, targets)

    @inline
    def recentre(self, x: Row, targets: Floats) -> None:
        """Follow the rows with the shift, or a first row that has faded would still cost digits."""
        moves = self.stats.of(0).scratch[0]
        for k in range(len(targets)):
            self.stats.of(k).recentre(x, targets[k], moves)
        for j in range(len(self.meat.means)):
            self.meat.means[j] -= moves[j]

    @inline
    def add_to_meat(self, x: Row, weight: float, forgetting: float) -> None:
        if self.meat.is_kept():
            stats = self.stats.of(0)
            stats.write_row(x, self.constant, stats.scratch[0])
            self.meat.add(stats.scratch[0], weight, forgetting)

    @inline
    def elapse(self, now: int) -> None:
        if self.rows[0]:
            self.pending_decay *= 2 ** ((self.clock[0] - now) / self.half_life)
        self.clock[0] = now

    @inline
    def current_l2(self) -> float:
        """On raw weights the penalty is the textbook's P₀⁻¹, so it fades with the rows."""
        return self.l2 if self.standardize else float(self.l2 * self.total_decay)

    def covariance(self) -> Covariance:
        return replace(super().covariance(), meat=self.meat, has_likelihood=False)

    # What forgetting adds to the fast path.

    @inline
    def block_rows(self) -> int:
        """The row that recentres goes alone."""
        return int(min(BLOCK_ROWS, (-self.rows[0] - 1) % _RECENTRE_EVERY))

    @inline
    def add_energies(self, count: int) -> None:
        """Each row's floors follow from the energies before it."""
        block, energies = self._block, self.stats.of(0).energies
        for r in range(count):
            weight, floors = block.weights[r], block.floors[r]
            block.forgetting[r] = self.forgetting if weight else 1.0
            for k in range(len(floors)):
                floors[k] = PIVOT_FLOOR * energies[k] if weight else 0.0
            add_energy(energies, block.rows[r], weight, block.forgetting[r])

    @inline
    def after_block(self, batch: Batch, start: int, stop: int) -> None:
        for i in range(start, stop):
            if self._weights[i - start] > 0:
                self.add_to_meat(batch.rows.row(i), self._weights[i - start], self.forgetting)
