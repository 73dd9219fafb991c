"""Recursive least squares (RLS), in square-root-free Givens form (QRD-RLS).

The textbook keeps P = (XᵀX)⁻¹ and the weights w, and with a forgetting factor λ does

    k = Px/(λ + xᵀPx),   w ← w + k·(y − w·x),   P ← (P − k·xᵀP)/λ.

That P loses its definiteness to rounding, and needs a made-up start. This keeps its inverse, as
the factor XᵀX = UᵀDU, which gives the same w and starts from nothing. `linalg/udu.py` has the
rotations and their source, and `statistics.py` the sums that go with the factor.

    textbook      here
    P⁻¹           UᵀDU, in `stats.of(k).factor`
    w             the solution of Uw = θ, found only when it is asked for
    w·x           u·θ, where Uᵀu = x
    xᵀPx          Σ u²/D, the leverage
    λ             `forgetting`

The weights are always those of least squares. `shrinkage.py` tames the wildest predictions.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import elements, inline, noinline
from widrow.jit.math import flushed
from widrow.jit.simd import LANES, load, store, zeros_like
from widrow.linalg.udu_blocked import BLOCK_ROWS, RowBlock
from widrow.linalg.vectors import dot
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import one_pass
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row, is_usable
from widrow.rules.core.shards import Shards, Whole
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.fir.rls import FirRLS
from widrow.rules.rls.base import GrowingWindow, RLSBase
from widrow.rules.rls.batch import least_squares
from widrow.rules.rls.covariance import Covariance, SandwichMeat
from widrow.rules.rls.shrinkage import NEVER, Shrinkage, greatest_leverage, shrunk
from widrow.rules.rls.statistics import PIVOT_FLOOR, RANK_TOLERANCE, StatsStack, add_energy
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


@dataclass(frozen=True, kw_only=True)
class RLS(Rule):
    """Exact least squares after every row: the default for a `Regressor`.

        w = argmin Σ forgetting^age · (y - w·x)² + l2·‖w‖²

    Where the rows don't determine w, it has the least norm. To follow a drifting stream, give a
    `half_life`, for forgetting = 2^(-1/half_life), or a `window` of the latest rows. In
    `rolling`, either may be a duration, such as "30d". Costs O(features²) a row, or
    O(features³) with a window or a penalty.

    With no settings, a regressor shrinks a prediction that its rows can't support toward the mean
    target, as it does the third one here. After `fit`, and under `standardize=False`, it doesn't.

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
        if self.window is None:
            return RLSLearner(problem, self._forgetting_factor, ticks or math.inf, self.l2)
        span = self.window if isinstance(self.window, int) else in_whole_ticks(ticks or 0.0)
        return SlidingWindow(problem, span, ticks is not None, self.l2)

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        self._ticks(None)
        return None if self.window else FirRLS(spec, self._forgetting_factor, self.l2)

    def fit(self, learner: RLSBase, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        if isinstance(learner, RLSLearner) and learner.forgetting == 1:
            yield from _solve(learner, Whole(batch, learner.dense_width))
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


def _solve(learner: "RLSLearner", rows: Shards) -> Iterator[Progress]:
    progress = least_squares(learner, rows)
    learner.shrinkage.starts_at[0] = learner.rows[0] + 1
    yield progress


@dataclass(init=False)
class RLSLearner(GrowingWindow):
    """Least squares over all the rows so far, which fade by their age in rows or in time."""

    forgetting: float
    half_life: float
    """In the ticks that `elapse` is given. Infinite if time doesn't count."""
    decay: Floats = field(metadata=saved("decay"))
    clock: Integers = field(metadata=saved("clock"))
    meat: SandwichMeat = field(metadata=saved("sandwich_meat"))
    shrinkage: Shrinkage = field(metadata=saved("shrinkage"))
    _block: RowBlock
    _weights: Floats
    """The weights of the block's rows, which it overwrites."""
    _backup: StatsStack

    # What time has left of a row's weight since the last row, and all forgetting since the first.
    pending_decay, total_decay = elements("decay", 2)

    def __init__(self, problem: Problem, forgetting: float, half_life: float, l2: float) -> None:
        super().__init__(problem, "RLS", l2)
        width, fades = 1 + problem.features, forgetting < 1 or half_life < math.inf
        self.forgetting, self.half_life = forgetting, half_life
        self.decay = np.ones(2)
        self.clock = np.zeros(1, np.int64)
        self.meat = SandwichMeat.start(width if fades and not (problem.classifies or l2) else 0)
        is_plain = problem.standardize and problem.intercept and not (fades or l2)
        self.shrinkage = Shrinkage.start(
            width, is_wanted=is_plain and not problem.classifies, standardize=problem.standardize
        )
        self._block = RowBlock.start(width, floors=width * fades, tolerances=width, dtype=float)
        self._weights, self._backup = np.zeros(BLOCK_ROWS), StatsStack.start(1, width)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        forgetting = self.forgetting * self.pending_decay
        self.pending_decay, self.total_decay = 1.0, max(forgetting * self.total_decay, 1e-200)
        # P⁻¹ ← λ·P⁻¹ + weight·x·xᵀ,   P⁻¹w ← λ·P⁻¹w + weight·x·y
        self.add_row(x, targets, weight, forgetting)
        self.add_to_meat(x, weight, forgetting)
        if self._block.fades and self.constant and self.rows[0] % _RECENTRE_EVERY == 0:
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
    def score_by_factor(self, x: Row, k: int) -> float:
        stats, shrinkage, rows = self.stats.of(k), self.shrinkage, self.rows[0]
        score, leverage, is_in_span = stats.predict(x, self.constant)
        if not is_in_span:
            if not shrinkage.projects(stats, rows):
                return self.score_by_weights(x, k)
            stats.write_row(x, self.constant, stats.scratch[0])
            score, leverage = shrinkage.project(stats, rows)
        if shrinkage.is_on(rows):
            mean, greatest = stats.factor.theta[0], shrinkage.greatest_leverage(stats)
            score = shrunk(score, mean, leverage, greatest)
        return float(stats.target_shift + score)

    @inline
    def weights_serve(self, x: Row, count: int) -> bool:
        if not self.shrinkage.is_on(self.rows[0]):
            return True
        # The test for a row takes O(features³) to prepare, which only many rows repay.
        return count > len(self._basis) and self.shrinkage.spares(self.stats.of(0), self.rows[0], x)

    def unshrunk(self) -> "RLSLearner":
        view = copy.copy(self)
        view.shrinkage = replace(self.shrinkage, starts_at=np.array([NEVER]))
        return view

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
        return replace(super().covariance(), meat=self.meat, has_likelihood=not self._block.fades)

    def merge(self, other: "RLSLearner", outputs: list[int], translation: Floats) -> None:
        for k, theirs in enumerate(outputs):
            self.stats.merge(k, other.stats.of(theirs), translation)
        for k in range(self.unseen_class.size()):
            self.unseen_class.merge(k, other.unseen_class.of(k), translation)
        are_fits = all(each.shrinkage.starts_at == each.rows + 1 for each in (self, other))
        self.rows += other.rows
        if are_fits:
            self.shrinkage.starts_at[:] = self.rows + 1

    # The rest is a fast path, which does as `predict` and `update` do for a block of rows.

    @inline
    def learn(self, batch: Batch) -> int:
        start, count = 0, len(batch.scores)
        has_blocks = not self.l2 and self.stats.size() + self.unseen_class.size() == 1
        while start < count:
            stop = min(start + BLOCK_ROWS, count)
            if self._block.fades:  # the row that recentres goes alone
                stop = min(stop, start + (-self.rows[0] - 1) % _RECENTRE_EVERY)
            is_block = has_blocks and stop - start >= 4
            if is_block:
                stop = self.stage(batch, start, stop)
            if not (is_block and stop - start >= 4 and self.learn_block(batch, start, stop)):
                stop = max(stop, start + 1)
                row = self.learn_singly(batch, start, stop)
                if row < stop:
                    return row
            start = stop
        return count

    @inline
    def stage(self, batch: Batch, start: int, stop: int) -> int:
        """Put rows in the block. Return its end, before any row that is sure to raise the rank."""
        block, stats = self._block, self.stats.of(0)
        for r in range(stop - start):
            i, z = start + r, block.rows[r]
            x, weight = batch.rows.row(i), batch.weight(i)
            if is_usable(x):
                z[0], batch.scores[i, 0] = self.constant, stats.target_shift
                x.minus(stats.shift[1:], z[1:])
            else:
                z[:], weight, batch.scores[i, 0] = 0.0, 0.0, math.nan
            block.weights[r] = self._weights[r] = weight
            block.targets[r] = batch.targets[i, 0] - stats.target_shift if weight else 0.0
        for k in range(len(stats.energies)):
            block.tolerances[k] = RANK_TOLERANCE * stats.energies[k]
            for r in range(stop - start if stats.energies[k] == 0 else 0):
                if block.rows[r, k] != 0:
                    stop = start + r
                    break
        return stop

    @inline
    def learn_block(self, batch: Batch, start: int, stop: int) -> bool:
        """Learn the staged rows. If one may raise the rank, change nothing and return False."""
        block, stats, count = self._block, self.stats.of(0), stop - start
        self._backup.put(0, self.stats, 0)
        self.add_energies(count)
        is_done = block.update(stats.factor, count)
        if not (is_done and math.isfinite(dot(stats.factor.theta, stats.factor.diagonal))):
            self.stats.put(0, self._backup, 0)
            return False
        leverage = self.finish_rows(batch.scores[start:stop])
        # Since RSS ≤ TSS, no row is shrunk while twice its leverage is under freedom/Σweight.
        freedom = self._backup.of(0).row_count - stats.factor.rank()
        if self.shrinkage.is_wanted and 2 * leverage * stats.weight_sum >= freedom:
            self.shrink_rows(batch.scores[start:stop])
        for i in range(start, stop if self.meat.is_kept() else start):
            if batch.weight(i) > 0 and not math.isnan(batch.scores[i, 0]):
                self.add_to_meat(batch.rows.row(i), batch.weight(i), self.forgetting)
        return True

    @inline
    def finish_rows(self, scores: Floats) -> float:
        """Add the block's predictions to the scores, and its rows to the totals.

        Return the greatest leverage.
        """
        block, stats, forgetting = self._block, self.stats.of(0), self.forgetting
        rss, weight_sum, count, rows, leverage = (
            stats.rss,
            stats.weight_sum,
            stats.row_count,
            0,
            0.0,
        )
        for r in range(len(scores)):
            weight, leverage = self._weights[r], max(leverage, block.leverages[r])
            scores[r, 0] += block.predictions[r]
            if weight > 0:
                error = block.targets[r] - block.predictions[r]
                rss, rows = forgetting * rss + block.weights[r] * error**2, rows + 1
                weight_sum, count = forgetting * weight_sum + weight, forgetting * count + 1
                if weight != 1:
                    stats.log_weight_sum += math.log(weight)
        stats.rss, stats.weight_sum, stats.row_count = flushed(rss), weight_sum, count
        self.rows[0] += rows
        return leverage

    @noinline
    def shrink_rows(self, scores: Floats) -> None:
        """Shrink the block's predictions, each by the statistics of the rows before it."""
        block, before = self._block, self._backup.of(0)
        rss, weight_sum, count = before.rss, before.weight_sum, before.row_count
        mean, tss, rank = before.factor.theta[0], before.total_squares(), before.factor.rank()
        for r in range(len(scores)):
            prediction, y, weight = block.predictions[r], block.targets[r], self._weights[r]
            if self.shrinkage.is_on(int(count)) and not math.isnan(scores[r, 0]):
                greatest = greatest_leverage(tss, rss, weight_sum, count, rank)
                score = shrunk(prediction, mean, block.leverages[r], greatest)
                scores[r, 0] = before.target_shift + score
            if weight > 0:
                rss, count = rss + block.weights[r] * (y - prediction) ** 2, count + 1
                weight_sum += weight
                share = weight / weight_sum
                mean, tss = mean + share * (y - mean), tss + weight * (1 - share) * (y - mean) ** 2

    @inline
    def add_energies(self, count: int) -> None:
        """Add the staged rows to the columns' energies, and set the floors that follow."""
        block, stats = self._block, self.stats.of(0)
        energies, sums = stats.energies, stats.scratch[0]
        if block.fades:
            for r in range(count):
                weight, floors = block.weights[r], block.floors[r]
                block.forgetting[r] = self.forgetting if weight else 1.0
                for k in range(len(floors)):
                    floors[k] = PIVOT_FLOOR * energies[k] if weight else 0.0
                add_energy(energies, block.rows[r], weight, block.forgetting[r])
            return
        for j in range(0, len(sums), LANES):
            lanes = zeros_like(sums)
            for r in range(count):
                lanes = lanes + block.weights[r] * load(block.rows[r], j) * load(block.rows[r], j)
            store(sums, j, lanes)
        for k in range(len(energies)):
            energies[k] += sums[k]
