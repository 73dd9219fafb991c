"""The covariance of least-squares and maximum-likelihood estimates.

Everything is asked of a *contrast*: a linear combination c·w of the bias and weights. That covers
a weight, a level against its reference, and a prediction. With A = ZᵀWZ = UᵀDU,

    var(c·w) = σ²·cᵀA⁻¹c,   or under forgetting the sandwich   σ²·cᵀA⁻¹BA⁻¹c,

where B is the same sum as A with the forgetting factor squared.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, elements, inline, kernel, noinline
from widrow.jit.math import copy, flushed
from widrow.linalg.udu import UDU, padded_rows
from widrow.linalg.vectors import dot
from widrow.persist.schema import saved
from widrow.rules.core.shards import one_blas_thread
from widrow.rules.rls.statistics import PIVOT_FLOOR, StatsStack


@dataclass
class SandwichMeat(Record):
    """B, as sums about its own means, which keeps it accurate on a feature that trends."""

    sums: Floats = field(metadata=saved("sums"))
    """On and above the diagonal."""
    means: Floats = field(metadata=saved("means"))
    totals: Floats = field(metadata=saved("weight_and_count"))

    weight_sum, count = elements("totals", 2)

    @classmethod
    def start(cls, width: int) -> "SandwichMeat":
        """A width of 0 stands for B = A."""
        return cls(np.zeros((width, width)), np.zeros(width), np.zeros(2))

    @inline
    def is_kept(self) -> bool:
        return len(self.means) > 0

    @noinline
    def add(self, z: Floats, weight: float, forgetting: float) -> None:
        """B ← forgetting²·B + weight·z·zᵀ, by Welford's update. It overwrites z."""
        kept, width = forgetting**2, len(self.means)
        earlier = kept * self.weight_sum
        self.weight_sum, self.count = earlier + weight, kept * self.count + 1
        share = weight / self.weight_sum
        for j in range(width):
            z[j] -= self.means[j]
            self.means[j] = flushed(self.means[j] + share * z[j])
        for k in range(width):
            row, rest, gain = self.sums[k, k:], z[k:], earlier * share * z[k]
            for j in range(len(row)):
                row[j] = flushed(kept * row[j] + gain * rest[j])

    @noinline
    def quadratic_form(self, h: Floats) -> tuple[float, float]:
        """Return hᵀBh, and the sum of its diagonal terms, which bounds its rounding."""
        total, size = self.weight_sum * dot(h, self.means) ** 2, 0.0
        for k in range(len(h)):
            total += h[k] * (2 * dot(h[k:], self.sums[k, k:]) - h[k] * self.sums[k, k])
            size += h[k] ** 2 * self.sums[k, k]
        return total, size


