"""The sufficient statistics of least squares: enough to solve, to merge and to give errors.

They are the factor ZᵀWZ = UᵀDU of `linalg/udu.py`, with θ, the residual sum of squares and a few
totals. A row of Z is z = (1, x − shift). With an intercept, the shift is one of the learned rows,
and the targets are shifted likewise, so that a large offset costs no digits. Row 0 of U then holds
the means of the columns, and θ[0] the mean of the targets.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, elements, inline, kernel, noinline
from widrow.jit.math import copy, flushed
from widrow.jit.simd import LANES, store, zeros_like
from widrow.linalg.udu import UDU, UDUStack, copy_factor, copy_row, padded_rows, unpadded
from widrow.linalg.vectors import dot
from widrow.persist.schema import saved
from widrow.rules.core.rows import Row

RANK_TOLERANCE = 1e-24
"""A pivot below this share of its column's energy is only rounding."""
PIVOT_FLOOR = 1e-10
"""Forgetting takes no pivot below this share of its column's energy. That prevents wind-up."""
_ROUNDING = (16 * 2.0**-52) ** 2


class RankTest(NamedTuple):
    """Decides whether a column is linearly dependent. The thresholds are heuristics.

    Each is in the column's own units, so the rank doesn't depend on them.
    """

    upper: Floats
    shift: Floats
    energies: Floats
    weight: float
    """The total weight of the rows that the new pivot comes from."""
    scratch: Floats

    @noinline
    def raises_rank(self, k: int, pivot: float) -> bool:
        """Whether this value for empty pivot k is more than rounding."""
        upper, energies = self.upper, self.energies
        if pivot <= RANK_TOLERANCE * energies[k]:
            return False
        offsets = self.shift[k] ** 2  # inputs with a large offset arrive already rounded
        for j in range(k):
            offsets += (upper[j, k] * self.shift[j]) ** 2
        if pivot <= RANK_TOLERANCE * energies[k] + self.weight * _ROUNDING * offsets:
            return False
        if energies[k] == 0:
            return True
        # Column k is nearly Σ β[j]·column j, so it inherits their rounding, times β.
        beta, inherited = self.scratch[:k], 0.0
        for j in range(k - 1, -1, -1):
            beta[j] = upper[j, k] - dot(upper[j, j + 1 : k], beta[j + 1 :])
            inherited += beta[j] ** 2 * energies[j]
        return pivot > _ROUNDING * inherited


class _Arrays(NamedTuple):
    factor: UDU
    shift: Floats
    energies: Floats
    """Each column's Σ weight·z². See `add_energy`."""
    totals: Floats
    scratch: Floats
    """Rows for z, for u and for the rank test."""


