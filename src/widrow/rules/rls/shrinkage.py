"""Predictions for rows that least squares can't yet support. All of this is heuristic.

Least squares is wild on a row of high leverage h = zᵀ(ZᵀWZ)⁻¹z: among the first rows, or at an
outlier. The standard error of its prediction is s·√h. So plain RLS on a stream predicts

    mean y + (w·z − mean y)·min(1, var y/(s²·h)),   s² = (RSS + var y)/(rows − rank + 1).

That leaves exact every prediction whose standard error is under the target's own spread, and it
never changes the weights. A row outside the span of those learned is first projected on it.

Under forgetting, a feature that returns after a silence has a high leverage, though its old weight
may be as good as ever. So there a prediction keeps up to two standard deviations of its distance.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, elements, inline, noinline
from widrow.linalg.minimum_norm import Projector
from widrow.persist.schema import saved
from widrow.rules.core.rows import Row
from widrow.rules.rls.statistics import SufficientStats

NEVER = 2**62


@inline
def most_nullity(stats: SufficientStats, rows: int) -> float:
    """With more undetermined directions than this, a projection is slow and means little."""
    return 2 * math.sqrt(max(rows - stats.factor.rank(), 0))


@dataclass
class Shrinkage(Record):
    """Each method takes an output's statistics, and `rows`, the count of those learned."""

    is_wanted: bool
    leeway: float
    """The distance from the mean that a prediction may always keep, in standard deviations."""
    starts_at: Integers = field(metadata=saved("starts_at", default=NEVER))
    """Below this row count every prediction is b + w·x: a fit's own, and all of an old file's."""
    _projector: Projector
    _cache: Floats

    radius_rows, radius = elements("_cache", 2)

    @classmethod
    def start(cls, width: int, *, is_wanted: bool, leeway: float) -> "Shrinkage":
        starts_at, cache = np.ones(1, np.int64), np.array([-1.0, 0.0])
        return cls(is_wanted, leeway, starts_at, Projector.start(width), cache)

    @inline
    def is_on(self, rows: int) -> bool:
        return bool(self.is_wanted and rows >= self.starts_at[0])

    @noinline
    def shrunk(self, stats: SufficientStats, rows: int, score: float, leverage: float) -> float:
        """Return a shifted prediction, shrunk if its leverage calls for that."""
        greatest, mean = self.greatest_leverage(stats, rows), stats.factor.theta[0]
        if not leverage > greatest:
            return score
        kept = self.leeway * math.sqrt(stats.total_squares() / stats.weight_sum)
        distance = max(abs(score - mean) * (greatest / leverage), min(abs(score - mean), kept))
        return float(mean + math.copysign(distance, score - mean))

    @noinline
    def greatest_leverage(self, stats: SufficientStats, rows: int) -> float:
        """Return var y/s². An exact fit with rows to spare has no noise, and so no limit."""
        tss, rank = stats.total_squares(), stats.factor.rank()
        freedom = max(rows - rank, 0)
        if stats.rss <= 1e-20 * tss and (3 * freedom >= rank or tss == 0):
            return math.inf
        # Under forgetting the sums stand for `row_count` rows, which is fewer than `rows`.
        mean_weight = stats.weight_sum / stats.row_count
        return float((freedom + 1) / (rows * stats.rss / tss + 1) / mean_weight)

    @inline
    def project(self, stats: SufficientStats, rows: int, most: float) -> tuple[float, float]:
        """Return the minimum-norm prediction and leverage of the row in `stats.scratch[0]`.

        If the rows leave over `most` directions undetermined, return the mean target.
        """
        if not self._projector.find_null_space(stats.factor, rows, most):
            return stats.factor.theta[0], 0.0
        self._projector.by_null_space(stats.factor, stats.scratch[0])
        return stats.factor.forward_substitute(stats.scratch[0], stats.scratch[1])

    @inline
    def spares(self, stats: SufficientStats, rows: int, x: Row) -> bool:
        """A fast path: whether x is so near the mean that it is sure not to be shrunk."""
        if self.radius_rows != rows:
            self.radius_rows, self.radius = rows, self.safe_radius(stats, rows)
        shift, means = stats.shift[1:], stats.factor.upper[0, 1:]
        scales, distance = self._projector.scales[1:], 0.0
        for j in range(len(scales)):
            distance += ((x.values[j] - shift[j] - means[j]) * scales[j]) ** 2
        return bool(distance <= self.radius)

    @noinline
    def safe_radius(self, stats: SufficientStats, rows: int) -> float:
        """On standardised columns, h ≤ 1/Σweight + distance²·trace(P). Solve that for distance²."""
        if not self._projector.find_null_space(stats.factor, rows, most_nullity(stats, rows)):
            return -1.0
        scales, z, trace = self._projector.scales, stats.scratch[0], 1e-300
        for j in range(1, len(scales)):
            z[:] = 0.0
            z[j] = 1 / scales[j] if scales[j] else 0.0
            trace += stats.factor.forward_substitute(z, stats.scratch[1])[1]
        return float((self.greatest_leverage(stats, rows) - 1 / stats.weight_sum) / trace)