@dataclass
class Covariance(Record):
    """A view of a learner's statistics, which gives the variances of its estimates."""

    stats: StatsStack
    meat: SandwichMeat
    has_noise: bool
    """Whether the residuals give σ². If not, the likelihood fixes it at 1."""
    _scratch: Floats
    frequency_weights: bool = False
    """Whether a sample weight counts as that many rows. If not, it is the row's precision."""
    has_likelihood: bool = True
    """Whether the statistics are those of independent rows, each counted in full."""

    @classmethod
    def of(cls, stats: StatsStack, *, has_noise: bool = True) -> "Covariance":
        return cls(stats, SandwichMeat.start(0), has_noise, padded_rows(2, stats.uppers.shape[1]))

    @noinline
    def noise(self, k: int) -> tuple[float, float, int]:
        """Return output k's σ², its degrees of freedom, and the rank."""
        stats, rank, trace = self.stats.of(k), self.stats.of(k).factor.rank(), 0.0
        upper, pivots, _ = stats.factor
        for j in range(len(pivots) if self.meat.is_kept() else 0):
            if pivots[j] > 0:  # add a term of the trace of A⁻¹B
                unit, h = self._scratch[0], self._scratch[1, : len(pivots)]
                unit[:] = 0.0
                unit[j] = 1.0
                UDU(upper, pivots, unit).back_substitute(h)
                trace += self.meat.quadratic_form(h)[0] / pivots[j]
        if not self.has_noise:
            return 1.0, math.inf, rank
        rows = stats.weight_sum if self.frequency_weights else stats.row_count
        divisor = freedom = rows - rank
        if self.meat.is_kept() and rows > 0:  # the freedom comes from Kish's effective sample size
            squares = self.meat.weight_sum if self.frequency_weights else self.meat.count
            divisor, freedom = rows - trace, rows**2 / squares - rank
        is_known = freedom > 0 and divisor > 0
        return (stats.rss / divisor, freedom, rank) if is_known else (math.nan, math.nan, rank)

    @noinline
    def variance(self, k: int, contrast: Floats) -> float:
        """Return it for σ² = 1: infinite if it is not estimable, and NaN if its rows have faded."""
        stats, z, u = self.stats.of(k), self._scratch[0], self._scratch[1]
        upper, pivots, _ = stats.factor
        for j in range(len(pivots)):
            z[j] = contrast[j] - contrast[0] * stats.shift[j]
        variance = stats.factor.forward_substitute(z, u)[1]
        if not stats.spans(u, 0.0, stats.weight_sum):
            return math.inf
        if not self.meat.is_kept():
            return variance
        floored = 0.0  # the part of the variance that comes from pivots at their floor
        for j in range(len(pivots)):
            z[j] = u[j] / pivots[j] if pivots[j] else 0.0
            floored += u[j] * z[j] if pivots[j] < 2 * PIVOT_FLOOR * stats.energies[j] else 0.0
        h = u[: len(pivots)]
        UDU(upper, pivots, z).back_substitute(h)  # h = A⁻¹c
        sandwich, size = self.meat.quadratic_form(h)
        return sandwich if floored <= 1e-6 * variance and sandwich >= 1e-12 * size else math.nan

    @inline
    def row_variance(self, x: Floats, constant: float) -> float:
        """Return the `variance` of a row's prediction."""
        contrast = self.stats.of(0).scratch[0]
        contrast[0] = constant
        copy(x, contrast[1:])
        return self.variance(0, contrast)

    def variances(self, k: int, contrasts: Floats) -> tuple[Floats, float, float, int]:
        """Return `variance` for each row of contrasts, and then what `noise` does."""
        out = np.empty(len(contrasts))
        return out, *_variances(self, k, np.ascontiguousarray(contrasts), out)

    def whiten(self, k: int, contrasts: Floats) -> Floats:
        """Return Q = C·U⁻¹·D^(−½) for estimable contrasts C, so that C·A⁻¹·Cᵀ = QQᵀ."""
        shift = self.stats.of(k).shift
        return self._whiten_shifted(k, contrasts - contrasts[:, :1] * shift)

    def whitened_meat(self) -> Floats | None:
        """Return M, such that the sandwich under forgetting is Q·M·Qᵀ."""
        if not self.meat.is_kept():
            return None
        sums, means = np.triu(self.meat.sums), self.meat.means
        meat = sums + np.triu(sums, 1).T + self.meat.weight_sum * np.outer(means, means)
        return self._whiten_shifted(0, self._whiten_shifted(0, meat).T)

    def _whiten_shifted(self, k: int, rows: Floats) -> Floats:
        from scipy.linalg import solve_triangular  # LAPACK is slow to import

        upper, pivots, _ = self.stats.of(k).factor
        square = upper[:, : len(pivots)]
        with one_blas_thread():  # waking the others can take longer than a small fit does
            u = solve_triangular(square, rows.T, "T", unit_diagonal=True, check_finite=False).T
        return np.asarray(u / np.sqrt(np.where(pivots > 0, pivots, np.inf)))


@kernel
def _variances(
    covariance: Covariance, k: int, contrasts: Floats, out: Floats
) -> tuple[float, float, int]:
    for i in range(len(out)):
        out[i] = covariance.variance(k, contrasts[i])
    return covariance.noise(k)
