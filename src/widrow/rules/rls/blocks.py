"""RLS on a block of rows at a time. It is a fast path, which does as `predict` and `update` do.

A block can't raise the rank or shrink a prediction. Where a row may need either, the statistics
go back to what they were, and the block's rows are learned one by one.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.jit import inline, noinline
from widrow.jit.math import flushed
from widrow.jit.simd import LANES, load, store, zeros_like
from widrow.linalg.udu_blocked import BLOCK_ROWS, RowBlock
from widrow.linalg.vectors import dot
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, is_usable
from widrow.rules.rls.base import GrowingWindow
from widrow.rules.rls.statistics import RANK_TOLERANCE, StatsStack


@dataclass(init=False)
class BlockedRLS(GrowingWindow):
    forgetting: float
    _block: RowBlock
    _weights: Floats
    """The weights of the block's rows, which it overwrites."""
    _backup: StatsStack

    def __init__(self, problem: Problem, l2: float, forgetting: float, block: RowBlock) -> None:
        super().__init__(problem, "RLS", l2)
        self.forgetting, self._block, self._weights = forgetting, block, np.zeros(BLOCK_ROWS)
        self._backup = StatsStack.start(1, 1 + problem.features)

    def may_shrink(self, count: int, leverage: float, weight: float) -> bool:
        """Whether any of the block's rows, which had at most this leverage and weight, may be."""
        raise NotImplementedError

    @inline
    def block_rows(self) -> int:
        """Return the most rows that the next block may have."""
        return BLOCK_ROWS

    @inline
    def after_block(self, batch: Batch, start: int, stop: int) -> None:
        """Do whatever else a subclass does for each row."""

    @inline
    def learn(self, batch: Batch) -> int:
        stop, count = 0, len(batch.scores)
        has_blocks = not self.l2 and self.stats.size() + self.unseen_class.size() == 1
        for start in range(count):  # not `while`, whose time the interpreter couldn't foresee
            if start < stop:
                continue
            stop = min(start + self.block_rows(), count)
            is_block = has_blocks and stop - start >= 4
            if is_block:
                stop = self.stage(batch, start, stop)
            if not (is_block and stop - start >= 4 and self.learn_block(batch, start, stop)):
                stop = max(stop, start + 1)
                row = self.learn_singly(batch, start, stop)
                if row < stop:
                    return row
        return count

    @noinline
    def stage(self, batch: Batch, start: int, stop: int) -> int:
        """Put rows in the block. Return its end, before any row that is sure to raise the rank."""
        block, stats = self._block, self.stats.of(0)
        shift, target_shift = stats.shift[1:], stats.target_shift
        for r in range(np.uint64(stop - start)):
            i: Any = np.uint64(start) + r  # unsigned indices need no test for negative ones
            z = block.rows[r]
            x, weight = batch.rows.row(i), batch.weight(i)
            if is_usable(x):
                z[0], batch.scores[i, 0] = self.constant, target_shift
                x.minus(shift, z[1:])
            else:
                z[:], weight, batch.scores[i, 0] = 0.0, 0.0, math.nan
            block.weights[r] = self._weights[r] = weight
            block.targets[r] = batch.targets[i, 0] - target_shift if weight else 0.0
        for k in range(len(stats.energies)):
            block.tolerances[k] = RANK_TOLERANCE * stats.energies[k]
            for r in range(stop - start if stats.energies[k] == 0 else 0):
                if block.rows[r, k] != 0:
                    stop = start + r
                    break
        return stop

    @inline
    def learn_block(self, batch: Batch, start: int, stop: int) -> bool:
        """Learn the staged rows, or else change nothing and return False."""
        factor, count = self.stats.of(0).factor, stop - start
        self._backup.put(0, self.stats, 0)
        self.add_energies(count)
        if self._block.update(factor, count) and math.isfinite(dot(factor.theta, factor.diagonal)):
            rows, leverage, weight = self.add_totals(batch.scores[start:stop])
            if not self.may_shrink(count, leverage, weight):
                self.rows[0] += rows
                self.after_block(batch, start, stop)
                return True
        self.stats.put(0, self._backup, 0)
        return False

    @inline
    def add_energies(self, count: int) -> None:
        block, stats = self._block, self.stats.of(0)
        sums = stats.scratch[0]
        for j in range(0, len(sums), LANES):
            lanes = zeros_like(sums)
            for r in range(count):
                z = load(block.rows[r], j)
                lanes = lanes + (block.weights[r] * z) * z
            store(sums, j, lanes)
        for k in range(len(stats.energies)):
            stats.energies[k] += sums[k]

    @inline
    def add_totals(self, scores: Floats) -> tuple[int, float, float]:
        """Add the block's predictions to the scores, and its rows to the totals.

        Return how many were learned, the greatest leverage and the greatest weight.
        """
        block, stats, forgetting = self._block, self.stats.of(0), self.forgetting
        rss, weight_sum, count = stats.rss, stats.weight_sum, stats.row_count
        rows, leverage, heaviest = 0, 0.0, 0.0
        for r in range(len(scores)):
            weight = self._weights[r]
            leverage, heaviest = max(leverage, block.leverages[r]), max(heaviest, weight)
            scores[r, 0] += block.predictions[r]
            if weight > 0:
                error = block.targets[r] - block.predictions[r]
                rss, rows = forgetting * rss + block.weights[r] * error * error, rows + 1
                weight_sum, count = forgetting * weight_sum + weight, forgetting * count + 1
                if weight != 1:
                    stats.log_weight_sum += math.log(weight)
        stats.rss, stats.weight_sum, stats.row_count = flushed(rss), weight_sum, count
        return rows, leverage, heaviest