class SufficientStats(_Arrays):
    """One output's statistics: a view into a `StatsStack`."""

    __slots__ = ()
    # Under forgetting, the residual sum of squares, the sum of weights and the count all fade.
    target_shift, rss, weight_sum, row_count, log_weight_sum = elements("totals", 5)

    @inline
    def write_row(self, x: Row, constant: float, z: Floats) -> None:
        """Write z = (constant, x − shift), and its padding."""
        store(z, len(z) - LANES, zeros_like(z))
        z[0] = constant
        x.minus(self.shift[1:], z[1:])

    @inline
    def predict(self, x: Row, constant: float) -> tuple[float, float, bool]:
        """Return the shifted prediction u·θ, the leverage, and whether x is in the rows' span."""
        z, u = self.scratch[0], self.scratch[1]
        self.write_row(x, constant, z)
        prediction, leverage = self.factor.forward_substitute(z, u)
        return prediction, leverage, self.spans(u, 1.0, 1.0)

    @inline
    def rank_test(self, weight: float) -> RankTest:
        return RankTest(self.factor.upper, self.shift, self.energies, weight, self.scratch[2])

    @noinline
    def add(self, x: Row, target: float, weight: float, constant: float, forgetting: float) -> None:
        """ZᵀWZ ← forgetting·ZᵀWZ + weight·z·zᵀ, and likewise the rest."""
        pivots, z = self.factor.diagonal, self.scratch[0]
        if self.row_count == 0 and constant:
            x.minus(self.energies[1:], self.shift[1:])  # shift ← x, as the energies are still 0
            self.target_shift = target
        if forgetting < 1:  # D ← λ·D, down to a floor
            for k in range(len(pivots)):
                if pivots[k]:
                    pivots[k] = max(forgetting * pivots[k], PIVOT_FLOOR * self.energies[k])
        self.write_row(x, constant, z)
        self.tally(z, weight, forgetting)
        self.rotate_in(target - self.target_shift, weight, weight)

    @inline
    def tally(self, z: Floats, weight: float, forgetting: float) -> None:
        """Fade the energies and the totals, and count a row in them."""
        add_energy(self.energies, z, weight, forgetting)
        self.rss = flushed(forgetting * self.rss)
        self.weight_sum = forgetting * self.weight_sum + weight
        self.row_count = forgetting * self.row_count + 1
        self.log_weight_sum += math.log(weight) if weight != 1 else 0.0

    @inline
    def rotate_in(self, target: float, weight: float, stands_for: float) -> None:
        """Add the row in `scratch[0]`, which sums up rows whose total weight is `stands_for`."""
        z = self.scratch[0]
        self.rss += self.factor.update_with(self.rank_test(stands_for), z, z, target, weight)

    @noinline
    def spans(self, u: Floats, variance: float, weight: float) -> bool:
        """Whether a row is in the span of those learned, from its forward substitution u.

        `variance` is 1 for a row of data, and 0 for an exact linear combination of the weights.
        """
        pivots, summed = self.factor.diagonal, 0
        for k in range(len(pivots)):
            if pivots[k] == 0 and u[k] ** 2 > RANK_TOLERANCE * self.energies[k] * variance:
                for j in range(summed, k):
                    variance += u[j] ** 2 / pivots[j] if pivots[j] else 0.0
                summed = k
                if self.rank_test(weight).raises_rank(k, u[k] ** 2 / variance):
                    return False
        return True

    @inline
    def merge(self, other: "SufficientStats") -> None:
        """Take in other rows, by way of the rows of their factor."""
        (upper, pivots, theta), z = other.factor, self.scratch[0]
        for j in range(len(pivots)):
            moved = other.shift[j] - self.shift[j]
            self.energies[j] += other.energies[j] + pivots[0] * moved**2
        for j in range(1, len(self.totals)):
            self.totals[j] += other.totals[j]
        for k in range(len(pivots)):
            if pivots[k] > 0:
                copy_row(upper[k], z)
                z[:k], z[k], target = 0.0, 1.0, theta[k]
                if k == 0:  # this row holds the means, so it alone feels the change of shift
                    for j in range(len(pivots)):
                        z[j] += other.shift[j] - self.shift[j]
                    target += other.target_shift - self.target_shift
                self.rotate_in(target, pivots[k], self.weight_sum)

    @inline
    def spread(self, j: int) -> float:
        """Return column j's weighted sum of squares: about its mean, if there is an intercept."""
        upper, pivots, _ = self.factor
        spread = pivots[j]
        for k in range(1, j):
            spread += pivots[k] * upper[k, j] ** 2
        return float(spread)

    @inline
    def total_squares(self) -> float:
        """Return the targets' weighted sum of squares: about the mean, if there is an intercept."""
        total, (_, pivots, theta) = self.rss, self.factor
        for k in range(1, len(pivots)):
            total += pivots[k] * theta[k] ** 2
        return float(total)

    @noinline
    def recentre(self, x: Row, target: float, moves: Floats) -> None:
        """Shift by this row, in each column whose rows have moved far from the present shift.

        Far is a heuristic: 100 standard deviations. `moves` takes each shift's change.
        """
        upper, pivots, theta = self.factor
        self.write_row(x, 0.0, moves)
        for j in range(1, len(pivots)):
            mean, spread = upper[0, j], self.spread(j)
            if pivots[j] > 0 and _is_far(mean, spread / pivots[0], moves[j]):
                self.shift[j], upper[0, j] = x.values[j - 1], mean - moves[j]
                self.energies[j] = spread + pivots[0] * upper[0, j] ** 2
            else:
                moves[j] = 0.0
        if _is_far(theta[0], self.total_squares() / pivots[0], target - self.target_shift):
            theta[0], self.target_shift = theta[0] - (target - self.target_shift), target

    @inline
    def penalty(self, j: int, l2: float, standardize: bool) -> float:
        """Return the multiplier of w[j]² in the ridge penalty."""
        is_scaled = standardize and l2 and self.weight_sum
        return float(l2 * self.spread(j) / self.weight_sum) if is_scaled else l2

    @noinline
    def penalize(self, l2: float, standardize: bool) -> None:
        """Add a row for each weight's penalty. One leaves the other columns' spreads alone."""
        for j in range(len(self.shift) - 1, 0, -1):
            weight, z = self.penalty(j, l2, standardize), self.scratch[0]
            if weight > 0:
                z[:] = 0.0
                z[j] = 1.0
                self.factor.update(z, z, 0.0, weight)

    def r_squared(self, w: Floats) -> float:
        """Return R² for these weights: about the mean if there is an intercept, else about 0."""
        _, pivots, theta = self.factor
        total = self.rss + pivots[1:] @ theta[1:] ** 2
        residual = self.rss + pivots @ (theta - self.factor.unit_upper() @ w) ** 2
        return float(1 - residual / total) if total > 0 else np.nan


