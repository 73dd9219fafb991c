"""Predictions for rows that least squares can't yet support. All of this is heuristic.

Least squares is wild on a row of high leverage h = zᵀ(ZᵀWZ)⁻¹z: among the first rows, or at an
outlier. The standard error of its prediction is s·√h. So plain RLS on a stream predicts

    mean y + (w·z − mean y)·min(1, var y/(s²·h)),   s² = (RSS + var y)/(rows − rank + 1).

That leaves exact every prediction whose standard error is under the target's own spread, and it
never changes the weights. A row outside the span of those learned is first projected on it.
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
_QUICK_RANK = 200
"""Up to this rank, it is quick enough to solve for the weights at each row that raises it."""


@inline
def greatest_leverage(tss: float, rss: float, weight_sum: float, count: float, rank: int) -> float:
    """Return var y/s². If the fit is exact with rows to spare, there is no noise and no limit."""
    freedom = max(count - rank, 0.0)
    if rss <= 1e-20 * tss and (3 * freedom >= rank or tss == 0):
        return math.inf
    return tss / (rss + tss / count) * (freedom + 1) / weight_sum


@inline
def shrunk(prediction: float, mean: float, leverage: float, greatest: float) -> float:
    return mean + (prediction - mean) * (greatest / leverage) if leverage > greatest else prediction


@dataclass
class Shrinkage(Record):
    """Each method takes an output's statistics, and `rows`, the count of those learned."""

    is_wanted: bool
    standardize: bool
    starts_at: Integers = field(metadata=saved("starts_at", default=NEVER))
    """Below this row count every prediction is b + w·x: a fit's own, and all of an old file's."""
    _projector: Projector
    _cache: Floats

    radius_rows, radius = elements("_cache", 2)

    @classmethod
    def start(cls, width: int, *, is_wanted: bool, standardize: bool) -> "Shrinkage":
        starts_at, cache = np.ones(1, np.int64), np.array([-1.0, 0.0])
        return cls(is_wanted, standardize, starts_at, Projector.start(width), cache)

    @inline
    def is_on(self, rows: int) -> bool:
        return bool(self.is_wanted and rows >= self.starts_at[0])

    @inline
    def projects(self, stats: SufficientStats, rows: int) -> bool:
        """Whether a row outside the span is projected. If not, it takes solving for the weights."""
        return rows >= self.starts_at[0] and (self.is_wanted or stats.factor.rank() > _QUICK_RANK)

    @noinline
    def project(self, stats: SufficientStats, rows: int) -> tuple[float, float]:
        """Return the minimum-norm prediction and leverage of the row in `stats.scratch[0]`.

        On standardised columns that would be slow while the rows leave many weights undetermined.
        It would mean little then, so the prediction is the mean target.
        """
        z, u = stats.scratch[0], stats.scratch[1]
        if not self.standardize:
            self._projector.by_row_space(stats.factor, z)
        elif self.has_null_space(stats, rows):
            self._projector.by_null_space(stats.factor, z)
        else:
            return stats.factor.theta[0], 0.0
        return stats.factor.forward_substitute(z, u)

    @inline
    def has_null_space(self, stats: SufficientStats, rows: int) -> bool:
        most_nullity = 2 * math.sqrt(max(rows - stats.factor.rank(), 0))
        return self._projector.find_null_space(stats.factor, rows, most_nullity)

    @inline
    def greatest_leverage(self, stats: SufficientStats) -> float:
        tss, rank = stats.total_squares(), stats.factor.rank()
        return greatest_leverage(tss, stats.rss, stats.weight_sum, stats.row_count, rank)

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
        if not self.has_null_space(stats, rows):
            return -1.0
        scales, z, trace = self._projector.scales, stats.scratch[0], 1e-300
        for j in range(1, len(scales)):
            z[:] = 0.0
            z[j] = 1 / scales[j] if scales[j] else 0.0
            trace += stats.factor.forward_substitute(z, stats.scratch[1])[1]
        return float((self.greatest_leverage(stats) - 1 / stats.weight_sum) / trace)