@inline
def _is_far(mean: float, variance: float, latest: float) -> bool:
    return mean**2 > 1e4 * variance and abs(latest - mean) < abs(mean) / 10


@inline
def add_energy(energies: Floats, z: Floats, weight: float, forgetting: float) -> None:
    """An energy doesn't fade on a zero, or a rare level would lose its pivot's floor."""
    for j in range(len(energies)):
        energies[j] = (forgetting if z[j] != 0 else 1.0) * energies[j] + weight * z[j] * z[j]


@dataclass
class StatsStack(Record):
    """Any number of `SufficientStats` of one width."""

    uppers: Floats = field(metadata=saved("upper", part=unpadded))
    vectors: Floats = field(metadata=saved("vectors"))
    """Each one's D, θ, shift and energies."""
    totals: Floats = field(metadata=saved("totals"))
    _scratch: Floats

    @classmethod
    def start(cls, count: int, width: int) -> "StatsStack":
        uppers, vectors = UDUStack.start(count, width).uppers, np.zeros((count, 4, width))
        return cls(uppers, vectors, np.zeros((count, 5)), padded_rows(3, width))

    @inline
    def size(self) -> int:
        return len(self.totals)

    @inline
    def of(self, k: int) -> SufficientStats:
        vectors = self.vectors[k]
        factor = UDU(self.uppers[k], vectors[0], vectors[1])
        return SufficientStats(factor, vectors[2], vectors[3], self.totals[k], self._scratch)

    @noinline
    def put(self, k: int, other: "StatsStack", i: int) -> None:
        """Make entry k a copy of the other's entry i."""
        source, to = other.of(i), self.of(k)
        copy_factor(source.factor, to.factor)
        for j in range(len(source.shift)):
            to.shift[j], to.energies[j] = source.shift[j], source.energies[j]
        copy(source.totals, to.totals)

    @inline
    def clear(self, k: int) -> None:
        self.uppers[k], self.vectors[k], self.totals[k] = 0.0, 0.0, 0.0

    def merge(self, k: int, other: SufficientStats, translation: Floats) -> None:
        """Take rows of other columns into entry k. Times `translation`, they have its columns."""
        ours, (_, pivots, theta) = self.of(k), other.factor
        rows, targets = other.factor.unit_upper() @ translation, theta.copy()
        rows[0] += other.shift @ translation - ours.shift
        targets[0] += other.target_shift - ours.target_shift
        ours.totals[1:] += other.totals[1:]
        insert_rows(self, k, rows * np.sqrt(pivots)[:, None], targets * np.sqrt(pivots))


@kernel
def insert_rows(stack: StatsStack, k: int, rows: Floats, targets: Floats) -> None:
    """Add shifted rows, such as those of a QR factor, that entry k's totals already count."""
    stats = stack.of(k)
    for i in range(len(rows)):
        add_energy(stats.energies, rows[i], 1.0, 1.0)
    for i in range(len(rows)):
        stats.scratch[0] = 0.0
        copy(rows[i], stats.scratch[0])
        stats.rotate_in(targets[i], 1.0, stats.weight_sum)
